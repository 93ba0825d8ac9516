//! Elementwise operations.

use super::shortcut;
use crate::args::{Int, at_least, options};
use crate::backend::Elementwise as E;
use crate::error::ensure;
use crate::primitives::map::{binary, ternary, unary};
use crate::promotion::result_type;
use crate::{DType, Operand, Tensor};

macro_rules! methods {
    ($($(#[doc = $doc:literal])+ $name:ident($($other:ident)?) = $form:ident $function:ident;)*) => {
        impl Tensor {$(
            $(#[doc = $doc])+
            #[inline]
            #[must_use]
            #[track_caller]
            pub fn $name(&self $(, $other: impl Operand)?) -> Tensor {
                $form(E::$function, self $(, $other)?)
            }
        )*}
    };
}

methods! {
    /// Computes `|x|`. Its derivative at 0 is 0.
    abs() = unary Abs;
    /// Gives -1, 0 or 1 by the sign of each element, and 0 for NaN.
    sign() = unary Sign;
    /// Computes `x * x`.
    square() = unary Square;
    /// Rounds down.
    floor() = round Floor;
    /// Rounds up.
    ceil() = round Ceil;
    /// Rounds towards zero.
    trunc() = round Trunc;
    /// Rounds to the nearest integer, and halves to the even one.
    round() = round Round;
    /// Computes `eˣ`. Like the other functions of floats, it gives `f32` for integers and bools.
    exp() = unary Exp;
    /// Computes `2ˣ`.
    exp2() = unary Exp2;
    /// Computes `eˣ - 1`, accurately near 0.
    expm1() = unary Expm1;
    /// Computes the natural logarithm.
    log() = unary Log;
    /// Computes the logarithm to base 2.
    log2() = unary Log2;
    /// Computes the logarithm to base 10.
    log10() = unary Log10;
    /// Computes `ln(1 + x)`, accurately near 0.
    log1p() = unary Log1p;
    /// Computes the square root.
    sqrt() = unary Sqrt;
    /// Computes `1 / sqrt(x)`.
    rsqrt() = unary Rsqrt;
    /// Computes the sine.
    sin() = unary Sin;
    /// Computes the cosine.
    cos() = unary Cos;
    /// Computes the tangent.
    tan() = unary Tan;
    /// Computes the inverse sine.
    asin() = unary Asin;
    /// Computes the inverse cosine.
    acos() = unary Acos;
    /// Computes the inverse tangent.
    atan() = unary Atan;
    /// Computes the hyperbolic sine.
    sinh() = unary Sinh;
    /// Computes the hyperbolic cosine.
    cosh() = unary Cosh;
    /// Computes the hyperbolic tangent.
    tanh() = unary Tanh;
    /// Computes the inverse hyperbolic sine.
    asinh() = unary Asinh;
    /// Computes the inverse hyperbolic cosine.
    acosh() = unary Acosh;
    /// Computes the inverse hyperbolic tangent.
    atanh() = unary Atanh;
    /// Computes the error function.
    erf() = unary Erf;
    /// Computes `1 - erf(x)`, accurately for large `x`.
    erfc() = unary Erfc;
    /// Computes the inverse of the error function.
    erfinv() = unary Erfinv;
    /// Computes `1 / (1 + exp(-x))`.
    sigmoid() = unary Sigmoid;
    /// Computes the logarithm of the magnitude of the gamma function.
    lgamma() = unary Lgamma;
    /// Computes the derivative of [`lgamma`](Self::lgamma).
    digamma() = unary Digamma;
    /// Computes `max(x, 0)`. Its derivative at 0 is 0.
    relu() = unary Relu;
    /// Computes `x` times the standard normal distribution function at `x`.
    gelu() = unary Gelu;
    /// Computes the approximation of [`gelu`](Self::gelu) by `tanh`: PyTorch's `approximate="tanh"`.
    gelu_tanh() = unary GeluTanh;
    /// Computes `x * sigmoid(x)`.
    silu() = unary Silu;
    /// Divides, and rounds down.
    floor_divide(other) = binary FloorDiv;
    /// Divides, and rounds towards zero.
    trunc_divide(other) = binary TruncDiv;
    /// Computes the remainder with the sign of the divisor, as `%` does.
    remainder(other) = binary Remainder;
    /// Computes the remainder with the sign of the dividend.
    fmod(other) = binary Fmod;
    /// Gives the greater of each pair, or NaN if either is. At a tie the two share the derivative equally.
    maximum(other) = binary Maximum;
    /// Gives the lesser of each pair, or NaN if either is. At a tie the two share the derivative equally.
    minimum(other) = binary Minimum;
    /// Computes the angle of the point whose second coordinate is `self` and whose first is `other`.
    atan2(other) = binary Atan2;
    /// Computes `sqrt(x² + other²)`, without overflow.
    hypot(other) = binary Hypot;
    /// Computes `ln(exp(x) + exp(other))`, without overflow.
    logaddexp(other) = binary LogAddExp;
    /// Compares with `==` element by element, giving bools.
    eq(other) = binary Eq;
    /// Compares with `!=` element by element, giving bools.
    ne(other) = binary Ne;
    /// Compares with `<` element by element, giving bools.
    lt(other) = binary Lt;
    /// Compares with `<=` element by element, giving bools.
    le(other) = binary Le;
    /// Compares with `>` element by element, giving bools.
    gt(other) = swapped Lt;
    /// Compares with `>=` element by element, giving bools.
    ge(other) = swapped Le;
    /// Gives `true` where neither is zero.
    logical_and(other) = logical And;
    /// Gives `true` where either is not zero.
    logical_or(other) = logical Or;
    /// Gives `true` where exactly one is not zero.
    logical_xor(other) = logical Xor;
}

#[track_caller]
fn round(function: E, x: &Tensor) -> Tensor {
    if x.is_floating_point() || x.is_complex() { unary(function, x) } else { x.unchanged() }
}

#[track_caller]
fn swapped(function: E, a: &Tensor, b: impl Operand) -> Tensor {
    binary(function, b, a)
}

#[track_caller]
fn logical(function: E, a: &Tensor, b: impl Operand) -> Tensor {
    let b: &Tensor = &b.into_operand();
    binary(function, a.cast(DType::Bool), if b.is_number() { b.ne(0) } else { b.cast(DType::Bool) })
}

/// Takes `a` where `condition` is true, and `b` elsewhere. Either may be a number.
///
/// The side not taken has no part in any derivative, even where it is NaN or has an infinite slope:
///
/// ```
/// use furnace::{grad, tensor, where_};
///
/// let gradient = grad(|x| where_(&x.gt(0), x.sqrt(), 0).sum(), &tensor([-4.0, 0.0, 4.0]));
/// assert_eq!(gradient, tensor([0.0, 0.0, 0.25]));
/// ```
#[track_caller]
pub fn where_(condition: &Tensor, a: impl Operand, b: impl Operand) -> Tensor {
    ternary(E::Where, condition.expect_bool("where", "condition"), a, b)
}

options! {
    /// Options of [`Tensor::isclose_with`] and [`Tensor::allclose_with`].
    CloseOptions {
        /// The relative tolerance. The default is 1e-5.
        rtol: f64 = 1e-5, |rtol: f64| rtol;
        /// The absolute tolerance. The default is 1e-8.
        atol: f64 = 1e-8, |atol: f64| atol;
        /// Whether NaN is close to NaN. The default is `false`.
        equal_nan: bool = false, |equal: bool| equal;
    }
}

impl Tensor {
    /// Raises each element to a power.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Tensor {
        let exponent = exponent.into_operand();
        // The products round more than once, which only the wider floats can afford.
        let wide = matches!(self.dtype(), DType::F32 | DType::F64) && !self.is_number();
        match wide.then(|| exponent.constant()).flatten().map(|exponent| exponent.to::<f64>()) {
            Some(1.0) => self.unchanged(),
            Some(2.0) => self.square(),
            Some(3.0) => self.square() * self,
            Some(0.5) => self.sqrt(),
            Some(-0.5) => self.rsqrt(),
            Some(-1.0) => self.reciprocal(),
            Some(-2.0) => self.reciprocal().square(),
            _ => binary(E::Pow, self, &*exponent),
        }
    }

    /// Computes `1 / x`.
    #[track_caller]
    pub fn reciprocal(&self) -> Tensor {
        1 / self
    }

    /// Computes derivative `n` of [`digamma`](Self::digamma).
    #[track_caller]
    pub fn polygamma(&self, n: impl Int) -> Tensor {
        match at_least("polygamma", "order", 0, n) {
            0 => self.digamma(),
            n => binary(E::Polygamma, self, n),
        }
    }

    /// Gives `true` for each NaN.
    #[track_caller]
    pub fn isnan(&self) -> Tensor {
        self.ne(self)
    }

    /// Gives `true` for each infinity.
    #[track_caller]
    pub fn isinf(&self) -> Tensor {
        if let Some(parts) = self.parts() {
            return parts.real.isinf() | parts.imag.isinf();
        }
        if self.is_floating_point() { self.detach().abs().eq(f64::INFINITY) } else { self.ne(self) }
    }

    /// Gives `true` for each element that is neither infinite nor NaN.
    #[track_caller]
    pub fn isfinite(&self) -> Tensor {
        if let Some(parts) = self.parts() {
            return parts.real.isfinite() & parts.imag.isfinite();
        }
        if self.is_floating_point() { self.detach().abs().lt(f64::INFINITY) } else { self.eq(self) }
    }

    /// Gives `true` for each zero.
    #[track_caller]
    pub fn logical_not(&self) -> Tensor {
        self.eq(false)
    }

    /// Computes `ln(x / (1 - x))`, the inverse of the sigmoid.
    #[track_caller]
    pub fn logit(&self) -> Tensor {
        shortcut::elementwise(E::Logit, &[self], &|| {
            let x = self.widened();
            // Near a half the quotient is near 1, where its logarithm would lose digits.
            let central = x.gt(0.25) & x.lt(0.75);
            where_(&central, (&x * 2 - 1).atanh() * 2, (&x / (1 - &x)).log()).cast(self.dtype().or_float())
        })
    }

    /// Computes [`logit`](Self::logit) of `x` clamped to `eps..=1 - eps`.
    #[track_caller]
    pub fn logit_with(&self, eps: f64) -> Tensor {
        let x = self.widened();
        let clamped = x.masked_fill(&x.gt(1.0 - eps), 1.0 - eps).masked_fill(&x.lt(eps), eps);
        clamped.logit().cast(self.dtype().or_float())
    }

    /// Computes `ln(max(x, 1e-12))`, which is finite for probabilities that have reached 0.
    #[track_caller]
    pub fn safelog(&self) -> Tensor {
        self.widened().clamp_min(1e-12).log().cast(self.dtype().or_float())
    }

    /// Computes `x * ln(y)`, taken to be 0 where `x` is 0 and `y` is not NaN.
    #[track_caller]
    pub fn xlogy(&self, y: impl Operand) -> Tensor {
        let y = y.into_operand();
        let dtype = result_type([self, &*y]).or_float();
        let (x, y) =
            (self.cast(dtype.accumulator()), y.as_tensor(self.device(), dtype.accumulator()).cast(dtype.accumulator()));
        let absent = x.eq(0);
        let product = x * y.masked_fill(&(&absent & (y.le(0) | y.isinf())), 1).log();
        // Adding 0 turns -0 into 0.
        where_(&absent, &product + 0, &product).cast(dtype)
    }

    /// Replaces NaN with 0, and infinities with the largest and lowest finite values.
    #[track_caller]
    pub fn nan_to_num(&self) -> Tensor {
        self.nan_to_num_with(0.0, None, None)
    }

    /// Replaces NaN and infinities with the given values. `None` is the largest or lowest finite value.
    #[track_caller]
    pub fn nan_to_num_with(&self, nan: f64, posinf: impl Into<Option<f64>>, neginf: impl Into<Option<f64>>) -> Tensor {
        let (posinf, neginf) = (posinf.into(), neginf.into());
        if let Some(parts) = self.parts() {
            return parts.map(|part| part.nan_to_num_with(nan, posinf, neginf));
        } else if !self.is_floating_point() {
            return self.unchanged();
        }
        let largest = self.dtype().largest();
        let (above, below) = (posinf.unwrap_or(largest), neginf.unwrap_or(-largest));
        let by_steps = || where_(&self.isnan(), nan, ternary(E::ReplaceInf, self, above, below));
        if posinf.is_some() || neginf.is_some() {
            return by_steps();
        }
        shortcut::elementwise(E::ReplaceNan, &[self, &Tensor::number(nan), &Tensor::number(largest)], &by_steps)
    }

    /// Limits each element to `min..=max`, giving `max` if `min` is the greater.
    ///
    /// The derivative at a bound is 0 if that is a number, and is shared equally with a bound that is a tensor.
    #[must_use]
    #[track_caller]
    pub fn clamp(&self, min: impl Operand, max: impl Operand) -> Tensor {
        let (min, max) = (min.into_operand(), max.into_operand());
        if min.is_number() && max.is_number() {
            ternary(E::Clamp, self, &*min, &*max)
        } else {
            self.clamp_min(&*min).clamp_max(&*max)
        }
    }

    /// Limits each element from below.
    #[must_use]
    #[track_caller]
    pub fn clamp_min(&self, min: impl Operand) -> Tensor {
        let min = min.into_operand();
        if min.is_number() && self.is_floating_point() { self.clamp(&*min, f64::INFINITY) } else { self.maximum(&*min) }
    }

    /// Limits each element from above.
    #[must_use]
    #[track_caller]
    pub fn clamp_max(&self, max: impl Operand) -> Tensor {
        let max = max.into_operand();
        if max.is_number() && self.is_floating_point() {
            self.clamp(f64::NEG_INFINITY, &*max)
        } else {
            self.minimum(&*max)
        }
    }

    /// Computes `x + weight * (end - x)`, exactly at both ends.
    #[must_use]
    #[track_caller]
    pub fn lerp(&self, end: impl Operand, weight: impl Operand) -> Tensor {
        let (end, weight) = (end.into_operand(), weight.into_operand());
        shortcut::elementwise(E::Lerp, &[self, &end, &weight], &|| self.lerp_by_steps(&end, &weight))
    }

    #[track_caller]
    fn lerp_by_steps(&self, end: &Tensor, weight: &Tensor) -> Tensor {
        let dtype = result_type([self, end, weight]).or_float();
        let [start, end, weight] = [self, end, weight].map(|operand| operand.cast(dtype.accumulator()));
        let weight =
            if weight.symbol().is_some() { weight.as_tensor(start.device(), start.dtype().or_float()) } else { weight };
        let near_start = weight.lt(0.5);
        let (origin, share) = match near_start.constant() {
            Some(near_start) if near_start.to() => (start.clone(), weight),
            Some(_) => (end.clone(), weight - 1),
            None => (where_(&near_start, &start, &end), where_(&near_start, &weight, &weight - 1)),
        };
        let span = &end - &start;
        if span.is_seen_finite() {
            return (span * share + origin).cast(dtype);
        }
        // The distance between two finite ends may overflow, but half of it does not.
        let half_span = end * 0.5 - start * 0.5;
        let step = where_(&span.isinf(), half_span * &share * 2, span * share);
        (step + origin).cast(dtype)
    }

    /// Gives the tensor with `value`, cast to its dtype, where `mask` is true.
    #[must_use]
    #[track_caller]
    pub fn masked_fill(&self, mask: &Tensor, value: impl Operand) -> Tensor {
        let value = value.into_operand();
        let value = match self.dtype() {
            dtype if value.is_complex() && !dtype.is_complex() => crate::primitives::copy::lost_imaginary_parts(dtype),
            DType::Bool if value.is_number() => Tensor::number(value.item_as::<bool>()),
            dtype if dtype.is_integer() && value.is_number() => {
                Tensor::number(value.narrowed("masked_fill", dtype).item_as::<i64>())
            }
            dtype => value.as_fill("masked_fill", dtype),
        };
        ternary(E::Where, mask.expect_bool("masked_fill", "mask"), value, self)
    }

    /// Gives `true` where `|x - other| <= 1e-8 + 1e-5 * |other|`.
    #[track_caller]
    pub fn isclose(&self, other: impl Operand) -> Tensor {
        self.isclose_with(other, CloseOptions::new())
    }

    /// [`isclose`](Self::isclose) with other tolerances.
    #[track_caller]
    pub fn isclose_with(&self, other: impl Operand, options: CloseOptions) -> Tensor {
        let (CloseOptions { rtol, atol, equal_nan }, other) = (options, &*other.into_operand());
        ensure!(
            rtol >= 0.0 && atol >= 0.0,
            Value,
            "isclose",
            "the tolerances must not be negative, but are {rtol} and {atol}"
        );
        let dtype = result_type([self, other]);
        let wide = if dtype.to_real().is_floating_point() { dtype.accumulator() } else { DType::F64 };
        let (a, b) = (self.detach().cast(wide), other.as_tensor(self.device(), wide).detach().cast(wide));
        let distance = (&a - &b).abs();
        let close = self.eq(other) | (distance.isfinite() & distance.le(b.abs() * rtol + atol));
        if equal_nan { close | (a.isnan() & b.isnan()) } else { close }
    }

    /// Whether [`isclose`](Self::isclose) holds for all elements.
    #[track_caller]
    pub fn allclose(&self, other: impl Operand) -> bool {
        self.allclose_with(other, CloseOptions::new())
    }

    /// [`allclose`](Self::allclose) with other tolerances.
    #[track_caller]
    pub fn allclose_with(&self, other: impl Operand, options: CloseOptions) -> bool {
        self.isclose_with(other, options).all().item_as()
    }

    /// A divisor that is safe where the dividend is 0 too.
    #[track_caller]
    pub(crate) fn nonzero_or_one(&self) -> Tensor {
        self.masked_fill(&self.eq(0), 1)
    }

    /// The square root, with a derivative of 0 instead of infinity at 0.
    #[track_caller]
    pub(crate) fn sqrt_flat_at_zero(&self) -> Tensor {
        self.sqrt().masked_fill(&self.eq(0), 0)
    }

    /// The product with a logarithm, or with another term that an infinity masks out: 0 where the factor is 0, even then.
    #[track_caller]
    pub(crate) fn times_maskable(&self, term: &Tensor) -> Tensor {
        if term.is_seen_finite() { self * term } else { self * term.masked_fill(&(self.eq(0) & term.isinf()), 0) }
    }
}
