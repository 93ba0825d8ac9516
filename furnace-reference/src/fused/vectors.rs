//! A kernel's instructions as native code on whole vectors.
//!
//! A bool is a mask there, and a 16-bit float is the `f32` of the same value.

use furnace_core::DType;
use furnace_core::backend::{Elementwise, ReduceKind};
use furnace_core::internal::backends::Instruction;

use crate::native::{self, Address, Binary, Builder, Bundle, Format, Kind, Op, Predicate, Shape, Value};

/// Adds the code of one instruction. `is_uniform` says whether its second operand is one number.
pub(super) fn compute(
    builder: &mut Builder,
    instruction: &Instruction,
    operands: &[&[Value]],
    is_uniform: bool,
) -> Bundle {
    let mut each = |add: &dyn Fn(&mut Builder, [Value; 3]) -> Value| {
        let chain = |chain: usize| [0, 1, 2].map(|position: usize| operands[position.min(operands.len() - 1)][chain]);
        (0..operands[0].len()).map(|number| add(builder, chain(number))).collect()
    };
    let Some(function) = instruction.function else {
        return each(&|builder, [value, ..]| cast(builder, value, instruction.dtype, instruction.result));
    };
    match comparison(function) {
        _ if function == Elementwise::Where => each(&|builder, [mask, a, b]| builder.select(mask, a, b)),
        _ if instruction.dtype == DType::Bool => each(&|builder, [a, b, _]| {
            on_masks(builder, function, a, b).expect("no stage has another function of bools")
        }),
        Some(predicate) => each(&|builder, [a, b, _]| builder.apply(Op::Compare(predicate), &[a, b])),
        None => native::apply(builder, function, operands, is_uniform),
    }
}

pub(crate) fn comparison(function: Elementwise) -> Option<Predicate> {
    match function {
        Elementwise::Eq => Some(Predicate::Equal),
        Elementwise::Ne => Some(Predicate::NotEqual),
        Elementwise::Lt => Some(Predicate::Less),
        Elementwise::Le => Some(Predicate::LessOrEqual),
        _ => None,
    }
}

/// A function of bools, if it is one of the usual ones.
pub(crate) fn on_masks(builder: &mut Builder, function: Elementwise, a: Value, b: Value) -> Option<Value> {
    Some(match function {
        Elementwise::And | Elementwise::Minimum => builder.binary(Binary::And, a, b),
        Elementwise::Or | Elementwise::Maximum => builder.binary(Binary::Or, a, b),
        Elementwise::Xor | Elementwise::Ne => builder.binary(Binary::Xor, a, b),
        Elementwise::Not => builder.with_bits(Binary::Xor, a, u64::MAX),
        Elementwise::Eq => {
            let differs = builder.binary(Binary::Xor, a, b);
            builder.with_bits(Binary::Xor, differs, u64::MAX)
        }
        _ => return None,
    })
}

fn cast(builder: &mut Builder, value: Value, from: DType, to: DType) -> Value {
    let Kind::Floats(shape) = builder.kind(value) else { unreachable!("a kernel's values are vectors") };
    match (from, to) {
        _ if from == to => value,
        (DType::Bool, _) => builder.with_bits(Binary::And, value, shape.bits_of(1.0)),
        (_, DType::Bool) => {
            let zero = builder.constant(Kind::Floats(shape), 0);
            builder.apply(Op::Compare(Predicate::NotEqual), &[value, zero])
        }
        (_, DType::F16) => builder.apply(Op::RoundToHalf, &[value]),
        (_, DType::BF16) => round_to_bf16(builder, value),
        _ => value,
    }
}

/// Adding just under half of the last place that is kept, and that place's own bit, rounds ties to even.
fn round_to_bf16(builder: &mut Builder, value: Value) -> Value {
    let kept = builder.apply(Op::ShiftRight(16), &[value]);
    let is_odd = builder.with_bits(Binary::And, kept, 1);
    let increment = builder.with_bits(Binary::AddBits, is_odd, 0x7fff);
    let rounded = builder.binary(Binary::AddBits, value, increment);
    let quiet = builder.with_bits(Binary::Or, value, 0x40_0000);
    let is_nan = builder.apply(Op::Compare(Predicate::NotEqual), &[value, value]);
    let chosen = builder.select(is_nan, quiet, rounded);
    builder.with_bits(Binary::And, chosen, 0xffff_0000)
}

pub(super) fn load(builder: &mut Builder, shape: Shape, dtype: DType, address: Address) -> Value {
    let kind = Kind::Floats(shape);
    match dtype {
        DType::Bool => {
            let (zero, bytes) = (builder.constant(kind, 0), builder.load(kind, Format::Byte, address));
            builder.binary(Binary::SubBits, zero, bytes)
        }
        DType::BF16 => {
            let bits = builder.load(kind, Format::Short, address);
            builder.apply(Op::ShiftLeft(16), &[bits])
        }
        DType::F16 => builder.load(kind, Format::Half, address),
        _ => builder.load(kind, Format::Plain, address),
    }
}

pub(super) fn store(builder: &mut Builder, value: Value, dtype: DType, address: Address) {
    let (stored, format) = match dtype {
        DType::Bool => (builder.with_bits(Binary::And, value, 1), Format::Byte),
        DType::BF16 => (builder.apply(Op::ShiftRight(16), &[value]), Format::Short),
        DType::F16 => (value, Format::Half),
        _ => (value, Format::Plain),
    };
    builder.store(stored, format, address);
}

/// The function that a reduction combines values with, and the value that changes nothing.
pub(super) fn combination(reduction: ReduceKind) -> (Elementwise, f64) {
    match reduction {
        ReduceKind::Sum => (Elementwise::Add, 0.0),
        ReduceKind::Prod => (Elementwise::Mul, 1.0),
        ReduceKind::Max => (Elementwise::Maximum, f64::NEG_INFINITY),
        ReduceKind::Min => (Elementwise::Minimum, f64::INFINITY),
        _ => unreachable!("no kernel reduces by {reduction:?}"),
    }
}
