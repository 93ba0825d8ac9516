//! Applying a schedule to an optimizer.

use furnace_core::internal::context::is_tracing;
use furnace_core::internal::numbers::operand;
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{Tensor, Tree};

use super::rate::{Advance, Scaling};
use super::setting::{Value, holds};
use super::{Optimizer, Schedule};

/// Moves an optimizer's learning rate along a [`Schedule`]. It is a `Tree`, so its position and its settings are saved
/// with a checkpoint.
///
/// Several on one optimizer chain, as in PyTorch: each multiplies the rate by the change of its own factor.
///
/// ```
/// use furnace::prelude::*;
///
/// let mut sgd = optim::Sgd::new(1.0);
/// let mut scheduler = optim::LrScheduler::new(&mut sgd, optim::StepLr::new(2).gamma(0.5));
/// let rates = [(); 4].map(|()| {
///     scheduler.step(&mut sgd);
///     sgd.current_lr()
/// });
/// assert_eq!(rates, [1.0, 0.5, 0.5, 0.25]);
/// ```
#[derive(Clone, Debug)]
pub struct LrScheduler<S> {
    schedule: S,
    /// The optimizer's rate when this was made.
    base_lr: Value,
    /// Number leaves: the steps so far, and how many schedulers the optimizer had before this one.
    steps: Tensor,
    rank: Tensor,
}

impl<S: Schedule> LrScheduler<S> {
    /// Takes the optimizer's learning rate as the base rate, and replaces it with the schedule's first.
    #[track_caller]
    pub fn new(optimizer: &mut impl Optimizer, schedule: S) -> Self {
        let first = schedule.scaling(&operand(0.0));
        let (base_lr, rank) = match optimizer.learning_rate() {
            Some(rate) => (rate.current().clone(), rate.attach(&first)),
            None => {
                let base_lr = Value::number(optimizer.current_lr());
                optimizer.set_lr(first.apply(&base_lr));
                (base_lr, operand(0.0))
            }
        };
        LrScheduler { schedule, base_lr, steps: operand(0), rank }
    }

    /// Advances by one step, and changes the optimizer's learning rate. Call it after each update, or after each epoch.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut impl Optimizer) {
        let next = &self.steps + 1;
        let from = self.schedule.scaling(&(&self.steps * 1.0));
        let to = self.schedule.scaling(&(&next * 1.0));
        match optimizer.learning_rate() {
            Some(rate) => {
                rate.advance(Advance { rank: &self.rank, base: &self.base_lr, position: &self.steps, from, to })
            }
            None => optimizer.set_lr(to.apply(&self.unscaled_rate(optimizer, &from))),
        }
        self.steps = next;
    }

    /// The number of steps so far.
    pub fn position(&self) -> usize {
        self.steps.item_as::<i64>().try_into().unwrap_or(0)
    }

    /// The rate of a user's optimizer without this scheduler's `last` scaling. Compiled code cannot read that rate.
    #[track_caller]
    fn unscaled_rate(&self, optimizer: &impl Optimizer, last: &Scaling) -> Tensor {
        if is_tracing() || holds(&last.forgets()) {
            return self.base_lr.0.clone();
        }
        let current = optimizer.current_lr();
        // Where nothing else has changed the rate, undoing the scaling would only add a rounding error.
        if current == last.apply(&self.base_lr).item() { self.base_lr.0.clone() } else { last.undo(&operand(current)) }
    }
}

impl<S: Tree> Tree for LrScheduler<S> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.field("schedule", &self.schedule);
        visitor.field("base_lr", &self.base_lr);
        visitor.field("steps", &self.steps);
        visitor.optional_field("rank", &self.rank);
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        visitor.field("schedule", &mut self.schedule);
        visitor.field("base_lr", &mut self.base_lr);
        visitor.field("steps", &mut self.steps);
        visitor.optional_field("rank", &mut self.rank);
    }

    fn mirror(&self) -> Self {
        let LrScheduler { schedule, base_lr, steps, rank } = self;
        LrScheduler { schedule: schedule.mirror(), base_lr: base_lr.clone(), steps: steps.clone(), rank: rank.clone() }
    }

    fn same_structure(&self, other: &Self) -> bool {
        self.schedule.same_structure(&other.schedule)
    }
}
