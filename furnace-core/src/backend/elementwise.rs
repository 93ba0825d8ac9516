//! The elementwise functions: each one's name, dtypes and contract. `primitives/elementwise.rs` has their derivatives.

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

macro_rules! elementwise {
    ($($(#[doc = $doc:literal])* $variant:ident $name:literal $domain:ident)*) => {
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
        }
    };
}

elementwise! {
    Neg "neg" Number
    Abs "abs" Number
    /// It is 0 for NaN.
    Sign "sign" Number
    Square "square" Number
    /// It keeps NaN.
    Relu "relu" Number
    /// It is the logical not of bools.
    Not "bitwise_not" Bits
    Floor "floor" Float
    Ceil "ceil" Float
    Trunc "trunc" Float
    /// Halves go to the even neighbour.
    Round "round" Float
    Exp "exp" Float
    Exp2 "exp2" Float
    Expm1 "expm1" Float
    Log "log" Float
    Log2 "log2" Float
    Log10 "log10" Float
    Log1p "log1p" Float
    Sqrt "sqrt" Float
    Rsqrt "rsqrt" Float
    Sin "sin" Float
    Cos "cos" Float
    Tan "tan" Float
    Asin "asin" Float
    Acos "acos" Float
    Atan "atan" Float
    Sinh "sinh" Float
    Cosh "cosh" Float
    Tanh "tanh" Float
    Asinh "asinh" Float
    Acosh "acosh" Float
    Atanh "atanh" Float
    Erf "erf" Float
    Erfc "erfc" Float
    Erfinv "erfinv" Float
    Sigmoid "sigmoid" Float
    Lgamma "lgamma" Float
    Digamma "digamma" Float
    Gelu "gelu" Float
    /// The approximation of `gelu` by `tanh`.
    GeluTanh "gelu_tanh" Float
    Silu "silu" Float

    Add "add" Number
    Sub "sub" Number
    Mul "mul" Number
    Div "div" Float
    /// An integer to a negative power is 0, unless it is 1 or -1.
    Pow "pow" Number
    FloorDiv "floor_divide" Number
    TruncDiv "trunc_divide" Number
    Remainder "remainder" Number
    Fmod "fmod" Number
    /// It is NaN if either input is.
    Maximum "maximum" Any
    /// It is NaN if either input is.
    Minimum "minimum" Any
    Atan2 "atan2" Float
    Hypot "hypot" Float
    LogAddExp "logaddexp" Float
    /// Of `(x, n)`: derivative `n` of `digamma`, for a whole `n` of at least 1.
    Polygamma "polygamma" Float
    And "bitwise_and" Bits
    Or "bitwise_or" Bits
    Xor "bitwise_xor" Bits
    Eq "eq" Compare
    Ne "ne" Compare
    Lt "lt" Compare
    Le "le" Compare

    /// Of `(g, y)`: 0 where `y <= 0`, otherwise `g`.
    ReluBackward "relu_backward" Float
    /// Of `(g, y)`: `g * (1 - y * y)`, best without rounding the square, which would cancel near 1.
    TanhBackward "tanh_backward" Float
    /// Of `(g, y)`: `g * y * (1 - y)`. Only the definitions of the slopes below use it, so it needs no rules.
    SigmoidBackward "sigmoid_backward" Float
    /// Of `(g, x)`: `g` times the derivative at `x`.
    GeluBackward "gelu_backward" Float
    /// Of `(g, x)`: `g` times the derivative at `x`.
    GeluTanhBackward "gelu_tanh_backward" Float
    /// Of `(g, x)`: `g` times the derivative at `x`.
    SiluBackward "silu_backward" Float

    /// Of `(condition, a, b)`. The condition, being bools, never has a derivative.
    Where "where" Any
    /// Of `(x, above, below)`, the last two being numbers: `x`, with those for its positive and negative infinities.
    ReplaceInf "nan_to_num" Float
    /// Of `(x, low, high)`, where the bounds are numbers: `minimum(maximum(x, low), high)`.
    Clamp "clamp" Number

    /// *Fused.* The derivative of `tanh`, which keeps its relative accuracy where `1 - tanh²` would cancel.
    TanhSlope "tanh_slope" Float
    /// *Fused.* The derivative of `sigmoid`, likewise.
    SigmoidSlope "sigmoid_slope" Float

    /// Only Furnace's own backends are offered this, and those that follow.
    Frac "frac" Float
    Hardsigmoid "hardsigmoid" Float
    Logit "logit" Float
    /// Of `(x, slope)`.
    LeakyRelu "leaky_relu" Float
    /// NaN counts as positive.
    CopySign "copysign" Float
    /// Of `(x, replacement, bound)`: other elements than NaN are clamped to that bound and its negative.
    ReplaceNan "replace_nan" Float
    /// An amount that is negative, or not below the width, shifts all bits out.
    ShiftLeft "bitwise_left_shift" Bits
    /// Likewise.
    ShiftRight "bitwise_right_shift" Bits
    /// Of `(start, end, weight)`: exact at both ends, and without overflow between finite ones.
    Lerp "lerp" Float
    /// `a * b + c`, rounded twice.
    MulAdd "mul_add" Float
    /// `a * b - c`, likewise.
    MulSub "mul_sub" Float
}

impl Elementwise {
    /// Whether it only stands in for a composition, as `ops/shortcut.rs` describes.
    pub(crate) fn is_shortcut(self) -> bool {
        self as usize >= Elementwise::Frac as usize
    }
}
