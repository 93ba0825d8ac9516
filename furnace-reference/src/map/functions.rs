//! What each elementwise function computes, and the table that finds its tile function.

use std::sync::LazyLock;

use bytemuck::Pod;
use furnace_core::DType;
use furnace_core::backend::Elementwise;
use num_traits::{PrimInt, WrappingAdd, WrappingMul, WrappingNeg, WrappingSub};

use super::tile::{Source, Sources, Tile, ZeroDivisor, map_elements, map_vectors};
use crate::math::*;
use crate::simd::{Lanewise, Pair, Real, vectorized};

/// An elementwise function for one dtype.
#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    pub(crate) tile: Tile,
    /// How many elements are worth handing to another thread.
    pub(crate) grain: usize,
}

/// The grains of functions that wait for memory, and of those that wait for arithmetic.
pub(crate) const LIGHT: usize = 16384;
const HEAVY: usize = 4096;

/// Finds the kernel that works on `dtype`. That of a 16-bit float reads and writes `f32`.
#[inline]
pub(crate) fn kernel(function: Elementwise, dtype: DType) -> Option<Kernel> {
    type Row = [Option<Kernel>; DType::REAL.len()];
    static TABLE: LazyLock<[Row; Elementwise::ALL.len()]> = LazyLock::new(|| {
        use std::array::from_fn;
        from_fn(|function| from_fn(|dtype| choose(Elementwise::ALL[function], DType::REAL[dtype])))
    });
    TABLE[function as usize][dtype as usize]
}

fn choose(function: Elementwise, dtype: DType) -> Option<Kernel> {
    match dtype.accumulator() {
        DType::Bool if function == Elementwise::Not => Some(on_elements!(u8, |x| x ^ 1)),
        DType::Bool | DType::U8 => integer::<u8>(function),
        DType::I8 => integer::<i8>(function),
        DType::I16 => integer::<i16>(function),
        DType::I32 => integer::<i32>(function),
        DType::I64 => integer::<i64>(function),
        DType::F32 => float::<f32>(function),
        DType::F64 => float::<f64>(function),
        _ => None,
    }
}

