//! Logarithms, and the inverse hyperbolic functions made of them.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_E};

use super::coefficients::LOG;
use super::exp::ln_2_parts;
use super::{either, exp, infinity, rounder, smallest_normal};
use crate::simd::{Lanewise, Real, if_any};

/// `(e, f)` such that `x = 2^e (1 + f)`, with `1 + f` between `√½` and `√2`, for a positive normal `x`.
#[inline(always)]
fn split_normal<V: Lanewise>(x: V) -> (V, V) {
    let bits = V::Elem::FRACTION_BITS;
    // The offset makes the exponent field step up at √2 instead of at 2.
    let moved = x.add_bits(V::of(1.0).sub_bits(V::of(FRAC_1_SQRT_2)));
    let exponent = moved.shift_bits_right(bits).or(rounder()) - (rounder::<V>() + either(127.0, 1023.0));
    (exponent, moved.and(V::with_bits((1 << bits) - 1)).add_bits(V::of(FRAC_1_SQRT_2)) - V::of(1.0))
}

/// As `split_normal`, for any `x`. Where the logarithm is not finite, `e` is that logarithm and `f` is finite.
#[inline(always)]
pub(super) fn split<V: Lanewise>(x: V) -> (V, V) {
    let [exponent, fraction] = if_any!(!(x.ge(smallest_normal()) & x.lt(infinity())) => {
        let subnormal = x.lt(smallest_normal());
        let (exponent, fraction) = split_normal(V::select(subnormal, x * V::of((1u64 << 60) as f64), x));
        let exponent = V::select(subnormal, exponent - V::of(60.0), exponent);
        let exponent = V::select(x.lt(infinity()), exponent, x);
        let exponent = V::select(x.eq(V::zero()), -infinity::<V>(), exponent);
        [V::select(x.lt(V::zero()), V::of(f64::NAN), exponent), fraction]
    } else {
        split_normal(x).into()
    });
    (exponent, fraction)
}

/// `ln(1 + f)`, which is `2 atanh(s)` for `s = f / (2 + f)`, arranged so that the exact `f` is the leading term.
#[inline(always)]
fn log_near_one<V: Lanewise>(f: V) -> V {
    let s = f / (V::of(2.0) + f);
    let square = s * s;
    s.mul_add(square.mul_add(LOG.at(square), -f), f)
}

/// `exponent * (high + low) + rest`. An infinite exponent meets only `high`, as `low` may have the other sign.
#[inline(always)]
fn recombine<V: Lanewise>(exponent: V, (high, low): (V, V), rest: V) -> V {
    let finite = V::of(-2000.0).max(V::of(2000.0).min(exponent));
    exponent.mul_add(high, if V::Elem::IS_DOUBLE { finite } else { exponent }.mul_add(low, rest))
}

#[inline(always)]
pub(crate) fn log<V: Lanewise>(x: V) -> V {
    let (exponent, fraction) = split(x);
    recombine(exponent, ln_2_parts(), log_near_one(fraction))
}

/// `log` for a positive normal `x`, without the checks.
#[inline(always)]
pub(crate) fn log_of_normal<V: Lanewise>(x: V) -> V {
    let (exponent, fraction) = split_normal(x);
    exponent.mul_add(V::of(LN_2), log_near_one(fraction))
}

#[inline(always)]
pub(crate) fn log2<V: Lanewise>(x: V) -> V {
    let (exponent, fraction) = split(x);
    log_near_one(fraction).mul_add(V::of(LOG2_E), exponent)
}

#[inline(always)]
pub(crate) fn log10<V: Lanewise>(x: V) -> V {
    let (exponent, fraction) = split(x);
    let log10_2 = (either(0.301025390625, 0.3010299956640665), either(4.605039066518657e-6, -8.532344317057107e-14));
    recombine(exponent, log10_2, log_near_one(fraction) * V::of(LOG10_E))
}

#[inline(always)]
pub(crate) fn log1p<V: Lanewise>(x: V) -> V {
    let sum = V::of(1.0) + x;
    // What the sum lost, times the slope. It is NaN only where the logarithm is not finite.
    let correction = (x - (sum - V::of(1.0))) / sum;
    (log(sum) + correction.max(V::of(-1.0))).or(x.sign_bit())
}

#[inline(always)]
pub(crate) fn logit<V: Lanewise>(x: V) -> V {
    // Near a half the odds are near 1, where their rounding would show. So they are taken as 1 plus their excess, as in `log1p`.
    let (one, central) = (V::of(1.0), x.gt(V::of(0.25)) & x.lt(V::of(0.75)));
    let ratio = V::select(central, x + x - one, x) / (one - x);
    let odds = V::select(central, one + ratio, ratio);
    log(odds) + V::select(central, (ratio - (odds - one)) / odds, V::zero())
}

/// Above this, `x` and `√(x² ± 1)` are equal, and soon `x²` overflows.
const HUGE: f64 = 1e18;

#[inline(always)]
pub(crate) fn asinh<V: Lanewise>(x: V) -> V {
    let (one, magnitude, square) = (V::of(1.0), x.abs(), x * x);
    let huge = magnitude.gt(V::of(HUGE));
    let rest = V::select(huge, V::zero(), square / (one + (one + square).sqrt()));
    (log1p(magnitude + rest) + V::select(huge, V::of(LN_2), V::zero())).or(x.sign_bit())
}

#[inline(always)]
pub(crate) fn acosh<V: Lanewise>(x: V) -> V {
    let (excess, huge) = (x - V::of(1.0), x.gt(V::of(HUGE)));
    let rest = V::select(huge, V::zero(), excess.mul_add(excess, excess + excess).sqrt());
    let result = log1p(excess + rest) + V::select(huge, V::of(LN_2), V::zero());
    V::select(x.lt(V::of(1.0)), V::of(f64::NAN), result)
}

#[inline(always)]
pub(crate) fn atanh<V: Lanewise>(x: V) -> V {
    let magnitude = x.abs();
    (V::of(0.5) * log1p((magnitude + magnitude) / (V::of(1.0) - magnitude))).or(x.sign_bit())
}

#[inline(always)]
pub(crate) fn logaddexp<V: Lanewise>(a: V, b: V) -> V {
    // Equal infinities have no difference.
    let gap = V::select(a.eq(b), V::zero(), (a - b).abs());
    a.max(b) + log1p(exp(-gap))
}
