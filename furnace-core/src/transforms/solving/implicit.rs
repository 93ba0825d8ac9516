//! Derivatives of a solution, from the equation that it solves instead of from the steps that found it.

use super::closure::Closure;
use super::root::SMALL_SYSTEM;
use super::solve_dense;
use crate::error::ensure;
use crate::transforms::custom::{Kept, with_jvp};
use crate::tree::{self, Point, Skeleton};
use crate::{Tensor, catch, jacfwd, jvp};

/// Gives `solve(params)`, a root `x` of `residual(x, params)`, with derivatives by the implicit function theorem.
///
/// The solver sees plain tensors, so it can be any code: loops on `item`, or another library. Derivatives of any order
/// come from `residual` alone, by solving with its Jacobian. Beyond 256 unknowns that is done by iteration, without forming the
/// matrix, unless `residual` reads values. If the Jacobian is singular, the derivative is not finite.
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
        let of_vector = |vector: &Tensor| residual(&vector.reshaped(x.shape()), params).ravel();
        let (vector, change) = (x.ravel(), -change.ravel());
        if unknowns > SMALL_SYSTEM
            && x.dtype() == x.dtype().accumulator()
            && let Ok(equation) =
                catch(|| Closure::trace(name, &[&vector], |at| vec![of_vector(&at[0]).cast(x.dtype())]))
        {
            return equation.solve_linearized(name, &vector, &change.cast(x.dtype())).reshaped(x.shape());
        }
        solve_dense(&jacfwd(of_vector, &vector), &change).reshaped(x.shape())
    };
    with_jvp(name, true, solve, rule, params)
}
