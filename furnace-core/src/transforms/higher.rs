//! Jacobians, Hessians and the operators of vector calculus, composed from `jvp`, `vjp` and batching.

use super::batch::{self, Examples};
use super::forward::jvp;
use super::replay::Replay;
use super::reverse::{Pullback, differentiate, linearize};
use crate::dispatch::Scope;
use crate::dispatch::batch::prepend;
use crate::error::ensure;
use crate::tree::{self, Point, Skeleton};
use crate::{Tensor, Tree, stack};

/// Computes the Jacobian, in forward mode if the input has fewer elements than the result, and otherwise in reverse mode.
///
/// Each leaf of the answer has the result's dimensions and then its own. All directions are computed as one batch, and see
/// the same random draws.
///
/// ```
/// use furnace::{jacobian, tensor};
///
/// assert_eq!(jacobian(|x| x.cumprod(0), &tensor([2.0, 3.0])), tensor([[1.0, 0.0], [3.0, 2.0]]));
/// ```
#[track_caller]
pub fn jacobian<T: Tree>(mut f: impl FnMut(&T) -> Tensor, at: &impl Point<T>) -> T {
    // The size of the result is known only once `f` has run.
    let replay = Replay::start();
    let (value, pullback) = replay.first(|| linearize("jacobian", &mut f, at));
    if value.expect_float("jacobian").numel() <= trained_sizes(&at.to_tree()).iter().sum() {
        return pull_rows(&value, &pullback);
    }
    drop(pullback);
    replay.again(|| jacfwd(f, at))
}

/// Computes the [`jacobian`] in reverse mode, with one direction for each element of the result.
#[track_caller]
pub fn jacrev<T: Tree>(f: impl FnOnce(&T) -> Tensor, at: &impl Point<T>) -> T {
    let (value, pullback) = linearize("jacrev", f, at);
    pull_rows(value.expect_float("jacrev"), &pullback)
}

fn pull_rows<T: Tree>(value: &Tensor, pullback: &Pullback<T, Tensor>) -> T {
    let rows = directions("jacrev", value.numel(), |row: &Tensor| pullback.call(row), basis(value, 0, value.numel()));
    rows.map_tensors(|leaf| leaf.unflatten(0, value.shape()))
}

/// Computes the [`jacobian`] in forward mode, with one direction for each element of the input.
#[track_caller]
pub fn jacfwd<T: Tree>(f: impl FnOnce(&T) -> Tensor, at: &impl Point<T>) -> T {
    let _scope = Scope::enter("jacfwd");
    let input = at.to_tree();
    super::expect_some_float("jacfwd", &input);
    let (leaves, sizes) = (tree::flatten(&input), trained_sizes(&input));
    let starts: Vec<usize> = sizes.iter().scan(0, |next, size| Some(std::mem::replace(next, *next + size))).collect();
    let total = sizes.iter().sum();
    let skeleton = Skeleton::of(&input);
    let per_leaf = |make: &dyn Fn(&Tensor, usize, usize) -> Tensor| {
        let parts = leaves.iter().zip(starts.iter().zip(&sizes));
        let made =
            parts.map(|(leaf, (&start, &size))| if leaf.is_number() { leaf.clone() } else { make(leaf, start, size) });
        skeleton.fill(&made.collect::<Vec<_>>())
    };
    let tangents = per_leaf(&|leaf, start, size| {
        if size == 0 {
            leaf.spec().with_shape(&prepend(total, leaf.shape())).constant(0)
        } else {
            basis(leaf, start, total)
        }
    });
    let columns = directions("jacfwd", total, |tangent: &T| jvp(f, &input, tangent).1, tangents);
    columns.expect_float("jacfwd");
    per_leaf(&|leaf, start, size| {
        let shape = [&columns.shape()[1..], leaf.shape()].concat();
        if size == 0 {
            leaf.spec().with_shape(&shape).constant(0)
        } else {
            columns.narrow(0, start, size).movedim(0, -1).reshape(shape)
        }
    })
}

/// For each leaf, the number of elements that are differentiated.
fn trained_sizes(input: &impl Tree) -> Vec<usize> {
    let mut sizes = Vec::new();
    tree::inspect(input, &mut |leaf, tensor| sizes.push(if leaf.is_trained() { tensor.numel() } else { 0 }));
    sizes
}

/// `count` tensors like `like`, of which number `start + i` is 1 at element `i`. All else is 0.
pub(super) fn basis(like: &Tensor, start: usize, count: usize) -> Tensor {
    let identity = like.device().with_dtype(like.dtype()).eye(like.numel());
    identity.pad([0, 0, start, count - start - like.numel()], 0).unflatten(1, like.shape())
}

/// `vmap` in which all examples share each random draw, because they are directions at one point.
pub fn directions<T: Tree, O: Tree>(name: &'static str, size: usize, f: impl FnOnce(&T) -> O, all: T) -> O {
    batch::run(&Scope::enter(name), Examples { size, independent: false }, f, all)
}

/// Computes the second derivatives of a function whose result has one element. The answer has the input's shape twice.
///
/// ```
/// use furnace::{hessian, tensor};
///
/// assert_eq!(hessian(|x| x.prod(), &tensor([2.0, 3.0])), tensor([[0.0, 1.0], [1.0, 0.0]]));
/// ```
#[track_caller]
pub fn hessian(f: impl FnOnce(&Tensor) -> Tensor, at: &Tensor) -> Tensor {
    jacfwd(|x| differentiate("hessian", f, x).1, at.expect_float("hessian"))
}

/// Computes the product of the Hessian and `vector`, at about the cost of two gradients, without forming the Hessian.
#[track_caller]
pub fn hvp<T: Tree>(f: impl FnOnce(&T) -> Tensor, at: &impl Point<T>, vector: &impl Point<T>) -> T {
    jvp(|x: &T| differentiate("hvp", f, x).1, at, vector).1
}

/// Computes the trace of the Jacobian of a function whose result has the shape of its input.
#[track_caller]
pub fn divergence(f: impl FnOnce(&Tensor) -> Tensor, at: &Tensor) -> Tensor {
    divergence_of(&jacfwd(f, at.expect_float("divergence")), at)
}

#[track_caller]
pub(super) fn divergence_of(jacobian: &Tensor, at: &Tensor) -> Tensor {
    let (result, input) = jacobian.shape().split_at(jacobian.ndim() - at.ndim());
    ensure!(
        result == input,
        Shape,
        "divergence",
        "the result has shape {result:?}; give it the input's shape, {input:?}"
    );
    jacobian.reshape([at.numel(), at.numel()]).trace()
}

/// Computes the curl of a function from vectors of three elements to vectors of three elements.
#[track_caller]
pub fn curl(f: impl FnOnce(&Tensor) -> Tensor, at: &Tensor) -> Tensor {
    curl_of(&jacfwd(f, at.expect_float("curl").expect_shape("curl", "input", &[3])))
}

#[track_caller]
pub(super) fn curl_of(jacobian: &Tensor) -> Tensor {
    let result = &jacobian.shape()[..jacobian.ndim() - 1];
    ensure!(result == [3], Shape, "curl", "the result has shape {result:?}; give it the shape [3]");
    let rotation = jacobian - jacobian.t();
    stack([rotation.i((2, 1)), rotation.i((0, 2)), rotation.i((1, 0))], 0)
}
