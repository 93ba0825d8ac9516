//! Derivatives of a solution, from the equation that it solves instead of from the steps that found it.

use super::custom::{Kept, with_jvp};
use super::forward::jvp;
use super::higher::jacfwd;
use crate::error::ensure;
use crate::tree::{self, Point, Skeleton};
use crate::{Tensor, linalg};

/// Gives `solve(params)`, a root `x` of `residual(x, params)`, with derivatives by the implicit function theorem.
///
/// The solver sees plain tensors, so it can be any code: loops on `item`, or another library. Derivatives of any order
/// come from `residual` alone, by solving with its dense Jacobian, which takes memory quadratic in the size of `x`.
///
/// ```
/// use furnace::{grad, implicit_root, tensor};
///
/// let root = |a: &_| implicit_root(|x, a| x * x - a, |a| tensor(f64::sqrt(furnace::Tensor::item(a))), a);
/// assert_eq!(grad(root, &tensor(4.0)), tensor(0.25));
/// ```
#[track_caller]
pub fn implicit_root<P: Kept>(
    residual: impl Fn(&Tensor, &P) -> Tensor + Send + Sync + 'static,
    solve: impl Fn(&P) -> Tensor + Send + Sync + 'static,
    params: &impl Point<P>,
) -> Tensor {
    implicit("implicit_root", residual, solve, params)
}

/// Gives `solve(params)`, a point where `step(x, params)` is `x`, with derivatives as [`implicit_root`] gives them.
#[track_caller]
pub fn implicit_fixed_point<P: Kept>(
    step: impl Fn(&Tensor, &P) -> Tensor + Send + Sync + 'static,
    solve: impl Fn(&P) -> Tensor + Send + Sync + 'static,
    params: &impl Point<P>,
) -> Tensor {
    implicit("implicit_fixed_point", move |x, params| step(x, params) - x, solve, params)
}

#[track_caller]
fn implicit<P: Kept>(
    name: &'static str,
    residual: impl Fn(&Tensor, &P) -> Tensor + Send + Sync + 'static,
    solve: impl Fn(&P) -> Tensor + Send + Sync + 'static,
    params: &impl Point<P>,
) -> Tensor {
    let rule = move |params: &P, x: &Tensor, dparams: &P| {
        // As a plain list, because a leaf that is frozen in `params` may still be tracked from outside.
        let (skeleton, mut leaves) = (Skeleton::of(params), tree::flatten(params));
        leaves.iter_mut().for_each(|leaf| leaf.set_frozen(false));
        let (_, change) =
            jvp(|leaves: &Vec<Tensor>| residual(x, &skeleton.fill(leaves)), &leaves, &tree::flatten(dparams));
        let (unknowns, equations) = (x.numel(), change.numel());
        ensure!(
            unknowns == equations,
            Shape,
            name,
            "the solution has {unknowns} elements, but there are {equations} equations"
        );
        let slope = jacfwd(|x| residual(x, params), x).reshape([unknowns, unknowns]);
        -linalg::solve(&slope, &change.ravel()).reshape(x.shape())
    };
    with_jvp(name, true, solve, rule, params)
}
