//! Derivatives by central finite differences, to compare with the exact ones or for functions that have none.
//!
//! Each function takes the arguments of its exact counterpart and then a step. The error falls with the square of the step
//! until rounding takes over: in `f64`, try 1e-6 for first derivatives and 1e-4 for second ones. Every evaluation sees the
//! same random draws.
//!
//! ```
//! use furnace::{finite, grad, tensor};
//!
//! let x = tensor([0.3, 0.7]);
//! assert!(finite::grad(|x| x.sin().sum(), &x, 1e-6).allclose(&grad(|x| x.sin().sum(), &x)));
//! ```

use super::higher::{curl_of, divergence_of};
use super::replay::Replay;
use super::{expect_like, expect_some_float, zero_like};
use crate::args::{Int, at_least};
use crate::error::ensure;
use crate::tree::{self, Point, Skeleton};
use crate::{Tensor, Tree, stack};

/// Estimates [`jvp`](crate::jvp): the value, and the derivative along `tangent`.
#[track_caller]
pub fn jvp<T: Tree, O: Tree>(f: impl Fn(&T) -> O, at: &impl Point<T>, tangent: &impl Point<T>, step: f64) -> (O, O) {
    let (input, replay) = (at.to_tree(), Replay::start());
    let tangent = expect_like("finite::jvp", "tangent", &input, &tangent.to_tree());
    (replay.first(|| f(&input)), replay.again(|| along(&f, &input, &tangent, step)))
}

/// The central difference of `f` along a direction, which has an entry for each leaf.
#[track_caller]
fn along<T: Tree, O: Tree>(f: &dyn Fn(&T) -> O, input: &T, direction: &[Tensor], step: f64) -> O {
    ensure!(step.is_finite() && step > 0.0, Value, "finite", "the step must be positive, but is {step}");
    expect_some_float("finite", input);
    let replay = Replay::start();
    let [ahead, behind] = [step, -step].map(|step| {
        let (mut moved, mut direction) = (input.mirror(), direction.iter());
        tree::update_unnamed(&mut moved, &mut |leaf, x| {
            if let Some(direction) = direction.next().filter(|_| leaf.is_trained()) {
                *x = &*x + direction * step;
            }
        });
        replay.again(|| f(&moved))
    });
    ahead.zip_tensors(&behind, |a, b| if a.is_differentiable() { (a - b) / (2.0 * step) } else { zero_like(a) })
}

/// Estimates [`diff`](crate::diff).
#[track_caller]
pub fn diff<T: Tree, O: Tree>(f: impl Fn(&T) -> O, at: &impl Point<T>, step: f64) -> O {
    diff_n(f, at, 1, step)
}

/// Estimates [`diff_n`](crate::diff_n).
#[track_caller]
pub fn diff_n<T: Tree, O: Tree>(f: impl Fn(&T) -> O, at: &impl Point<T>, order: impl Int, step: f64) -> O {
    fn nest<T: Tree, O: Tree>(f: &dyn Fn(&T) -> O, x: &T, ones: &[Tensor], order: usize, step: f64) -> O {
        if order == 0 { f(x) } else { along(&|x| nest(f, x, ones, order - 1, step), x, ones, step) }
    }
    let (input, order) = (at.to_tree(), at_least("finite::diff_n", "order", 0, order));
    ensure!(order <= 16, Value, "finite::diff_n", "the order {order} is above the limit of 16");
    nest(&f, &input, &vec![Tensor::number(1); tree::flatten(&input).len()], order, step)
}

/// Estimates [`jacobian`](crate::jacobian), with two evaluations for each element of the input.
#[track_caller]
pub fn jacobian<T: Tree>(f: impl Fn(&T) -> Tensor, at: &impl Point<T>, step: f64) -> T {
    let input = at.to_tree();
    expect_some_float("finite", &input);
    let (value, mut blocks) = (Replay::start().again(|| f(&input)), Vec::new());
    let mut direction = vec![Tensor::number(0); tree::flatten(&input).len()];
    tree::inspect(&input, &mut |leaf, x| blocks.push((leaf.is_trained() && x.numel() > 0, x.clone())));
    let blocks = blocks.into_iter().enumerate().map(|(position, (trained, x))| {
        let shape = [value.shape(), x.shape()].concat();
        if !trained {
            return x.node().map_or(x.clone(), |node| node.spec.with_shape(&shape).constant(0));
        }
        let columns = (0..x.numel()).map(|element| {
            let mut axis = x.zeros_like().ravel();
            axis.set(element, 1);
            direction[position] = axis.reshape(x.shape());
            along(&f, &input, &direction, step)
        });
        let block = stack(columns.collect::<Vec<_>>(), -1).reshape(shape);
        direction[position] = Tensor::number(0);
        block
    });
    Skeleton::of(&input).fill(&blocks.collect::<Vec<_>>())
}

/// Estimates [`grad`](crate::grad).
#[track_caller]
pub fn grad<T: Tree>(f: impl Fn(&T) -> Tensor, at: &impl Point<T>, step: f64) -> T {
    let scalar = |x: &T| {
        let value = f(x);
        let shape = value.shape();
        ensure!(value.numel() == 1, Shape, "finite::grad", "needs a result with one element, but got shape {shape:?}");
        value.reshape(())
    };
    jacobian(scalar, at, step)
}

/// Estimates [`hessian`](crate::hessian).
#[track_caller]
pub fn hessian(f: impl Fn(&Tensor) -> Tensor, at: &Tensor, step: f64) -> Tensor {
    jacobian(|x| grad(&f, x, step), at, step)
}

/// Estimates [`hvp`](crate::hvp).
#[track_caller]
pub fn hvp<T: Tree>(f: impl Fn(&T) -> Tensor, at: &impl Point<T>, vector: &impl Point<T>, step: f64) -> T {
    jvp(|x: &T| grad(&f, x, step), at, vector, step).1
}

/// Estimates [`laplacian`](crate::laplacian).
#[track_caller]
pub fn laplacian(f: impl Fn(&Tensor) -> Tensor, at: &Tensor, step: f64) -> Tensor {
    let second = jacobian(|x| jacobian(&f, x, step), at, step);
    let shape = [&second.shape()[..second.ndim() - 2 * at.ndim()], &[at.numel(); 2]].concat();
    second.reshape(shape).diagonal(0, -2, -1).sum_dim(-1)
}

/// Estimates [`divergence`](crate::divergence).
#[track_caller]
pub fn divergence(f: impl Fn(&Tensor) -> Tensor, at: &Tensor, step: f64) -> Tensor {
    divergence_of(&jacobian(f, at, step), at)
}

/// Estimates [`curl`](crate::curl).
#[track_caller]
pub fn curl(f: impl Fn(&Tensor) -> Tensor, at: &Tensor, step: f64) -> Tensor {
    curl_of(&jacobian(f, at.expect_shape("curl", "input", &[3]), step))
}