/// Makes `tile`, a tile function of floats `T`, from an expression in vectors `V` or in pairs of them.
macro_rules! vector_tile {
    (|$($operand:ident),+| $result:expr) => { vector_tile!(|$($operand),+| $result, V) };
    (|$($operand:ident),+| $result:expr, $vector:ty) => {{
        vectorized!(
            fn tile<T: Real>(output: &mut [u8], sources: &Sources<'_>) -> Result<(), ZeroDivisor>
            where
                V: Vector<Elem = T>,
            {
                map_vectors(output, sources, #[inline(always)] |[$($operand),+]: [$vector; _]| $result);
                Ok(())
            }
        );
        tile::<T>
    }};
}

/// The tile function of `function(a * b, c)`, where there is one. It rounds twice, as the two functions do apart.
pub(crate) fn after_product(function: Elementwise, dtype: DType) -> Option<Tile> {
    fn of<T: Real>(function: Elementwise) -> Option<Tile> {
        match function {
            Elementwise::Add => Some(float::<T>(Elementwise::MulAdd)?.tile),
            Elementwise::Mul => Some(vector_tile!(|a, b, c| a * b * c)),
            _ => None,
        }
    }
    match dtype {
        DType::F32 => of::<f32>(function),
        DType::F64 => of::<f64>(function),
        _ => None,
    }
}

macro_rules! float_functions {
    ($($name:ident, $grain:ident, |$($operand:ident),+| $result:expr $(, $vector:ty)?;)+) => {
        fn float<T: Real>(function: Elementwise) -> Option<Kernel> {
            match function {
                $(Elementwise::$name => Some(Kernel { tile: vector_tile!(|$($operand),+| $result $(, $vector)?), grain: $grain }),)+
                Elementwise::Pow => Some(Kernel { tile: float_power::<T>, grain: HEAVY }),
                Elementwise::Polygamma => Some(Kernel { tile: vector_tile!(|x, n| polygamma(x, n)), grain: HEAVY }),
                _ => any_dtype::<T>(function),
            }
        }

        /// Whether [`formula`] knows a function. It does not know those that take or give bools.
        pub(crate) fn has_formula(function: Elementwise) -> bool {
            matches!(function, $(Elementwise::$name)|+ | Elementwise::Pow)
        }

        /// A function of floats, as its tile function computes it. `is_uniform` says whether that gets the second operand as
        /// [`Source::Repeated`].
        pub(crate) fn formula<V: Lanewise>(function: Elementwise, operands: [V; 3], is_uniform: bool) -> V {
            match (function, operands) {
                $((Elementwise::$name, [$($operand),+, ..]) => $result,)+
                (Elementwise::Pow, [x, y, _]) if is_uniform => uniform_power(x, y),
                (Elementwise::Pow, [x, y, _]) => pow(x, y),
                _ => unreachable!("{function:?} has no formula"),
            }
        }
    };
}

// Pairs make a long formula faster and double its code, so only the functions that networks spend time in use them.
float_functions! {
    Neg, LIGHT, |x| -x;
    Abs, LIGHT, |x| x.abs();
    Sign, LIGHT, |x| sign(x);
    Square, LIGHT, |x| x * x;
    Relu, LIGHT, |x| V::zero().max(x);
    Floor, LIGHT, |x| x.floor();
    Ceil, LIGHT, |x| x.ceil();
    Trunc, LIGHT, |x| x.trunc();
    Round, LIGHT, |x| x.round();
    Exp, HEAVY, |x| exp(x), Pair<V>;
    Exp2, HEAVY, |x| exp2(x);
    Expm1, HEAVY, |x| expm1(x);
    Log, HEAVY, |x| log(x);
    Log2, HEAVY, |x| log2(x);
    Log10, HEAVY, |x| log10(x);
    Log1p, HEAVY, |x| log1p(x);
    Sqrt, LIGHT, |x| x.sqrt();
    Rsqrt, HEAVY, |x| V::of(1.0) / x.sqrt();
    Sin, HEAVY, |x| sin(x);
    Cos, HEAVY, |x| cos(x);
    Tan, HEAVY, |x| tan(x);
    Asin, HEAVY, |x| asin(x);
    Acos, HEAVY, |x| acos(x);
    Atan, HEAVY, |x| atan(x);
    Sinh, HEAVY, |x| sinh(x);
    Cosh, HEAVY, |x| cosh(x);
    Tanh, HEAVY, |x| tanh(x), Pair<V>;
    Asinh, HEAVY, |x| asinh(x);
    Acosh, HEAVY, |x| acosh(x);
    Atanh, HEAVY, |x| atanh(x);
    Erf, HEAVY, |x| erf(x), Pair<V>;
    Erfc, HEAVY, |x| erfc(x);
    Erfinv, HEAVY, |x| erfinv(x);
    Sigmoid, HEAVY, |x| sigmoid(x), Pair<V>;
    Lgamma, HEAVY, |x| lgamma(x);
    Digamma, HEAVY, |x| digamma(x);
    Gelu, HEAVY, |x| gelu(x), Pair<V>;
    GeluTanh, HEAVY, |x| gelu_tanh(x), Pair<V>;
    Silu, HEAVY, |x| silu(x), Pair<V>;
    Add, LIGHT, |a, b| a + b;
    Sub, LIGHT, |a, b| a - b;
    Mul, LIGHT, |a, b| a * b;
    Div, LIGHT, |a, b| a / b;
    FloorDiv, HEAVY, |a, b| floor_div(a, b);
    TruncDiv, LIGHT, |a, b| (a / b).trunc();
    Remainder, HEAVY, |a, b| remainder(a, b);
    Fmod, HEAVY, |a, b| fmod(a, b);
    Maximum, LIGHT, |a, b| maximum(a, b);
    Minimum, LIGHT, |a, b| minimum(a, b);
    Atan2, HEAVY, |y, x| atan2(y, x);
    Hypot, HEAVY, |a, b| hypot(a, b);
    LogAddExp, HEAVY, |a, b| logaddexp(a, b);
    ReluBackward, LIGHT, |d, y| V::select(y.le(V::zero()), V::zero(), d);
    TanhBackward, LIGHT, |d, y| d * one_minus_square(y);
    SigmoidBackward, LIGHT, |d, y| d * (y * (V::of(1.0) - y));
    TanhSlope, HEAVY, |x| tanh_slope(x), Pair<V>;
    SigmoidSlope, HEAVY, |x| sigmoid_slope(x), Pair<V>;
    GeluBackward, HEAVY, |d, x| d * gelu_slope(x), Pair<V>;
    GeluTanhBackward, HEAVY, |d, x| d * gelu_tanh_slope(x), Pair<V>;
    SiluBackward, HEAVY, |d, x| d * silu_slope(x), Pair<V>;
    ReplaceInf, LIGHT, |x, above, below| V::select(x.eq(V::of(f64::INFINITY)), above, V::select(x.eq(V::of(f64::NEG_INFINITY)), below, x));
    Clamp, LIGHT, |x, low, high| minimum(maximum(x, low), high);
    Frac, LIGHT, |x| x - x.trunc();
    Hardsigmoid, LIGHT, |x| V::of(6.0).min(V::zero().max(x + V::of(3.0))) / V::of(6.0);
    Logit, HEAVY, |x| logit(x);
    LeakyRelu, LIGHT, |x, slope| V::select(x.gt(V::zero()), x, x * slope);
    CopySign, LIGHT, |x, sign| x.abs().or(V::select(sign.eq(sign), sign.sign_bit(), V::zero()));
    ReplaceNan, LIGHT, |x, replacement, bound| V::select(x.eq(x), x.max(-bound).min(bound), replacement);
    Lerp, LIGHT, |start, end, weight| lerp(start, end, weight);
    MulAdd, LIGHT, |a, b, c| a * b + c;
    MulSub, LIGHT, |a, b, c| a * b - c;
}

macro_rules! usual_powers {
    ($($exponent:literal => |$x:ident| $result:expr,)+) => {
        fn float_power<T: Real>(output: &mut [u8], sources: &Sources<'_>) -> Result<(), ZeroDivisor> {
            let exponent = match sources[1] {
                Source::Repeated(bytes) => bytemuck::pod_read_unaligned::<T>(&bytes[..size_of::<T>()]).widen(),
                _ => f64::NAN,
            };
            let tile: Tile = match exponent {
                $($exponent => vector_tile!(|$x| $result),)+
                _ => vector_tile!(|x, y| pow(x, y)),
            };
            tile(output, sources)
        }

        /// `pow` for an exponent that is the same in all lanes.
        fn uniform_power<V: Lanewise>(x: V, y: V) -> V {
            let power = || [pow(x, y)];
            $(let power = || V::if_any(y.eq(V::of($exponent)), || [x].map(|$x| $result), power);)+
            power()[0]
        }
    };
}

// These cost a twentieth of a general power.
usual_powers! {
    -2.0 => |x| V::of(1.0) / x / x,
    -1.0 => |x| V::of(1.0) / x,
    -0.5 => |x| V::of(1.0) / half_power(x),
    0.5 => |x| half_power(x),
    1.0 => |x| x,
    4.0 => |x| (x * x) * (x * x),
    3.0 => |x| x * x * x,
    2.0 => |x| x * x,
}

/// Makes a tile function of elements `T`, which have this bound, from an expression in single ones.
macro_rules! in_every_tier {
    ($bound:path, $first:ty, $arity:literal, |$a:ident, $b:ident, $c:tt| $result:expr) => {{
        vectorized!(
            fn tile<T: $bound>(output: &mut [u8], sources: &Sources<'_>) -> Result<(), ZeroDivisor> {
                map_elements::<$first, T, _, 32>(output, first::<$arity>(sources), |$a, $b, $c| $result);
                Ok(())
            }
        );
        tile::<T>
    }};
}

/// The functions that only compare or choose.
fn any_dtype<T: Ordered>(function: Elementwise) -> Option<Kernel> {
    let tile: Tile = match function {
        Elementwise::Eq => in_every_tier!(Ordered, T, 2, |a, b, _| u8::from(a == b)),
        Elementwise::Ne => in_every_tier!(Ordered, T, 2, |a, b, _| u8::from(a != b)),
        Elementwise::Lt => in_every_tier!(Ordered, T, 2, |a, b, _| u8::from(a < b)),
        Elementwise::Le => in_every_tier!(Ordered, T, 2, |a, b, _| u8::from(a <= b)),
        Elementwise::Where => in_every_tier!(Ordered, u8, 3, |condition, a, b| if condition != 0 { a } else { b }),
        _ => return None,
    };
    Some(Kernel { tile, grain: LIGHT })
}

trait Ordered: Pod + PartialOrd {}
impl<T: Pod + PartialOrd> Ordered for T {}

#[inline(always)]
fn first<'a, const ARITY: usize>(sources: &Sources<'a>) -> Sources<'a> {
    std::array::from_fn(|position| if position < ARITY { sources[position] } else { Source::UNUSED })
}

