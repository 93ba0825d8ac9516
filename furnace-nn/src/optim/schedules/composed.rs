//! Schedules that are made of others, or of a closure.

use std::sync::Arc;

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{Int, Tensor, Tree};

use super::{Curve, Scaling, Schedule};
use crate::erased::{AnyTree, Closure, boxed_tree};

/// Runs schedules one after another. Each starts from the base rate, and from its own step 0.
///
/// ```
/// use furnace::optim::{ConstantLr, ExponentialLr, Schedule, SequentialLr};
///
/// let schedule = SequentialLr::new(ConstantLr::new(10).factor(0.1)).then(10, ExponentialLr::new(0.5));
/// assert_eq!([9, 10, 11].map(|step| schedule.factor(&furnace::tensor(step)).item()), [0.1, 1.0, 0.5]);
/// ```
#[derive(Clone, Debug, Tree)]
pub struct SequentialLr {
    #[tree(rename = "sequence")]
    stages: Vec<Stage>,
}

#[derive(Clone, Debug, Tree)]
struct Stage {
    milestone: usize,
    schedule: Part,
}

impl SequentialLr {
    /// Makes a sequence of one schedule.
    pub fn new(first: impl Schedule + Send + Sync + 'static) -> SequentialLr {
        SequentialLr { stages: vec![Stage { milestone: 0, schedule: Part(Box::new(first)) }] }
    }

    /// Changes to another schedule after `milestone` steps, counted from the start of the first.
    ///
    /// # Panics
    /// If the milestone comes before the last one.
    #[must_use]
    #[track_caller]
    pub fn then(mut self, milestone: impl Int, next: impl Schedule + Send + Sync + 'static) -> SequentialLr {
        let milestone = at_least("SequentialLr", "milestone", 0, milestone);
        let last = self.stages.last().map_or(0, |stage| stage.milestone);
        ensure!(
            milestone >= last,
            Value,
            "SequentialLr",
            "the milestone {milestone} comes before {last}; count each from the start of the first schedule"
        );
        self.stages.push(Stage { milestone, schedule: Part(Box::new(next)) });
        self
    }
}

impl Curve for SequentialLr {
    fn at(&self, steps: &Tensor) -> Scaling {
        let mut scaling = Scaling::identity();
        for (position, Stage { milestone, schedule }) in self.stages.iter().enumerate() {
            // Compiled code computes every stage, so none is asked about a step that it never sees.
            let mut own_steps = steps - milestone;
            if let Some(next) = self.stages.get(position + 1) {
                own_steps = own_steps.minimum(next.milestone as f64 - *milestone as f64 - 1.0);
            }
            scaling = scaling.unless(&steps.ge(milestone), &schedule.0.scaling_at(&own_steps.maximum(0.0)));
        }
        scaling
    }
}

/// Runs schedules at the same time, and multiplies their factors.
///
/// ```
/// use furnace::optim::{ChainedScheduler, ExponentialLr, LinearLr, Schedule};
///
/// let schedule = ChainedScheduler::new(LinearLr::new(4).start_factor(0.0)).and(ExponentialLr::new(0.5));
/// assert_eq!(schedule.factor(&furnace::tensor(1)).item(), 0.25 * 0.5);
/// ```
#[derive(Clone, Debug, Tree)]
pub struct ChainedScheduler {
    #[tree(rename = "chain")]
    schedules: Vec<Part>,
}

impl ChainedScheduler {
    /// Makes a chain of one schedule.
    pub fn new(first: impl Schedule + Send + Sync + 'static) -> ChainedScheduler {
        ChainedScheduler { schedules: vec![Part(Box::new(first))] }
    }

    /// Adds a schedule, which takes the rate that the others give as its base.
    #[must_use]
    pub fn and(mut self, next: impl Schedule + Send + Sync + 'static) -> ChainedScheduler {
        self.schedules.push(Part(Box::new(next)));
        self
    }
}

impl Curve for ChainedScheduler {
    fn at(&self, steps: &Tensor) -> Scaling {
        self.schedules.iter().fold(Scaling::identity(), |scaling, next| scaling.then(&next.0.scaling_at(steps)))
    }
}

/// Multiplies the base rate by what a closure gives for the number of steps, as [`Schedule::factor`] describes.
///
/// A checkpoint has the position, but not the closure.
///
/// ```
/// use furnace::prelude::*;
///
/// let mut sgd = optim::Sgd::new(1.0);
/// let mut scheduler = optim::LrScheduler::new(&mut sgd, optim::LambdaLr::new(|step| 1 / (step + 1)));
/// scheduler.step(&mut sgd);
/// assert_eq!(sgd.current_lr(), 0.5);
/// ```
#[derive(Clone, Debug, Tree)]
pub struct LambdaLr(#[tree(static)] Closure);

impl LambdaLr {
    /// Makes the schedule.
    pub fn new(factor: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> LambdaLr {
        LambdaLr(Closure(Arc::new(factor)))
    }
}

impl Schedule for LambdaLr {
    fn factor(&self, step: &Tensor) -> Tensor {
        (self.0.0)(step)
    }
}

/// `Schedule`, in a form that can be a trait object.
trait AnySchedule: AnyTree {
    fn scaling_at(&self, steps: &Tensor) -> Scaling;
    fn boxed_mirror(&self) -> Box<dyn AnySchedule>;
}

impl<S: Schedule + Send + Sync + 'static> AnySchedule for S {
    fn scaling_at(&self, steps: &Tensor) -> Scaling {
        self.scaling(steps)
    }

    fn boxed_mirror(&self) -> Box<dyn AnySchedule> {
        Box::new(self.mirror())
    }
}

/// A schedule of any type.
struct Part(Box<dyn AnySchedule>);

boxed_tree!(Part);

impl Clone for Part {
    fn clone(&self) -> Part {
        self.mirror()
    }
}
