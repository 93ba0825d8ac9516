//! The table of elementwise functions: each one's name, dtypes and derivatives.
//!
//! To add one, add a row here, a method in `ops/pointwise.rs`, and its kernel in the backend.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, PI};

use super::map::{binary, ternary, unary};
use crate::Tensor;
use crate::tape::Saved;

/// The dtypes that a function takes and gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Domain {
    /// Floats. Other operands are cast to `f32` first.
    Float,
    /// Floats and integers.
    Number,
    /// Integers and bools.
    Bits,
    Any,
    /// Any, giving bools.
    Compare,
}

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

macro_rules! elementwise {
    ($(
        $(#[doc = $doc:literal])*
        $variant:ident $name:literal $domain:ident [$(|$d:ident $(, $value:tt)*| $rule:expr),*]
    )*) => {
        /// An elementwise function, with the meaning that it has in PyTorch.
        ///
        /// Integer arithmetic wraps. An integer divisor of 0 is an error of kind `Value`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Elementwise {
            $(#[doc = concat!("`", $name, "`, of the dtype class *", stringify!($domain), "*.")] $(#[doc = $doc])* $variant,)*
        }

        impl Elementwise {
            /// Every function.
            pub const ALL: &'static [Elementwise] = &[$(Self::$variant),*];

            /// The name of the operation, such as `"exp"`.
            pub fn name(self) -> &'static str {
                const NAMES: &[&str] = &[$($name),*];
                NAMES[self as usize]
            }

            #[inline]
            pub(crate) fn domain(self) -> Domain {
                const DOMAINS: &[Domain] = &[$(Domain::$domain),*];
                DOMAINS[self as usize]
            }

            /// A rule for each input. An input without one has a derivative of zero.
            pub(crate) fn partials(self) -> &'static [Partial] {
                static PARTIALS: &[&[Partial]] = &[$(&[$(Partial {
                    reads: {
                        let (bits, inputs) = (named!($($value)*), [$(stringify!($value)),*].len() - 1);
                        Saved { inputs: bits & !(1 << inputs), outputs: bits >> inputs }
                    },
                    times: |$d, values| {
                        let &[$($value),*] = values else { unreachable!("a rule names every input and the output") };
                        $rule
                    },
                }),*]),*];
                PARTIALS[self as usize]
            }
        }
    };
}

use Elementwise as E;