/// Makes a kernel from an expression in single integers. These are compiled for the baseline only, to save build time.
macro_rules! on_elements {
    ($type:ty, |$a:ident| $result:expr) => {
        on_elements!($type, 1, |$a, _, _| $result)
    };
    ($type:ty, |$a:ident, $b:ident| $result:expr) => {
        on_elements!($type, 2, |$a, $b, _| $result)
    };
    ($type:ty, $arity:literal, |$a:tt, $b:tt, $c:tt| $result:expr) => {
        Kernel {
            tile: |output, sources| {
                map_elements::<$type, $type, $type, 16>(output, first::<$arity>(sources), |$a, $b, $c| $result);
                Ok(())
            },
            grain: LIGHT,
        }
    };
}
use on_elements;

trait Integer: Pod + PrimInt + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg {}
impl<T: Pod + PrimInt + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg> Integer for T {}

fn integer<T: Integer>(function: Elementwise) -> Option<Kernel> {
    macro_rules! arithmetic {
        (|$a:ident, $b:ident| $result:expr) => {
            Kernel { tile: in_every_tier!(Integer, T, 2, |$a, $b, _| $result), grain: LIGHT }
        };
    }
    macro_rules! dividing {
        (|$quotient:tt, $rest:tt, $divisor:tt| $result:expr) => {
            Kernel {
                tile: |output, sources| divide(output, sources, |$quotient, $rest, $divisor: T| $result),
                grain: HEAVY,
            }
        };
    }
    Some(match function {
        Elementwise::Neg => on_elements!(T, |x| x.wrapping_neg()),
        Elementwise::Abs => on_elements!(T, |x| if x < T::zero() { x.wrapping_neg() } else { x }),
        Elementwise::Sign => on_elements!(T, |x| if x < T::zero() { !T::zero() } else { x.min(T::one()) }),
        Elementwise::Square => on_elements!(T, |x| x.wrapping_mul(&x)),
        Elementwise::Relu => on_elements!(T, |x| x.max(T::zero())),
        Elementwise::Not => on_elements!(T, |x| !x),
        Elementwise::Add => arithmetic!(|a, b| a.wrapping_add(&b)),
        Elementwise::Sub => arithmetic!(|a, b| a.wrapping_sub(&b)),
        Elementwise::Mul => arithmetic!(|a, b| a.wrapping_mul(&b)),
        Elementwise::Maximum => on_elements!(T, |a, b| a.max(b)),
        Elementwise::Minimum => on_elements!(T, |a, b| a.min(b)),
        Elementwise::And => on_elements!(T, |a, b| a & b),
        Elementwise::Or => on_elements!(T, |a, b| a | b),
        Elementwise::Xor => on_elements!(T, |a, b| a ^ b),
        Elementwise::ShiftLeft => arithmetic!(|a, b| shift_amount(b).map_or(T::zero(), |bits| a << bits)),
        // Two steps, because one of the whole width would overflow.
        Elementwise::ShiftRight => {
            arithmetic!(|a, b| shift_amount(b).map_or(a >> (8 * size_of::<T>() - 1) >> 1, |bits| a >> bits))
        }
        Elementwise::Clamp => on_elements!(T, 3, |x, low, high| x.max(low).min(high)),
        Elementwise::Pow => Kernel { tile: integer_power::<T>, grain: HEAVY },
        Elementwise::TruncDiv => dividing!(|quotient, _, _| quotient),
        Elementwise::Fmod => dividing!(|_, rest, _| rest),
        Elementwise::FloorDiv => {
            dividing!(|quotient, rest, b| if rounded_up(rest, b) { quotient - T::one() } else { quotient })
        }
        Elementwise::Remainder => dividing!(|_, rest, b| if rounded_up(rest, b) { rest + b } else { rest }),
        _ => return any_dtype::<T>(function),
    })
}

