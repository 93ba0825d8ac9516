//! Lowering the learning rate when a metric stops improving.

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::context::{is_tracing, is_tracked};
use furnace_core::internal::errors::ensure;
use furnace_core::internal::numbers::{as_tensor, is_number, operand};
use furnace_core::{DType, Frozen, Int, Operand, Tensor, Tree, where_};
use furnace_device::default_device;

use super::Optimizer;
use super::schedules::ranged_setters;

const NAME: &str = "ReduceLrOnPlateau";

/// Which way the metric of [`ReduceLrOnPlateau`] improves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PlateauMode {
    /// Less is better, as for a loss.
    #[default]
    Min,
    /// More is better, as for an accuracy.
    Max,
}

/// How the threshold of [`ReduceLrOnPlateau`] is meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThresholdMode {
    /// As a share of the best value.
    #[default]
    Rel,
    /// As a difference from the best value.
    Abs,
}

/// Multiplies an optimizer's learning rate by a factor when a metric has stopped improving. It chains with
/// [`LrScheduler`](super::LrScheduler)s, and is a `Tree`, to be saved with a checkpoint.
///
/// ```
/// use furnace::prelude::*;
///
/// let (mut sgd, mut plateau) = (optim::Sgd::new(1.0), optim::ReduceLrOnPlateau::new().patience(1).factor(0.5));
/// let rates = [3.0, 2.0, 2.0, 2.0].map(|loss| {
///     plateau.step(&mut sgd, loss);
///     sgd.current_lr()
/// });
/// assert_eq!(rates, [1.0, 1.0, 1.0, 0.5]);
/// ```
#[derive(Clone, Debug, Tree)]
pub struct ReduceLrOnPlateau {
    /// The least metric so far, or the least of its negatives if more is better.
    best: Frozen<Tensor>,
    num_bad_epochs: Tensor,
    cooldown_counter: Tensor,
    maximizes: bool,
    has_absolute_threshold: bool,
    factor: f64,
    patience: usize,
    threshold: f64,
    cooldown: usize,
    min_lr: f64,
    eps: f64,
}

impl Default for ReduceLrOnPlateau {
    fn default() -> ReduceLrOnPlateau {
        ReduceLrOnPlateau::new()
    }
}

impl ReduceLrOnPlateau {
    /// Makes the scheduler with PyTorch's defaults.
    pub fn new() -> ReduceLrOnPlateau {
        let counter = || default_device().with_dtype(DType::I64).zeros(());
        ReduceLrOnPlateau {
            best: Frozen(default_device().with_dtype(DType::F64).full((), f64::INFINITY)),
            num_bad_epochs: counter(),
            cooldown_counter: counter(),
            maximizes: false,
            has_absolute_threshold: false,
            factor: 0.1,
            patience: 10,
            threshold: 1e-4,
            cooldown: 0,
            min_lr: 0.0,
            eps: 1e-8,
        }
    }

    /// Sets which way the metric improves. The default is [`PlateauMode::Min`].
    #[must_use]
    pub fn mode(self, mode: PlateauMode) -> ReduceLrOnPlateau {
        ReduceLrOnPlateau { maximizes: mode == PlateauMode::Max, ..self }
    }

    /// Sets how the threshold is meant. The default is [`ThresholdMode::Rel`].
    #[must_use]
    pub fn threshold_mode(self, mode: ThresholdMode) -> ReduceLrOnPlateau {
        ReduceLrOnPlateau { has_absolute_threshold: mode == ThresholdMode::Abs, ..self }
    }

    /// Sets what the rate is multiplied by. The default is 0.1.
    #[must_use]
    #[track_caller]
    pub fn factor(self, factor: f64) -> ReduceLrOnPlateau {
        ensure!(
            (0.0..1.0).contains(&factor),
            Value,
            NAME,
            "`factor` must be at least 0 and less than 1, but is {factor}"
        );
        ReduceLrOnPlateau { factor, ..self }
    }

    /// Sets how many steps in a row may bring no improvement. The default is 10.
    #[must_use]
    #[track_caller]
    pub fn patience(self, steps: impl Int) -> ReduceLrOnPlateau {
        ReduceLrOnPlateau { patience: at_least(NAME, "patience", 0, steps), ..self }
    }

    /// Sets how many steps after a reduction do not count. The default is 0.
    #[must_use]
    #[track_caller]
    pub fn cooldown(self, steps: impl Int) -> ReduceLrOnPlateau {
        ReduceLrOnPlateau { cooldown: at_least(NAME, "cooldown", 0, steps), ..self }
    }

    ranged_setters! { "ReduceLrOnPlateau":
        /// Sets the least change that counts as an improvement. The default is 1e-4.
        threshold in 0.0, f64::INFINITY;
        /// Sets the lowest rate, of the parameters that are in no group. The default is 0.
        min_lr in 0.0, f64::INFINITY;
        /// Sets the least reduction of the rate that is made. The default is 1e-8.
        eps in 0.0, f64::INFINITY;
    }

    /// Takes the latest metric, a number or a tensor with one element, and perhaps lowers the optimizer's rate. NaN is no improvement.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut impl Optimizer, metric: impl Operand) {
        let metric = as_tensor(&operand(metric), self.best.device());
        let shape = metric.shape();
        ensure!(metric.numel() == 1, Shape, NAME, "the metric must have one element, but has shape {shape:?}");
        let is_stuck = self.observe(&metric.detach().reshape(()).to(self.best.device()).to(DType::F64));
        match optimizer.learning_rate() {
            Some(rate) => rate.scale(self.change(rate.current(), &is_stuck)),
            None => {
                let lr = operand(optimizer.current_lr());
                optimizer.set_lr(self.change(&lr, &is_stuck) * lr);
            }
        }
    }

    /// Counts a metric, and says whether patience has run out.
    fn observe(&mut self, metric: &Tensor) -> Tensor {
        let best = self.best.0.to(DType::F64);
        let metric = if self.maximizes { -metric } else { metric.clone() };
        let bar = match (self.has_absolute_threshold, self.maximizes) {
            (true, _) => &best - self.threshold,
            (false, true) => &best * (1.0 + self.threshold),
            (false, false) => &best * (1.0 - self.threshold),
        };
        let is_better = metric.lt(bar);
        let bad_epochs = (&self.num_bad_epochs + 1).masked_fill(&(&is_better | self.cooldown_counter.gt(0)), 0);
        let is_stuck = bad_epochs.gt(self.patience);
        *self.best = where_(&is_better, metric, best);
        self.num_bad_epochs = bad_epochs.masked_fill(&is_stuck, 0);
        self.cooldown_counter = (&self.cooldown_counter - 1).clamp_min(0).masked_fill(&is_stuck, self.cooldown);
        is_stuck
    }

    /// What to multiply the rate by.
    fn change(&self, lr: &Tensor, is_stuck: &Tensor) -> Tensor {
        let old = as_tensor(lr, is_stuck.device()).to(is_stuck.device()).to(DType::F64);
        let new = (&old * self.factor).clamp_min(self.min_lr);
        // Under a base rate of 0, the factor is for the groups that have rates of their own.
        let is_zero = old.eq(0);
        let ratio = (&new / old.masked_fill(&is_zero, 1)).masked_fill(&is_zero, self.factor);
        let change = where_(&(is_stuck & ((old - new).gt(self.eps) | is_zero)), ratio, 1);
        // A rate that stays a number costs a compiled step no new trace.
        match (is_tracing() || is_tracked(&change), is_number(lr)) {
            (false, _) => operand(change.item()),
            (true, true) => change,
            (true, false) => change.to(lr.device()),
        }
    }
}
