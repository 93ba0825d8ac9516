//! The Poisson distribution.

use furnace_core::internal::errors::fail;
use furnace_core::internal::numbers::operand;
use furnace_core::{DType, Generator, Ints, Operand, Tensor, Tree};
use rand_distr::Distribution as _;

use super::checks::{Checks, constructors, is_not_negative};
use super::interface::{distribution, of_numbers};
use super::parameter::{Parameter, parameters};
use super::precision::{exactly, finite_draws, promoted, widened};
use super::support::{drawn_shape, log_for_power};
use furnace_core::internal::formulas::stirling::{Deviance, is_seen_small};

/// The distribution of the number of events that come at a steady rate. Counts are floats.
#[derive(Clone, Debug, Tree)]
pub struct Poisson {
    pub(super) rate: Parameter,
}

distribution!(Poisson, |this| of_numbers(&this.rate));

constructors! { Poisson:
    /// Makes it from its mean.
    new, new_ex = checked(rate: impl Operand);
}

impl Poisson {
    #[track_caller]
    fn checked(checks: &mut Checks, rate: impl Operand) -> Poisson {
        let [mut rate] = parameters(checks.distribution, [operand(rate)]);
        rate.tensor = checks.require(1, is_not_negative(&rate), "`rate` must be finite and not negative").or(&rate, 1);
        Poisson { rate }
    }

    /// The parameter `rate`.
    pub fn rate(&self) -> &Tensor {
        &self.rate
    }

    /// Draws `[..shape, ..batch]`. It reads the rates on the host, so it does not run inside `vmap` or `compile`.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints) -> Tensor {
        let shape = drawn_shape(shape, &self.rate);
        let mut generator = Generator::split();
        let mut counts: Vec<f64> = self.rate.detach().cast(DType::F64).expand(&shape).to_vec();
        for count in counts.iter_mut().filter(|rate| **rate > 0.0) {
            match rand_distr::Poisson::new(*count) {
                Ok(poisson) => *count = poisson.sample(&mut generator),
                Err(problem) => fail!(Value, "Poisson", "cannot draw with a rate of {count}: {problem}"),
            }
        }
        finite_draws(&self.rate.device().from_slice(&counts, shape), self.rate.dtype())
    }

    /// The logarithm of the probability of each count.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let outside = value.lt(0) | value.floor().lt(value) | value.isinf();
        let count = promoted(value, &self.rate).masked_fill(&outside, 0);
        let ([rate, k], dtype) = widened([&self.rate, &count]);
        // As a function of the rate, this is the density of a gamma distribution.
        let a = &k + 1;
        let log_rate = log_for_power(&rate, &k);
        let mut log_prob = &k * &log_rate - &rate - a.lgamma();
        if !is_seen_small(&a) {
            let [rate, k] = exactly([&rate, &k]);
            let deviance = Deviance::new(&(&k + 1), &(rate - k - 1), a.dtype());
            log_prob = deviance.gamma_log_density(&a, &log_rate, log_prob);
        }
        log_prob.to(dtype).masked_fill(&outside, f64::NEG_INFINITY)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.rate.tensor.clone()
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        self.rate.tensor.clone()
    }
}
