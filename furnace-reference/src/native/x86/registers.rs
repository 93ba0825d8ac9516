//! Which value is in which register, and how that changes.
//!
//! Registers are given out in one pass over the code. When none is free, the value whose next use is furthest away goes to its
//! slot in the frame (Belady's rule). A value that is alive and in no register is always in memory.

use std::ops::Range;

use super::Emitter;
use super::assembler::{Fields, General, Memory, Operand, RAX, RDI, RSI};
use super::opcodes;
use crate::native::ir::{Kind, Source, Value};
use crate::native::target::Target;

/// It points to the frame, which holds the arguments and the spilled values.
pub(super) const FRAME: General = RDI;
/// It points to the constants.
pub(super) const CONSTANTS: General = RSI;

/// The general registers that values may have. Of the others, `rax` and `rcx` are for use within one instruction.
pub(super) const GENERAL: [u8; 11] = [2, 8, 9, 10, 11, 3, 5, 12, 13, 14, 15];
/// The vector register that is for use within one instruction.
pub(super) const SCRATCH: u8 = 0;
const COUNT: usize = GENERAL.len() + 31;

/// A position in [`Registers`]: those of `GENERAL`, and then the vector registers from 1 on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Register(usize);

#[derive(Clone)]
pub(super) struct Registers {
    values: [Option<Value>; COUNT],
    /// Whether the value is in memory too.
    is_saved: [bool; COUNT],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Location {
    Register(Register),
    Memory(Memory),
}

impl Register {
    pub(super) fn general(self) -> General {
        General(GENERAL[self.0])
    }

    pub(super) fn vector_number(self) -> u8 {
        (self.0 - GENERAL.len() + 1) as u8
    }
}

/// How much of a register an instruction on such a value works on.
pub(super) fn register_bytes(kind: Kind) -> usize {
    kind.bytes().max(16)
}

impl Location {
    pub(super) fn operand(self, kind: Kind) -> Operand {
        match (self, kind) {
            (Location::Register(register), Kind::Word) => Operand::General(register.general()),
            (Location::Register(register), Kind::Floats(_)) => {
                Operand::Vector(register.vector_number(), register_bytes(kind))
            }
            (Location::Memory(memory), _) => Operand::Memory(memory, kind.bytes()),
        }
    }
}

/// The register for use within one instruction.
pub(super) fn scratch(kind: Kind) -> Operand {
    if kind == Kind::Word { Operand::General(RAX) } else { Operand::Vector(SCRATCH, register_bytes(kind)) }
}

impl Registers {
    pub(super) const EMPTY: Registers = Registers { values: [None; COUNT], is_saved: [false; COUNT] };

    pub(super) fn find(&self, value: Value) -> Option<Register> {
        self.values.iter().position(|held| *held == Some(value)).map(Register)
    }

    pub(super) fn is_free(&self, register: Register) -> bool {
        self.values[register.0].is_none()
    }

    pub(super) fn is_saved(&self, register: Register) -> bool {
        self.is_saved[register.0]
    }

    pub(super) fn free_one(&self, target: Target, kind: Kind) -> Option<Register> {
        class(target, kind).map(Register).find(|&register| self.is_free(register))
    }

    /// Notes that the register has the only copy of a value.
    pub(super) fn put(&mut self, register: Register, value: Value) {
        self.values[register.0] = Some(value);
        self.is_saved[register.0] = false;
    }

    pub(super) fn held(&self) -> impl Iterator<Item = (Register, Value)> {
        self.values.iter().enumerate().filter_map(|(register, value)| Some((Register(register), (*value)?)))
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(Value) -> bool) {
        for value in &mut self.values {
            value.take_if(|value| !is_kept(*value));
        }
    }
}

/// The registers that can hold such a value.
fn class(target: Target, kind: Kind) -> Range<usize> {
    match kind {
        Kind::Word => 0..GENERAL.len(),
        Kind::Floats(_) => GENERAL.len()..GENERAL.len() + target.vector_registers() - 1,
    }
}

impl Emitter<'_> {
    /// Where a value is when it is in no register. A constant fills a whole register, so that any instruction can read it.
    pub(super) fn home(&mut self, value: Value) -> Memory {
        if let Some(home) = self.homes[value.index()] {
            return home;
        }
        let kind = self.code.kind(value);
        let home = match self.code.values[value.index()].source {
            Source::Argument(position) => Memory::at(FRAME, 8 * position),
            Source::Statement(_) => self.new_slot(kind.bytes()),
            Source::Constant(bits) => {
                let (lane, bytes) = match kind {
                    Kind::Word => (8, 8),
                    Kind::Floats(shape) => (shape.lane_bytes(), register_bytes(kind)),
                };
                self.constants.resize(self.constants.len().next_multiple_of(bytes), 0);
                self.constants.extend(bits.to_le_bytes()[..lane].iter().cycle().take(bytes));
                Memory::at(CONSTANTS, self.constants.len() - bytes)
            }
        };
        *self.homes[value.index()].insert(home)
    }

    pub(super) fn new_slot(&mut self, bytes: usize) -> Memory {
        self.frame_bytes = self.frame_bytes.next_multiple_of(bytes) + bytes;
        Memory::at(FRAME, self.frame_bytes - bytes)
    }

