//! Schedules that go one way: in steps, or along a line or a power.

use furnace_core::internal::arguments::{at_least, ints};
use furnace_core::internal::numbers::operand;
use furnace_core::{DType, Int, Ints, Tensor, Tree};

use super::{Curve, Scaling, mix, ranged_setters, within};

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

impl Curve for StepLr {
    fn at(&self, steps: &Tensor) -> Scaling {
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

impl Curve for ExponentialLr {
    fn at(&self, steps: &Tensor) -> Scaling {
        Scaling::by(operand(self.gamma).pow(steps))
    }
}

/// Multiplies the base rate by `gamma` at each of some steps.
#[derive(Clone, Debug, Tree)]
pub struct MultiStepLr {
    milestones: Vec<usize>,
    #[tree(rename = "milestone_gamma")]
    gamma: f64,
}

impl MultiStepLr {
    /// Makes the schedule. A milestone that is given twice counts twice.
    #[track_caller]
    pub fn new(milestones: impl Ints) -> MultiStepLr {
        let mut checked = Vec::new();
        for milestone in ints(milestones) {
            checked.push(at_least("MultiStepLr", "milestone", 0, milestone));
        }
        MultiStepLr { milestones: checked, gamma: 0.1 }
    }

    ranged_setters! { "MultiStepLr":
        /// Sets the factor. The default is 0.1.
        gamma in 0.0, f64::INFINITY;
    }
}

impl Curve for MultiStepLr {
    fn at(&self, steps: &Tensor) -> Scaling {
        let reached = self.milestones.iter().map(|&milestone| steps.ge(milestone).to(DType::F64));
        let passed = reached.fold(operand(0.0), |count, one| count + one);
        Scaling::by(operand(self.gamma).pow(passed))
    }
}

/// Multiplies the base rate by a factor for the first `total_iters` steps.
#[derive(Clone, Debug, Tree)]
pub struct ConstantLr {
    total_iters: usize,
    factor: f64,
}

impl ConstantLr {
    /// Makes the schedule.
    #[track_caller]
    pub fn new(total_iters: impl Int) -> ConstantLr {
        ConstantLr { total_iters: at_least("ConstantLr", "number of steps", 0, total_iters), factor: 1.0 / 3.0 }
    }

    ranged_setters! { "ConstantLr":
        /// Sets the factor. The default is 1/3.
        factor in 0.0, 1.0;
    }
}

impl Curve for ConstantLr {
    fn at(&self, steps: &Tensor) -> Scaling {
        Scaling::by(mix(&operand(self.factor), 1.0, &steps.ge(self.total_iters).to(DType::F64)))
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

impl Curve for LinearLr {
    fn at(&self, steps: &Tensor) -> Scaling {
        let share = (steps / self.total_iters).minimum(1.0);
        Scaling::by(mix(&operand(self.start_factor), self.end_factor, &share))
    }
}

/// Multiplies the base rate by `(1 - step / total_iters) ^ power`, and stays at 0.
#[derive(Clone, Debug, Tree)]
pub struct PolynomialLr {
    total_iters: usize,
    power: f64,
}

impl PolynomialLr {
    /// Makes the schedule.
    #[track_caller]
    pub fn new(total_iters: impl Int) -> PolynomialLr {
        PolynomialLr { total_iters: at_least("PolynomialLr", "number of steps", 1, total_iters), power: 1.0 }
    }

    ranged_setters! { "PolynomialLr":
        /// Sets the power. The default is 1.
        power in 0.0, f64::INFINITY;
    }
}

impl Curve for PolynomialLr {
    fn at(&self, steps: &Tensor) -> Scaling {
        Scaling::by((1 - (steps / self.total_iters).minimum(1.0)).pow(self.power))
    }
}
