//! Mathematical functions on vectors, each written once for `f32` and `f64` and for every tier.
//!
//! Most follow one plan: reduce the argument to a short interval, evaluate a polynomial there, and undo the reduction.
//! A lane's result never depends on the other lanes, although rare cases are skipped when no lane needs them.
//! `docs/accuracy.md` gives the measured errors.

mod activation;
mod arithmetic;
#[allow(clippy::approx_constant)]
mod coefficients;
mod erf;
mod exp;
mod gamma;
mod log;
mod pow;
mod trig;

pub(crate) use activation::*;
pub(crate) use arithmetic::*;
pub(crate) use erf::*;
pub(crate) use exp::*;
pub(crate) use gamma::*;
pub(crate) use log::*;
pub(crate) use pow::*;
pub(crate) use trig::*;

use crate::simd::{Lanewise, Real};

/// A polynomial with one set of coefficients for each precision.
struct Polynomial {
    single: &'static [f64],
    double: &'static [f64],
}

impl Polynomial {
    /// Horner's rule on the even and the odd terms side by side, which halves the chain of dependent operations.
    #[inline(always)]
    fn at<V: Lanewise>(self, x: V) -> V {
        let coefficients = if V::Elem::IS_DOUBLE { self.double } else { self.single };
        if coefficients.len() < 5 {
            return horner(coefficients, 1, x);
        }
        let square = x * x;
        horner(&coefficients[1..], 2, square).mul_add(x, horner(coefficients, 2, square))
    }
}

/// The polynomial that has every `step`th of `coefficients`.
#[inline(always)]
fn horner<V: Lanewise>(coefficients: &[f64], step: usize, x: V) -> V {
    let degree = (coefficients.len() - 1) / step;
    let mut value = V::of(coefficients[degree * step]);
    for power in (0..degree).rev() {
        value = value.mul_add(x, V::of(coefficients[power * step]));
    }
    value
}

/// A constant that differs between `f32` and `f64`.
#[inline(always)]
fn either<V: Lanewise>(single: f64, double: f64) -> V {
    V::of(if V::Elem::IS_DOUBLE { double } else { single })
}

#[inline(always)]
fn infinity<V: Lanewise>() -> V {
    V::of(f64::INFINITY)
}

#[inline(always)]
fn smallest_normal<V: Lanewise>() -> V {
    V::with_bits(1 << V::Elem::FRACTION_BITS)
}

/// Adding this rounds a number of moderate size to an integer, and leaves that integer in the low bits of the sum.
#[inline(always)]
fn rounder<V: Lanewise>() -> V {
    V::of((3u64 << (V::Elem::FRACTION_BITS - 1)) as f64)
}

/// Whether the sign bit is set, which tells -0 from 0.
#[inline(always)]
fn is_sign_negative<V: Lanewise>(x: V) -> V::Mask {
    x.sign_bit().or(V::of(1.0)).lt(V::zero())
}

/// `a * b` rounded, and exactly what the rounding lost.
#[inline(always)]
fn two_product<V: Lanewise>(a: V, b: V) -> (V, V) {
    let product = a * b;
    if V::FUSED {
        return (product, a.mul_add(b, -product));
    }
    // Dekker's method: products of half-length numbers are exact.
    let dropped = V::Elem::FRACTION_BITS / 2 + 1;
    let (half, kept) = (V::with_bits(1 << (dropped - 1)), V::with_bits(u64::MAX << dropped));
    let (a_high, b_high) = (a.add_bits(half).and(kept), b.add_bits(half).and(kept));
    let (a_low, b_low) = (a - a_high, b - b_high);
    (product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low)
}

/// `a + b` rounded, and exactly what the rounding lost. `a` must be 0, or at least as large as `b`.
#[inline(always)]
fn two_sum<V: Lanewise>(a: V, b: V) -> (V, V) {
    let sum = a + b;
    (sum, b - (sum - a))
}
