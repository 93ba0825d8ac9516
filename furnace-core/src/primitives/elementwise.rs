//! The derivatives of the elementwise functions.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, PI};

use super::map::{binary, ternary, unary};
use crate::Tensor;
use crate::backend::Elementwise as E;
use crate::dispatch::Saved;

/// Multiplies `d` by the derivative with respect to one input. It gets all inputs, and then the output.
pub(crate) struct Partial {
    pub(crate) reads: Saved,
    pub(crate) times: fn(Tensor, &[&Tensor]) -> Tensor,
}

/// Bit `i` is set if name `i` is not `_`.
macro_rules! named {
    () => { 0u32 };
    (_ $($rest:tt)*) => { named!($($rest)*) << 1 };
    ($name:tt $($rest:tt)*) => { named!($($rest)*) << 1 | 1 };
}

macro_rules! derivatives {
    ($($variant:ident [$(|$d:ident $(, $value:tt)*| $rule:expr),*])*) => {
        impl E {
            /// A rule for each input. An input without one has a derivative of zero.
            #[inline]
            pub(crate) fn partials(self) -> &'static [Partial] {
                match self {
                    $(E::$variant => const { &[$(Partial {
                        reads: {
                            let (bits, inputs) = (named!($($value)*), [$(stringify!($value)),*].len() - 1);
                            Saved { inputs: bits & !(1 << inputs), outputs: bits >> inputs }
                        },
                        times: |$d, values| {
                            let &[$($value),*] = values else { unreachable!("a rule names every input and the output") };
                            $rule
                        },
                    }),*] },)*
                }
            }
        }
    };
}

