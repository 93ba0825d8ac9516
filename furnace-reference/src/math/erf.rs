//! The error function, its complement and its inverse, and the normal distribution.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::coefficients::{ERF_NEAR_ZERO, ERFINV_CENTRE, ERFINV_TAIL, LOG_ERFC, SCALED_ERFC};
use super::exp::exp_of_sum;
use super::{either, exp, infinity, log, two_product};
use crate::simd::{Lanewise, if_any};

#[inline(always)]
fn erf_near_zero<V: Lanewise>(x: V) -> V {
    x.mul_add(ERF_NEAR_ZERO.at(x * x), x)
}

#[inline(always)]
pub(crate) fn erf<V: Lanewise>(x: V) -> V {
    // From this limit on, the result rounds to 1.
    let magnitude = either::<V>(4.0, 6.0).min(x.abs());
    let complement = exp(magnitude.mul_add(-magnitude, LOG_ERFC.at(magnitude - V::of(2.5))));
    V::select(magnitude.gt(V::of(1.0)), V::of(1.0) - complement, erf_near_zero(magnitude)).or(x.sign_bit())
}

/// `exp(x²) erfc(x)` for `x >= 0`, up to where `erfc` underflows.
#[inline(always)]
fn scaled_erfc<V: Lanewise>(x: V) -> V {
    let reciprocal = V::of(1.0) / (x + V::of(2.0));
    reciprocal * SCALED_ERFC.at((x - V::of(2.0)) * reciprocal)
}

#[inline(always)]
pub(crate) fn erfc<V: Lanewise>(x: V) -> V {
    let magnitude = either::<V>(10.4, 28.0).min(x.abs());
    let (exponent, exponent_low) = two_product(magnitude, -magnitude);
    let tail = exp_of_sum(exponent, exponent_low) * scaled_erfc(magnitude);
    let tail = V::select(x.lt(V::zero()), V::of(2.0) - tail, tail);
    V::select(magnitude.lt(V::of(0.5)), V::of(1.0) - erf_near_zero(x), tail)
}

/// The cumulative distribution and the density of the standard normal distribution.
#[inline(always)]
pub(super) fn normal_distribution<V: Lanewise>(x: V) -> (V, V) {
    let magnitude = either::<V>(14.7, 39.5).min(x.abs());
    let (exponent, exponent_low) = two_product(magnitude, magnitude * V::of(-0.5));
    let half_bell = V::of(0.5) * exp_of_sum(exponent, exponent_low);
    let tail = half_bell * scaled_erfc(magnitude * V::of(FRAC_1_SQRT_2));
    (V::select(x.lt(V::zero()), tail, V::of(1.0) - tail), half_bell * V::of(FRAC_2_SQRT_PI * FRAC_1_SQRT_2))
}

#[inline(always)]
pub(crate) fn erfinv<V: Lanewise>(x: V) -> V {
    let one = V::of(1.0);
    let w = -log((one - x) * (one + x));
    let centre = ERFINV_CENTRE.at(w - V::of(3.0));
    let in_tail = w.gt(V::of(6.25));
    let [ratio] = if_any!(in_tail => {
        let ratio = V::select(in_tail, ERFINV_TAIL.at(w.sqrt() - V::of(4.0)), centre);
        [V::select(w.eq(infinity()), w, ratio)]
    } else {
        [centre]
    });
    x * ratio
}
