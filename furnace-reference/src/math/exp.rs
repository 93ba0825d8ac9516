//! Exponentials, and the hyperbolic functions made of them.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients::EXP;
use super::{either, rounder};
use crate::simd::{Mask, Real, Vector};

/// ln 2 as a short number, whose product with any exponent is exact, and the rest.
#[inline(always)]
pub(super) fn ln_2_parts<V: Vector>() -> (V, V) {
    (either(0.693145751953125, 0.6931471805601177), either(1.428606765330187e-6, -1.7239444525614835e-13))
}

/// `2^n` for a whole `n` among the exponents of normal numbers.
#[inline(always)]
fn power_of_two<V: Vector>(n: V) -> V {
    (n + (rounder::<V>() + either(127.0, 1023.0))).shift_bits_left(V::Elem::FRACTION_BITS)
}

/// `(n, q)` such that `exp(x + tail) = 2^n (1 + q)`, for a moderate `x` and a tiny `tail`.
#[inline(always)]
fn reduce<V: Vector>(x: V, tail: V) -> (V, V) {
    let n = x.mul_add(V::of(LOG2_E), rounder()) - rounder();
    let (ln_2, ln_2_rest) = ln_2_parts::<V>();
    let (head, tail) = (n.mul_add(-ln_2, x), n.mul_add(-ln_2_rest, tail));
    let r = head + tail;
    (n, head + (r * r).mul_add(EXP.at(r), tail))
}

/// `2^n (1 + q)` for any `n` up to twice the largest exponent. Two factors make overflow and underflow come out right.
#[inline(always)]
fn scale<V: Vector>(n: V, q: V) -> V {
    let half = n.mul_add(V::of(0.5), rounder()) - rounder();
    (V::of(1.0) + q) * power_of_two(half) * power_of_two(n - half)
}

/// `exp(x + tail)`, where `tail` is what rounding took from `x`.
#[inline(always)]
pub(super) fn exp_of_sum<V: Vector>(x: V, tail: V) -> V {
    if !x.abs().gt(either(87.0, 708.0)).any() {
        let (n, q) = reduce(x, tail);
        let power = power_of_two(n);
        return if V::FUSED { power.mul_add(q, power) } else { (V::of(1.0) + q) * power };
    }
    // Masked logits come here. They are kept from underflowing, which is slow on some processors.
    let vanishes = x.lt(either(-104.0, -746.0));
    let (n, q) = reduce(V::select(vanishes, V::zero(), either::<V>(90.0, 711.0).min(x)), tail);
    V::select(vanishes, V::zero(), scale(n, q))
}

#[inline(always)]
pub(crate) fn exp<V: Vector>(x: V) -> V {
    // Adding -0 changes nothing, so the compiler can drop the addition.
    exp_of_sum(x, V::of(-0.0))
}

#[inline(always)]
pub(crate) fn exp2<V: Vector>(x: V) -> V {
    let x = either::<V>(-152.0, -1077.0).max(either::<V>(129.0, 1025.0).min(x));
    let n = x + rounder() - rounder();
    let r = (x - n) * V::of(LN_2);
    scale(n, (r * r).mul_add(EXP.at(r), r))
}

/// `(exp(x) - 1) / 4` for `x >= -40`. The quarter keeps it finite for as long as `sinh` and `cosh` are.
#[inline(always)]
fn quarter_expm1<V: Vector>(x: V) -> V {
    let (n, q) = reduce(either::<V>(89.6, 710.6).min(x), V::of(-0.0));
    let power = power_of_two(n - V::of(2.0));
    power.mul_add(q, power - V::of(0.25))
}

/// `x` where it is so small that an odd function with slope 1 equals it, and otherwise `result`.
#[inline(always)]
fn unless_tiny<V: Vector>(x: V, result: V) -> V {
    V::select(x.abs().lt(V::of(1e-20)), x, result)
}

#[inline(always)]
pub(crate) fn expm1<V: Vector>(x: V) -> V {
    unless_tiny(x, V::of(4.0) * quarter_expm1(V::of(-40.0).max(x)))
}

#[inline(always)]
pub(crate) fn sinh<V: Vector>(x: V) -> V {
    let u = quarter_expm1(x.abs());
    unless_tiny(x, (u / (u + V::of(0.25))).mul_add(V::of(0.5), u + u).or(x.sign_bit()))
}

#[inline(always)]
pub(crate) fn cosh<V: Vector>(x: V) -> V {
    let quarter_exp = quarter_expm1(x.abs()) + V::of(0.25);
    quarter_exp.mul_add(V::of(2.0), V::of(0.125) / quarter_exp)
}

/// `exp(2 |x|) - 1`, with the sign of `x`. It stops growing before it would overflow. `tanh` and its slope both follow from it.
#[inline(always)]
pub(crate) fn tanh_growth<V: Vector>(x: V) -> V {
    unsigned_tanh_growth(x).or(x.sign_bit())
}

#[inline(always)]
fn unsigned_tanh_growth<V: Vector>(x: V) -> V {
    let magnitude = either::<V>(43.6, 354.0).min(x.abs());
    let (n, q) = reduce(magnitude + magnitude, V::of(-0.0));
    let power = power_of_two(n);
    power.mul_add(q, power - V::of(1.0))
}

#[inline(always)]
pub(crate) fn tanh<V: Vector>(x: V) -> V {
    let growth = unsigned_tanh_growth(x);
    (growth / (growth + V::of(2.0))).or(x.sign_bit())
}
