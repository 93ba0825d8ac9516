//! Forms of the gamma family's formulas that do not cancel at large parameters.
//!
//! The textbook log density of a gamma distribution with concentration `a` subtracts terms of size `a ln a` to get a result of
//! size `ln a`. With `lgamma(a) = a ln a - a + remainder`, the large terms gather into a [`Deviance`], which is 0 at the mean.
//! Where all parameters are seen to be small, only the textbook form is computed. Otherwise a function computes both forms, and
//! takes the better for each element. The other gets harmless arguments there.

use crate::{DType, Tensor, where_};

/// `ln(2π) / 2`
pub const HALF_LOG_TAU: f64 = 0.918_938_533_204_672_8;

/// The argument above which two terms of Stirling's series are better than the direct forms.
fn large(a: &Tensor) -> f64 {
    if a.dtype() == DType::F64 { 100.0 } else { 8.0 }
}

/// Whether the direct forms are seen to be the better ones everywhere.
pub fn is_seen_small(a: &Tensor) -> bool {
    is_seen_within(a, 0.0..=large(a))
}

/// Whether concentrations are also seen not to be so near the pole at 0 that differences of their `lgamma`s would cancel.
pub fn is_seen_moderate(a: &Tensor) -> bool {
    is_seen_within(a, 0.01..=large(a))
}

/// A function of `a`, from its form for small arguments and that for large ones.
fn by_size(a: &Tensor, direct: impl Fn(&Tensor) -> Tensor, series: impl Fn(&Tensor) -> Tensor) -> Tensor {
    if is_seen_small(a) {
        return direct(a);
    }
    where_(&a.gt(large(a)), series(a), direct(&a.clamp_max(2.0 * large(a))))
}

/// `lgamma(a) - a ln a + a`
pub fn lgamma_remainder(a: &Tensor) -> Tensor {
    by_size(a, |a| a.lgamma() - (a.log() - 1) * a, lgamma_remainder_series)
}

fn lgamma_remainder_series(a: &Tensor) -> Tensor {
    let a = a.clamp_min(large(a));
    let inverse = a.reciprocal();
    (inverse.square() * (-1.0 / 360.0) + 1.0 / 12.0) * inverse - a.log() * 0.5 + HALF_LOG_TAU
}

/// `a (digamma(a) - ln a)`, which is `a` times the derivative of [`lgamma_remainder`], and lies between -1 and -1/2.
fn digamma_remainder(a: &Tensor) -> Tensor {
    // `digamma(a + 1)` leaves out the pole at 0, whose derivatives would overflow or cancel.
    let direct = |a: &Tensor| ((a + 1).digamma() - a.log()) * a - 1;
    let series = |a: &Tensor| {
        let inverse = a.clamp_min(large(a)).reciprocal();
        (inverse.square() * (1.0 / 120.0) - 1.0 / 12.0) * inverse - 0.5
    };
    by_size(a, direct, series)
}

/// `a + lgamma(a) + (n - a) digamma(a)`. For `n = 1` it is the entropy of a gamma distribution with rate 1.
pub fn entropy_term(a: &Tensor, n: usize) -> Tensor {
    let n = n as f64;
    let direct = |a: &Tensor| (n - a) * a.digamma() + a.lgamma() + a;
    let series = |a: &Tensor| {
        let a = a.clamp_min(large(a));
        let inverse = a.reciprocal();
        let mut series = &inverse * (n / 120.0);
        for coefficient in [-1.0 / 90.0, -n / 12.0, 1.0 / 6.0 - n / 2.0] {
            series = (series + coefficient) * &inverse;
        }
        a.log() * (n - 0.5) + (0.5 + HALF_LOG_TAU) + series
    };
    by_size(a, direct, series)
}

/// How far [`lgamma_remainder`] at `b` lies above its tangent at `a`. A divergence is this plus a [`Deviance`].
#[track_caller]
pub fn remainder_above_tangent(b: &Tensor, a: &Tensor) -> Tensor {
    lgamma_remainder(b) - lgamma_remainder(a) - (b - a) / a * digamma_remainder(a)
}

/// `y - k - k ln(y / k)`, where `y` is near enough to `k` for its terms to cancel.
pub struct Deviance {
    is_near: Tensor,
    value: Tensor,
}

impl Deviance {
    /// Takes `k` and `gap = y - k` in `f64`, where the product of two narrower floats is exact. The result is in `dtype`.
    #[track_caller]
    pub fn new(k: &Tensor, gap: &Tensor, dtype: DType) -> Deviance {
        let excess = gap / k;
        let is_near = excess.gt(-0.999) & excess.lt(1000);
        let excess = where_(&is_near, excess, 0);
        Deviance { value: ((&excess - excess.log1p()) * k).to(dtype), is_near }
    }

    /// The deviance everywhere, given the result of its direct formula.
    #[track_caller]
    pub fn or(self, direct: Tensor) -> Tensor {
        where_(&self.is_near, self.value, direct)
    }

    /// The log density at `x` of a gamma distribution with the concentration `a = k` and the rate `y / x`, given the result of
    /// the textbook formula. That is kept where it has not cancelled.
    #[track_caller]
    pub fn gamma_log_density(self, a: &Tensor, log_x: &Tensor, textbook: Tensor) -> Tensor {
        let careful = -(self.value + lgamma_remainder_series(a) + log_x);
        where_(&(self.is_near & a.gt(large(a))), careful, textbook)
    }
}

/// Whether all elements can be seen to lie in a range, without waiting for a device or a later call.
///
/// A formula uses this to skip a careful form that the values do not need. If it is false, nothing is known.
pub fn is_seen_within(tensor: &Tensor, range: std::ops::RangeInclusive<f64>) -> bool {
    let (least, greatest) = range.into_inner();
    tensor.is_seen_to(|x| (x >= least) & (x <= greatest))
}
