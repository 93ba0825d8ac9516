//! Learning rates that change as training goes on.

use std::f64::consts::PI;

use furnace_core::internal::{at_least, ensure, operand};
use furnace_core::{Int, Tensor, Tree};

use super::rate::Scaling;

/// A learning rate as a function of the number of steps. [`LrScheduler`](super::LrScheduler) applies one to an optimizer.
pub trait Schedule: sealed::Curve {}

impl<S: sealed::Curve> Schedule for S {}

mod sealed {
    use furnace_core::{Tensor, Tree};

    pub trait Curve: Tree {
        /// What it does to a rate after `steps`. Working on a number leaf, and not on `f64`, lets compiled code follow it.
        fn scaling(&self, steps: &Tensor) -> super::Scaling;
    }
}

#[track_caller]
fn within(schedule: &str, name: &str, value: f64, least: f64, most: f64) -> f64 {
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
            self.$field = within($schedule, stringify!($field), $field, $least, $most);
            self
        }
    )*};
}

/// Goes from `from` to `to` as `share` goes from 0 to 1, and is exact at both ends.
fn mix(from: &Tensor, to: f64, share: &Tensor) -> Tensor {
    from * (1 - share) + share * to
}

/// Rises from 0 to 1 along half a cosine wave, as `share` does.
fn eased(share: &Tensor) -> Tensor {
    (1 - (share * PI).cos()) / 2
}

/// Multiplies the base rate by `gamma` every `step_size` steps.
#[derive(Clone, Debug, Tree)]
pub struct StepLr {
    step_size: usize,
    /// Its name in a file differs from that of `ExponentialLr`'s, so that neither is loaded as the other.
    #[tree(rename = "step_gamma")]
    gamma: f64,
}

impl StepLr {
    /// Makes the schedule.
    #[track_caller]
    pub fn new(step_size: impl Int) -> StepLr {
        StepLr { step_size: at_least("StepLr", "step size", 1, step_size), gamma: 0.1 }
    }

    ranged_setters! { "StepLr":
        /// Sets the factor. The default is 0.1.
        gamma in 0.0, f64::INFINITY;
    }
}

impl sealed::Curve for StepLr {
    fn scaling(&self, steps: &Tensor) -> Scaling {
        Scaling::by(operand(self.gamma).pow((steps / self.step_size).floor()))
    }
}

/// Multiplies the base rate by `gamma` at every step.
#[derive(Clone, Debug, Tree)]
pub struct ExponentialLr {
    gamma: f64,
}

impl ExponentialLr {
    /// Makes the schedule.
    #[track_caller]
    pub fn new(gamma: f64) -> ExponentialLr {
        ExponentialLr { gamma: within("ExponentialLr", "gamma", gamma, 0.0, f64::INFINITY) }
    }
}

impl sealed::Curve for ExponentialLr {
    fn scaling(&self, steps: &Tensor) -> Scaling {
        Scaling::by(operand(self.gamma).pow(steps))
    }
}

/// Falls from the base rate to `eta_min` along a cosine wave in `t_max` steps, and then rises again.
#[derive(Clone, Debug, Tree)]
pub struct CosineAnnealingLr {
    t_max: usize,
    eta_min: f64,
}

impl CosineAnnealingLr {
    /// Makes the schedule.
    #[track_caller]
    pub fn new(t_max: impl Int) -> CosineAnnealingLr {
        CosineAnnealingLr { t_max: at_least("CosineAnnealingLr", "number of steps", 1, t_max), eta_min: 0.0 }
    }

    ranged_setters! { "CosineAnnealingLr":
        /// Sets the lowest rate. The default is 0.
        eta_min in 0.0, f64::INFINITY;
    }
}

impl sealed::Curve for CosineAnnealingLr {
    fn scaling(&self, steps: &Tensor) -> Scaling {
        let fallen = eased(&(steps / self.t_max));
        Scaling { factor: 1 - &fallen, offset: fallen * self.eta_min }
    }
}

/// Multiplies the base rate by a factor that changes linearly for `total_iters` steps, and then stays: a warm-up.
#[derive(Clone, Debug, Tree)]
pub struct LinearLr {
    total_iters: usize,
    start_factor: f64,
    end_factor: f64,
}

