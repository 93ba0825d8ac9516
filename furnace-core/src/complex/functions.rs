//! The elementwise functions of complex numbers, as formulas in their parts.
//!
//! Derivatives come from differentiating the formulas. So where one scales its operands or picks a sign, the scale or the sign
//! is a constant, and the formula is right for any value of it.

use std::f64::consts::{LN_2, LN_10};
use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::backend::Elementwise as E;
use crate::dispatch::{Arg, Parts};
use crate::error::fail;
use crate::ops::shortcut::{mul_add, mul_sub};
use crate::primitives::map::{binary, unary};
use crate::promotion::result_type;
use crate::{DType, Scalar, Tensor, where_};

/// Up to this exponent, a power is a few products, which are exact for small integers.
const LARGEST_PRODUCT_POWER: f64 = 64.0;

impl E {
    /// Applies the function to operands of which one or more are complex.
    #[cold]
    #[track_caller]
    pub(crate) fn apply_on_parts(self, inputs: &[Arg]) -> Tensor {
        let operands = &inputs[usize::from(self == E::Where)..];
        let dtype = result_type(operands.iter().map(|input| &**input)).to_real();
        let Some(device) = inputs.iter().find_map(|input| Some(input.node()?.spec.device)) else {
            fail!(Value, self.name(), "needs a tensor among its operands")
        };
        // Numbers stay numbers in arithmetic, which then needs no buffer for them.
        let z = |position: usize| Z::of(&operands[position], dtype);
        let whole = |position: usize| z(position).each(|part| part.as_tensor(device, dtype));
        let result = match self {
            E::Abs => return whole(0).abs(),
            E::Eq => return whole(0).equals(&z(1)),
            E::Ne => return !whole(0).equals(&z(1)),
            E::Where => {
                let (a, b) = (whole(0), z(1));
                Z::new(where_(&inputs[0], &a.re, &b.re), where_(&inputs[0], a.im(), b.im()))
            }
            E::Add => z(0) + z(1),
            E::Sub => z(0) - z(1),
            E::Mul => z(0) * z(1),
            E::Div if operands[1].is_complex() => z(0) / whole(1),
            E::Div => z(0) / z(1),
            E::Pow => whole(0).pow(whole(1), operands[1].constant()),
            _ => whole(0).function(self).unwrap_or_else(|| refuse(self.name())),
        };
        let (re, im) = (result.re.as_tensor(device, dtype), result.im().as_tensor(device, dtype));
        let shape = crate::args::broadcast_shapes(self.name(), re.shape(), im.shape());
        Tensor::complex(re.broadcast(&shape), im.broadcast(&shape))
    }
}

#[cold]
#[track_caller]
pub(super) fn refuse(operation: &str) -> ! {
    fail!(DType, operation, "is not defined for complex numbers; apply it to `.real()`, `.imag()` or `.abs()`")
}

/// `z / |z|`, and 0 with a derivative of 0 at 0.
#[track_caller]
pub(crate) fn sign(parts: &Parts) -> Tensor {
    let (unit, _) = Z::new(parts.real.clone(), parts.imag.clone()).normalized();
    let length = unit.abs();
    let direction = |part: Tensor| (part / length.nonzero_or_one()).masked_fill(&length.eq(0), 0);
    Tensor::complex(direction(unit.re.clone()), direction(unit.im()))
}

/// An operand or a result. Each part is a tensor or a number, and a real operand has no imaginary one to do arithmetic on.
#[derive(Clone)]
struct Z {
    re: Tensor,
    im: Option<Tensor>,
}

impl Z {
    fn new(re: Tensor, im: Tensor) -> Z {
        Z { re, im: Some(im) }
    }

    fn real(value: f64) -> Z {
        Z { re: Tensor::number(value), im: None }
    }

    #[track_caller]
    fn of(x: &Tensor, dtype: DType) -> Z {
        let cast = |part: &Tensor| match part.constant() {
            Some(number) => Tensor::number(number.to::<f64>()),
            None => part.cast(dtype),
        };
        x.parts().map_or_else(|| Z { re: cast(x), im: None }, |parts| Z::new(cast(&parts.real), cast(&parts.imag)))
    }

    #[track_caller]
    fn im(&self) -> Tensor {
        match &self.im {
            Some(im) => im.clone(),
            None if self.re.is_number() => Tensor::number(0.0),
            None => self.re.spec().constant(0),
        }
    }

    #[track_caller]
    fn each(&self, f: impl Fn(&Tensor) -> Tensor) -> Z {
        Z { re: f(&self.re), im: self.im.as_ref().map(f) }
    }

    /// `i` times the conjugate. It turns each circular function with a cut into its hyperbolic twin, signs of zeros included.
    #[track_caller]
    fn swapped(&self) -> Z {
        Z::new(self.im(), self.re.clone())
    }

