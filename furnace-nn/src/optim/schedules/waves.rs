//! Schedules that follow a cosine wave.

use std::f64::consts::PI;

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::numbers::operand;
use furnace_core::{Int, Tensor, Tree};

use super::{Curve, Scaling, mix, ranged_setters, within};

/// Rises from 0 to 1 along half a cosine wave, as `share` does.
fn eased(share: &Tensor) -> Tensor {
    (1 - (share * PI).cos()) / 2
}

/// Falls from the base rate to `floor` along half a cosine wave, as `share` goes from 0 to 1.
fn falling(share: &Tensor, floor: f64) -> Scaling {
    let fallen = eased(share);
    Scaling { factor: 1 - &fallen, offset: fallen * floor }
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

impl Curve for CosineAnnealingLr {
    fn at(&self, steps: &Tensor) -> Scaling {
        falling(&(steps / self.t_max), self.eta_min)
    }
}

/// Falls from the base rate to `eta_min` along a cosine wave, and then starts again from the base rate.
#[derive(Clone, Debug, Tree)]
pub struct CosineAnnealingWarmRestarts {
    t_0: usize,
    t_mult: usize,
    eta_min: f64,
}

impl CosineAnnealingWarmRestarts {
    /// Makes the schedule, with the number of steps until the first restart.
    #[track_caller]
    pub fn new(t_0: impl Int) -> CosineAnnealingWarmRestarts {
        let t_0 = at_least("CosineAnnealingWarmRestarts", "number of steps", 1, t_0);
        CosineAnnealingWarmRestarts { t_0, t_mult: 1, eta_min: 0.0 }
    }

    /// Sets how many times as long each wave is as the one before. The default is 1.
    #[must_use]
    #[track_caller]
    pub fn t_mult(self, t_mult: impl Int) -> CosineAnnealingWarmRestarts {
        CosineAnnealingWarmRestarts { t_mult: at_least("CosineAnnealingWarmRestarts", "`t_mult`", 1, t_mult), ..self }
    }

    ranged_setters! { "CosineAnnealingWarmRestarts":
        /// Sets the lowest rate. The default is 0.
        eta_min in 0.0, f64::INFINITY;
    }
}

impl Curve for CosineAnnealingWarmRestarts {
    fn at(&self, steps: &Tensor) -> Scaling {
        let (first, growth) = (self.t_0 as f64, self.t_mult as f64);
        // Half a step on, rounding cannot put a restart into the wave before it.
        let first_waves = (steps + 0.5) / first;
        let (start, length) = if self.t_mult == 1 {
            (first_waves.floor() * first, operand(first))
        } else {
            let restarts = ((first_waves * (growth - 1.0) + 1).log() / growth.ln()).floor();
            let length = operand(growth).pow(restarts) * first;
            ((&length - first) / (growth - 1.0), length)
        };
        falling(&((steps - start) / length), self.eta_min)
    }
}

/// Rises in a straight line to the base rate, falls along a cosine wave to `eta_min`, and stays there.
#[derive(Clone, Debug, Tree)]
pub struct WarmupCosineLr {
    warmup_steps: usize,
    total_steps: usize,
    start_factor: f64,
    eta_min: f64,
}

impl WarmupCosineLr {
    /// Makes the schedule. The total includes the warm-up.
    #[track_caller]
    pub fn new(warmup_steps: impl Int, total_steps: impl Int) -> WarmupCosineLr {
        let name = "WarmupCosineLr";
        let warmup_steps = at_least(name, "number of warm-up steps", 0, warmup_steps);
        let total_steps = at_least(name, "number of steps", 1, total_steps);
        ensure!(
            warmup_steps < total_steps,
            Value,
            name,
            "a warm-up of {warmup_steps} steps leaves none of the {total_steps} for the cosine; the total includes the warm-up"
        );
        WarmupCosineLr { warmup_steps, total_steps, start_factor: 0.0, eta_min: 0.0 }
    }

    ranged_setters! { "WarmupCosineLr":
        /// Sets the factor at which the warm-up starts. The default is 0.
        start_factor in 0.0, 1.0;
        /// Sets the last rate. The default is 0.
        eta_min in 0.0, f64::INFINITY;
    }
}

impl Curve for WarmupCosineLr {
    fn at(&self, steps: &Tensor) -> Scaling {
        let warm = if self.warmup_steps == 0 { operand(1.0) } else { (steps / self.warmup_steps).minimum(1.0) };
        let share = (steps - self.warmup_steps) / self.total_steps.saturating_sub(self.warmup_steps).max(1);
        let warm_up = Scaling::by(mix(&operand(self.start_factor), 1.0, &warm));
        warm_up.then(&falling(&share.maximum(0.0).minimum(1.0), self.eta_min))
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

impl Curve for OneCycleLr {
    fn at(&self, steps: &Tensor) -> Scaling {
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