impl LinearLr {
    /// Makes the schedule.
    #[track_caller]
    pub fn new(total_iters: impl Int) -> LinearLr {
        let total_iters = at_least("LinearLr", "number of steps", 1, total_iters);
        LinearLr { total_iters, start_factor: 1.0 / 3.0, end_factor: 1.0 }
    }

    ranged_setters! { "LinearLr":
        /// Sets the first factor. The default is 1/3.
        start_factor in 0.0, 1.0;
        /// Sets the last factor. The default is 1.
        end_factor in 0.0, 1.0;
    }
}

impl sealed::Curve for LinearLr {
    fn scaling(&self, steps: &Tensor) -> Scaling {
        let share = (steps / self.total_iters).minimum(1.0);
        Scaling::by(mix(&operand(self.start_factor), self.end_factor, &share))
    }
}

/// The shape of each phase of [`OneCycleLr`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Tree)]
#[non_exhaustive]
pub enum Anneal {
    /// Half a cosine wave.
    #[default]
    Cos,
    /// A straight line.
    Linear,
}

/// Rises to `max_lr` and then falls far below where it began, whatever the base rate. After `total_steps` it stays there.
///
/// Unlike PyTorch's, it leaves the optimizer's momentum alone.
#[derive(Clone, Debug, Tree)]
pub struct OneCycleLr {
    max_lr: f64,
    total_steps: usize,
    pct_start: f64,
    div_factor: f64,
    final_div_factor: f64,
    /// Files keep a `bool`, but not the variant of an enum.
    anneals_linearly: bool,
    three_phase: bool,
}

impl OneCycleLr {
    /// Makes the schedule.
    #[track_caller]
    pub fn new(max_lr: f64, total_steps: impl Int) -> OneCycleLr {
        OneCycleLr {
            max_lr: within("OneCycleLr", "max_lr", max_lr, 0.0, f64::INFINITY),
            total_steps: at_least("OneCycleLr", "number of steps", 1, total_steps),
            pct_start: 0.3,
            div_factor: 25.0,
            final_div_factor: 1e4,
            anneals_linearly: false,
            three_phase: false,
        }
    }

    ranged_setters! { "OneCycleLr":
        /// Sets the share of the steps in which the rate rises. The default is 0.3.
        pct_start in 0.0, 1.0;
        /// Sets the ratio of `max_lr` to the first rate. The default is 25.
        div_factor in f64::EPSILON, f64::INFINITY;
        /// Sets the ratio of the first rate to the last. The default is 10,000.
        final_div_factor in f64::EPSILON, f64::INFINITY;
    }

    /// Sets the shape of each phase. The default is a cosine.
    #[must_use]
    pub fn anneal_strategy(self, anneal: Anneal) -> OneCycleLr {
        OneCycleLr { anneals_linearly: anneal == Anneal::Linear, ..self }
    }

    /// Sets whether the rate first falls back to where it began, as quickly as it rose. The default is `false`.
    #[must_use]
    pub fn three_phase(self, three_phase: bool) -> OneCycleLr {
        OneCycleLr { three_phase, ..self }
    }
}

impl sealed::Curve for OneCycleLr {
    fn scaling(&self, steps: &Tensor) -> Scaling {
        let (total, first) = (self.total_steps as f64, self.max_lr / self.div_factor);
        let peak = self.pct_start * total - 1.0;
        let phases = [
            Some((peak, self.max_lr)),
            self.three_phase.then_some((2.0 * peak, first)),
            Some((total - 1.0, first / self.final_div_factor)),
        ];
        let (mut start, mut lr) = (0.0, operand(first));
        for (end, target) in phases.into_iter().flatten() {
            // A phase that has not begun changes nothing, and one without length is over as soon as it begins.
            let share = if end > start { (steps - start) / (end - start) } else { (steps - start).floor() + 1 };
            let share = share.maximum(0.0).minimum(1.0);
            lr = mix(&lr, target, &if self.anneals_linearly { share } else { eased(&share) });
            start = end;
        }
        Scaling { factor: operand(0.0), offset: lr }
    }
}
