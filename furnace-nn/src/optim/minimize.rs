//! Running L-BFGS until it converges.

use furnace_core::internal::arguments;
use furnace_core::{DType, Point, Tensor, Tree};

use super::Lbfgs;
use super::lbfgs::Descent;
use super::objective::{Objective, Place, largest};

/// A point where progress has ended counts as a minimum if one lies within this share of each coordinate, or of 1.
const NEARBY: f64 = 1e-3;

/// What [`minimize`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Minimum<T> {
    /// The lowest point.
    pub point: T,
    /// The function there.
    pub value: Tensor,
    /// The number of line searches.
    pub iterations: usize,
    /// Whether the point is a minimum: the gradient is within its tolerance, or progress ended so near to where the gradient
    /// vanishes that a move of 0.1% changes it by more than its own size.
    pub converged: bool,
}

/// Finds a local minimum of a smooth function, by up to 1,000 iterations of [`Lbfgs`].
///
/// It stops once no element of the gradient is above 1e-7. If the function is so flat that no minimum is near even then, it goes
/// on until the gradient has shrunk by that factor again. It backs off from a point where the function is not finite, or fails on
/// its values, as `cholesky` does on a matrix that is not positive definite. At the start, those are errors.
///
/// ```
/// use furnace::prelude::*;
///
/// let rosenbrock = |(x, y): &(Tensor, Tensor)| (1 - x).square() + 100 * (y - x.square()).square();
/// let minimum = optim::minimize(rosenbrock, &(tensor(-1.2), tensor(1.0)));
/// assert!(minimum.converged && minimum.point.0.allclose(&tensor(1.0)));
/// ```
#[track_caller]
pub fn minimize<T: Tree>(f: impl FnMut(&T) -> Tensor, start: &impl Point<T>) -> Minimum<T> {
    let optimizer = Lbfgs::new(1.0).max_iter(1000).history_size(20).tolerance_change(0.0);
    let mut objective = Objective::new(f, start).backing_off();
    let mut descent = optimizer.start(&mut objective);
    optimizer.descend(&mut objective, &mut descent);

    let gradient = largest(&descent.here.gradient);
    let mut tolerance = optimizer.tolerance_grad;
    if 0.0 < gradient && gradient <= tolerance && !is_minimum(&mut objective, &descent.here, gradient * tolerance) {
        tolerance *= gradient;
        descent.stalled = false;
        optimizer.tolerance_grad(tolerance).descend(&mut objective, &mut descent);
    }
    conclude(objective, start, descent, tolerance)
}

/// [`minimize`] with the limits and tolerances of a given optimizer.
#[track_caller]
pub fn minimize_with<T: Tree>(f: impl FnMut(&T) -> Tensor, start: &impl Point<T>, optimizer: Lbfgs) -> Minimum<T> {
    let mut objective = Objective::new(f, start).backing_off();
    let mut descent = optimizer.start(&mut objective);
    optimizer.descend(&mut objective, &mut descent);
    conclude(objective, start, descent, optimizer.tolerance_grad)
}

#[track_caller]
fn conclude<T: Tree>(
    mut objective: Objective<T>,
    start: &impl Point<T>,
    descent: Descent,
    tolerance: f64,
) -> Minimum<T> {
    let Descent { here, iterations, stalled, .. } = descent;
    let converged = largest(&here.gradient) <= tolerance || stalled && is_minimum(&mut objective, &here, tolerance);
    let [position, value] = objective.without_derivative([&here.position, &here.loss]);
    let mut point = arguments::point(start);
    objective.into_parameters().assign(&mut point, &position);
    Minimum { point, value, iterations, converged }
}

/// Whether the gradient at `place` is no more than what a small move changes it by, in each element that is
/// above `tolerance`.
///
/// A line search also fails at the edge of the function's domain, on a wrong gradient, or where the function has no lower bound.
fn is_minimum<T: Tree>(objective: &mut Objective<T>, place: &Place, tolerance: f64) -> bool {
    let Place { position, gradient, .. } = place;
    let reach = position.abs().clamp_min(1) * NEARBY.max(4.0 * objective.epsilon());
    let downhill = -gradient.sign() * reach;
    // The changes that several coordinates make to one element can cancel, but hardly along two unrelated moves.
    let uneven = position.like().arange(0, position.numel(), 1).cos() * 0.25 + 0.75;
    let mut is_settled = gradient.abs().le(tolerance);
    for offset in [-&downhill * uneven, downhill] {
        let probe = objective.evaluate(position + &offset);
        let change = probe.gradient - gradient;
        let curves_upwards = change.to(DType::F64).dot(&offset.to(DType::F64)).item() > 0.0;
        if curves_upwards && probe.loss.item().is_finite() {
            is_settled |= gradient.abs().le(change.abs());
        }
    }
    is_settled.all().item_as()
}
