//! Limited-memory BFGS, and `minimize`.

use furnace_core::internal::{self, at_least, ensure, fail, inspect, update};
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{Int, Point, Tensor, Tree, cat, custom_jvp, value_and_grad};

use super::line_search::{Trial, strong_wolfe};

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
    tolerance_grad: f64,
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
        let history = History(Vec::new());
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
    /// # Panics
    /// If the loss or its gradient is not finite at the start.
    #[track_caller]
    pub fn step<T: Tree>(&mut self, model: &mut T, loss: impl FnMut(&T) -> Tensor) -> Tensor {
        let outcome = self.descend(model, loss);
        assign(model, &outcome.position);
        outcome.first_loss
    }

    #[track_caller]
    fn descend<T: Tree>(&mut self, model: &T, mut loss: impl FnMut(&T) -> Tensor) -> Outcome {
        let mut probe = model.detach();
        let mut evaluate = |position: Tensor| {
            assign(&mut probe, &position);
            let (loss, gradients) = value_and_grad(&mut loss, &probe);
            Place { position, loss: internal::with_outermost(&loss, false), gradient: to_vector(&gradients) }
        };
        let mut here = evaluate(to_vector(model));
        let first_loss = here.loss.clone();
        let is_finite = first_loss.item().is_finite() && largest(&here.gradient).is_finite();
        ensure!(is_finite, Numerical, NAME, "the loss or its gradient is not finite at the starting point");
        self.history.fit_to(&here.position);
        let (mut iterations, mut stalled) = (0, false);
        while iterations < self.max_iter && !stalled && largest(&here.gradient) > self.tolerance_grad {
            let next = self.search(&here, &mut evaluate);
            let (moved, gain) = (&next.position - &here.position, here.loss.item() - next.loss.item());
            iterations += 1;
            if gain <= 0.0 && !self.history.0.is_empty() {
                // The history has misled the search, so the next one goes straight downhill.
                self.history.0.clear();
                continue;
            }
            stalled = gain <= self.tolerance_change || largest(&moved) <= self.tolerance_change;
            self.history.remember(moved, &next.gradient - &here.gradient, self.history_size);
            here = next;
        }
        let converged = stalled || largest(&here.gradient) <= self.tolerance_grad;
        let found = without_derivative(vec![here.position, here.loss, first_loss], model);
        let [position, loss, first_loss] = std::array::from_fn(|index| found[index].clone());
        Outcome { position, loss, first_loss, iterations, converged }
    }

    fn search(&self, here: &Place, evaluate: &mut dyn FnMut(Tensor) -> Place) -> Place {
        let direction = self.history.direction(&here.gradient);
        let trial = |step, found: Place| Trial {
            step,
            value: found.loss.item(),
            slope: dot(&found.gradient, &direction),
            found,
        };
        let origin = trial(0.0, here.clone());
        if origin.slope >= 0.0 {
            return origin.found;
        }
        // With no history, the direction has the gradient's scale, which says nothing about distances.
        let caution = if self.history.0.is_empty() { direction.abs().sum().item().recip().min(1.0) } else { 1.0 };
        let resolution = self.tolerance_change / largest(&direction);
        strong_wolfe(&origin, self.lr * caution, resolution, |step| {
            trial(step, evaluate(&here.position + &direction * step))
        })
        .found
    }
}

#[derive(Clone)]
struct Place {
    position: Tensor,
    loss: Tensor,
    gradient: Tensor,
}

struct Outcome {
    position: Tensor,
    loss: Tensor,
    first_loss: Tensor,
    iterations: usize,
    converged: bool,
}

/// Makes a derivative of the results, by the starting point or by what the loss captured, an error instead of zeros.
fn without_derivative(results: Vec<Tensor>, start: &impl Tree) -> Vec<Tensor> {
    let start = internal::flatten(start).map_tensors(|x| internal::with_outermost(x, false));
    custom_jvp(
        |(results, _): &(Vec<Tensor>, Vec<Tensor>)| results.clone(),
        |_, _, _| fail!(Transform, NAME, "cannot be differentiated; use `implicit_root`, or `detach` its result"),
        &(results, start),
    )
}

