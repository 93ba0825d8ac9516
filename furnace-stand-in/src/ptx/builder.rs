//! A module under construction: the names in scope, the places handed out and the code so far.

use std::collections::HashMap;

use super::{Formula, Instruction, Local, Module, Operation, Register, Source};
use crate::address::Space;
use crate::error::{Result, fail};

/// Takes results that nothing reads.
pub(super) const SINK: Register = 0;
/// Holds a value between the steps of one PTX instruction.
pub(super) const SCRATCH: Register = 1;
pub(super) const CARRY: Register = 2;
/// Hold sixteen bytes and their address, within an instruction that both reads memory and rearranges or stores what it read.
pub(crate) const STAGED_WORDS: [Register; 4] = [3, 4, 5, 6];
pub(crate) const STAGED_ADDRESS: Register = 7;

#[derive(Clone, Copy)]
pub(super) enum Binding {
    Register(Register),
    /// `%r<9>` declares `%r0` to `%r8`.
    Numbered {
        first: Register,
        count: u32,
    },
    Address(u64),
}

/// How many registers, and how many bytes of the frame, are taken.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub registers: u32,
    pub frame: usize,
}

#[derive(Clone)]
pub(super) struct Function<'a> {
    pub name: &'a str,
    pub results: Vec<Local>,
    pub parameters: Vec<Local>,
    /// Holds the instruction to return to.
    pub link: Register,
    pub callees: Vec<usize>,
}

pub(super) struct Builder<'a> {
    pub module: Module,
    /// Inner scopes come last.
    pub names: Vec<(&'a str, Binding)>,
    pub used: Usage,
    /// The most that was in use at once, since closed scopes give their places back.
    pub peak: Usage,
    pub functions: Vec<Function<'a>>,
    /// The device function being built, or `None` in a kernel.
    pub current: Option<usize>,
    /// The branches whose labels are yet to be looked up.
    pub jumps: Vec<(usize, &'a str)>,
    pub guard: Option<(Register, bool)>,
    pub position: usize,
    constants: HashMap<u64, u32>,
}

impl Builder<'_> {
    pub fn new() -> Self {
        let used = Usage { registers: STAGED_ADDRESS + 1, frame: 0 };
        Self {
            module: Module { shared: vec![0], ..Module::default() },
            names: vec![("_", Binding::Register(SINK)), ("WARP_SZ", Binding::Address(32))],
            used,
            peak: used,
            functions: Vec::new(),
            current: None,
            jumps: Vec::new(),
            guard: None,
            position: 0,
            constants: HashMap::new(),
        }
    }

    pub fn look_up(&self, word: &str) -> Option<Binding> {
        self.names.iter().rev().find_map(|&(name, binding)| match binding {
            Binding::Numbered { first, count } => {
                let index: u32 = word.strip_prefix(name)?.parse().ok()?;
                (index < count).then(|| Binding::Register(first + index))
            }
            _ => (name == word).then_some(binding),
        })
    }

    pub fn local_named(&self, word: &str) -> Result<Local> {
        if let Some(Binding::Address(address)) = self.look_up(word)
            && let Some((Space::Local, number, _)) = Space::split(address)
        {
            return Ok(self.module.locals[number]);
        }
        fail!(InvalidPtx, "`{word}` is not a parameter")
    }

    pub fn new_registers(&mut self, count: u32) -> Register {
        self.used.registers += count;
        self.peak.registers = self.peak.registers.max(self.used.registers);
        self.used.registers - count
    }

    /// Makes room in the frame and returns the address.
    pub fn new_local(&mut self, size: usize, is_parameter: bool) -> u64 {
        self.module.locals.push(Local { offset: self.used.frame, size, is_parameter });
        self.used.frame += size;
        self.peak.frame = self.peak.frame.max(self.used.frame);
        Space::Local.address(self.module.locals.len() - 1)
    }

    pub fn constant(&mut self, bits: u64) -> Source {
        Source::Constant(*self.constants.entry(bits).or_insert_with(|| {
            self.module.constants.push([bits; _]);
            self.module.constants.len() as u32 - 1
        }))
    }

    pub fn value_of_constant(&self, source: Source) -> Option<u64> {
        let Source::Constant(constant) = source else { return None };
        Some(self.module.constants[constant as usize][0])
    }

    pub fn emit(&mut self, operation: Operation) {
        self.module.code.push(Instruction { guard: self.guard, operation, position: self.position });
    }

    pub fn compute(&mut self, to: Register, from: &[Source], formula: Formula) {
        let from = std::array::from_fn(|index| from.get(index).copied().unwrap_or(Source::Register(SINK)));
        self.emit(Operation::Compute { to, from, formula });
    }
}
