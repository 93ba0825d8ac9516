//! Limited-memory BFGS.

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{Int, Tensor, Tree};

use super::history::History;
use super::line_search::{Trial, strong_wolfe};
use super::objective::{Objective, Place, largest};
use crate::float_limits::FloatLimits;

const NAME: &str = "Lbfgs";

/// A quasi-Newton method for smooth losses that are computed on all the data, as `torch.optim.LBFGS` with
/// `line_search_fn="strong_wolfe"`.
///
/// It calls the loss itself, many times a step, and reads the results. So it does not run inside `vmap` or `compile`, and
/// a derivative through it is an error: use `implicit_root` for the derivative of a minimum.
///
/// ```
/// use furnace::prelude::*;
///
/// let mut x = tensor([0.0, 0.0]);
/// optim::Lbfgs::new(1.0).step(&mut x, |x| (x - tensor([1.0, 2.0])).square().sum());
/// assert!(x.allclose(&tensor([1.0, 2.0])));
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Lbfgs {
    lr: f64,
    max_iter: usize,
    history_size: usize,
    pub(super) tolerance_grad: f64,
    tolerance_change: f64,
    history: History,
}

#[track_caller]
fn not_negative(name: &str, value: f64) -> f64 {
    ensure!(value >= 0.0, Value, NAME, "`{name}` must be at least 0, but is {value}");
    value
}

impl Lbfgs {
    /// Makes the optimizer. `lr` is the step that each line search tries first, for which 1 is usual.
    #[track_caller]
    pub fn new(lr: f64) -> Lbfgs {
        ensure!(lr > 0.0 && lr.is_finite(), Value, NAME, "`lr` must be finite and more than 0, but is {lr}");
        let history = History::default();
        Lbfgs { lr, max_iter: 20, history_size: 100, tolerance_grad: 1e-7, tolerance_change: 1e-9, history }
    }

    /// Sets the most iterations in one step. The default is 20.
    #[must_use]
    #[track_caller]
    pub fn max_iter(self, iterations: impl Int) -> Lbfgs {
        Lbfgs { max_iter: at_least(NAME, "number of iterations", 1, iterations), ..self }
    }

    /// Sets how many iterations are remembered. The default is 100.
    #[must_use]
    #[track_caller]
    pub fn history_size(self, size: impl Int) -> Lbfgs {
        Lbfgs { history_size: at_least(NAME, "history size", 1, size), ..self }
    }

    /// Ends a step once no element of the gradient is larger than this. The default is 1e-7.
    #[must_use]
    #[track_caller]
    pub fn tolerance_grad(self, tolerance: f64) -> Lbfgs {
        Lbfgs { tolerance_grad: not_negative("tolerance_grad", tolerance), ..self }
    }

    /// Ends a step once an iteration changes the loss, or each parameter, by no more than this. The default is 1e-9.
    #[must_use]
    #[track_caller]
    pub fn tolerance_change(self, tolerance: f64) -> Lbfgs {
        Lbfgs { tolerance_change: not_negative("tolerance_change", tolerance), ..self }
    }

    /// Lowers the loss by up to `max_iter` iterations, and gives the loss from before them.
    ///
    /// Each call of `loss` updates the model's `Buffer`s. If one fails, the parameters and the optimizer stay as they were.
    ///
    /// # Panics
    /// If the loss or its gradient is not finite at the start.
    #[track_caller]
    pub fn step<T: Tree>(&mut self, model: &mut T, loss: impl FnMut(&T) -> Tensor) -> Tensor {
        let mut objective = Objective::new(loss, &*model);
        let mut descent = self.start(&mut objective);
        let first_loss = descent.here.loss.clone();
        self.descend(&mut objective, &mut descent);
        let [position, first_loss] = objective.without_derivative([&descent.here.position, &first_loss]);
        objective.into_parameters().assign(model, &position);
        self.history = descent.history;
        first_loss
    }

    #[track_caller]
    pub(super) fn start<T: Tree>(&self, objective: &mut Objective<T>) -> Descent {
        let here = objective.evaluate_start();
        let mut history = self.history.clone();
        history.fit_to(&here.position);
        Descent { here, history, iterations: 0, stalled: false }
    }

    /// Iterates until one of the limits or tolerances is reached.
    pub(super) fn descend<T: Tree>(&self, objective: &mut Objective<T>, descent: &mut Descent) {
        let Descent { here, history, iterations, stalled } = descent;
        while *iterations < self.max_iter && !*stalled && largest(&here.gradient) > self.tolerance_grad {
            let next = self.search(objective, history, here);
            let moved = &next.position - &here.position;
            let gain = gain(here, &next, &moved);
            *iterations += 1;
            if gain <= 0.0 && !history.is_empty() {
                // The history has misled the search, so the next one goes straight downhill.
                *history = History::default();
                continue;
            }
            *stalled = gain <= self.tolerance_change || largest(&moved) <= self.tolerance_change;
            history.remember(moved, &next.gradient - &here.gradient, self.history_size);
            *here = next;
        }
    }

    fn search<T: Tree>(&self, objective: &mut Objective<T>, history: &History, here: &Place) -> Place {
        let direction = history.direction(&here.gradient);
        let trial = |step, found: Place| {
            let slope = found.gradient.dot(&direction).item();
            Trial { step, value: found.loss.item(), slope, found }
        };
        let origin = trial(0.0, here.clone());
        if origin.slope >= 0.0 {
            return origin.found;
        }
        // With no history, the direction has the gradient's scale, which says nothing about distances.
        let caution = if history.is_empty() { direction.abs().sum().item().recip().min(1.0) } else { 1.0 };
        let resolution = self.tolerance_change / largest(&direction);
        let evaluate = |step| trial(step, objective.evaluate(&here.position + &direction * step));
        strong_wolfe(&origin, self.lr * caution, resolution, noise(&here.loss), evaluate).found
    }
}

/// Where some iterations have led.
pub(super) struct Descent {
    pub(super) here: Place,
    history: History,
    pub(super) iterations: usize,
    /// Whether they ended because the last made no progress.
    pub(super) stalled: bool,
}

/// The difference of two losses near this one that may be only rounding.
fn noise(loss: &Tensor) -> f64 {
    2.0 * FloatLimits::of(loss.dtype()).epsilon * loss.item().abs()
}

/// How much the loss fell. If rounding hides that though the move was a long one, the slopes tell it.
fn gain(here: &Place, next: &Place, moved: &Tensor) -> f64 {
    let seen = here.loss.item() - next.loss.item();
    if seen.abs() > noise(&here.loss) {
        return seen;
    }
    // Each coordinate is measured by its own size, so that a large one does not end the search for the small ones.
    let is_short =
        largest(&(moved / here.position.abs().clamp_min(1))) <= FloatLimits::of(moved.dtype()).epsilon.sqrt();
    if is_short { seen } else { -0.5 * (&here.gradient + &next.gradient).dot(moved).item() }
}
