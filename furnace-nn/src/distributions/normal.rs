//! The normal distribution, and its exponential.

use std::f64::consts::FRAC_1_SQRT_2;

use furnace_core::{Ints, Tensor};

use super::interface::location_scale;
use super::support::{HALF_LOG_TAU, drawn_shape, guarded};

location_scale! {
    /// The normal distribution.
    Normal,
    /// Makes it from the mean and the standard deviation.
    new
}

impl Normal {
    /// Draws `[..shape, ..batch]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        self.loc.like().randn(drawn_shape(shape, &self.loc)) * &self.scale + &self.loc
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        -0.5 * ((value - &self.loc) / &self.scale).square() - (self.scale.log() + HALF_LOG_TAU)
    }

    /// The probability of a draw that is at most each value.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        0.5 * ((&self.loc - value) / &self.scale * FRAC_1_SQRT_2).erfc()
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.loc.clone()
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        self.scale.square()
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        self.scale.log() + (0.5 + HALF_LOG_TAU)
    }
}

location_scale! {
    /// The distribution of `exp(x)` for a normal `x`.
    LogNormal,
    /// Makes it from the mean and the standard deviation of the logarithm.
    new
}

impl LogNormal {
    /// Draws `[..shape, ..batch]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        self.logarithm().rsample(shape).exp()
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        guarded(value, &value.le(0), 1.0, f64::NEG_INFINITY, |x| {
            let log = x.log();
            self.logarithm().log_prob(&log) - log
        })
    }

    /// The probability of a draw that is at most each value.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        guarded(value, &value.le(0), 1.0, 0.0, |x| self.logarithm().cdf(&x.log()))
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        (&self.loc + 0.5 * self.scale.square()).exp()
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        self.scale.square().expm1() * self.mean().square()
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        self.logarithm().entropy() + &self.loc
    }

    pub(super) fn logarithm(&self) -> Normal {
        Normal { loc: self.loc.clone(), scale: self.scale.clone() }
    }
}