    #[track_caller]
    fn conj(&self) -> Z {
        Z { re: self.re.clone(), im: self.im.as_ref().map(|im| -im) }
    }

    #[track_caller]
    fn equals(&self, other: &Z) -> Tensor {
        self.re.eq(&other.re) & binary(E::Eq, self.im(), other.im())
    }

    #[track_caller]
    fn chosen_where(&self, condition: &Tensor, otherwise: &Z) -> Z {
        Z::new(where_(condition, &self.re, &otherwise.re), where_(condition, self.im(), otherwise.im()))
    }

    #[track_caller]
    fn abs(&self) -> Tensor {
        self.re.hypot(self.im())
    }

    /// The number divided by a constant that brings its larger part to 1, and that constant. Its squares are then safe.
    #[track_caller]
    fn normalized(&self) -> (Z, Tensor) {
        let largest = self.re.detach().abs().maximum(self.im().detach().abs());
        let scale = where_(&(largest.gt(0) & largest.isfinite()), largest, 1);
        (self.each(|part| part / &scale), scale)
    }

    #[track_caller]
    fn function(self, function: E) -> Option<Z> {
        let (a, b) = (&self.re, &self.im());
        Some(match function {
            E::Neg => -self,
            E::Square => Z::new((a - b) * (a + b), a * b * 2),
            E::Exp => self.exp(),
            E::Exp2 => (self * Z::real(LN_2)).exp(),
            E::Expm1 => Z::new(a.expm1() * b.cos() - (b * 0.5).sin().square() * 2, a.exp() * b.sin()),
            E::Log => self.log(),
            E::Log2 => self.log() / Z::real(LN_2),
            E::Log10 => self.log() / Z::real(LN_10),
            E::Log1p => self.log1p(),
            E::Sqrt => self.sqrt(),
            E::Rsqrt => Z::real(1.0) / self.sqrt(),
            E::Sin => Z::new(a.sin() * b.cosh(), a.cos() * b.sinh()),
            E::Cos => Z::new(a.cos() * b.cosh(), -a.sin() * b.sinh()),
            E::Tan => self.swapped().tanh().swapped(),
            E::Sinh => Z::new(a.sinh() * b.cos(), a.cosh() * b.sin()),
            E::Cosh => Z::new(a.cosh() * b.cos(), a.sinh() * b.sin()),
            E::Tanh => self.tanh(),
            E::Sigmoid => self.sigmoid(),
            E::Asin => self.asin(),
            E::Acos => self.acos(),
            E::Atan => self.swapped().atanh().swapped(),
            E::Asinh => self.swapped().asin().swapped(),
            E::Acosh => self.acosh(),
            E::Atanh => self.atanh(),
            _ => return None,
        })
    }

    #[track_caller]
    fn exp(&self) -> Z {
        let (length, angle) = (self.re.exp(), self.im());
        Z::new(&length * angle.cos(), length * angle.sin())
    }

    #[track_caller]
    fn log(&self) -> Z {
        let (unit, scale) = self.normalized();
        let excess = (&unit.re - 1) * (&unit.re + 1) + unit.im().square();
        Z::new(scale.log() + excess.log1p() * 0.5, unit.im().atan2(&unit.re))
    }

    #[track_caller]
    fn log1p(&self) -> Z {
        let (a, b) = (&self.re, self.im());
        let near_zero = (a * (a + 2) + b.square()).log1p() * 0.5;
        let general = (self.clone() + Z::real(1.0)).log();
        Z { re: where_(&self.abs().lt(0.5), near_zero, general.re), im: general.im }
    }

    #[track_caller]
    fn sqrt(&self) -> Z {
        let (unit, scale) = self.normalized();
        let (is_left, b) = (self.re.lt(0), self.im());
        // The reciprocal tells -0 from 0, and so picks the side of the cut.
        let is_below = b.lt(0) | b.detach().reciprocal().lt(0);
        // The larger part of the root is a sum without cancellation, and the smaller follows from it.
        let larger = ((where_(&is_left, -&unit.re, &unit.re) + unit.abs()) * 0.5).sqrt() * scale.sqrt();
        let smaller = b / larger.nonzero_or_one() * 0.5;
        let signed = |x: &Tensor| where_(&is_below, -x, x);
        Z::new(signed(&smaller), signed(&larger)).chosen_where(&is_left, &Z::new(larger, smaller))
    }

    /// The usual quotient, divided through by `cosh² a` so that nothing overflows.
    #[track_caller]
    fn tanh(&self) -> Z {
        let (tanh, sech_squared) = (self.re.tanh(), unary(E::TanhSlope, &self.re));
        let (sin, cos) = (self.im().sin(), self.im().cos());
        let divisor = tanh.square() + cos.square() * &sech_squared;
        Z::new(tanh / &divisor, sin * cos * sech_squared / divisor)
    }

