//! The Laplace distribution.

use furnace_core::{Ints, Tensor, where_};

use super::interface::location_scale;
use super::support::{drawn_shape, standard_exponential};

location_scale! {
    /// The distribution whose density falls exponentially on both sides of `loc`.
    Laplace,
    /// Makes it from the mean and the mean distance from it.
    new
}

impl Laplace {
    /// Draws `[..shape, ..batch]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        let shape = drawn_shape(shape, &self.loc);
        (standard_exponential(&self.loc, &shape) - standard_exponential(&self.loc, &shape)) * &self.scale + &self.loc
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        -(value - &self.loc).abs() / &self.scale - (2 * &self.scale).log()
    }

    /// The probability of a draw that is at most each value.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        let z = (value - &self.loc) / &self.scale;
        // With `abs`, the derivative at `loc` would be 0 and not the density.
        let below = z.lt(0);
        let tail = 0.5 * where_(&below, &z, -&z).exp();
        where_(&below, &tail, 1 - &tail)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.loc.clone()
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        2 * self.scale.square()
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        1 + (2 * &self.scale).log()
    }
}
