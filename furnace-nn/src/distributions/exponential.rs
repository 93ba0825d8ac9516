//! The exponential distribution.

use furnace_core::internal::numbers::operand;
use furnace_core::{Ints, Operand, Tensor, Tree};

use super::Gamma;
use super::checks::{Checks, constructors};
use super::interface::{distribution, of_numbers};
use super::parameter::{Parameter, parameters};
use super::precision::{finite_draws, widened};
use super::support::{drawn_shape, standard_exponential};

/// The distribution of the wait for an event that comes at a steady rate.
#[derive(Clone, Debug, Tree)]
pub struct Exponential {
    pub(super) rate: Parameter,
}

distribution!(Exponential, reparameterized, |this| of_numbers(&this.rate));

constructors! { Exponential:
    /// Makes it from the inverse of its mean.
    new, new_ex = checked(rate: impl Operand);
}

impl Exponential {
    #[track_caller]
    fn checked(checks: &mut Checks, rate: impl Operand) -> Exponential {
        let [rate] = parameters(checks.distribution, [operand(rate)]);
        Exponential { rate: checks.positive(1, "rate", rate) }
    }

    /// The parameter `rate`.
    pub fn rate(&self) -> &Tensor {
        &self.rate
    }

    /// Draws `[..shape, ..batch]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        let ([rate], dtype) = widened([&self.rate]);
        finite_draws(&(standard_exponential(&rate, &drawn_shape(shape, &rate)) / rate), dtype)
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let ([rate, x], dtype) = widened([&self.rate, value]);
        (rate.log() - rate * &x).masked_fill(&x.lt(0), f64::NEG_INFINITY).to(dtype)
    }

    /// The probability of a draw that is at most each value.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        let ([rate, x], dtype) = widened([&self.rate, value]);
        let endless = x.eq(f64::INFINITY);
        let wait = x.masked_fill(&(x.lt(0) | &endless), 0);
        (-(-wait * rate).expm1()).masked_fill(&endless, 1).to(dtype)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        let ([rate], dtype) = widened([&self.rate]);
        rate.reciprocal().to(dtype)
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        let ([rate], dtype) = widened([&self.rate]);
        rate.reciprocal().square().to(dtype)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let ([rate], dtype) = widened([&self.rate]);
        (1 - rate.log()).to(dtype)
    }

    pub(super) fn as_gamma(&self) -> Gamma {
        Gamma { concentration: self.rate.ones_like().into(), rate: self.rate.clone() }
    }
}
