//! An optimizer's learning rate, and what its schedulers have done to it.
//!
//! At each step, a schedule is a [`Scaling`] of a rate. A scheduler undoes the scaling that it applied last and applies the
//! next, so several chain as in PyTorch. They work on the *combined scaling*, and not on the rate itself. So a rate that is a
//! tensor keeps its derivative, rounding errors do not add up under one scheduler, and a base rate of 0 loses nothing.

use furnace_core::internal::numbers::{is_number, operand};
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{DType, Tensor, Tree, where_};

use super::setting::{Value, choose, is_zero};

/// Takes a rate to `factor * rate + offset`. Both are number leaves, which compiled code can follow, though it cannot branch.
/// Under a schedule that a user wrote, they are `f64` tensors without dimensions.
#[derive(Clone, Debug, Tree)]
pub struct Scaling {
    pub(super) factor: Tensor,
    pub(super) offset: Tensor,
}

impl Scaling {
    pub(super) fn by(factor: Tensor) -> Scaling {
        Scaling { factor, offset: operand(0.0) }
    }

    pub(super) fn identity() -> Scaling {
        Scaling::by(operand(1.0))
    }

    pub(super) fn apply(&self, rate: &Tensor) -> Tensor {
        rate.to(DType::F64) * &self.factor + &self.offset
    }

    pub(super) fn undo(&self, rate: &Tensor) -> Tensor {
        (rate.to(DType::F64) - &self.offset) / &self.factor
    }

    /// Whether it forgets the rate, as a warm-up from 0 does at its start, and so cannot be undone.
    pub(super) fn forgets(&self) -> Tensor {
        self.factor.lt(1e-100)
    }

    /// This scaling, followed by `next`.
    pub(super) fn then(&self, next: &Scaling) -> Scaling {
        Scaling { factor: &self.factor * &next.factor, offset: next.apply(&self.offset) }
    }

    /// The scaling that gives this one when it is followed by `last`.
    fn without(&self, last: &Scaling) -> Scaling {
        Scaling { factor: &self.factor / &last.factor, offset: last.undo(&self.offset) }
    }

    /// `other` if `condition` holds, and otherwise this.
    pub(super) fn unless(&self, condition: &Tensor, other: &Scaling) -> Scaling {
        let factor = choose(condition, &other.factor, &self.factor);
        Scaling { factor, offset: choose(condition, &other.offset, &self.offset) }
    }

    /// The identity if it forgets the rate, and otherwise itself.
    fn invertible(&self) -> Scaling {
        self.unless(&self.forgets(), &Scaling::identity())
    }
}

/// One step of one scheduler. All but `base` are made of number leaves.
pub(super) struct Advance<'a> {
    /// How many schedulers the optimizer had before this one.
    pub(super) rank: &'a Tensor,
    /// The rate that the scheduler started from.
    pub(super) base: &'a Value,
    /// The scheduler's position before the step, and its scaling there.
    pub(super) position: &'a Tensor,
    pub(super) from: Scaling,
    pub(super) to: Scaling,
}

#[derive(Clone, Debug, Tree)]
struct Scheduled {
    /// The rate that `combined` takes to the present one.
    base: Value,
    combined: Scaling,
    /// `combined` without the scalings that forget the rate. A schedule goes on from here after one of those.
    remembered: Scaling,
    /// The number of schedulers.
    count: Tensor,
    /// The position of the scheduler that stepped last.
    position: Tensor,
}

impl Scheduled {
    fn new(base: Value) -> Scheduled {
        let (combined, remembered) = (Scaling::identity(), Scaling::identity());
        Scheduled { base, combined, remembered, count: operand(0.0), position: operand(0) }
    }

    /// Forgets all schedulers, and starts from `base`, if `condition` holds.
    fn restart_if(&mut self, condition: &Tensor, base: &Value) {
        let base = if is_number(&self.base) { base.0.clone() } else { base.0.to(self.base.device()) };
        self.base = Value(choose(condition, &base, &self.base));
        self.combined = self.combined.unless(condition, &Scaling::identity());
        self.remembered = self.remembered.unless(condition, &Scaling::identity());
        self.count = choose(condition, &operand(0.0), &self.count);
    }

    fn replace(&mut self, from: &Scaling, to: &Scaling) {
        let undone = from.invertible();
        let remembered = self.remembered.without(&undone);
        self.combined = self.combined.without(&undone).unless(&from.forgets(), &remembered).then(to);
        self.remembered = remembered.then(&to.invertible());
    }
}

