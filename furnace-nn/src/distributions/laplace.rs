//! The Laplace distribution.

use std::f64::consts::LN_2;

use furnace_core::internal::context::batches_of;
use furnace_core::{Ints, Tensor, where_};

use super::interface::location_scale;
use super::precision::{finite_draws, widened};
use super::support::{drawn_shape, half_gap, standard_exponential, tail_quotient};

location_scale! {
    /// The distribution whose density falls exponentially on both sides of `loc`.
    Laplace,
    /// Makes it from the mean and the mean distance from it.
    new
}

/// The entropy of a Laplace distribution whose scale is 1.
pub(super) const ENTROPY_OF_STANDARD: f64 = 1.0 + LN_2;

impl Laplace {
    /// Draws `[..shape, ..batch]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        let ([loc, scale], dtype) = widened([&self.loc, &self.scale]);
        let _batches = batches_of(&[&loc, &scale]);
        let shape = drawn_shape(shape, &loc);
        let standard = standard_exponential(&loc, &shape) - standard_exponential(&loc, &shape);
        finite_draws(&(standard * scale + loc), dtype)
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let ([loc, scale, x], dtype) = widened([&self.loc, &self.scale, value]);
        (half_gap(&x, &loc).abs() / &scale * -2 - (scale.log() + LN_2)).to(dtype)
    }

    /// The probability of a draw that is at most each value.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        let ([loc, scale, x], dtype) = widened([&self.loc, &self.scale, value]);
        let z = tail_quotient(&half_gap(&x, &loc), &scale) * 2;
        // With `abs`, the derivative at `loc` would be 0 and not the density.
        let below = z.lt(0);
        let tail = 0.5 * where_(&below, &z, -&z).exp();
        where_(&below, &tail, 1 - &tail).to(dtype)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.loc.tensor.clone()
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        let ([scale], dtype) = widened([&self.scale]);
        (scale.square() * 2).to(dtype)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let ([scale], dtype) = widened([&self.scale]);
        (scale.log() + ENTROPY_OF_STANDARD).to(dtype)
    }
}
