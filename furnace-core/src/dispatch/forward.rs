//! What forward mode does with one primitive.

use std::mem;

use super::{Arg, Level, Mark, Outputs, Primitive, Tangents, interpret, unwrapped};
use crate::Tensor;

pub(crate) fn tangent_of<'a>(tensor: &'a Tensor, level: &Level) -> Option<&'a Tensor> {
    match &tensor.tracked_at(level)?.mark {
        Mark::Tangent(tangent) => Some(tangent),
        _ => None,
    }
}

/// Applies a primitive to inputs of which `level` tracks some, and pushes their tangents through it.
#[track_caller]
pub(crate) fn push(primitive: &dyn Primitive, level: &Level, inputs: &mut [Arg]) -> Outputs {
    let mut tangents = Tangents::new();
    inputs.iter().for_each(|input| tangents.push(tangent_of(input, level).cloned()));
    let is_update = primitive.as_update(1).is_some();
    let mut primals = unwrapped(inputs, level, is_update);
    let mut outputs = interpret(primitive, &mut primals);
    if is_update {
        // The first input is used up, and its tangent can be overwritten once nothing else has it.
        drop(primals);
        if let Arg::Spare(base) = &mut inputs[0] {
            **base = Tensor::VACANT;
        }
        primals = unwrapped(inputs, level, false);
    }
    if outputs.iter().any(Tensor::is_differentiable) {
        let results = primitive.jvp(&primals, &outputs, &mut tangents);
        for (output, tangent) in outputs.iter_mut().zip(results) {
            if let Some(tangent) = tangent.filter(|_| output.is_differentiable()) {
                debug_assert_eq!((tangent.shape(), tangent.dtype()), (output.shape(), output.dtype()));
                *output = Tensor::track(level.clone(), mem::replace(output, Tensor::VACANT), Mark::Tangent(tangent));
            }
        }
    }
    outputs
}
