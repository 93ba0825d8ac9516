//! The uniform distribution.

use furnace_core::internal::{expect_all, operand};
use furnace_core::{Ints, Operand, Tensor, Tree, where_};

use super::interface::{distribution, of_numbers};
use super::support::{drawn_shape, expect_finite, parameters};

/// The uniform distribution on `[low, high)`.
#[derive(Clone, Debug, Tree)]
pub struct Uniform {
    low: Tensor,
    high: Tensor,
}

distribution!(Uniform, reparameterized, |this| of_numbers(&this.low));

impl Uniform {
    /// Makes it from its two ends.
    #[track_caller]
    pub fn new(low: impl Operand, high: impl Operand) -> Uniform {
        let [low, high] = parameters("Uniform", [operand(low), operand(high)]);
        expect_finite("Uniform", "low", &low);
        expect_finite("Uniform", "high", &high);
        expect_all(&low.lt(&high), "Uniform", "`low` must be less than `high`");
        Uniform { low, high }
    }

    /// The parameter `low`.
    pub fn low(&self) -> &Tensor {
        &self.low
    }

    /// The parameter `high`.
    pub fn high(&self) -> &Tensor {
        &self.high
    }

    /// Draws `[..shape, ..batch]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        let draws = self.low.like().rand(drawn_shape(shape, &self.low)) * self.width() + &self.low;
        // Rounding can reach the end that is left out.
        where_(&draws.lt(&self.high), &draws, &self.low)
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        where_(&(value.ge(&self.low) & value.lt(&self.high)), -self.entropy(), f64::NEG_INFINITY)
    }

    /// The probability of a draw that is at most each value.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        ((value - &self.low) / self.width()).clamp(0, 1)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        (&self.low + &self.high) / 2
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        self.width().square() / 12
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        self.width().log()
    }

    fn width(&self) -> Tensor {
        &self.high - &self.low
    }
}
