//! The standard normal distribution function, far into its tails.

use std::f64::consts::{FRAC_1_SQRT_2, PI, SQRT_2};

use super::{polynomial, series, split_at};
use crate::{DType, Tensor, where_};

/// From here on, 24 terms of the asymptotic series of `erfcx` have all the digits of an `f64`.
const ASYMPTOTIC: f64 = 7.0;
/// Nearer than this to 0 or 1, `2p - 1` has lost too many digits of a probability.
const TAIL: f64 = 1e-4;

/// Computes a function in `f64`. An exponential of a square multiplies the rounding error of its argument by that square.
#[track_caller]
fn in_doubles(x: &Tensor, function: fn(&Tensor) -> Tensor) -> Tensor {
    function(&x.cast(DType::F64)).cast(x.dtype().or_float())
}

#[track_caller]
fn erfcx(x: &Tensor) -> Tensor {
    split_at(x, ASYMPTOTIC, x.square().exp() * x.erfc(), &|| {
        let inverse = x.reciprocal();
        polynomial(&inverse.square(), &series(24, |k| 0.5 - k)) * inverse / PI.sqrt()
    })
}

#[track_caller]
fn log_ndtr(x: &Tensor) -> Tensor {
    let depth = x * -FRAC_1_SQRT_2;
    let beyond = depth.abs().erfc() * 0.5;
    // The magnitude has no slope at 0, where this function has one.
    let near = where_(&depth.lt(0), (-beyond).log1p(), (depth.erfc() * 0.5).log());
    split_at(&depth, ASYMPTOTIC, near, &|| (erfcx(&depth) * 0.5).log() - depth.square())
}

#[track_caller]
fn ndtri(p: &Tensor) -> Tensor {
    let centred = p * 2 - 1;
    split_at(&centred.abs(), 1.0 - 2.0 * TAIL, centred.erfinv() * SQRT_2, &|| {
        let tail = p.minimum(1 - p);
        let target = tail.log();
        // Newton's method on `log_ndtr`, from the first terms of the inverse's expansion. Each step doubles the digits.
        let mut x = -(&target * -2 - (&target * (-4.0 * PI)).log()).sqrt();
        for _ in 0..3 {
            let scaled = erfcx(&(&x * -FRAC_1_SQRT_2));
            let excess = (&scaled * 0.5).log() - x.square() * 0.5 - &target;
            x -= excess * scaled * (PI / 2.0).sqrt();
        }
        x.masked_fill(&tail.eq(0), f64::NEG_INFINITY) * -centred.sign()
    })
}

impl Tensor {
    /// Computes the probability that a standard normal variable is at most `x`.
    #[track_caller]
    pub fn ndtr(&self) -> Tensor {
        self.in_wide_floats(|x| (x * -FRAC_1_SQRT_2).erfc() * 0.5)
    }

    /// Computes the logarithm of [`ndtr`](Self::ndtr), accurately in both tails.
    #[track_caller]
    pub fn log_ndtr(&self) -> Tensor {
        in_doubles(self, log_ndtr)
    }

    /// Computes the inverse of [`ndtr`](Self::ndtr), accurately for the smallest probabilities too.
    #[track_caller]
    pub fn ndtri(&self) -> Tensor {
        in_doubles(self, ndtri)
    }

    /// Computes `exp(x²) * erfc(x)`, without overflow for large `x`.
    #[track_caller]
    pub fn erfcx(&self) -> Tensor {
        in_doubles(self, erfcx)
    }
}
