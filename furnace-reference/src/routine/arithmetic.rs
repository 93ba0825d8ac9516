//! The native code of a routine's operations on numbers. Each function gives `None` for what it leaves to a callout.

use furnace_core::DType;
use furnace_core::backend::Elementwise as E;

use super::code::kind_of;
use crate::fused::{comparison, on_masks};
use crate::map::{LIGHT, has_formula, kernel};
use crate::native::{self, Address, Binary, Builder, Format, Kind, MAX_CHAINS, Op, Predicate, Shape, Value, WordOp};

/// From this many lanes on, a long formula is worth the way through memory into a vector and back.
const WORTH_A_VECTOR: usize = 3;

pub(super) fn map(builder: &mut Builder, function: E, dtype: DType, lanes: &[[Value; 3]]) -> Option<Vec<Value>> {
    if dtype.is_floating_point() && has_formula(function) {
        return Some(formula(builder, function, dtype, lanes));
    }
    let lane = |&[a, b, c]: &[Value; 3]| match (function, dtype) {
        (E::Where, DType::I32 | DType::I64) => {
            let mask = builder.make(Kind::Word, Op::ToBits, &[a]);
            Some(select_word(builder, mask, b, c))
        }
        (E::Where, _) => Some(builder.select(a, b, c)),
        (_, DType::Bool) => on_masks(builder, function, a, b),
        (_, DType::I32 | DType::I64) => on_integers(builder, function, dtype, a, b),
        _ => Some(compare_floats(builder, comparison(function)?, a, b)),
    };
    lanes.iter().map(lane).collect()
}

fn formula(builder: &mut Builder, function: E, dtype: DType, lanes: &[[Value; 3]]) -> Vec<Value> {
    // A power chooses its formula by its exponent, and makes one choice for all that go through it together.
    if function == E::Pow && lanes.iter().any(|lane| lane[1] != lanes[0][1]) {
        return lanes.chunks(1).flat_map(|lane| formula(builder, function, dtype, lane)).collect();
    }
    let is_long = kernel(function, dtype).is_some_and(|kernel| kernel.grain < LIGHT);
    if is_long && lanes.len() >= WORTH_A_VECTOR {
        let widest = builder.target().vector(dtype == DType::F64);
        return lanes.chunks(2 * widest.lanes).flat_map(|lanes| in_vectors(builder, function, widest, lanes)).collect();
    }
    let side_by_side = |lanes: &[[Value; 3]]| {
        let operands = [0, 1, 2].map(|position| lanes.iter().map(|lane| lane[position]).collect::<Vec<_>>());
        native::apply(builder, function, &operands.each_ref().map(Vec::as_slice), true)
    };
    lanes.chunks(MAX_CHAINS).flat_map(side_by_side).collect()
}

/// Packs the lanes into vectors, applies a formula to those, and unpacks the results.
fn in_vectors(builder: &mut Builder, function: E, widest: Shape, lanes: &[[Value; 3]]) -> Vec<Value> {
    let size = widest.lane_bytes();
    let shape = Shape { lanes: lanes.len().next_power_of_two().clamp(16 / size, widest.lanes), ..widest };
    let padded = lanes.len().next_multiple_of(shape.lanes);
    let area = builder.exchange_area(padded * size);
    let place = |area: usize, lane: usize| Address::in_frame(area + lane * size);

    let mut operands: Vec<Vec<Value>> = Vec::new();
    for position in 0..3 {
        if position > 0 && lanes.iter().all(|lane| lane[position] == lane[position - 1]) {
            break;
        }
        let first = builder
            .bits_of(lanes[0][position])
            .filter(|_| lanes.iter().all(|lane| lane[position] == lanes[0][position]));
        if let Some(bits) = first {
            operands.push(vec![builder.constant(Kind::Floats(shape), bits); padded / shape.lanes]);
            continue;
        }
        for lane in 0..padded {
            builder.store(lanes[lane.min(lanes.len() - 1)][position], Format::Plain, place(area, lane));
        }
        let load = |first: usize| builder.load(Kind::Floats(shape), Format::Plain, place(area, first));
        operands.push((0..padded).step_by(shape.lanes).map(load).collect());
    }
    let results = native::apply(builder, function, &operands.iter().map(Vec::as_slice).collect::<Vec<_>>(), true);
    let area = builder.exchange_area(padded * size);
    for (vector, &result) in results.iter().enumerate() {
        builder.store(result, Format::Plain, place(area, vector * shape.lanes));
    }
    (0..lanes.len())
        .map(|lane| builder.load(Kind::Floats(Shape { lanes: 1, ..shape }), Format::Plain, place(area, lane)))
        .collect()
}