/// An optimizer's learning rate, with what its schedulers have done to it. See [`Optimizer::learning_rate`](super::Optimizer::learning_rate).
#[derive(Clone, Debug)]
pub struct LearningRate {
    /// The rate that the optimizer was made with. The groups' own rates are relative to it.
    initial: Value,
    current: Value,
    scheduled: Option<Box<Scheduled>>,
}

impl LearningRate {
    pub(super) fn new(rate: Value) -> LearningRate {
        LearningRate { initial: rate.clone(), current: rate, scheduled: None }
    }

    pub(super) fn current(&self) -> &Value {
        &self.current
    }

    /// Changes the rate. Schedulers go on from there.
    pub(super) fn set(&mut self, rate: Value) {
        if let Some(scheduled) = &mut self.scheduled {
            scheduled.base = Value(scheduled.remembered.undo(&rate));
        }
        self.current = rate;
    }

    /// Counts the present rate as the one that the optimizer was made with.
    pub(super) fn make_initial(&mut self) {
        self.initial = self.current.clone();
    }

    /// The present rate of a group that was given the rate `own`.
    ///
    /// It keeps its ratio to the optimizer's. If that started at 0 there is no ratio, and it follows the schedules itself.
    pub(super) fn of_group(&self, own: &Tensor) -> Tensor {
        let by_schedules = || self.scheduled.as_ref().map_or(own.clone(), |scheduled| scheduled.combined.apply(own));
        if is_zero(&self.initial) {
            by_schedules()
        } else if is_number(&self.initial) {
            own * (&*self.current / &*self.initial)
        } else {
            let has_no_ratio = self.initial.eq(0);
            let by_ratio = own * (&*self.current / self.initial.masked_fill(&has_no_ratio, 1));
            where_(&has_no_ratio, by_schedules(), by_ratio)
        }
    }

    /// Applies a new scheduler's first scaling, and gives its rank.
    pub(super) fn attach(&mut self, first: &Scaling) -> Tensor {
        let scheduled = self.scheduled.get_or_insert_with(|| Box::new(Scheduled::new(self.current.clone())));
        let rank = scheduled.count.clone();
        scheduled.count = &rank + 1;
        scheduled.replace(&Scaling::identity(), first);
        self.current = Value(scheduled.combined.apply(&scheduled.base));
        rank
    }

    pub(super) fn advance(&mut self, Advance { rank, base, position, from, to }: Advance) {
        let scheduled = self.scheduled.get_or_insert_with(|| Box::new(Scheduled::new(base.clone())));
        // The scaling to undo has not been applied here if the optimizer is a new one, or only one of the two was loaded.
        let has_other_history = scheduled.count.eq(1) * rank.eq(0) * scheduled.position.ne(position);
        scheduled.restart_if(&has_other_history, base);
        let is_new = rank.ge(&scheduled.count);
        scheduled.count = choose(&is_new, &(rank + 1.0), &scheduled.count);
        scheduled.replace(&from.unless(&is_new, &Scaling::identity()), &to);
        scheduled.position = position + 1;
        self.current = Value(scheduled.combined.apply(&scheduled.base));
    }

    /// Multiplies the rate by a factor that no scheduler will undo.
    pub(super) fn scale(&mut self, factor: Tensor) {
        let scheduled = self.scheduled.get_or_insert_with(|| Box::new(Scheduled::new(self.current.clone())));
        scheduled.replace(&Scaling::identity(), &Scaling::by(factor));
        self.current = Value(scheduled.combined.apply(&scheduled.base));
    }

    pub(super) fn is_scheduled(&self) -> bool {
        self.scheduled.is_some()
    }

    /// Makes room for what a file with these keys holds.
    pub(super) fn expect_saved(&mut self, keys: &[&str]) {
        if !keys.iter().any(|key| key.starts_with("scheduled.")) {
            self.scheduled = None;
        } else if self.scheduled.is_none() {
            self.scheduled = Some(Box::new(Scheduled::new(self.current.clone())));
        }
    }
}

impl Tree for LearningRate {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.field("initial_lr", &self.initial);
        visitor.field("lr", &self.current);
        if let Some(scheduled) = &self.scheduled {
            visitor.field("scheduled", scheduled);
        }
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        visitor.field("initial_lr", &mut self.initial);
        visitor.field("lr", &mut self.current);
        if let Some(scheduled) = &mut self.scheduled {
            visitor.field("scheduled", scheduled);
        }
    }

    fn mirror(&self) -> LearningRate {
        self.clone()
    }

    fn same_structure(&self, other: &LearningRate) -> bool {
        self.scheduled.is_some() == other.scheduled.is_some()
    }
}
