//! Fixed-point iteration with Anderson acceleration (Walker and Ni, 2011).

use furnace_core::internal::solvers::{Closure, full_precision, solve_dense};
use furnace_core::{Point, Tensor, Tree, where_};

use super::{NonlinearOptions, Tolerance, iterate};
use crate::report::{Report, Solution, Status};
use crate::unknowns::{Unknowns, all_finite};

const NAME: &str = "anderson";

/// Finds a point where `step(x)` is `x`.
///
/// Each new point combines the last few results of `step` so that their residuals cancel as well as they can. That needs no
/// Jacobian, and mostly far fewer calls than the plain iteration. Derivatives are as for [`newton`](crate::newton).
#[track_caller]
pub fn anderson<T: Tree>(step: impl Fn(&T) -> T, start: &impl Point<T>) -> Solution<T> {
    anderson_with(step, start, NonlinearOptions::new())
}

/// [`anderson`] with options.
#[track_caller]
pub fn anderson_with<T: Tree>(step: impl Fn(&T) -> T, start: &impl Point<T>, options: NonlinearOptions) -> Solution<T> {
    let start = Unknowns::new(NAME, start);
    let step = start.trace("step's result", step);
    let (x, report) = search(&step.detached(), start.vector.detach(), &options);
    let residual = Closure::trace(NAME, &[&x], |x| vec![step.call_one(&x[0]) - &x[0]]);
    start.solution(&residual.root(NAME, &x), report)
}

#[derive(Tree)]
struct Iterate {
    /// `step(x)`, and that less `x`.
    image: Tensor,
    residual: Tensor,
    /// What recent steps changed those by, a row for each. Both are scaled so that the second has length 1. Unused rows are 0.
    image_changes: Tensor,
    residual_changes: Tensor,
}

fn search(step: &Closure, x: Tensor, options: &NonlinearOptions) -> (Tensor, Report) {
    let _precision = full_precision();
    let tolerance = Tolerance::new(options, &x);
    let history = options.history.min(x.numel());
    let image = step.call_one(&x);
    let residual = &image - &x;
    let report = Report::running(&x)
        .end_if(&!all_finite(&residual), Status::NotFinite)
        .end_if(&tolerance.is_small(&residual, &x), Status::Success);
    let empty = x.like().zeros([history, x.numel()]);
    let start = Iterate { image, residual, image_changes: empty.clone(), residual_changes: empty };

    let (end, report) = iterate((start, report), options.max_steps, |now, report| {
        let mut x = now.image.clone();
        if history > 0 {
            let changes = &now.residual_changes;
            let ridge = x.like().eye(history) * (1000.0 * tolerance.epsilon);
            let weights = solve_dense(&(changes.matmul(&changes.t()) + ridge), &changes.matmul(&now.residual));
            x -= weights.matmul(&now.image_changes);
        }
        let image = step.call_one(&x);
        let residual = &image - &x;

        // If the combination has left the function's domain, the history is forgotten, and the next step is a plain one.
        let is_finite = all_finite(&residual);
        let report = report
            .end_if(&(!&is_finite & now.residual_changes.eq(0).all()), Status::NotFinite)
            .end_if(&(&is_finite & tolerance.is_small(&residual, &x)), Status::Success);
        let (mut image_changes, mut residual_changes) = (now.image_changes.clone(), now.residual_changes.clone());
        if history > 0 {
            let (row, change) = (report.steps.remainder(history), &residual - &now.residual);
            let length = change.norm();
            let length = length.masked_fill(&length.eq(0), f64::INFINITY);
            image_changes.set(&row, (&image - &now.image) / &length);
            residual_changes.set(&row, change / length);
        }
        let next = Iterate {
            image: where_(&is_finite, image, &now.image),
            residual: where_(&is_finite, residual, &now.residual),
            image_changes: where_(&is_finite, image_changes, 0),
            residual_changes: where_(&is_finite, residual_changes, 0),
        };
        (next, report)
    });
    (end.image, report)
}