fn dot(a: &Tensor, b: &Tensor) -> f64 {
    a.dot(b).item()
}

fn largest(vector: &Tensor) -> f64 {
    vector.abs().max().item()
}

/// The trained leaves, end to end.
#[track_caller]
fn to_vector(tree: &impl Tree) -> Tensor {
    let mut parts = Vec::new();
    inspect(tree, &mut |leaf, x| {
        parts.extend(leaf.is_trained().then(|| x.detach().to(x.dtype().accumulator()).ravel()))
    });
    ensure!(
        parts.iter().any(|part| part.numel() > 0),
        Value,
        NAME,
        "there is nothing to train: no floats, or only frozen ones"
    );
    cat(parts, 0)
}

/// Undoes [`to_vector`].
fn assign(tree: &mut impl Tree, vector: &Tensor) {
    let mut start = 0;
    update(tree, &mut |leaf, x| {
        if leaf.is_trained() {
            let part = vector.narrow(0, start, x.numel()).reshape(x.shape()).to(x.dtype());
            *x = internal::with_outermost(&part, internal::has_outermost(x));
            start += x.numel();
        }
    });
}

/// The latest moves, each with the change of the gradient that came with it, oldest first.
#[derive(Clone, Debug)]
struct History(Vec<(Tensor, Tensor)>);

impl History {
    #[track_caller]
    fn fit_to(&mut self, position: &Tensor) {
        for vector in self.0.iter_mut().flat_map(|(moved, change)| [moved, change]) {
            let (kept, now) = (vector.numel(), position.numel());
            ensure!(kept == now, Shape, NAME, "its history is of {kept} parameters, but the model trains {now}");
            *vector = vector.to(position.like());
        }
    }

    fn remember(&mut self, moved: Tensor, change: Tensor, limit: usize) {
        // Only a pair that shows upward curvature keeps the estimate positive definite.
        if dot(&moved, &change) > f64::EPSILON * dot(&change, &change) {
            self.0.push((moved, change));
            self.0.drain(..self.0.len().saturating_sub(limit));
        }
    }

    /// Minus the estimated inverse Hessian times the gradient, by the two-loop recursion.
    fn direction(&self, gradient: &Tensor) -> Tensor {
        let (mut direction, mut factors) = (-gradient, Vec::new());
        for (moved, change) in self.0.iter().rev() {
            let curvature = moved.dot(change);
            let share = moved.dot(&direction) / &curvature;
            direction -= change * &share;
            factors.push((curvature, share));
        }
        if let Some((moved, change)) = self.0.last() {
            direction *= moved.dot(change) / change.dot(change);
        }
        for ((moved, change), (curvature, share)) in self.0.iter().zip(factors.into_iter().rev()) {
            direction += moved * (share - change.dot(&direction) / curvature);
        }
        direction
    }
}

impl Tree for History {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.visit(visitor);
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        if let Some(saved) = visitor.saved_paths() {
            self.0 = vec![(internal::VACANT, internal::VACANT); saved.len() / 2];
        }
        self.0.visit_mut(visitor);
    }

    fn mirror(&self) -> History {
        self.clone()
    }

    fn same_structure(&self, other: &History) -> bool {
        self.0.len() == other.0.len()
    }
}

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
    /// Whether it stopped because the gradient was small or no progress was left, and not because iterations ran out.
    pub converged: bool,
}

/// Finds a local minimum of a smooth function, by up to 1,000 iterations of [`Lbfgs`].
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
    minimize_with(f, start, Lbfgs::new(1.0).max_iter(1000).history_size(20).tolerance_change(0.0))
}

/// [`minimize`] with the limits and tolerances of a given optimizer.
#[track_caller]
pub fn minimize_with<T: Tree>(f: impl FnMut(&T) -> Tensor, start: &impl Point<T>, mut optimizer: Lbfgs) -> Minimum<T> {
    let mut point = internal::point(start);
    let Outcome { position, loss, iterations, converged, .. } = optimizer.descend(&point, f);
    assign(&mut point, &position);
    Minimum { point, value: loss, iterations, converged }
}
