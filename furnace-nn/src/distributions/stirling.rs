//! Forms of the gamma family's formulas that do not cancel at large parameters.
//!
//! The textbook log density of a gamma distribution with concentration `a` subtracts terms of size `a ln a` to get a result of
//! size `ln a`. With `lgamma(a) = a ln a - a + remainder`, the large terms gather into a [`Deviance`], which is 0 at the mean.
//! A function with two forms computes both, and takes the better for each element. The other gets harmless arguments there.

use furnace_core::{DType, Tensor, where_};

use super::support::HALF_LOG_TAU;

/// The argument above which two terms of Stirling's series are better than the direct forms.
fn large(a: &Tensor) -> f64 {
    if a.dtype() == DType::F64 { 100.0 } else { 8.0 }
}

/// `lgamma(a) - a ln a + a`
pub(super) fn lgamma_remainder(a: &Tensor) -> Tensor {
    let small = a.clamp_max(2.0 * large(a));
    let direct = small.lgamma() - (small.log() - 1) * small;
    where_(&a.gt(large(a)), lgamma_remainder_series(a), direct)
}

fn lgamma_remainder_series(a: &Tensor) -> Tensor {
    let a = a.clamp_min(large(a));
    let inverse = a.reciprocal();
    (inverse.square() * (-1.0 / 360.0) + 1.0 / 12.0) * inverse - a.log() * 0.5 + HALF_LOG_TAU
}

/// `a (digamma(a) - ln a)`, which is `a` times the derivative of [`lgamma_remainder`], and lies between -1 and -1/2.
fn digamma_remainder(a: &Tensor) -> Tensor {
    let small = a.clamp_max(2.0 * large(a));
    // `digamma(a + 1)` leaves out the pole at 0, whose derivatives would overflow or cancel.
    let direct = ((&small + 1).digamma() - small.log()) * small - 1;
    let inverse = a.clamp_min(large(a)).reciprocal();
    let series = (inverse.square() * (1.0 / 120.0) - 1.0 / 12.0) * inverse - 0.5;
    where_(&a.gt(large(a)), series, direct)
}

/// `a + lgamma(a) + (n - a) digamma(a)`. For `n = 1` it is the entropy of a gamma distribution with rate 1.
pub(super) fn entropy_term(a: &Tensor, n: usize) -> Tensor {
    let n = n as f64;
    let small = a.clamp_max(2.0 * large(a));
    let direct = (n - &small) * small.digamma() + small.lgamma() + small;
    let big = a.clamp_min(large(a));
    let inverse = big.reciprocal();
    let mut series = &inverse * (n / 120.0);
    for coefficient in [-1.0 / 90.0, -n / 12.0, 1.0 / 6.0 - n / 2.0] {
        series = (series + coefficient) * &inverse;
    }
    where_(&a.gt(large(a)), big.log() * (n - 0.5) + (0.5 + HALF_LOG_TAU) + series, direct)
}

/// How far [`lgamma_remainder`] at `b` lies above its tangent at `a`. A divergence is this plus a [`Deviance`].
#[track_caller]
pub(super) fn remainder_above_tangent(b: &Tensor, a: &Tensor) -> Tensor {
    lgamma_remainder(b) - lgamma_remainder(a) - (b - a) / a * digamma_remainder(a)
}

/// `y - k - k ln(y / k)`, where `y` is near enough to `k` for its terms to cancel.
pub(super) struct Deviance {
    is_near: Tensor,
    value: Tensor,
}

impl Deviance {
    /// Takes `k` and `gap = y - k` in `f64`, where the product of two narrower floats is exact. The result is in `dtype`.
    #[track_caller]
    pub(super) fn new(k: &Tensor, gap: &Tensor, dtype: DType) -> Deviance {
        let excess = gap / k;
        let is_near = excess.gt(-0.999) & excess.lt(1000);
        let excess = where_(&is_near, excess, 0);
        Deviance { value: ((&excess - excess.log1p()) * k).to(dtype), is_near }
    }

    /// The deviance everywhere, given the result of its direct formula.
    #[track_caller]
    pub(super) fn or(self, direct: Tensor) -> Tensor {
        where_(&self.is_near, self.value, direct)
    }

    /// The log density at `x` of a gamma distribution with the concentration `a = k` and the rate `y / x`, given the result of
    /// the textbook formula. That is kept where it has not cancelled.
    #[track_caller]
    pub(super) fn gamma_log_density(self, a: &Tensor, log_x: &Tensor, textbook: Tensor) -> Tensor {
        let careful = -(self.value + lgamma_remainder_series(a) + log_x);
        where_(&(self.is_near & a.gt(large(a))), careful, textbook)
    }
}