    #[track_caller]
    fn sigmoid(&self) -> Z {
        let is_left = self.re.lt(0);
        let small = self.chosen_where(&is_left, &-self.clone()).exp();
        small.chosen_where(&is_left, &Z::real(1.0)) / (small + Z::real(1.0))
    }

    // The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987).

    /// The roots of `1 - z` and `1 + z`.
    #[track_caller]
    fn roots_about_one(&self) -> (Z, Z) {
        ((Z::real(1.0) - self.clone()).sqrt(), (Z::real(1.0) + self.clone()).sqrt())
    }

    #[track_caller]
    fn asin(&self) -> Z {
        let (minus, plus) = self.roots_about_one();
        Z::new(self.re.atan2((minus.clone() * plus.clone()).re), (minus.conj() * plus).im().asinh())
    }

    #[track_caller]
    fn acos(&self) -> Z {
        let (minus, plus) = self.roots_about_one();
        Z::new(minus.re.atan2(&plus.re) * 2, (plus.conj() * minus).im().asinh())
    }

    #[track_caller]
    fn acosh(&self) -> Z {
        let (minus, plus) = ((self.clone() - Z::real(1.0)).sqrt(), (self.clone() + Z::real(1.0)).sqrt());
        Z::new((minus.conj() * plus.clone()).re.asinh(), minus.im().atan2(plus.re) * 2)
    }

    #[track_caller]
    fn atanh(&self) -> Z {
        (self.log1p() - (-self.clone()).log1p()) * Z::real(0.5)
    }

    /// `known` is the exponent, if that is a real number.
    #[track_caller]
    fn pow(self, exponent: Z, known: Option<Scalar>) -> Z {
        match known.map(Scalar::to::<f64>) {
            Some(0.5) => return self.sqrt(),
            Some(n) if n.fract() == 0.0 && (1.0..=LARGEST_PRODUCT_POWER).contains(&n.abs()) => {
                let base = if n < 0.0 { Z::real(1.0) / self } else { self };
                return base.product_power(n.abs() as u32);
            }
            _ => {}
        }
        // The logarithm of 0 has no angle. There the power is 0 or 1, unless the exponent's real part is negative.
        let zero = Z::real(0.0);
        let is_trivial = self.equals(&zero) & (exponent.re.gt(0) | exponent.equals(&zero));
        let trivial = Z { re: exponent.equals(&zero).cast(self.re.dtype()), im: None };
        let base = Z::real(1.0).chosen_where(&is_trivial, &self);
        trivial.chosen_where(&is_trivial, &(exponent * base.log()).exp())
    }

    #[track_caller]
    fn product_power(self, exponent: u32) -> Z {
        if exponent == 1 {
            return self;
        }
        let even = (self.clone() * self.clone()).product_power(exponent / 2);
        if exponent % 2 == 1 { even * self } else { even }
    }
}

/// The sum of the terms that are there.
#[track_caller]
fn sum(a: Option<Tensor>, b: Option<Tensor>) -> Option<Tensor> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a + b),
        (a, b) => a.or(b),
    }
}

impl Neg for Z {
    type Output = Z;

    #[track_caller]
    fn neg(self) -> Z {
        self.each(|part| -part)
    }
}

impl Add for Z {
    type Output = Z;

    #[track_caller]
    fn add(self, other: Z) -> Z {
        Z { re: self.re + other.re, im: sum(self.im, other.im) }
    }
}

impl Sub for Z {
    type Output = Z;

    #[track_caller]
    fn sub(self, other: Z) -> Z {
        let im = match (self.im, other.im) {
            (Some(ours), Some(theirs)) => Some(ours - theirs),
            (ours, theirs) => ours.or(theirs.map(Neg::neg)),
        };
        Z { re: self.re - other.re, im }
    }
}

impl Mul for Z {
    type Output = Z;

    #[track_caller]
    fn mul(self, other: Z) -> Z {
        let (a, c) = (&self.re, &other.re);
        match (&self.im, &other.im) {
            (Some(b), Some(d)) => Z::new(mul_sub(a, c, b * d), mul_add(b, c, a * d)),
            (b, d) => Z { re: a * c, im: sum(b.as_ref().map(|b| b * c), d.as_ref().map(|d| a * d)) },
        }
    }
}

impl Div for Z {
    type Output = Z;

    #[track_caller]
    fn div(self, other: Z) -> Z {
        if other.im.is_none() {
            return self.each(|part| part / &other.re);
        }
        let (unit, scale) = other.normalized();
        let squared_length = unit.re.square() + unit.im().square();
        let product = self * unit.conj().each(|part| part / &squared_length);
        product.each(|part| part / &scale)
    }
}
