//! Forward mode: each tracked tensor carries its tangent along.

use std::mem;

use super::{expect_like, expect_some_float, without_finished, zero_like};
use crate::dispatch::{Arg, Level, Outputs, Primitive, Scope, Tangents, interpret, unwrapped};
use crate::tensor::Mark;
use crate::tree::{self, Point};
use crate::{Tensor, Tree};

/// Computes `f` and its derivative along `tangent`: the product of its Jacobian and that vector.
///
/// ```
/// use furnace::{jvp, tensor};
///
/// let (value, tangent) = jvp(|x| x.square(), &tensor([1.0, 2.0]), &tensor([10.0, 1.0]));
/// assert_eq!((value, tangent), (tensor([1.0, 4.0]), tensor([20.0, 4.0])));
/// ```
#[track_caller]
pub fn jvp<T: Tree, O: Tree>(f: impl FnOnce(&T) -> O, at: &impl Point<T>, tangent: &impl Point<T>) -> (O, O) {
    let scope = Scope::enter("jvp");
    let input = at.to_tree();
    let tangents = expect_like("jvp", "tangent", &input, &tangent.to_tree());
    run(&scope, f, input, tangents)
}

/// Computes the derivative of `f` along a tangent of ones: for a function of one number, or an elementwise one, `f′`.
///
/// ```
/// use furnace::{diff, tensor};
///
/// assert_eq!(diff(|x| diff(|x| x.pow(3), x), &tensor([1.0, 2.0])), tensor([6.0, 12.0]));
/// ```
#[track_caller]
pub fn diff<T: Tree, O: Tree>(f: impl FnOnce(&T) -> O, at: &impl Point<T>) -> O {
    let scope = Scope::enter("diff");
    let input = at.to_tree();
    let ones = super::ones_like(&input);
    run(&scope, f, input, ones).1
}

#[track_caller]
fn run<T: Tree, O: Tree>(scope: &Scope, f: impl FnOnce(&T) -> O, mut input: T, tangents: Vec<Tensor>) -> (O, O) {
    expect_some_float(scope.level().name(), &input);
    let (level, mut tangents) = (scope.level(), tangents.into_iter());
    tree::update_unnamed(&mut input, &mut |leaf, tensor| {
        if let Some(tangent) = tangents.next().filter(|_| leaf.is_trained()) {
            *tensor = Tensor::track(level.clone(), without_finished(tensor).clone(), Mark::Tangent(tangent));
        }
    });
    let mut value = f(&input);
    let mut derivative = value.mirror();
    tree::update_unnamed(&mut derivative, &mut |_, tensor| {
        *tensor = tangent_of(without_finished(tensor), level).map_or_else(|| zero_like(tensor), Tensor::clone);
    });
    tree::update_unnamed(&mut value, &mut |_, tensor| {
        let result = without_finished(tensor);
        *tensor = result.tracked_at(level).map_or(result, |tracked| &tracked.inner).clone();
    });
    (value, derivative)
}

fn tangent_of<'a>(tensor: &'a Tensor, level: &Level) -> Option<&'a Tensor> {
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
