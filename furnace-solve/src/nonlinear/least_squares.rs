//! The Levenberg-Marquardt method, with Moré's scaling and Nielsen's update of the damping.

use furnace_core::internal::solvers::{Closure, full_precision, solve_dense};
use furnace_core::{Point, Tensor, Tree, cat, grad, jacfwd, linalg, where_};

use super::{NonlinearOptions, Tolerance, iterate};
use crate::report::{Report, Solution, Status};
use crate::unknowns::{Unknowns, all_finite};

const NAME: &str = "levenberg_marquardt";
const FIRST_DAMPING: f64 = 1e-3;
/// The share of the promised decrease that a step must deliver.
const DECREASE: f64 = 1e-4;
/// A long step may not shrink a column of the Jacobian by more than this.
const LEAST_KEPT_SLOPE: f64 = 1e-3;

/// Finds a local minimum of the sum of the squares of `residual`, which is any tree.
///
/// It forms the Jacobian. A step to where the function is NaN is rejected. Derivatives by what the closure captures, such as the
/// data, come from the condition that the gradient is zero.
///
/// ```
/// use furnace::{Tensor, solve, tensor};
///
/// let (times, heights) = (tensor([0.0, 1.0, 2.0]), tensor([8.0, 4.0, 2.0]));
/// let misfit = |(first, ratio): &(Tensor, Tensor)| first * ratio.pow(&times) - &heights;
/// let (first, ratio) = solve::levenberg_marquardt(misfit, &(tensor(1.0), tensor(1.0))).value;
/// assert!(first.allclose(8.0) && ratio.allclose(0.5));
/// ```
#[track_caller]
pub fn levenberg_marquardt<T: Tree, R: Tree>(residual: impl Fn(&T) -> R, start: &impl Point<T>) -> Solution<T> {
    levenberg_marquardt_with(residual, start, NonlinearOptions::new())
}

/// [`levenberg_marquardt`] with options.
#[track_caller]
pub fn levenberg_marquardt_with<T: Tree, R: Tree>(
    residual: impl Fn(&T) -> R,
    start: &impl Point<T>,
    options: NonlinearOptions,
) -> Solution<T> {
    let start = Unknowns::new(NAME, start);
    let (residual, _) = start.trace_residual(residual);
    let (x, report) = search(&residual.detached(), start.vector.detach(), &options);
    let gradient = Closure::trace(NAME, &[&x], |x| vec![grad(|x| residual.call_one(x).square().sum() / 2, &x[0])]);
    start.solution(&gradient.root(NAME, &x), report)
}

/// The function at one point.
#[derive(Tree)]
struct Place {
    x: Tensor,
    residual: Tensor,
    jacobian: Tensor,
    /// The length of each of its columns.
    slopes: Tensor,
}

impl Place {
    fn at(f: &Closure, x: Tensor) -> Place {
        let jacobian = jacfwd(|x| f.call_one(x), &x);
        Place { residual: f.call_one(&x), slopes: jacobian.square().sum_dim(0).sqrt(), jacobian, x }
    }

    fn is_finite(&self) -> Tensor {
        all_finite(&self.residual) & all_finite(&self.slopes)
    }

    /// The step that minimises `|residual + J step|² + damping * |scales * step|²`.
    fn step(&self, scales: &Tensor, damping: &Tensor) -> Tensor {
        let scales = scales.masked_fill(&scales.eq(0), 1);
        let ridge = self.x.like().eye(self.x.numel()) * damping.sqrt();
        let (q, r) = linalg::qr(&cat([&self.jacobian / &scales, ridge], 0));
        -solve_dense(&r, &self.residual.matmul(&q.narrow(0, 0, self.residual.numel()))) / scales
    }

    /// Whether the gradient is no more than rounding and the tolerance explain.
    fn is_stationary(&self, tolerance: &Tolerance) -> Tensor {
        let slack = tolerance.epsilon.sqrt() * self.residual.norm() + (&self.slopes * tolerance.at(&self.x)).norm();
        self.residual.matmul(&self.jacobian).abs().le(&self.slopes * slack).all()
    }
}

#[derive(Tree)]
struct Iterate {
    here: Place,
    scales: Tensor,
    damping: Tensor,
    /// What the next rejection multiplies the damping by.
    growth: Tensor,
}

/// The decrease of half the sum of squares, as a share of what the linear model promised.
fn gain(here: &Place, there: &Place, step: &Tensor, epsilon: f64) -> Tensor {
    let change = here.jacobian.matmul(step);
    let promised = -change.dot(&(&here.residual + &change / 2));
    let squares = here.residual.square().sum();
    let seen = (&squares - there.residual.square().sum()) / 2;
    // Near the minimum rounding hides the decrease, but the slopes at both ends still tell it.
    let by_slopes = -(change.dot(&here.residual) + there.jacobian.matmul(step).dot(&there.residual)) / 2;
    let actual = where_(&promised.lt(epsilon.sqrt() * squares), by_slopes, seen);
    actual / promised.masked_fill(&promised.le(0), f64::INFINITY)
}

fn search(f: &Closure, x: Tensor, options: &NonlinearOptions) -> (Tensor, Report) {
    let _precision = full_precision();
    let tolerance = Tolerance::new(options, &x);
    let (damping, growth) = (x.like().full((), FIRST_DAMPING), x.like().full((), 2.0));
    let here = Place::at(f, x);
    let report = Report::running(&here.x).end_if(&!here.is_finite(), Status::NotFinite);
    let start = Iterate { scales: here.slopes.clone(), here, damping, growth };

    let (end, report) = iterate((start, report), options.max_steps, |now, report| {
        let there = Place::at(f, &now.here.x + now.here.step(&now.scales, &now.damping));
        let step = &there.x - &now.here.x;
        let gain = gain(&now.here, &there, &step, tolerance.epsilon);
        // A parameter that jumps to where it no longer matters would never come back.
        let is_lost = there.slopes.lt(LEAST_KEPT_SLOPE * &now.here.slopes) & step.abs().gt(now.here.x.abs());
        let accepts = gain.gt(DECREASE) & there.is_finite() & !is_lost.any();
        let here = there.zip_tensors(&now.here, |there, here| where_(&accepts, there, here));

        // A step that is short only because of the damping ends nothing while the damping can still fall.
        let is_settled = tolerance.is_small(&step, &now.here.x) & (!&accepts | now.damping.lt(tolerance.epsilon));
        let report = report
            .end_if(&(&is_settled & here.is_stationary(&tolerance)), Status::Success)
            .end_if(&((is_settled & !&accepts) | !now.damping.isfinite()), Status::Stalled);
        let relief = (1 - (2 * gain - 1).pow(3)).clamp_min(1.0 / 3.0);
        let next = Iterate {
            scales: now.scales.maximum(&here.slopes),
            here,
            damping: (&now.damping * where_(&accepts, relief, &now.growth)).clamp_min(tolerance.epsilon.powi(2)),
            growth: where_(&accepts, 2, 2 * &now.growth),
        };
        (next, report)
    });
    (end.here.x, report)
}
