//! Turns repeated constants into numbers, and removes work that changes no bit.
//!
//! Only identities that hold for NaN, infinities and both zeros are used: so `x * 1` goes, but `x + 0` and `x * 0` stay.

use super::rewrite;
use crate::backend::{Elementwise as E, Op};
use crate::compile::graph::{Access, BufferId, Graph, Node, Number, Source, Value};
use crate::{DType, Result, Scalar};

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    // For each buffer that is a negation, the buffer that was negated.
    let mut negation_of: Vec<Option<BufferId>> = vec![None; graph.buffers.len()];
    // For each buffer that is filled with one number, that number.
    let mut filled_with: Vec<Option<Scalar>> = vec![None; graph.buffers.len()];
    rewrite(graph, |graph, node| {
        let output = node.outputs.first()?.clone();
        let whole = |value: &Value| {
            let same = |read: &&Access| graph.buffers[read.buffer].dtype == graph.buffers[output.buffer].dtype;
            value.access().filter(same).filter(|read| graph.in_step(read, &output.layout)).map(|read| read.buffer)
        };
        let equal = match *node.op()? {
            Op::Convert(_) => {
                if let Value::Number(Number::Constant(number)) = node.inputs[0] {
                    filled_with[output.buffer] = Some(number.rounded_to(graph.buffers[output.buffer].dtype));
                }
                whole(&node.inputs[0])
            }
            Op::Map(ref map) if map.function == E::Neg => {
                negation_of[output.buffer] = whole(&node.inputs[0]);
                negation_of[negation_of[output.buffer]?]
            }
            Op::Map(ref map) => {
                let (function, dtype) = (map.function, map.dtype);
                inline_constants(graph, &filled_with, node);
                whole(&node.inputs[untouched_operand(function, dtype, &node.inputs)?])
            }
            _ => None,
        };
        Some(vec![equal?])
    });
    Ok(())
}

/// Replaces each operand that repeats one constant element, such as the seed of a backward pass, with a number.
fn inline_constants(graph: &Graph, filled_with: &[Option<Scalar>], node: &mut Node) {
    for input in &mut node.inputs {
        let Value::Tensor(Access { buffer, layout }) = input else { continue };
        if let Some(number) = filled_with[*buffer] {
            *input = Value::Number(Number::Constant(number));
            continue;
        }
        let (Source::Constant(storage), dtype) = (&graph.buffers[*buffer].source, graph.buffers[*buffer].dtype) else {
            continue;
        };
        if storage.is_host()
            && layout.shape().iter().zip(layout.strides()).all(|(&size, &stride)| size == 1 || stride == 0)
        {
            *input = Value::Number(Number::Constant(Scalar::read(
                dtype,
                &storage.as_slice()[layout.offset() * dtype.size()..],
            )));
        }
    }
}

/// The operand that the function gives back as it is, if there is one.
fn untouched_operand(function: E, dtype: DType, inputs: &[Value]) -> Option<usize> {
    let is = |position: usize, expected: f64| match inputs[position] {
        Value::Number(Number::Constant(number)) if dtype.is_floating_point() => {
            number.to::<f64>().to_bits() == expected.to_bits()
        }
        Value::Number(Number::Constant(number)) => number.to::<f64>() == expected,
        _ => false,
    };
    match function {
        E::Mul => (0..2).find(|&operand| is(1 - operand, 1.0)),
        E::Add => (0..2).find(|&operand| is(1 - operand, -0.0)),
        E::Div if is(1, 1.0) => Some(0),
        E::Sub if is(1, 0.0) => Some(0),
        _ => None,
    }
}
