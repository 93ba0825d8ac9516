//! Forward mode: each tracked tensor carries its tangent along.

use super::{expect_like, expect_some_float, zero_like};
use crate::dispatch::forward::tangent_of;
use crate::dispatch::{Mark, Scope, without_finished};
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
