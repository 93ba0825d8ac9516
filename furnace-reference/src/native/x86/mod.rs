//! From the statements of a function to x86-64 machine code.
//!
//! The result follows the System V calling convention on every system. It takes the addresses of its frame and of its constants,
//! and returns a code.

mod assembler;
mod control;
mod instructions;
mod opcodes;
mod registers;

use std::ops::Range;

use smallvec::SmallVec;

use self::assembler::{Assembler, General, Label, Memory, Operand, RAX, RCX, RDI, RSP};
use self::registers::{CONSTANTS, FRAME, GENERAL, Registers};
use super::ir::{Code, Kind, Statement, Value};
use super::uses::Uses;

/// The registers that a function must give back as it found them.
const PRESERVED: [u8; 6] = [3, 5, 12, 13, 14, 15];

pub(super) struct Assembled {
    pub(super) instructions: Vec<u8>,
    pub(super) constants: Vec<u8>,
    pub(super) frame_bytes: usize,
    /// Empty, unless it was asked for.
    pub(super) text: String,
}

struct Emitter<'a> {
    code: &'a Code,
    uses: Uses,
    assembler: Assembler,
    registers: Registers,
    /// The place of each value in memory, once it needs one.
    homes: Vec<Option<Memory>>,
    frame_bytes: usize,
    constants: Vec<u8>,
    shared: Shared,
    /// The position of the present statement, and the values that it reads.
    position: usize,
    operands: SmallVec<[Value; 4]>,
    /// During the trial of a loop's body, the end of that loop.
    trial_end: Option<usize>,
    /// The values that have had to give up their registers.
    evicted: Vec<Value>,
}

/// Pieces of code that many places jump to. Each is emitted at the end, if it has been asked for.
#[derive(Default)]
struct Shared {
    /// By the code that they return.
    exits: Vec<(u32, Label)>,
    trampoline: Option<Label>,
}

pub(super) fn assemble(code: &Code, with_text: bool) -> Assembled {
    let mut emitter = Emitter {
        code,
        uses: Uses::of(code),
        assembler: Assembler::new(code.target, with_text),
        registers: Registers::EMPTY,
        homes: vec![None; code.values.len()],
        frame_bytes: code.reserved_bytes,
        constants: Vec::new(),
        shared: Shared::default(),
        position: 0,
        operands: SmallVec::new(),
        trial_end: None,
        evicted: Vec::new(),
    };
    emitter.emit_function();
    let (instructions, text) = emitter.assembler.link();
    Assembled { instructions, constants: emitter.constants, frame_bytes: emitter.frame_bytes, text }
}

impl Emitter<'_> {
    fn emit_function(&mut self) {
        self.push(&PRESERVED);
        self.emit_statements(0..self.code.statements.len());
        self.emit_return(0);
        for (code, label) in std::mem::take(&mut self.shared.exits) {
            self.assembler.bind(label);
            self.emit_return(code);
        }
        if let Some(label) = self.shared.trampoline {
            self.assembler.bind(label);
            self.emit_trampoline();
        }
    }

    fn emit_statements(&mut self, mut positions: Range<usize>) {
        let code = self.code;
        while let Some(position) = positions.next() {
            self.position = position;
            match &code.statements[position] {
                Statement::Do(instruction) => self.emit_instruction(instruction),
                Statement::Loop(repeat) => {
                    self.emit_loop(position, repeat);
                    positions.start = repeat.end + 1;
                }
                Statement::Branch(branch) => {
                    self.emit_branch(position, branch);
                    positions.start = branch.end + 1;
                }
                &Statement::Require(test, code) => {
                    let (holds, exit) = (self.emit_test(test), self.exit(code));
                    self.assembler.jump_if(holds.inverse(), exit);
                    self.drop_dead(position);
                }
                Statement::Else(_) | Statement::End(_) => unreachable!("its loop or branch has stepped over it"),
            }
        }
    }

    fn push(&mut self, registers: &[u8]) {
        for &register in registers {
            self.assembler.short("push", 0x50, General(register));
        }
    }

    fn pop(&mut self, registers: &[u8]) {
        for &register in registers.iter().rev() {
            self.assembler.short("pop", 0x58, General(register));
        }
    }

    /// Code for older instruction sets is slow on some processors until the upper parts of the registers are cleared.
    fn clear_upper_lanes(&mut self) {
        self.assembler.fixed("vzeroupper", &[0xc5, 0xf8, 0x77]);
    }

    fn emit_return(&mut self, code: u32) {
        self.assembler.with_number("mov", 0xc7, 0, RAX, code.cast_signed());
        self.clear_upper_lanes();
        self.pop(&PRESERVED);
        self.assembler.fixed("ret", &[0xc3]);
    }

    fn exit(&mut self, code: u32) -> Label {
        if let Some(&(_, label)) = self.shared.exits.iter().find(|(other, _)| *other == code) {
            return label;
        }
        let label = self.assembler.new_label();
        self.shared.exits.push((code, label));
        label
    }

    fn trampoline(&mut self) -> Label {
        *self.shared.trampoline.get_or_insert_with(|| self.assembler.new_label())
    }

    /// Calls the function in `rcx` with the argument in `rax`, and keeps every register that may hold a value.
    fn emit_trampoline(&mut self) {
        let mut words: Vec<u8> = GENERAL.into_iter().filter(|register| !PRESERVED.contains(register)).collect();
        words.extend([FRAME.0, CONSTANTS.0]);
        let kind = Kind::Floats(self.code.target.vector(true));
        let vectors = self.code.target.vector_registers();
        // A call needs a stack that is a multiple of 16 bytes deep. Two return addresses are on it, and all that was pushed.
        let padding = 8 * ((PRESERVED.len() + words.len()) % 2);
        let stack_bytes = (vectors * kind.bytes() + padding) as i32;
        let register = |number: usize| Operand::Vector(number as u8, kind.bytes());
        let saved = |number: usize| Operand::Memory(Memory::at(RSP, number * kind.bytes()), kind.bytes());

        self.push(&words);
        self.assembler.with_number("sub", 0x81, 5, RSP, stack_bytes);
        for number in 1..vectors {
            self.copy(kind, saved(number), register(number));
        }
        self.clear_upper_lanes();
        self.copy(Kind::Word, Operand::General(RDI), Operand::General(RAX));
        self.assembler.unary("call", &[0xff], 2, Operand::General(RCX));
        for number in 1..vectors {
            self.copy(kind, register(number), saved(number));
        }
        self.assembler.with_number("add", 0x81, 0, RSP, stack_bytes);
        self.pop(&words);
        self.assembler.fixed("ret", &[0xc3]);
    }

    /// A word among the constants that is no value of the function.
    fn word_constant(&mut self, word: usize) -> Operand {
        self.constants.resize(self.constants.len().next_multiple_of(8), 0);
        self.constants.extend((word as u64).to_le_bytes());
        Operand::Memory(Memory::at(CONSTANTS, self.constants.len() - 8), 8)
    }
}
