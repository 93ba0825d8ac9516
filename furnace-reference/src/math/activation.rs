//! Activation functions of neural networks, and their slopes.

use super::erf::normal_distribution;
use super::exp;
use crate::simd::Vector;

/// The sigmoid of `x` and of `-x`. Each keeps its relative accuracy when it is tiny.
#[inline(always)]
fn sigmoids<V: Vector>(x: V) -> (V, V) {
    let (one, small) = (V::of(1.0), exp(x.or(V::of(-0.0))));
    let (larger, negative) = (one / (one + small), x.lt(V::zero()));
    (V::select(negative, small * larger, larger), V::select(negative, larger, small * larger))
}

#[inline(always)]
pub(crate) fn sigmoid<V: Vector>(x: V) -> V {
    sigmoids(x).0
}

#[inline(always)]
pub(crate) fn sigmoid_slope<V: Vector>(x: V) -> V {
    let small = exp(x.or(V::of(-0.0)));
    small / small.mul_add(small + V::of(2.0), V::of(1.0))
}

#[inline(always)]
pub(crate) fn tanh_slope<V: Vector>(x: V) -> V {
    V::of(4.0) * sigmoid_slope(x + x)
}

#[inline(always)]
pub(crate) fn silu<V: Vector>(x: V) -> V {
    x * sigmoid(x)
}

#[inline(always)]
pub(crate) fn silu_slope<V: Vector>(x: V) -> V {
    let (gate, complement) = sigmoids(x);
    gate * x.mul_add(complement, V::of(1.0))
}

#[inline(always)]
pub(crate) fn gelu<V: Vector>(x: V) -> V {
    x * normal_distribution(x).0
}

#[inline(always)]
pub(crate) fn gelu_slope<V: Vector>(x: V) -> V {
    let (cumulative, density) = normal_distribution(x);
    x.mul_add(density, cumulative)
}

// `(1 + tanh u) / 2` is `sigmoid(2u)`, so the tanh form of GELU is `x sigmoid(LINEAR x + CUBIC x³)`.
/// `2 √(2 / π)`.
const LINEAR: f64 = std::f64::consts::SQRT_2 * std::f64::consts::FRAC_2_SQRT_PI;
const CUBIC: f64 = LINEAR * 0.044715;

#[inline(always)]
pub(crate) fn gelu_tanh<V: Vector>(x: V) -> V {
    x * sigmoid(x * (x * x).mul_add(V::of(CUBIC), V::of(LINEAR)))
}

#[inline(always)]
pub(crate) fn gelu_tanh_slope<V: Vector>(x: V) -> V {
    // Far below this limit one sigmoid is 0, which must not meet an infinite square.
    let square = V::of(1e4).min(x * x);
    let (gate, complement) = sigmoids(x * square.mul_add(V::of(CUBIC), V::of(LINEAR)));
    (gate * complement * x).mul_add(square.mul_add(V::of(3.0 * CUBIC), V::of(LINEAR)), gate)
}
