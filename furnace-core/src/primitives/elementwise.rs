//! The elementwise functions.

/// An elementwise function, with PyTorch's meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Elementwise {
    /// `-x`. Not bools.
    Neg,
    /// `|x|`. Not bools.
    Abs,
    /// -1, 0 or 1; 0 for NaN. Not bools.
    Sign,
    /// `x * x`. Not bools.
    Square,
    /// `max(x, 0)`, keeping NaN. Not bools.
    Relu,
    /// Bitwise not of integers, logical not of bools.
    Not,
    /// Floats.
    Floor,
    /// Floats.
    Ceil,
    /// Floats.
    Trunc,
    /// Floats.
    Exp,
    /// Floats.
    Exp2,
    /// Floats.
    Expm1,
    /// Floats.
    Log,
    /// Floats.
    Log2,
    /// Floats.
    Log10,
    /// Floats.
    Log1p,
    /// Floats.
    Sqrt,
    /// Floats.
    Rsqrt,
    /// Floats.
    Sin,
    /// Floats.
    Cos,
    /// Floats.
    Tan,
    /// Floats.
    Asin,
    /// Floats.
    Acos,
    /// Floats.
    Atan,
    /// Floats.
    Sinh,
    /// Floats.
    Cosh,
    /// Floats.
    Tanh,
    /// Floats.
    Asinh,
    /// Floats.
    Acosh,
    /// Floats.
    Atanh,
    /// Floats.
    Erf,
    /// Floats.
    Erfc,
    /// Floats.
    Erfinv,
    /// Floats.
    Sigmoid,
    /// Floats.
    Lgamma,
    /// Floats.
    Digamma,
    /// Floats.
    Gelu,
    /// Floats.
    GeluTanh,
    /// Floats.
    Silu,
    /// Halves to even. Floats.
    Round,
    /// `(a, b)`. Not bools; integers wrap.
    Add,
    /// `(a, b)`. Not bools; integers wrap.
    Sub,
    /// `(a, b)`. Not bools; integers wrap.
    Mul,
    /// `(a, b)`. Floats.
    Div,
    /// `(a, b)`. Not bools. An integer to a negative power is 0, unless it is 1 or -1.
    Pow,
    /// `(a, b)`. Not bools. An integer divisor of 0 is an error of kind `Value`; the lowest value over -1 wraps.
    FloorDiv,
    /// `(a, b)`. Not bools. An integer divisor of 0 is an error of kind `Value`; the lowest value over -1 wraps.
    TruncDiv,
    /// `(a, b)`. Not bools. An integer divisor of 0 is an error of kind `Value`; the lowest value over -1 wraps.
    Remainder,
    /// `(a, b)`. Not bools. An integer divisor of 0 is an error of kind `Value`; the lowest value over -1 wraps.
    Fmod,
    /// `(a, b)`, NaN if either is. Any dtype.
    Maximum,
    /// `(a, b)`, NaN if either is. Any dtype.
    Minimum,
    /// `(a, b)`. Floats.
    Atan2,
    /// `(a, b)`. Floats.
    Hypot,
    /// `(a, b)`. Floats.
    LogAddExp,
    /// `(x, n)`: derivative `n` of digamma, for a whole `n` of at least 1. Floats.
    Polygamma,
    /// `(a, b)`. Integers and bools.
    And,
    /// `(a, b)`. Integers and bools.
    Or,
    /// `(a, b)`. Integers and bools.
    Xor,
    /// `(a, b)`, giving bools. Any dtype.
    Eq,
    /// `(a, b)`, giving bools. Any dtype.
    Ne,
    /// `(a, b)`, giving bools. Any dtype.
    Lt,
    /// `(a, b)`, giving bools. Any dtype.
    Le,
    /// `(d, y)`: 0 where `y <= 0`, otherwise `d`. Floats.
    ReluBackward,
    /// `(d, y)`: `d * (1 - y * y)`. Floats.
    TanhBackward,
    /// `(d, y)`: `d * y * (1 - y)`. Floats.
    SigmoidBackward,
    /// `(d, x)`: `d` times the derivative at `x`. Floats.
    GeluBackward,
    /// `(d, x)`: `d` times the derivative at `x`. Floats.
    GeluTanhBackward,
    /// `(d, x)`: `d` times the derivative at `x`. Floats.
    SiluBackward,
    /// `(condition, a, b)`. Any dtype.
    Where,
    /// `(x, low, high)`: `min(max(x, low), high)`, NaN if any is. Not bools.
    Clamp,
}

impl Elementwise {
    /// Every function, in the order of `function as usize`.
    pub const ALL: &'static [Elementwise] = &[
        Self::Neg,
        Self::Abs,
        Self::Sign,
        Self::Square,
        Self::Relu,
        Self::Not,
        Self::Floor,
        Self::Ceil,
        Self::Trunc,
        Self::Exp,
        Self::Exp2,
        Self::Expm1,
        Self::Log,
        Self::Log2,
        Self::Log10,
        Self::Log1p,
        Self::Sqrt,
        Self::Rsqrt,
        Self::Sin,
        Self::Cos,
        Self::Tan,
        Self::Asin,
        Self::Acos,
        Self::Atan,
        Self::Sinh,
        Self::Cosh,
        Self::Tanh,
        Self::Asinh,
        Self::Acosh,
        Self::Atanh,
        Self::Erf,
        Self::Erfc,
        Self::Erfinv,
        Self::Sigmoid,
        Self::Lgamma,
        Self::Digamma,
        Self::Gelu,
        Self::GeluTanh,
        Self::Silu,
        Self::Round,
        Self::Add,
        Self::Sub,
        Self::Mul,
        Self::Div,
        Self::Pow,
        Self::FloorDiv,
        Self::TruncDiv,
        Self::Remainder,
        Self::Fmod,
        Self::Maximum,
        Self::Minimum,
        Self::Atan2,
        Self::Hypot,
        Self::LogAddExp,
        Self::Polygamma,
        Self::And,
        Self::Or,
        Self::Xor,
        Self::Eq,
        Self::Ne,
        Self::Lt,
        Self::Le,
        Self::ReluBackward,
        Self::TanhBackward,
        Self::SigmoidBackward,
        Self::GeluBackward,
        Self::GeluTanhBackward,
        Self::SiluBackward,
        Self::Where,
        Self::Clamp,
    ];
}
