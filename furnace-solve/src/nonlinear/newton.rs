//! Newton's method, with a backtracking line search.

use furnace_core::internal::errors::ensure;
use furnace_core::internal::solvers::{Closure, full_precision};
use furnace_core::{Point, Tensor, Tree, where_, while_loop};

use super::{NonlinearOptions, Tolerance, iterate};
use crate::report::{Report, Solution, Status};
use crate::unknowns::{Unknowns, all_finite};

const NAME: &str = "newton";
/// The share of the promised decrease that a step must deliver.
const DECREASE: f64 = 1e-4;
const SHORTEST_SHARE: f64 = 1e-12;

/// Finds a root of `residual` near `start`. The residual is any tree with as many elements as the unknowns.
///
/// A step is halved until it lowers the residual's norm, so the search backs off from where the function is NaN. Up to 256
/// unknowns the Jacobian is formed, and beyond that it is not. Derivatives by what the closure captures come from the implicit
/// function theorem, to any order.
#[track_caller]
pub fn newton<T: Tree, R: Tree>(residual: impl Fn(&T) -> R, start: &impl Point<T>) -> Solution<T> {
    newton_with(residual, start, NonlinearOptions::new())
}

/// [`newton`] with options.
#[track_caller]
pub fn newton_with<T: Tree, R: Tree>(
    residual: impl Fn(&T) -> R,
    start: &impl Point<T>,
    options: NonlinearOptions,
) -> Solution<T> {
    let start = Unknowns::new(NAME, start);
    let ((residual, equations), unknowns) = (start.trace_residual(residual), start.vector.numel());
    ensure!(
        equations == unknowns,
        Shape,
        NAME,
        "there are {unknowns} unknowns, but {equations} equations; for least squares use `levenberg_marquardt`"
    );
    let (x, report) = search(&residual.detached(), start.vector.detach(), &options);
    start.solution(&residual.root(NAME, &x), report)
}

fn search(f: &Closure, x: Tensor, options: &NonlinearOptions) -> (Tensor, Report) {
    let _precision = full_precision();
    let tolerance = Tolerance::new(options, &x);
    let residual = f.call_one(&x);
    let report = Report::running(&x)
        .end_if(&!(all_finite(&residual) & all_finite(&x)), Status::NotFinite)
        .end_if(&residual.eq(0).all(), Status::Success);

    let ((x, _), report) = iterate(((x, residual), report), options.max_steps, |(x, residual), report| {
        let direction = -f.solve_linearized(NAME, x, residual);
        let (size, reach) = (residual.norm(), direction.norm());
        let try_share = |share: Tensor| (f.call_one(&(x + &share * &direction)), share);
        let is_lower = |(residual, share): &(Tensor, Tensor)| residual.norm().lt((1 - DECREASE * share) * &size);
        let whole = try_share(size.ones_like());

        // Where the slope is infinite, a step is short although there is no root. The residual then tells.
        let is_root = reach.le(tolerance.rtol * x.norm()) | whole.0.norm().le((&size / 2).maximum(tolerance.atol));
        let has_converged = tolerance.is_small(&direction, x) & is_root & all_finite(&whole.0);
        let can_search = !&has_converged & reach.isfinite();
        let goes_on = |trial: &(Tensor, Tensor)| &can_search & !is_lower(trial) & trial.1.gt(SHORTEST_SHARE);
        let trial = while_loop(goes_on, |(_, share)| try_share(share / 2), &whole);

        let moves = is_lower(&trial) | &has_converged;
        let is_rounding = !&moves & reach.le(tolerance.epsilon.sqrt() * x.norm());
        let report = report
            .end_if(&(has_converged | is_rounding | (&moves & trial.0.eq(0).all())), Status::Success)
            .end_if(&!&moves, Status::Stalled);
        ((where_(&moves, x + &trial.1 * &direction, x), trial.0), report)
    });
    (x, report)
}
