//! The logarithm of the gamma function, and its derivatives.
//!
//! Small arguments walk to the neighbourhood of 2 by `Γ(x + 1) = x Γ(x)`, large ones use Stirling's series, and
//! negative ones are reflected by `Γ(x) Γ(1 - x) = π / sin πx`.

use std::f64::consts::{FRAC_1_PI, PI};

use super::coefficients::{DIGAMMA_LARGE, DIGAMMA_NEAR_TWO, LGAMMA_LARGE, LGAMMA_NEAR_TWO};
use super::trig::Angle;
use super::{infinity, log};
use crate::simd::{Lanewise, Mask, Real, Vector, if_any};

/// Where Stirling's series takes over.
const LARGE: f64 = 7.5;

/// The way from `0 <= x < LARGE` to `2 + offset`: `Γ(x)` is `Γ(2 + offset)` times `product`, or over it where `below`.
struct Walk<V: Lanewise> {
    offset: V,
    below: V::Mask,
    product: V,
    /// The derivative of `product`.
    slope: V,
}

impl<V: Lanewise> Walk<V> {
    #[inline(always)]
    fn from(x: V) -> Self {
        let (one, nearest) = (V::of(1.0), x.round());
        let (offset, below) = (x - nearest, nearest.lt(V::of(2.0)));
        let (mut product, mut slope) = (one, V::zero());
        for step in 2..7 {
            let (taken, factor) = (nearest.gt(V::of(step.into())), offset + V::of(step.into()));
            slope = V::select(taken, slope.mul_add(factor, product), slope);
            product = V::select(taken, product * factor, product);
        }
        let two_steps = nearest.lt(one);
        product = V::select(below, V::select(two_steps, x * (x + one), x), product);
        slope = V::select(below, V::select(two_steps, x + x + one, one), slope);
        Self { offset, below, product, slope }
    }
}

#[inline(always)]
pub(crate) fn lgamma<V: Lanewise>(x: V) -> V {
    let magnitude = x.abs();
    let (large, walk) = (magnitude.ge(V::of(LARGE)), Walk::from(magnitude));
    let logarithm = log(V::select(large, magnitude, walk.product));
    let walked = walk.offset.mul_add(LGAMMA_NEAR_TWO.at(walk.offset), V::select(walk.below, -logarithm, logarithm));

    let reciprocal = V::of(1.0) / magnitude;
    let rest = reciprocal.mul_add(LGAMMA_LARGE.at(reciprocal * reciprocal), V::of(0.5 * ((2.0 * PI).ln() - 1.0)));
    let result = V::select(large, (magnitude - V::of(0.5)).mul_add(logarithm - V::of(1.0), rest), walked);

    // Just below 0 the reflection changes nothing, and its product would underflow.
    let reflect = x.lt(V::of(-1e-17));
    let [result] = if_any!(reflect => {
        let reflected = -log(Angle::of_half_turns(x).sin().abs() * V::of(FRAC_1_PI) * magnitude) - result;
        [V::select(reflect, V::select(x.round().eq(x), infinity(), reflected), result)]
    } else {
        [result]
    });
    result
}

#[inline(always)]
pub(crate) fn digamma<V: Lanewise>(x: V) -> V {
    let reflect = x.lt(V::zero());
    let positive = V::select(reflect, V::of(1.0) - x, x);
    let (large, walk) = (positive.ge(V::of(LARGE)), Walk::from(positive));
    let ratio = V::select(large, V::of(1.0), walk.slope) / V::select(large, positive, walk.product);
    let walked = DIGAMMA_NEAR_TWO.at(walk.offset) + V::select(walk.below, -ratio, ratio);
    let series = log(positive) - ratio * ratio.mul_add(DIGAMMA_LARGE.at(ratio * ratio), V::of(0.5));
    let result = V::select(large, series, walked);
    let [result] = if_any!(reflect => {
        let reflected = result - V::of(PI) / Angle::of_half_turns(x).tan();
        [V::select(reflect, V::select(x.round().eq(x), V::of(f64::NAN), reflected), result)]
    } else {
        [result]
    });
    result
}

/// Beyond this order, `n! / x^(n + 1)` is finite and not zero only in a sliver of `x`. It bounds the loops below.
const HIGHEST_ORDER: f64 = 4096.0;

/// `n! reciprocal^(n + 1)`. Taking the factors in pairs keeps either from overflowing alone.
#[inline(always)]
fn pole<V: Lanewise>(reciprocal: V, n: V, highest: u32) -> V {
    let mut term = reciprocal * reciprocal;
    for factor in 2..=highest {
        let factor = V::of(factor.into());
        term = V::select(factor.le(n), term * (factor * reciprocal), term);
    }
    term
}

/// How many terms of a series are added one by one, before the rest is approximated.
const DIRECT_TERMS: u32 = 10;

/// `n! Σ (x + k)^-(n + 1)` over `k >= 0`, for `x >= 0`, by the Euler-Maclaurin formula.
#[inline(always)]
fn poles_from<V: Lanewise>(x: V, n: V, highest: u32) -> V {
    /// The Bernoulli numbers `B(2k)` over `(2k)!`.
    const WEIGHTS: [f64; 8] = [
        1.0 / 12.0,
        -1.0 / 720.0,
        1.0 / 30240.0,
        -1.0 / 1209600.0,
        1.0 / 47900160.0,
        -691.0 / 1307674368000.0,
        1.0 / 74724249600.0,
        -3617.0 / 10670622842880000.0,
    ];
    let one = V::of(1.0);
    let direct_terms = if V::Elem::IS_DOUBLE { DIRECT_TERMS } else { DIRECT_TERMS / 2 };
    let reciprocal = one / (x + V::of(direct_terms.into()));
    // The integral of the rest is (n - 1)! reciprocal^n. The corrections are relative to it.
    let integral = V::select(n.gt(one), pole(reciprocal, n - one, highest), reciprocal);
    let (mut derivative, mut order) = (one, n);
    let mut correction = n * reciprocal * V::of(0.5);
    for weight in WEIGHTS {
        derivative *= order * (order + one) * reciprocal * reciprocal;
        order += V::of(2.0);
        correction = derivative.mul_add(V::of(weight), correction);
    }
    let mut sum = integral * (one + correction);
    for k in (0..direct_terms).rev() {
        sum += pole(one / (x + V::of(k.into())), n, highest);
    }
    sum
}

/// Derivative `n` of digamma, for a whole `n >= 1`.
#[inline(always)]
pub(crate) fn polygamma<V: Vector>(x: V, n: V) -> V {
    let (one, reflect) = (V::of(1.0), x.lt(V::zero()));
    let highest = n.max(one).min(V::of(HIGHEST_ORDER)).largest().widen() as u32;
    let odd = !(n * V::of(0.5)).trunc().eq(n * V::of(0.5));
    let sign = V::select(odd, one, -one);
    // For a negative x, the terms are those from its fractional part up, and the mirror image of those from
    // one minus that part to -x.
    let fraction = V::select(reflect, x - x.floor(), x);
    let mut sum = V::zero();
    let starts = [(fraction, sign), (x.floor() + one - x, one), (one - x, -one)];
    for (part, (start, weight)) in starts.into_iter().enumerate().take(if reflect.any() { 3 } else { 1 }) {
        let term = weight * poles_from(start.abs(), n, highest);
        sum = if part == 0 { term } else { V::select(reflect, sum + term, sum) };
    }
    V::select(n.gt(V::of(HIGHEST_ORDER)), V::of(f64::NAN), sum)
}