    pub(super) fn location(&mut self, value: Value) -> Location {
        self.registers.find(value).map_or_else(|| Location::Memory(self.home(value)), Location::Register)
    }

    /// Copies a value. From memory to memory, that overwrites the scratch register.
    pub(super) fn copy(&mut self, kind: Kind, to: Operand, from: Operand) {
        match (kind, to, from) {
            _ if to == from => {}
            (_, Operand::Memory(..), Operand::Memory(..)) => {
                self.copy(kind, scratch(kind), from);
                self.copy(kind, to, scratch(kind));
            }
            (Kind::Word, Operand::General(to), _) => self.assembler.combine("mov", &[0x8b], to, from),
            (Kind::Word, Operand::Memory(to, _), Operand::General(from)) => self.assembler.store_general(to, 8, from),
            (Kind::Word, ..) => unreachable!("a word is in a general register or in memory"),
            (Kind::Floats(shape), Operand::Memory(..), _) => self.unary(opcodes::store(shape), from, to),
            (Kind::Floats(shape), _, Operand::Memory(..)) => self.unary(opcodes::load(shape), to, from),
            (Kind::Floats(_), ..) => self.assembler.vector(opcodes::COPY, Fields::new(to, Operand::None, from)),
        }
    }

    pub(super) fn is_dying(&self, value: Value) -> bool {
        self.uses.next(value, self.position).is_none()
    }

    /// The register whose value is needed last, and when that is. The operands of the present instruction are left alone.
    fn victim(&self, kind: Kind) -> (Register, usize) {
        let candidates = class(self.code.target, kind).filter_map(|register| {
            let value = self.registers.values[register].filter(|value| !self.operands.contains(value))?;
            Some((Register(register), self.uses.next(value, self.position).unwrap_or(usize::MAX)))
        });
        candidates.max_by_key(|&(_, next_use)| next_use).expect("there are more registers than operands")
    }

    /// A register that holds nothing.
    pub(super) fn vacate(&mut self, kind: Kind) -> Register {
        if let Some(free) = self.registers.free_one(self.code.target, kind) {
            return free;
        }
        let (register, _) = self.victim(kind);
        let value = self.registers.values[register.0].take().expect("no register is free");
        if !self.registers.is_saved(register) {
            let (kind, home) = (self.code.kind(value), Location::Memory(self.home(value)));
            self.copy(kind, home.operand(kind), Location::Register(register).operand(kind));
        }
        self.evicted.push(value);
        register
    }

    /// Brings an operand of the present instruction into a register.
    pub(super) fn fetch(&mut self, value: Value) -> Register {
        if let Some(register) = self.registers.find(value) {
            return register;
        }
        let kind = self.code.kind(value);
        let (register, home) = (self.vacate(kind), Location::Memory(self.home(value)));
        self.copy(kind, Location::Register(register).operand(kind), home.operand(kind));
        self.registers.put(register, value);
        self.registers.is_saved[register.0] = true;
        register
    }

    pub(super) fn in_register(&mut self, value: Value) -> Operand {
        Location::Register(self.fetch(value)).operand(self.code.kind(value))
    }

    /// An operand that the instruction can also read from memory.
    ///
    /// The trial of a loop brings it into a register if there is one to spare. Those that then stay there are loaded before the loop.
    pub(super) fn anywhere(&mut self, value: Value) -> Operand {
        let kind = self.code.kind(value);
        if let Some(loop_end) = self.trial_end
            && !self.is_dying(value)
            && (self.registers.free_one(self.code.target, kind).is_some() || self.victim(kind).1 > loop_end)
        {
            self.fetch(value);
        }
        self.location(value).operand(kind)
    }

    /// Frees the registers of the operands that the present instruction is the last to read.
    pub(super) fn release_operands(&mut self) {
        for position in 0..self.operands.len() {
            let value = self.operands[position];
            if let Some(register) = self.registers.find(value).filter(|_| self.is_dying(value)) {
                self.registers.values[register.0] = None;
            }
        }
    }

    /// A register for the result of the present instruction, which has its operands by now. It may be that of a dying operand.
    pub(super) fn for_result(&mut self, result: Value) -> Operand {
        self.release_operands();
        let kind = self.code.kind(result);
        let register = self.vacate(kind);
        self.registers.put(register, result);
        Location::Register(register).operand(kind)
    }

    /// A register for the result that starts as `first`, for an instruction that overwrites its first operand.
    pub(super) fn for_result_from(&mut self, result: Value, first: Value) -> Operand {
        let (kind, from) = (self.code.kind(result), self.location(first));
        let register = match from {
            Location::Register(register) if self.is_dying(first) => register,
            _ => self.vacate(kind),
        };
        let to = Location::Register(register).operand(kind);
        self.copy(kind, to, from.operand(kind));
        self.release_operands();
        self.registers.put(register, result);
        to
    }

    /// Forgets the values that nothing after this position reads.
    pub(super) fn drop_dead(&mut self, position: usize) {
        let uses = &self.uses;
        self.registers.retain(|value| uses.next(value, position).is_some());
    }
}