// `d` is the tangent or the cotangent: an elementwise Jacobian is diagonal, so one rule serves both modes.
// Then come the inputs and the output. The tape keeps only those that a rule names.
derivatives! {
    Neg [|d, _, _| -d]
    Abs [|d, x, _| d * x.sign()]
    Sign []
    Square [|d, x, _| d * x * 2]
    Relu [|d, _, y| binary(E::ReluBackward, d, y)]
    Not []
    Floor []
    Ceil []
    Trunc []
    Round []
    Exp [|d, _, y| d * y]
    Exp2 [|d, _, y| d * y * LN_2]
    Expm1 [|d, x, _| d * x.exp()]
    Log [|d, x, _| d / x]
    Log2 [|d, x, _| d / (x * LN_2)]
    Log10 [|d, x, _| d / (x * LN_10)]
    Log1p [|d, x, _| d / (x + 1)]
    Sqrt [|d, _, y| d / (y * 2)]
    Rsqrt [|d, _, y| d * (y * -0.5 * y.square())]
    Sin [|d, x, _| d * x.cos()]
    Cos [|d, x, _| -d * x.sin()]
    Tan [|d, _, y| d * (y.square() + 1)]
    Asin [|d, x, _| d * one_minus_square(x).rsqrt()]
    Acos [|d, x, _| -d * one_minus_square(x).rsqrt()]
    Atan [|d, x, _| d * x.hypot(1).reciprocal().square()]
    Sinh [|d, x, _| d * x.cosh()]
    Cosh [|d, x, _| d * x.sinh()]
    Tanh [|d, x, _| d * unary(E::TanhSlope, x)]
    Asinh [|d, x, _| d / x.hypot(1)]
    Acosh [|d, x, _| d * ((x - 1).rsqrt() * (x + 1).rsqrt())]
    Atanh [|d, x, _| d / one_minus_square(x)]
    Erf [|d, x, _| d * ((-x.square()).exp() * FRAC_2_SQRT_PI)]
    Erfc [|d, x, _| d * ((-x.square()).exp() * -FRAC_2_SQRT_PI)]
    Erfinv [|d, _, y| d * (y.square().exp() / FRAC_2_SQRT_PI)]
    Sigmoid [|d, x, _| d * unary(E::SigmoidSlope, x)]
    Lgamma [|d, x, _| d * x.digamma()]
    Digamma [|d, x, _| d * binary(E::Polygamma, x, 1)]
    Gelu [|d, x, _| binary(E::GeluBackward, d, x)]
    GeluTanh [|d, x, _| binary(E::GeluTanhBackward, d, x)]
    Silu [|d, x, _| binary(E::SiluBackward, d, x)]

    Add [|d, _, _, _| d, |d, _, _, _| d]
    Sub [|d, _, _, _| d, |d, _, _, _| -d]
    Mul [|d, _, b, _| d * b, |d, a, _, _| d * a]
    Div [|d, _, b, _| d / b, |d, _, b, y| -d * (y / b)]
    Pow [|d, a, b, _| d * pow_by_base(a, b), |d, a, b, y| d * pow_by_exponent(a, b, y)]
    FloorDiv []
    TruncDiv []
    Remainder [|d, _, _, _| d, |d, a, b, _| -d * binary(E::FloorDiv, a, b)]
    Fmod [|d, _, _, _| d, |d, a, b, _| -d * binary(E::TruncDiv, a, b)]
    Maximum [|d, a, b, _| unless_less(d, a, b), |d, a, b, _| unless_less(d, b, a)]
    Minimum [|d, a, b, _| unless_less(d, b, a), |d, a, b, _| unless_less(d, a, b)]
    Atan2 [|d, a, b, _| d * over_squared_length(b, a), |d, a, b, _| -d * over_squared_length(a, b)]
    Hypot [|d, a, _, y| d * (a / y.nonzero_or_one()), |d, _, b, y| d * (b / y.nonzero_or_one())]
    LogAddExp [|d, a, b, _| d * share_of_first(a, b), |d, a, b, _| d * share_of_first(b, a)]
    Polygamma [|d, x, n, _| d * binary(E::Polygamma, x, n + 1)]
    And []
    Or []
    Xor []
    Eq []
    Ne []
    Lt []
    Le []

    ReluBackward [|d, _, y, _| binary(E::ReluBackward, d, y)]
    TanhBackward [|d, _, y, _| binary(E::TanhBackward, d, y), |d, g, y, _| d * g * y * -2]
    SigmoidBackward []
    GeluBackward [|d, _, x, _| binary(E::GeluBackward, d, x), |d, g, x, _| d * g * gelu_curvature(x)]
    GeluTanhBackward [|d, _, x, _| binary(E::GeluTanhBackward, d, x), |d, g, x, _| d * g * gelu_tanh_curvature(x)]
    SiluBackward [|d, _, x, _| binary(E::SiluBackward, d, x), |d, g, x, _| d * g * silu_curvature(x)]

    Where [|d, _, _, _, _| d.zeros_like(), |d, c, _, _, _| ternary(E::Where, c, d, 0), |d, c, _, _, _| ternary(E::Where, c, 0, d)]
    ReplaceInf [|d, x, _, _, _| d.masked_fill(&x.isinf(), 0)]
    Clamp [|d, x, low, high, _| ternary(E::Where, x.gt(low) & x.lt(high), d, 0)]

    TanhSlope [|d, x, y| d * (y * x.tanh() * -2)]
    SigmoidSlope [|d, x, y| d * (y * (x * -0.5).tanh())]

    // No transformation is given a shortcut.
    Frac [] Logit [] Hardsigmoid [] LeakyRelu [] CopySign [] ReplaceNan [] ShiftLeft [] ShiftRight [] Lerp [] MulAdd [] MulSub []
}

impl E {
    /// For a function that chooses among its inputs, the elements where it does not pass over this one.
    pub(crate) fn taken(self, input: usize, values: &[&Tensor]) -> Option<Tensor> {
        Some(match (self, input, values) {
            (E::Where, 1, [condition, ..]) => Tensor::clone(condition),
            (E::Where, 2, [condition, ..]) => !*condition,
            (E::Relu, _, [_, y]) | (E::ReluBackward, _, [_, y, _]) => !y.le(0),
            (E::Clamp, _, [x, low, high, _]) => x.gt(low) & x.lt(high),
            (E::ReplaceInf, _, [x, ..]) => !x.isinf(),
            (E::Maximum, 0, [a, b, _]) | (E::Minimum, 1, [a, b, _]) => !a.lt(b),
            (E::Maximum, 1, [a, b, _]) | (E::Minimum, 0, [a, b, _]) => !b.lt(a),
            _ => return None,
        })
    }

    /// Whether it has elements that are not [`taken`](Self::taken).
    #[inline]
    pub(crate) fn chooses(self) -> bool {
        self.only_chooses() || matches!(self, E::Maximum | E::Minimum)
    }

