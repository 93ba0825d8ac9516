//! Learning rates that change as training goes on.

mod composed;
mod steps;
mod waves;

pub use composed::{ChainedScheduler, LambdaLr, SequentialLr};
use furnace_core::internal::errors::ensure;
use furnace_core::internal::numbers::{as_tensor, operand};
use furnace_core::{DType, Tensor, Tree};
use furnace_device::default_device;
pub use steps::{ConstantLr, ExponentialLr, LinearLr, MultiStepLr, PolynomialLr, StepLr};
pub use waves::{Anneal, CosineAnnealingLr, CosineAnnealingWarmRestarts, OneCycleLr, WarmupCosineLr};

use super::rate::Scaling;

/// A learning rate as a function of the number of steps. [`LrScheduler`](super::LrScheduler) applies one to an optimizer.
///
/// The fields of one that you write are saved with it, and it composes and compiles as the others do.
///
/// ```
/// use furnace::prelude::*;
///
/// /// The schedule of the first transformers.
/// #[derive(Clone, Tree)]
/// struct Noam { warmup_steps: f64 }
///
/// impl optim::Schedule for Noam {
///     fn factor(&self, step: &Tensor) -> Tensor {
///         let share = (step + 1) / self.warmup_steps;
///         share.minimum(share.rsqrt())
///     }
/// }
///
/// let mut sgd = optim::Sgd::new(1.0);
/// optim::LrScheduler::new(&mut sgd, Noam { warmup_steps: 4.0 });
/// assert_eq!(sgd.current_lr(), 0.25);
/// ```
pub trait Schedule: Tree {
    /// The rate after `step` steps, for a base rate of 1.
    ///
    /// `step` is an `f64` tensor without dimensions, so that compiled code can follow it. Choose with `where_`, not with `if`.
    fn factor(&self, step: &Tensor) -> Tensor;

    /// What it does to a rate after `steps`, a number leaf.
    #[doc(hidden)]
    #[track_caller]
    fn scaling(&self, steps: &Tensor) -> Scaling {
        let factor = self.factor(&as_tensor(steps, default_device()));
        let shape = factor.shape();
        ensure!(factor.numel() == 1, Shape, "Schedule", "the factor must have one element, but has shape {shape:?}");
        Scaling::by(factor.reshape(()).to(DType::F64))
    }
}

mod sealed {
    use furnace_core::{Tensor, Tree};

    /// One of Furnace's own schedules, which need no tensor for their arithmetic, and may have a floor.
    pub trait Curve: Tree {
        /// What it does to a rate after `steps`. Working on a number leaf, and not on `f64`, lets compiled code follow it.
        fn at(&self, steps: &Tensor) -> crate::optim::rate::Scaling;
    }
}
use sealed::Curve;

impl<S: Curve> Schedule for S {
    fn factor(&self, step: &Tensor) -> Tensor {
        as_tensor(&self.at(&step.to(DType::F64)).apply(&operand(1.0)), step.device())
    }

    fn scaling(&self, steps: &Tensor) -> Scaling {
        self.at(steps)
    }
}

#[track_caller]
pub(super) fn within(schedule: &str, name: &str, value: f64, least: f64, most: f64) -> f64 {
    let limit = if most.is_finite() { format!(" and at most {most}") } else { String::new() };
    let fits = value.is_finite() && (least..=most).contains(&value);
    ensure!(fits, Value, schedule, "`{name}` must be finite, at least {least:?}{limit}, but is {value}");
    value
}

/// Declares builder methods for floats that have a range.
macro_rules! ranged_setters {
    ($schedule:literal: $($(#[doc = $doc:literal])+ $field:ident in $least:expr, $most:expr;)*) => {$(
        $(#[doc = $doc])+
        #[must_use]
        #[track_caller]
        pub fn $field(mut self, $field: f64) -> Self {
            self.$field = $crate::optim::schedules::within($schedule, stringify!($field), $field, $least, $most);
            self
        }
    )*};
}
pub(super) use ranged_setters;

/// Goes from `from` to `to` as `share` goes from 0 to 1, and is exact at both ends.
fn mix(from: &Tensor, to: f64, share: &Tensor) -> Tensor {
    from * (1 - share) + share * to
}
