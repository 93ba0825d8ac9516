//! Special functions, as in `torch.special`.
//!
//! Each is a convergent series near 0 and an asymptotic one far from it, or is made of other functions. So the derivatives of
//! these compositions are accurate too.

mod bessel;
pub mod incomplete_gamma;
mod normal;
pub mod stirling;

use std::f64::consts::PI;

use super::shortcut::horner_step;
use crate::promotion::result_type;
use crate::{Operand, Tensor, where_};

/// The polynomial with these coefficients, of which the first is the constant one. There are at least two.
#[track_caller]
fn polynomial(x: &Tensor, coefficients: &[f64]) -> Tensor {
    let mut value = Tensor::number(coefficients[coefficients.len() - 1]);
    for &coefficient in coefficients.iter().rev().skip(1) {
        value = horner_step(value, x, coefficient);
    }
    value
}

/// `count` coefficients from 1 on, where `ratio(k)` leads from coefficient `k - 1` to coefficient `k`.
fn series(count: usize, ratio: impl Fn(f64) -> f64) -> Vec<f64> {
    let mut coefficients = vec![1.0];
    for k in 1..count {
        coefficients.push(coefficients[k - 1] * ratio(k as f64));
    }
    coefficients
}

/// `beyond` where `x` is above `limit`, and `within` elsewhere. The first is left out if no element is seen to need it.
#[track_caller]
fn split_at(x: &Tensor, limit: f64, within: Tensor, beyond: &dyn Fn() -> Tensor) -> Tensor {
    if x.is_seen_to(|x| x <= limit) { within } else { where_(&x.gt(limit), beyond(), within) }
}

impl Tensor {
    /// Computes `sin(πx) / (πx)`, which is 1 at 0.
    #[track_caller]
    pub fn sinc(&self) -> Tensor {
        self.in_wide_floats(|x| {
            // Taking off whole periods first is exact, while the product with π is not.
            let quotient = ((x - (x * 0.5).round() * 2) * PI).sin() / (x * PI);
            // Near 0, the derivatives of the quotient would cancel.
            let near_zero = polynomial(&x.square(), &series(7, |k| -PI * PI / (2.0 * k * (2.0 * k + 1.0))));
            where_(&x.abs().lt(0.125), near_zero, quotient)
        })
    }

    /// Computes `-x ln(x)`, which is 0 at 0 and negative infinity below.
    #[track_caller]
    pub fn entr(&self) -> Tensor {
        self.in_wide_floats(|x| (-(x.log() * x)).masked_fill(&x.eq(0), 0).masked_fill(&x.lt(0), f64::NEG_INFINITY))
    }

    /// Computes `x * ln(1 + y)`, taken to be 0 where `x` is 0 and `y` is not NaN.
    #[track_caller]
    pub fn xlog1py(&self, y: impl Operand) -> Tensor {
        let y = y.into_operand();
        let dtype = result_type([self, &*y]).or_float();
        let wide = dtype.accumulator();
        let (x, y) = (self.cast(wide), y.as_tensor(self.device(), wide).cast(wide));
        let absent = x.eq(0);
        let product = x * y.masked_fill(&(&absent & (y.le(-1) | y.isinf())), 0).log1p();
        // Adding 0 turns -0 into 0.
        where_(&absent, &product + 0, &product).cast(dtype)
    }
}