fn compare_floats(builder: &mut Builder, predicate: Predicate, a: Value, b: Value) -> Value {
    let mask = builder.apply(Op::Compare(predicate), &[a, b]);
    if builder.kind(mask) == kind_of(DType::Bool) {
        mask
    } else {
        builder.make(kind_of(DType::Bool), Op::WidenMask, &[mask])
    }
}

fn compare_words(builder: &mut Builder, predicate: Predicate, a: Value, b: Value) -> Value {
    let mask = builder.apply(Op::CompareWords(predicate), &[a, b]);
    builder.make(kind_of(DType::Bool), Op::FromBits, &[mask])
}

fn select_word(builder: &mut Builder, mask: Value, if_true: Value, if_false: Value) -> Value {
    let difference = builder.words(WordOp::Xor, if_true, if_false);
    let change = builder.words(WordOp::And, difference, mask);
    builder.words(WordOp::Xor, change, if_false)
}

fn on_integers(builder: &mut Builder, function: E, dtype: DType, a: Value, b: Value) -> Option<Value> {
    let (zero, all_ones) = (builder.word(0), builder.word(usize::MAX));
    let (op, a, b) = match function {
        E::Add => (WordOp::Add, a, b),
        E::Sub => (WordOp::Sub, a, b),
        E::Neg => (WordOp::Sub, zero, a),
        E::Mul | E::Square => (WordOp::Mul, a, b),
        E::And => (WordOp::And, a, b),
        E::Or => (WordOp::Or, a, b),
        E::Xor => (WordOp::Xor, a, b),
        E::Not => (WordOp::Xor, a, all_ones),
        E::Maximum | E::Minimum => {
            let is_less = builder.apply(Op::CompareWords(Predicate::Less), &[a, b]);
            return Some(if function == E::Minimum {
                select_word(builder, is_less, a, b)
            } else {
                select_word(builder, is_less, b, a)
            });
        }
        _ => return Some(compare_words(builder, comparison(function)?, a, b)),
    };
    let result = builder.words(op, a, b);
    Some(if dtype == DType::I32 { builder.apply(Op::WrapToInt32, &[result]) } else { result })
}

pub(super) fn cast(builder: &mut Builder, value: Value, from: DType, to: DType) -> Option<Value> {
    use DType::{Bool, F32, F64, I32, I64};
    let zero = builder.constant(kind_of(from), 0);
    Some(match (from, to, kind_of(to)) {
        (F32 | F64, Bool, _) => compare_floats(builder, Predicate::NotEqual, value, zero),
        (I32 | I64, Bool, _) => compare_words(builder, Predicate::NotEqual, value, zero),
        (Bool, _, Kind::Word) => {
            let (mask, one) = (builder.make(Kind::Word, Op::ToBits, &[value]), builder.word(1));
            builder.words(WordOp::And, mask, one)
        }
        (Bool, _, kind @ Kind::Floats(shape)) => {
            let [one, zero] = [1.0, 0.0].map(|number| builder.constant(kind, shape.bits_of(number)));
            builder.select(value, one, zero)
        }
        (I32, I64, _) => value,
        (I64, I32, _) => builder.apply(Op::WrapToInt32, &[value]),
        (I32 | I64, F32 | F64, kind) => builder.make(kind, Op::FromInteger, &[value]),
        (F32 | F64, F32 | F64, kind) => builder.make(kind, Op::ChangePrecision, &[value]),
        _ => return None,
    })
}

pub(super) fn load(builder: &mut Builder, dtype: DType, address: Address) -> Value {
    match dtype {
        DType::Bool => {
            let (zero, byte) = (builder.word(0), builder.load(Kind::Word, Format::Byte, address));
            compare_words(builder, Predicate::NotEqual, byte, zero)
        }
        DType::I32 => builder.load(Kind::Word, Format::Int32, address),
        _ => builder.load(kind_of(dtype), Format::Plain, address),
    }
}

pub(super) fn store(builder: &mut Builder, value: Value, dtype: DType, address: Address) {
    match dtype {
        DType::Bool => {
            let bit = builder.with_bits(Binary::And, value, 1);
            let byte = builder.make(Kind::Word, Op::ToBits, &[bit]);
            builder.store(byte, Format::Byte, address);
        }
        DType::I32 => builder.store(value, Format::Int32, address),
        _ => builder.store(value, Format::Plain, address),
    }
}