/// The number of bits to shift by, unless all are shifted out.
#[inline(always)]
fn shift_amount<T: Integer>(amount: T) -> Option<usize> {
    amount.to_usize().filter(|&bits| bits < 8 * size_of::<T>())
}

/// Whether a truncating division that left `rest` gave more than the floor.
fn rounded_up<T: Integer>(rest: T, divisor: T) -> bool {
    !rest.is_zero() && (rest ^ divisor) < T::zero()
}

/// Gives `finish` the truncated quotient, its remainder and the divisor.
fn divide<T: Integer>(
    output: &mut [u8],
    sources: &Sources<'_>,
    finish: impl Fn(T, T, T) -> T,
) -> Result<(), ZeroDivisor> {
    let mut outcome = Ok(());
    map_elements::<T, T, T, 1>(output, first::<2>(sources), |a, b, _| {
        if b.is_zero() {
            outcome = Err(ZeroDivisor);
        }
        // The lowest value over -1 wraps to itself.
        let quotient = a.checked_div(&b).unwrap_or(a);
        finish(quotient, a.wrapping_sub(&quotient.wrapping_mul(&b)), b)
    });
    outcome
}

fn integer_power<T: Integer>(output: &mut [u8], sources: &Sources<'_>) -> Result<(), ZeroDivisor> {
    map_elements::<T, T, T, 1>(output, first::<2>(sources), |mut base, mut exponent, _| {
        if exponent < T::zero() {
            if base != T::one() && base != !T::zero() {
                return T::zero();
            }
            exponent = exponent & T::one();
        }
        let mut power = T::one();
        while !exponent.is_zero() {
            if exponent & T::one() == T::one() {
                power = power.wrapping_mul(&base);
            }
            (base, exponent) = (base.wrapping_mul(&base), exponent >> 1);
        }
        power
    });
    Ok(())
}
