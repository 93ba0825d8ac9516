//! The processor's instructions for each of ours.

use super::Emitter;
use super::assembler::{Fields, General, Memory, Opcode, Operand, RAX, RCX};
use super::control::word_condition;
use super::opcodes::{self, Order};
use super::registers::{FRAME, SCRATCH, register_bytes, scratch};
use crate::native::ir::*;
use crate::native::target::Target;

/// The immediates of the comparisons that raise no exception.
pub(super) fn float_predicate(predicate: Predicate) -> u8 {
    match predicate {
        Predicate::Equal => 0x00,
        Predicate::NotEqual => 0x04,
        Predicate::Less => 0x11,
        Predicate::LessOrEqual => 0x12,
    }
}

fn as_general(operand: Operand) -> General {
    let Operand::General(register) = operand else { unreachable!("a word is in a general register") };
    register
}

impl Emitter<'_> {
    pub(super) fn emit_instruction(&mut self, instruction: &Instruction) {
        self.operands.clear();
        self.operands.extend(instruction.reads());
        match instruction.result {
            Some(result) if !self.uses.is_used(result) => {}
            Some(result) => self.compute(instruction.op, &instruction.operands, result),
            None => {
                self.perform(instruction.op, &instruction.operands);
                self.release_operands();
            }
        }
    }

    /// An instruction with no operand in the `vvvv` field.
    pub(super) fn unary(&mut self, opcode: Opcode, reg: Operand, rm: Operand) {
        self.assembler.vector(opcode, Fields::new(reg, Operand::None, rm));
    }

    fn compute(&mut self, op: Op, operands: &[Value], result: Value) {
        match (op, operands) {
            (Op::Binary(op), &[a, b]) => self.binary(op, a, b, result),
            (Op::MulAdd, &[a, b, c]) => self.mul_add(a, b, c, result),
            (Op::Compare(predicate), &[a, b]) => self.compare(predicate, a, b, result),
            (Op::Select, &[mask, if_true, if_false]) => self.select(mask, if_true, if_false, result),
            (Op::SelectIf(predicate), &[a, b, if_true, if_false]) => {
                let fields = Fields::new(Operand::Mask, self.in_register(a), self.anywhere(b));
                self.assembler.vector(opcodes::compare(self.code.shape(a)), fields.with(float_predicate(predicate)));
                self.blend_by_mask(if_true, if_false, result);
            }
            (Op::Words(op), &[a, b]) => self.words(op, a, b, result),
            (Op::CompareWords(predicate), &[a, b]) => {
                let (a, b) = (as_general(self.in_register(a)), self.anywhere(b));
                let result = as_general(self.for_result(result));
                self.assembler.combine("cmp", &[0x3b], a, b);
                self.assembler.set_if(word_condition(predicate));
                self.assembler.combine("movzx", &[0x0f, 0xb6], result, Operand::General(RAX));
                self.assembler.unary("neg", &[0xf7], 3, Operand::General(result));
            }
            (Op::Load(format, address), []) => self.load(format, address, result),
            (_, &[operand]) => self.of_one_operand(op, operand, result),
            _ => unreachable!("the instruction has the wrong number of operands"),
        }
    }

    fn perform(&mut self, op: Op, operands: &[Value]) {
        match op {
            Op::Store(format, address) => self.store(format, address, operands[0]),
            Op::Call(helper, offset) => {
                let area = Memory { base: FRAME, index: None, offset };
                self.assembler.combine("lea", &[0x8d], RAX, Operand::Memory(area, 8));
                let address = self.word_constant(helper as usize);
                self.assembler.combine("mov", &[0x8b], RCX, address);
                let trampoline = self.trampoline();
                self.assembler.call(trampoline);
            }
            _ => unreachable!("the instruction has a result"),
        }
    }

    /// The last operand of an instruction that works on a whole register, even for a single float.
    fn whole_register(&mut self, value: Value) -> Operand {
        let kind = self.code.kind(value);
        let is_constant = matches!(self.code.values[value.index()].source, Source::Constant(_));
        match self.anywhere(value) {
            Operand::Memory(memory, _) if is_constant => Operand::Memory(memory, register_bytes(kind)),
            Operand::Memory(_, bytes) if bytes < register_bytes(kind) => self.in_register(value),
            operand => operand,
        }
    }

    /// The operands of a commutative instruction. Only the second can be read from memory.
    fn in_best_order(&self, a: Value, b: Value) -> (Value, Value) {
        if self.registers.find(a).is_none() && self.registers.find(b).is_some() { (b, a) } else { (a, b) }
    }

    fn binary(&mut self, op: Binary, a: Value, b: Value, result: Value) {
        use Binary::*;
        let (a, b) = if matches!(op, Add | Mul | And | Or | Xor | AddBits) { self.in_best_order(a, b) } else { (a, b) };
        let first = self.in_register(a);
        let is_on_bits = matches!(op, And | Or | Xor | AddBits | SubBits);
        let second = if is_on_bits { self.whole_register(b) } else { self.anywhere(b) };
        let fields = Fields::new(self.for_result(result), first, second);
        self.assembler.vector(opcodes::binary(op, self.code.shape(result)), fields);
    }

    /// The processor's instruction overwrites an operand, so this picks one that is not needed any more.
    fn mul_add(&mut self, a: Value, b: Value, c: Value, result: Value) {
        let is_spare = |value: Value| self.registers.find(value).is_some() && self.is_dying(value);
        let (order, [first, second, third]) = if !is_spare(c) && is_spare(a) {
            (Order::AddThird, [a, b, c])
        } else if !is_spare(c) && is_spare(b) {
            (Order::AddThird, [b, a, c])
        } else {
            let (a, b) = self.in_best_order(a, b);
            (Order::AddFirst, [c, a, b])
        };
        let (second, third) = (self.in_register(second), self.anywhere(third));
        let fields = Fields::new(self.for_result_from(result, first), second, third);
        self.assembler.vector(opcodes::mul_add(order, self.code.shape(result)), fields);
    }

    fn compare(&mut self, predicate: Predicate, a: Value, b: Value, result: Value) {
        let (shape, predicate) = (self.code.shape(a), float_predicate(predicate));
        let (a, b) = (self.in_register(a), self.anywhere(b));
        let result = self.for_result(result);
        let mask = if self.code.target == Target::Avx512 { Operand::Mask } else { result };
        self.assembler.vector(opcodes::compare(shape), Fields::new(mask, a, b).with(predicate));
        if mask != result {
            self.unary(opcodes::mask_to_vector(shape), result, mask);
        }
    }

    fn select(&mut self, mask: Value, if_true: Value, if_false: Value, result: Value) {
        let shape = self.code.shape(result);
        if self.code.target == Target::Avx512 {
            let mask = self.in_register(mask);
            self.unary(opcodes::signs_to_mask(shape), Operand::Mask, mask);
            return self.blend_by_mask(if_true, if_false, result);
        }
        let mask = self.fetch(mask).vector_number();
        let (if_false, if_true) = (self.in_register(if_false), self.whole_register(if_true));
        let fields = Fields::new(self.for_result(result), if_false, if_true);
        self.assembler.vector(opcodes::blend_by_vector(shape), fields.with(mask << 4));
    }

    fn blend_by_mask(&mut self, if_true: Value, if_false: Value, result: Value) {
        let (if_false, if_true) = (self.in_register(if_false), self.whole_register(if_true));
        let fields = Fields { is_masked: true, ..Fields::new(self.for_result(result), if_false, if_true) };
        self.assembler.vector(opcodes::blend_by_mask(self.code.shape(result)), fields);
    }

    fn words(&mut self, op: WordOp, a: Value, b: Value, result: Value) {
        let (name, opcode): (_, &[u8]) = match op {
            WordOp::Add => ("add", &[0x03]),
            WordOp::Sub => ("sub", &[0x2b]),
            WordOp::Mul => ("imul", &[0x0f, 0xaf]),
            WordOp::And => ("and", &[0x23]),
            WordOp::Or => ("or", &[0x0b]),
            WordOp::Xor => ("xor", &[0x33]),
        };
        let second = self.anywhere(b);
        let result = as_general(self.for_result_from(result, a));
        self.assembler.combine(name, opcode, result, second);
    }

    fn of_one_operand(&mut self, op: Op, operand: Value, result: Value) {
        let from = self.in_register(operand);
        let to = self.for_result(result);
        let code = self.code;
        let to_shape = || code.shape(result);
        let only_source = Fields::new(to, Operand::None, from);
        // An instruction on one float takes the other lanes of its result from a second source.
        let merging = Fields::new(to, from, from);
        let (opcode, fields) = match op {
            Op::Sqrt => (opcodes::sqrt(to_shape()), if to_shape().lanes == 1 { merging } else { only_source }),
            // The 8 keeps an inexact result from raising an exception.
            Op::Round(rounding) => (opcodes::round(to_shape()), only_source.with(8 | rounding as u8)),
            Op::ShiftLeft(count) => {
                (opcodes::shift("vpsll", to_shape()), Fields::new(Operand::Digit(6), to, from).with(count))
            }
            Op::ShiftRight(count) => {
                (opcodes::shift("vpsrl", to_shape()), Fields::new(Operand::Digit(2), to, from).with(count))
            }
            Op::ChangePrecision => (opcodes::change_precision(code.shape(operand)), merging),
            Op::WidenMask => (opcodes::DUPLICATE_EVEN_LANES, only_source),
            Op::FromInteger => (opcodes::from_integer(to_shape()), Fields::new(to, Operand::Vector(SCRATCH, 16), from)),
            Op::FromBits => (opcodes::FROM_GENERAL, only_source),
            Op::ToBits => (opcodes::TO_GENERAL, Fields::new(from, Operand::None, to)),
            Op::RoundToHalf => {
                let halves = Operand::Vector(SCRATCH, to_shape().bytes() / 2);
                self.assembler.vector(opcodes::TO_HALVES, Fields::new(from, Operand::None, halves).with(0));
                (opcodes::FROM_HALVES, Fields::new(to, Operand::None, halves))
            }
            Op::WrapToInt32 => return self.assembler.combine("movsxd", &[0x63], as_general(to), from),
            _ => unreachable!("the instruction has more operands"),
        };
        self.assembler.vector(opcode, fields);
    }

    fn address(&mut self, Address { base, index, scale, offset }: Address) -> Memory {
        let base = base.map_or(FRAME, |base| self.fetch(base).general());
        Memory { base, index: index.map(|index| (self.fetch(index).general(), scale)), offset }
    }

    fn load(&mut self, format: Format, address: Address, result: Value) {
        let (kind, memory) = (self.code.kind(result), self.address(address));
        let to = self.for_result(result);
        let of = |bytes: usize| Operand::Memory(memory, bytes);
        match (format, kind) {
            (Format::Plain, _) => self.copy(kind, to, of(kind.bytes())),
            (Format::Byte, Kind::Word) => self.assembler.combine("movzx", &[0x0f, 0xb6], as_general(to), of(1)),
            (Format::Int32, Kind::Word) => self.assembler.combine("movsxd", &[0x63], as_general(to), of(4)),
            (Format::Broadcast, Kind::Floats(shape)) => {
                self.unary(opcodes::broadcast(shape), to, of(shape.lane_bytes()))
            }
            (Format::Byte, Kind::Floats(shape)) => self.unary(opcodes::widen(1, shape), to, of(shape.lanes)),
            (Format::Short, Kind::Floats(shape)) => self.unary(opcodes::widen(2, shape), to, of(2 * shape.lanes)),
            (Format::Half, Kind::Floats(shape)) => self.unary(opcodes::FROM_HALVES, to, of(2 * shape.lanes)),
            _ => unreachable!("no such value is loaded in this format"),
        }
    }

    fn store(&mut self, format: Format, address: Address, value: Value) {
        let (kind, memory) = (self.code.kind(value), self.address(address));
        let from = self.in_register(value);
        match (format, kind) {
            (Format::Plain, _) => self.copy(kind, Operand::Memory(memory, kind.bytes()), from),
            (Format::Byte, Kind::Word) => self.assembler.store_general(memory, 1, as_general(from)),
            (Format::Int32, Kind::Word) => self.assembler.store_general(memory, 4, as_general(from)),
            (Format::Uncached, Kind::Floats(shape)) => {
                self.unary(opcodes::STORE_UNCACHED, from, Operand::Memory(memory, shape.bytes()));
            }
            (Format::Byte, Kind::Floats(shape)) => self.store_narrow(memory, 1, shape, from),
            (Format::Short, Kind::Floats(shape)) => self.store_narrow(memory, 2, shape, from),
            (Format::Half, Kind::Floats(shape)) => {
                let fields = Fields::new(from, Operand::None, Operand::Memory(memory, 2 * shape.lanes));
                self.assembler.vector(opcodes::TO_HALVES, fields.with(0));
            }
            _ => unreachable!("no such value is stored in this format"),
        }
    }

    /// Stores the low `bytes` of each lane of a whole vector.
    fn store_narrow(&mut self, memory: Memory, bytes: usize, shape: Shape, from: Operand) {
        let to = Operand::Memory(memory, bytes * shape.lanes);
        if self.code.target == Target::Avx512 {
            return self.unary(opcodes::narrow(bytes, shape), from, to);
        }
        // Each packing halves the lanes. The first also joins the two halves of the register.
        let Operand::Vector(number, _) = from else { unreachable!("floats are in a vector register") };
        let packed = scratch(Kind::Floats(Shape::DOUBLE));
        self.assembler.vex(opcodes::EXTRACT_HALF, Fields::new(from, Operand::None, packed).with(1));
        self.assembler.vex(opcodes::PACK_TO_SHORTS, Fields::new(packed, Operand::Vector(number, 16), packed));
        if shape.is_double {
            self.assembler.vex(opcodes::PACK_TO_SHORTS, Fields::new(packed, packed, packed));
        }
        if bytes == 1 {
            self.assembler.vex(opcodes::PACK_TO_BYTES, Fields::new(packed, packed, packed));
        }
        let stored = match bytes * shape.lanes {
            4 => Shape::SINGLE,
            8 => Shape::DOUBLE,
            _ => Shape { is_double: false, lanes: 4 },
        };
        self.unary(opcodes::store(stored), packed, to);
    }
}
