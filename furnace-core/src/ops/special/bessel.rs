//! The modified Bessel functions of the first kind, of orders 0 and 1 (Abramowitz and Stegun, 9.6.10 and 9.7.1).

use std::f64::consts::TAU;

use super::{polynomial, series, split_at};
use crate::{DType, Tensor};

/// Where the asymptotic series takes over, and how many terms each series needs up to there.
struct Terms {
    limit: f64,
    ascending: usize,
    asymptotic: usize,
}

const SINGLE: Terms = Terms { limit: 9.0, ascending: 16, asymptotic: 11 };
const DOUBLE: Terms = Terms { limit: 20.0, ascending: 36, asymptotic: 24 };
/// Beyond this the functions that are not scaled overflow.
const INFINITE: f64 = 1000.0;

/// The function of the order 0 or 1, times `exp(-|x|)` if it is `scaled`.
#[track_caller]
fn bessel(x: &Tensor, order: f64, scaled: bool) -> Tensor {
    let Terms { limit, ascending, asymptotic } = if x.dtype() == DType::F64 { DOUBLE } else { SINGLE };
    let (half, magnitude) = (x * 0.5, x.abs());
    let mut near = polynomial(&half.square(), &series(ascending, |k| 1.0 / (k * (k + order))));
    if order == 1.0 {
        near *= half;
    }
    if scaled {
        near *= (-&magnitude).exp();
    }
    split_at(&magnitude, limit, near, &|| {
        let magnitude = if scaled { magnitude.clone() } else { magnitude.clamp_max(INFINITE) };
        let coefficients = series(asymptotic, |k| ((2.0 * k - 1.0).powi(2) - 4.0 * order) / (8.0 * k));
        let mut far = polynomial(&magnitude.reciprocal(), &coefficients) * magnitude.rsqrt() / TAU.sqrt();
        if order == 1.0 {
            far *= x.sign();
        }
        if scaled {
            return far;
        }
        // The whole exponential overflows before the result does.
        let root = (magnitude * 0.5).exp();
        far * &root * root
    })
}

impl Tensor {
    /// Computes the modified Bessel function of the first kind and order 0.
    #[track_caller]
    pub fn i0(&self) -> Tensor {
        self.in_wide_floats(|x| bessel(x.expect_float("i0"), 0.0, false))
    }

    /// Computes `exp(-|x|) * i0(x)`, without overflow. Its derivative at 0 is 0.
    #[track_caller]
    pub fn i0e(&self) -> Tensor {
        self.in_wide_floats(|x| bessel(x.expect_float("i0e"), 0.0, true))
    }

    /// Computes the modified Bessel function of the first kind and order 1.
    #[track_caller]
    pub fn i1(&self) -> Tensor {
        self.in_wide_floats(|x| bessel(x.expect_float("i1"), 1.0, false))
    }

    /// Computes `exp(-|x|) * i1(x)`, without overflow.
    #[track_caller]
    pub fn i1e(&self) -> Tensor {
        self.in_wide_floats(|x| bessel(x.expect_float("i1e"), 1.0, true))
    }
}