// `d` is the tangent or the cotangent: an elementwise Jacobian is diagonal, so one rule serves both modes.
// Then come the inputs and the output. The tape keeps only those that a rule names.
elementwise! {
    Neg "neg" Number [|d, _, _| -d]
    Abs "abs" Number [|d, x, _| d * x.sign()]
    /// It is 0 for NaN.
    Sign "sign" Number []
    Square "square" Number [|d, x, _| d * x * 2]
    /// It keeps NaN.
    Relu "relu" Number [|d, _, y| binary(E::ReluBackward, d, y)]
    /// It is the logical not of bools.
    Not "bitwise_not" Bits []
    Floor "floor" Float []
    Ceil "ceil" Float []
    Trunc "trunc" Float []
    /// Halves go to the even neighbour.
    Round "round" Float []
    Exp "exp" Float [|d, _, y| d * y]
    Exp2 "exp2" Float [|d, _, y| d * y * LN_2]
    Expm1 "expm1" Float [|d, x, _| d * x.exp()]
    Log "log" Float [|d, x, _| d / x]
    Log2 "log2" Float [|d, x, _| d / (x * LN_2)]
    Log10 "log10" Float [|d, x, _| d / (x * LN_10)]
    Log1p "log1p" Float [|d, x, _| d / (x + 1)]
    Sqrt "sqrt" Float [|d, _, y| d / (y * 2)]
    Rsqrt "rsqrt" Float [|d, _, y| d * (y * -0.5 * y.square())]
    Sin "sin" Float [|d, x, _| d * x.cos()]
    Cos "cos" Float [|d, x, _| -d * x.sin()]
    Tan "tan" Float [|d, _, y| d * (y.square() + 1)]
    Asin "asin" Float [|d, x, _| d * one_minus_square(x).rsqrt()]
    Acos "acos" Float [|d, x, _| -d * one_minus_square(x).rsqrt()]
    Atan "atan" Float [|d, x, _| d * x.hypot(1).reciprocal().square()]
    Sinh "sinh" Float [|d, x, _| d * x.cosh()]
    Cosh "cosh" Float [|d, x, _| d * x.sinh()]
    Tanh "tanh" Float [|d, x, _| d * unary(E::TanhSlope, x)]
    Asinh "asinh" Float [|d, x, _| d / x.hypot(1)]
    Acosh "acosh" Float [|d, x, _| d * ((x - 1).rsqrt() * (x + 1).rsqrt())]
    Atanh "atanh" Float [|d, x, _| d / one_minus_square(x)]
    Erf "erf" Float [|d, x, _| d * ((-x.square()).exp() * FRAC_2_SQRT_PI)]
    Erfc "erfc" Float [|d, x, _| d * ((-x.square()).exp() * -FRAC_2_SQRT_PI)]
    Erfinv "erfinv" Float [|d, _, y| d * (y.square().exp() / FRAC_2_SQRT_PI)]
    Sigmoid "sigmoid" Float [|d, x, _| d * unary(E::SigmoidSlope, x)]
    Lgamma "lgamma" Float [|d, x, _| d * x.digamma()]
    Digamma "digamma" Float [|d, x, _| d * binary(E::Polygamma, x, 1)]
    Gelu "gelu" Float [|d, x, _| binary(E::GeluBackward, d, x)]
    /// The approximation of `gelu` by `tanh`.
    GeluTanh "gelu_tanh" Float [|d, x, _| binary(E::GeluTanhBackward, d, x)]
    Silu "silu" Float [|d, x, _| binary(E::SiluBackward, d, x)]

    Add "add" Number [|d, _, _, _| d, |d, _, _, _| d]
    Sub "sub" Number [|d, _, _, _| d, |d, _, _, _| -d]
    Mul "mul" Number [|d, _, b, _| d * b, |d, a, _, _| d * a]
    Div "div" Float [|d, _, b, _| d / b, |d, _, b, y| -d * (y / b)]
    /// An integer to a negative power is 0, unless it is 1 or -1.
    Pow "pow" Number [|d, a, b, _| d * pow_by_base(a, b), |d, a, b, y| d * pow_by_exponent(a, b, y)]
    FloorDiv "floor_divide" Number []
    TruncDiv "trunc_divide" Number []
    Remainder "remainder" Number [|d, _, _, _| d, |d, a, b, _| -d * binary(E::FloorDiv, a, b)]
    Fmod "fmod" Number [|d, _, _, _| d, |d, a, b, _| -d * binary(E::TruncDiv, a, b)]
    /// It is NaN if either input is.
    Maximum "maximum" Any [|d, a, b, _| unless_less(d, a, b), |d, a, b, _| unless_less(d, b, a)]
    /// It is NaN if either input is.
    Minimum "minimum" Any [|d, a, b, _| unless_less(d, b, a), |d, a, b, _| unless_less(d, a, b)]
    Atan2 "atan2" Float [|d, a, b, _| d * over_squared_length(b, a), |d, a, b, _| -d * over_squared_length(a, b)]
    Hypot "hypot" Float [|d, a, _, y| d * (a / y.nonzero_or_one()), |d, _, b, y| d * (b / y.nonzero_or_one())]
    LogAddExp "logaddexp" Float [|d, a, b, _| d * share_of_first(a, b), |d, a, b, _| d * share_of_first(b, a)]
    /// Of `(x, n)`: derivative `n` of `digamma`, for a whole `n` of at least 1.
    Polygamma "polygamma" Float [|d, x, n, _| d * binary(E::Polygamma, x, n + 1)]
    And "bitwise_and" Bits []
    Or "bitwise_or" Bits []
    Xor "bitwise_xor" Bits []
    Eq "eq" Compare []
    Ne "ne" Compare []
    Lt "lt" Compare []
    Le "le" Compare []

    /// Of `(g, y)`: 0 where `y <= 0`, otherwise `g`.
    ReluBackward "relu_backward" Float [|d, _, y, _| binary(E::ReluBackward, d, y)]
    /// Of `(g, y)`: `g * (1 - y * y)`, best without rounding the square, which would cancel near 1.
    TanhBackward "tanh_backward" Float [|d, _, y, _| binary(E::TanhBackward, d, y), |d, g, y, _| d * g * y * -2]
    /// Of `(g, y)`: `g * y * (1 - y)`. Only the definitions of the slopes below use it, so it needs no rules.
    SigmoidBackward "sigmoid_backward" Float []
    /// Of `(g, x)`: `g` times the derivative at `x`.
    GeluBackward "gelu_backward" Float [|d, _, x, _| binary(E::GeluBackward, d, x), |d, g, x, _| d * g * gelu_curvature(x)]
    /// Of `(g, x)`: `g` times the derivative at `x`.
    GeluTanhBackward "gelu_tanh_backward" Float [|d, _, x, _| binary(E::GeluTanhBackward, d, x), |d, g, x, _| d * g * gelu_tanh_curvature(x)]
    /// Of `(g, x)`: `g` times the derivative at `x`.
    SiluBackward "silu_backward" Float [|d, _, x, _| binary(E::SiluBackward, d, x), |d, g, x, _| d * g * silu_curvature(x)]

    /// Of `(condition, a, b)`. The condition, being bools, never has a derivative.
    Where "where" Any [|d, _, _, _, _| d.zeros_like(), |d, c, _, _, _| ternary(E::Where, c, d, 0), |d, c, _, _, _| ternary(E::Where, c, 0, d)]
    /// Of `(x, above, below)`, the last two being numbers: `x`, with those for its positive and negative infinities.
    ReplaceInf "nan_to_num" Float [|d, x, _, _, _| d.masked_fill(&x.isinf(), 0)]
    /// Of `(x, low, high)`, where the bounds are numbers: `minimum(maximum(x, low), high)`.
    Clamp "clamp" Number [|d, x, low, high, _| ternary(E::Where, x.gt(low) & x.lt(high), d, 0)]

    /// *Fused.* The derivative of `tanh`, which keeps its relative accuracy where `1 - tanh²` would cancel.
    TanhSlope "tanh_slope" Float [|d, x, y| d * (y * x.tanh() * -2)]
    /// *Fused.* The derivative of `sigmoid`, likewise.
    SigmoidSlope "sigmoid_slope" Float [|d, x, y| d * (y * (x * -0.5).tanh())]
}

impl Elementwise {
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

    /// Whether its rules do nothing but put zeros where an input is not [`taken`](Self::taken).
    pub(crate) fn only_chooses(self) -> bool {
        matches!(self, E::Where | E::Relu | E::ReluBackward | E::Clamp | E::ReplaceInf)
    }

    /// Whether its slopes are finite whatever its inputs are.
    pub(crate) fn has_bounded_slopes(self) -> bool {
        self.only_chooses() || matches!(self, E::Neg | E::Abs | E::Add | E::Sub | E::Maximum | E::Minimum)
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
    match b.as_number().map(|exponent| exponent.to::<f64>()) {
        Some(0.0) => a.spec().constant(0),
        Some(exponent) => a.pow(exponent - 1.0) * exponent,
        None => a.as_tensor(b.device(), b.dtype()).masked_fill(&(a.eq(0) & b.eq(0)), 1).pow(b - 1) * b,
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
