//! Remainders, rounded quotients, and other functions that need no polynomial.

use super::{either, infinity, two_product};
use crate::simd::Lanewise;

/// All ones, which is a NaN, where `x` is NaN. Elsewhere 0.
#[inline(always)]
fn nan_bits<V: Lanewise>(x: V) -> V {
    V::select(x.is_nan(), V::with_bits(u64::MAX), V::zero())
}

/// The larger, or NaN if either is.
#[inline(always)]
pub(crate) fn maximum<V: Lanewise>(a: V, b: V) -> V {
    a.max(b).or(nan_bits(a))
}

/// The smaller, or NaN if either is.
#[inline(always)]
pub(crate) fn minimum<V: Lanewise>(a: V, b: V) -> V {
    a.min(b).or(nan_bits(a))
}

#[inline(always)]
pub(crate) fn sign<V: Lanewise>(x: V) -> V {
    V::select(x.abs().gt(V::zero()), x.sign_bit().or(V::of(1.0)), V::zero())
}

/// Accurate near 1, where rounding the square would cancel.
#[inline(always)]
pub(crate) fn one_minus_square<V: Lanewise>(x: V) -> V {
    let one = V::of(1.0);
    if V::FUSED { x.mul_add(-x, one) } else { (one - x) * (one + x) }
}

/// The exact remainder, with the sign of `a`.
#[inline(always)]
pub(crate) fn fmod<V: Lanewise>(a: V, b: V) -> V {
    let (dividend, divisor) = (a.abs(), b.abs());
    let quotient = (dividend / divisor).trunc();
    let (product, product_low) = two_product(quotient, divisor);
    let rest = dividend - product - product_low;
    // The division may have rounded up to the next whole number.
    let rest = V::select(rest.lt(V::zero()), rest + divisor, rest);
    let exact = quotient.lt(either(4e6, 2e15)) & rest.abs().lt(infinity());
    rest.copysign(a).patch(!exact, a, b, libm::fmod)
}

/// Where truncating the quotient differs from flooring it, given the remainder that truncation leaves.
#[inline(always)]
fn rounds_up<V: Lanewise>(rest: V, b: V) -> V::Mask {
    rest.xor(b.sign_bit()).lt(V::zero())
}

/// The remainder with the sign of `b`.
#[inline(always)]
pub(crate) fn remainder<V: Lanewise>(a: V, b: V) -> V {
    let rest = fmod(a, b);
    V::select(rounds_up(rest, b), rest + b, rest)
}

/// The floor of the exact quotient, as Python gives it. Flooring the rounded quotient would make `1 // 0.1` 10.
#[inline(always)]
pub(crate) fn floor_div<V: Lanewise>(a: V, b: V) -> V {
    let rest = fmod(a, b);
    let truncated = ((a - rest) / b).round();
    let floored = V::select(rounds_up(rest, b), truncated - V::of(1.0), truncated);
    V::select(b.eq(V::zero()), a / b, floored.copysign(a.xor(b)))
}

#[inline(always)]
pub(crate) fn hypot<V: Lanewise>(a: V, b: V) -> V {
    let (a, b) = (a.abs(), b.abs());
    let larger = a.max(b);
    // An exact scaling keeps the squares from overflowing or underflowing.
    let (up, down) = (either(2f64.powi(90), 2f64.powi(600)), either(2f64.powi(-90), 2f64.powi(-600)));
    let (huge, tiny) = (larger.gt(either(1e15, 1e100)), larger.lt(either(1e-9, 1e-100)));
    let scale = V::select(huge, down, V::select(tiny, up, V::of(1.0)));
    let unscale = V::select(huge, up, V::select(tiny, down, V::of(1.0)));
    let (x, y) = (a * scale, b * scale);
    V::select(a.eq(infinity()) | b.eq(infinity()), infinity(), x.mul_add(x, y * y).sqrt() * unscale)
}

/// It starts from the nearer end, so it is exact at both.
#[inline(always)]
pub(crate) fn lerp<V: Lanewise>(start: V, end: V, weight: V) -> V {
    let (half, span) = (V::of(0.5), end - start);
    let is_near_start = weight.lt(half);
    let share = V::select(is_near_start, weight, weight - V::of(1.0));
    // The distance between two finite ends may overflow, but half of it does not.
    let by_halves = (end * half - start * half) * share * V::of(2.0);
    V::select(span.abs().eq(super::infinity()), by_halves, span * share) + V::select(is_near_start, start, end)
}