    /// Whether its rules do nothing but put zeros where an input is not [`taken`](Self::taken).
    pub(crate) fn only_chooses(self) -> bool {
        matches!(self, E::Where | E::Relu | E::ReluBackward | E::Clamp | E::ReplaceInf)
    }

    /// Whether its slopes are finite whatever its inputs are.
    pub(crate) fn has_bounded_slopes(self) -> bool {
        self.chooses() || matches!(self, E::Neg | E::Abs | E::Add | E::Sub)
    }

    /// Whether its rules can work in 16 bits: none has an intermediate result that could overflow or lose its digits.
    pub(crate) fn has_one_step_rules(self) -> bool {
        self.has_bounded_slopes()
            || self.partials().is_empty()
            || matches!(self, E::Mul | E::Square | E::Gelu | E::GeluTanh | E::Silu)
    }

    /// A fused function in terms of the others, for a backend that declines it. It is never differentiated.
    pub(crate) fn definition(self, x: &Tensor) -> Option<Tensor> {
        // The smaller of the two sigmoids is the accurate one.
        let sigmoid_slope = |x: Tensor| binary(E::SigmoidBackward, 1, (-x.abs()).sigmoid());
        match self {
            E::SigmoidSlope => Some(sigmoid_slope(x.widened()).cast(x.dtype())),
            E::TanhSlope => Some((sigmoid_slope(x.widened() * 2) * 4).cast(x.dtype())),
            _ => None,
        }
    }
}

fn one_minus_square(x: &Tensor) -> Tensor {
    binary(E::TanhBackward, 1, x)
}

/// Where the exponent is 0 this is 0, also for a base of 0.
fn pow_by_base(a: &Tensor, b: &Tensor) -> Tensor {
    match b.constant().map(|exponent| exponent.to::<f64>()) {
        Some(0.0) => a.spec().constant(0),
        Some(exponent) => a.pow(exponent - 1.0) * exponent,
        None => {
            let like = if b.is_number() { a } else { b };
            let [a, b] = [a, b].map(|operand| operand.as_tensor(like.device(), like.dtype()));
            a.masked_fill(&(a.eq(0) & b.eq(0)), 1).pow(&b - 1) * b
        }
    }
}

/// Where the base is 0 and the exponent is not negative this is 0.
fn pow_by_exponent(a: &Tensor, b: &Tensor, y: &Tensor) -> Tensor {
    let a = a.as_tensor(y.device(), y.dtype());
    a.masked_fill(&(a.eq(0) & b.ge(0)), 1).log() * y
}

/// `d` where `a` is the greater, half of it at a tie, and otherwise 0.
fn unless_less(d: Tensor, a: &Tensor, b: &Tensor) -> Tensor {
    let shared = ternary(E::Where, a.eq(b), &d * 0.5, d);
    ternary(E::Where, a.lt(b), 0, shared)
}

/// `a / (a² + b²)`, or 0 at the origin.
fn over_squared_length(a: &Tensor, b: &Tensor) -> Tensor {
    let length = a.hypot(b).nonzero_or_one();
    a / &length / length
}

/// `exp(a) / (exp(a) + exp(b))`. Equal infinities share equally.
fn share_of_first(a: &Tensor, b: &Tensor) -> Tensor {
    let difference = a - b;
    difference.masked_fill(&(a.eq(b) & difference.isnan()), 0).sigmoid()
}

/// Beyond this, the curvatures below are 0 in every dtype. Clamping to it keeps that 0 from meeting an infinite power.
const FLAT: f64 = 1000.0;

fn gelu_curvature(x: &Tensor) -> Tensor {
    let square = x.clamp(-FLAT, FLAT).square();
    (&square * -0.5).exp() * (2 - square) / (2.0 * PI).sqrt()
}

fn gelu_tanh_curvature(x: &Tensor) -> Tensor {
    let (scale, cubic) = ((2.0 / PI).sqrt(), 0.044715);
    let x = x.clamp(-FLAT, FLAT);
    let square = x.square();
    let inner = (&square * cubic + 1) * &x * scale;
    let slope = (&square * (3.0 * cubic) + 1) * scale;
    (square * (3.0 * cubic * scale) - x * inner.tanh() * slope.square() + slope) * unary(E::TanhSlope, inner)
}

fn silu_curvature(x: &Tensor) -> Tensor {
    let x = x.clamp(-FLAT, FLAT);
    (2 - &x * (&x * 0.5).tanh()) * unary(E::SigmoidSlope, x)
}
