//! The Levenberg-Marquardt method, as a trust region whose scales come from the Jacobian (Moré, 1978).

use furnace_core::internal::solvers::{Closure, full_precision};
use furnace_core::{LoopOptions, Point, Tensor, Tree, grad, jacfwd, linalg, where_, while_loop_with};

use super::{NonlinearOptions, Tolerance, iterate};
use crate::report::{Report, Solution, Status};
use crate::unknowns::{Unknowns, all_finite};

const NAME: &str = "levenberg_marquardt";
/// The share of the promised decrease that a step must deliver.
const DECREASE: f64 = 1e-4;
/// A step may be longer than the radius by this factor.
const SLACK: f64 = 1.1;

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

    fn gradient(&self) -> Tensor {
        self.residual.matmul(&self.jacobian)
    }

    /// The step that minimises `|residual + J step|`, with `|scales * step|` within the radius. Also whether it is inside that.
    fn step(&self, scales: &Tensor, radius: &Tensor, epsilon: f64) -> (Tensor, Tensor) {
        let (u, singular, vh) = linalg::svd(&(&self.jacobian / scales));
        let (squares, downhill) = (singular.square(), -&singular * self.residual.matmul(&u));
        let damped = |damping: &Tensor| &downhill / (&squares + damping);
        let is_too_long = |damping: &Tensor| damped(damping).norm().gt(SLACK * radius);
        // Newton's method on the reciprocal of the length, which is nearly linear in the damping.
        let raise = |damping: &Tensor| {
            let (step, length) = (damped(damping), damped(damping).norm());
            damping + (&length / radius - 1) / ((step / &length).square() / (&squares + damping)).sum()
        };
        let least = (epsilon * singular.i(0)).square().clamp_min(f32::MIN_POSITIVE);
        let damping = while_loop_with(is_too_long, raise, &least, LoopOptions::new().max_steps(50));
        (damped(&damping).matmul(&vh) / scales, !is_too_long(&least))
    }

    /// Whether each element of the gradient is no more than rounding and the tolerance explain, or changes sign on the way to a
    /// place nearby.
    fn is_stationary(&self, nearby: &Place, tolerance: &Tolerance) -> Tensor {
        let slack = tolerance.epsilon.sqrt() * self.residual.norm() + (&self.slopes * tolerance.at(&self.x)).norm();
        (self.gradient().abs().le(&self.slopes * slack) | (self.gradient() * nearby.gradient()).lt(0)).all()
    }
}

#[derive(Tree)]
struct Iterate {
    here: Place,
    /// The greatest of the `slopes` so far.
    scales: Tensor,
    radius: Tensor,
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
    let here = Place::at(f, x);
    let report = Report::running(&here.x).end_if(&!here.is_finite(), Status::NotFinite);
    let scales = here.slopes.masked_fill(&here.slopes.eq(0), 1);
    // The first step may be about as long as the start is, or, from near zero, as the residual calls for.
    let radius = (&scales * &here.x).norm().maximum(here.residual.norm() / 100);

    let (end, report) = iterate((Iterate { here, scales, radius }, report), options.max_steps, |now, report| {
        let (step, is_inside) = now.here.step(&now.scales, &now.radius, tolerance.epsilon);
        let length = (&step * &now.scales).norm();
        let there = Place::at(f, &now.here.x + step);
        let step = &there.x - &now.here.x;
        let gain = gain(&now.here, &there, &step, tolerance.epsilon);
        let accepts = gain.gt(DECREASE) & there.is_finite();

        // A step that is short only because of the radius ends nothing while the radius can still grow.
        let is_settled = tolerance.is_small(&step, &now.here.x) & (!&accepts | is_inside);
        let report = report
            .end_if(&(&is_settled & now.here.is_stationary(&there, &tolerance)), Status::Success)
            .end_if(&((is_settled & !&accepts) | !length.isfinite()), Status::Stalled);
        let kept = where_(&gain.gt(0.75), now.radius.maximum(2 * &length), &now.radius);
        let radius = where_(&accepts, where_(&gain.lt(0.25), &length / 2, kept), &length / 4);
        let here = there.zip_tensors(&now.here, |there, here| where_(&accepts, there, here));
        (Iterate { scales: now.scales.maximum(&here.slopes), here, radius }, report)
    });
    (end.here.x, report)
}
