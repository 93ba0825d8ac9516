//! The normal distribution, and its exponential.

use std::f64::consts::SQRT_2;

use furnace_core::internal::context::batches_of;
use furnace_core::{Ints, Tensor};

use super::interface::location_scale;
use super::precision::{finite_draws, in_f64, positive_draws, widened};
use super::support::{HALF_LOG_TAU, drawn_shape, half_gap, tail_quotient};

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
        let ([loc, scale], dtype) = widened([&self.loc, &self.scale]);
        finite_draws(&draw(&loc, &scale, shape), dtype)
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let ([loc, scale, x], dtype) = widened([&self.loc, &self.scale, value]);
        log_density(&loc, &scale, &x).to(dtype)
    }

    /// The probability of a draw that is at most each value.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        let ([loc, scale, x], dtype) = widened([&self.loc, &self.scale, value]);
        mass_below(&loc, &scale, &x).to(dtype)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.loc.tensor.clone()
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        let ([scale], dtype) = widened([&self.scale]);
        scale.square().to(dtype)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let ([scale], dtype) = widened([&self.scale]);
        (scale.log() + ENTROPY_OF_STANDARD).to(dtype)
    }
}

/// The entropy of a normal distribution whose scale is 1.
pub(super) const ENTROPY_OF_STANDARD: f64 = 0.5 + HALF_LOG_TAU;

#[track_caller]
fn draw(loc: &Tensor, scale: &Tensor, shape: impl Ints) -> Tensor {
    let _batches = batches_of(&[loc, scale]);
    loc.like().randn(drawn_shape(shape, loc)) * scale + loc
}

#[track_caller]
fn log_density(loc: &Tensor, scale: &Tensor, x: &Tensor) -> Tensor {
    (half_gap(x, loc) / scale).square() * -2 - (scale.log() + HALF_LOG_TAU)
}

#[track_caller]
fn mass_below(loc: &Tensor, scale: &Tensor, x: &Tensor) -> Tensor {
    (tail_quotient(&half_gap(x, loc), scale) * -SQRT_2).erfc() * 0.5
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
        let ([loc, scale], dtype) = widened([&self.loc, &self.scale]);
        positive_draws(&draw(&loc, &scale, shape).exp(), dtype)
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let ([loc, scale, x], dtype) = widened([&self.loc, &self.scale, value]);
        let outside = x.le(0);
        let log = x.masked_fill(&outside, 1).log();
        (log_density(&loc, &scale, &log) - log).masked_fill(&outside, f64::NEG_INFINITY).to(dtype)
    }

    /// The probability of a draw that is at most each value.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        let ([loc, scale, x], dtype) = widened([&self.loc, &self.scale, value]);
        let below = x.le(0);
        mass_below(&loc, &scale, &x.masked_fill(&below, 1).log()).masked_fill(&below, 0).to(dtype)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        let ([loc, scale], dtype) = widened([&self.loc, &self.scale]);
        (scale.square() * 0.5 + loc).exp().to(dtype)
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        let ([loc, scale], dtype) = in_f64([&self.loc, &self.scale]);
        let square = scale.square();
        // The root of the mean square is multiplied in twice, since its square alone can overflow.
        let root = (loc + &square).exp();
        (-(-square).expm1() * &root * root).to(dtype)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let ([loc, scale], dtype) = widened([&self.loc, &self.scale]);
        (scale.log() + ENTROPY_OF_STANDARD + loc).to(dtype)
    }

    pub(super) fn logarithm(&self) -> Normal {
        Normal { loc: self.loc.clone(), scale: self.scale.clone() }
    }
}
