//! What a kernel may ask of a vector, in any tier.

use std::fmt::Debug;
use std::ops::{Add, AddAssign, BitAnd, BitOr, Div, Mul, MulAssign, Neg, Not, Sub, SubAssign};

use bytemuck::Pod;

use super::portable;
#[cfg(x86_kernels)]
use super::x86::{avx2, avx512};
#[cfg(not(x86_kernels))]
use super::{portable as avx2, portable as avx512};

/// `f32` or `f64`: the types that kernels compute in.
pub(crate) trait Real: num_traits::Float + num_traits::NumAssign + Pod + Debug + Send + Sync + Tiers {
    /// The number of stored bits of the significand.
    const FRACTION_BITS: u32;
    /// Whether this is `f64`.
    const IS_DOUBLE: bool = Self::FRACTION_BITS == 52;

    /// The nearest value to `value`.
    fn of(value: f64) -> Self;
    /// The same value as an `f64`.
    fn widen(self) -> f64;
    /// The value with these low bits.
    fn with_bits(bits: u64) -> Self;
}

/// The vector of each tier. Only [`dispatch`](super::dispatch) may name these types: it hands one to a kernel
/// once the processor is known to have its instructions.
pub(crate) trait Tiers: Sized {
    type Portable: Vector<Elem = Self>;
    type Avx2: Vector<Elem = Self>;
    type Avx512: Vector<Elem = Self>;
}

macro_rules! real {
    ($float:ty, $bits:ty, $vector:ident) => {
        impl Real for $float {
            const FRACTION_BITS: u32 = <$float>::MANTISSA_DIGITS - 1;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as $float
            }
            #[inline(always)]
            fn widen(self) -> f64 {
                self.into()
            }
            #[inline(always)]
            fn with_bits(bits: u64) -> Self {
                Self::from_bits(bits as $bits)
            }
        }

        impl Tiers for $float {
            type Portable = portable::$vector;
            type Avx2 = avx2::$vector;
            type Avx512 = avx512::$vector;
        }
    };
}
real!(f32, u32, F32);
real!(f64, u64, F64);

/// One truth value for each lane of a vector.
pub(crate) trait Mask: Copy + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self> {
    /// Lane `i` as bit `i`.
    fn bits(self) -> u32;

    #[inline(always)]
    fn any(self) -> bool {
        self.bits() != 0
    }
}

/// A register of floats. Arithmetic is lane by lane.
pub(crate) trait Vector:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
{
    type Elem: Real;
    type Mask: Mask;
    /// `[Elem; LANES]`.
    type Array: Pod + AsRef<[Self::Elem]> + AsMut<[Self::Elem]>;

    /// A power of two: 16 at most, or 32 for a pair.
    const LANES: usize = size_of::<Self::Array>() / size_of::<Self::Elem>();
    /// How many vectors the processor holds at once.
    const REGISTERS: usize;
    /// Whether `mul_add` rounds only once.
    const FUSED: bool;

    fn splat(value: Self::Elem) -> Self;
    fn from_array(lanes: Self::Array) -> Self;
    fn to_array(self) -> Self::Array;
    /// Reads up to `LANES` values, and puts `fill` in the lanes that are left.
    fn load_partial(values: &[Self::Elem], fill: Self::Elem) -> Self;
    /// Writes as many lanes as fit.
    fn store_partial(self, values: &mut [Self::Elem]);

    /// `self * factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    /// `if self < other { self } else { other }`: `other` if either is NaN.
    fn min(self, other: Self) -> Self;
    /// `if self > other { self } else { other }`: `other` if either is NaN.
    fn max(self, other: Self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn trunc(self) -> Self;
    /// Rounds halves to even.
    fn round(self) -> Self;

    fn lt(self, other: Self) -> Self::Mask;
    fn le(self, other: Self) -> Self::Mask;
    fn eq(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;

    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    /// Adds the lanes' bits as wrapping integers.
    fn add_bits(self, other: Self) -> Self;
    /// Subtracts the lanes' bits as wrapping integers.
    fn sub_bits(self, other: Self) -> Self;
    fn shift_bits_left(self, count: u32) -> Self;
    /// Shifts zeros in.
    fn shift_bits_right(self, count: u32) -> Self;
    /// In each 64 bits, the whole product of the operands' low 32 bits.
    fn mul_low_words(self, other: Self) -> Self;

    /// The sum of the lanes.
    fn sum(self) -> Self::Elem;
    /// The largest lane. Unspecified if one is NaN.
    fn largest(self) -> Self::Elem;

    /// A constant in every lane.
    #[inline(always)]
    fn of(value: f64) -> Self {
        Self::splat(Real::of(value))
    }
    #[inline(always)]
    fn with_bits(bits: u64) -> Self {
        Self::splat(Real::with_bits(bits))
    }
    #[inline(always)]
    fn zero() -> Self {
        Self::of(0.0)
    }
    /// Reads the first `LANES` values. Panics if there are fewer.
    #[inline(always)]
    fn load(values: &[Self::Elem]) -> Self {
        let mut lanes: Self::Array = bytemuck::Zeroable::zeroed();
        lanes.as_mut().copy_from_slice(&values[..Self::LANES]);
        Self::from_array(lanes)
    }
    /// Overwrites the first `LANES` values. Panics if there are fewer.
    #[inline(always)]
    fn store(self, values: &mut [Self::Elem]) {
        values[..Self::LANES].copy_from_slice(self.to_array().as_ref());
    }
    /// `load` if there are enough values, and otherwise `load_partial`.
    #[inline(always)]
    fn load_or(values: &[Self::Elem], fill: Self::Elem) -> Self {
        if values.len() >= Self::LANES { Self::load(values) } else { Self::load_partial(values, fill) }
    }
    /// `store` if there is enough room, and otherwise `store_partial`.
    #[inline(always)]
    fn store_some(self, values: &mut [Self::Elem]) {
        if values.len() >= Self::LANES { self.store(values) } else { self.store_partial(values) }
    }
    /// 0, 1, 2 and so on.
    #[inline(always)]
    fn lane_numbers() -> Self {
        let mut lanes: Self::Array = bytemuck::Zeroable::zeroed();
        for (number, lane) in lanes.as_mut().iter_mut().enumerate() {
            *lane = Real::of(number as f64);
        }
        Self::from_array(lanes)
    }
    /// True in the first `count` lanes.
    #[inline(always)]
    fn first_lanes(count: usize) -> Self::Mask {
        Self::lane_numbers().lt(Self::of(f64::from(count.min(Self::LANES) as i32)))
    }
    #[inline(always)]
    fn gt(self, other: Self) -> Self::Mask {
        other.lt(self)
    }
    #[inline(always)]
    fn ge(self, other: Self) -> Self::Mask {
        other.le(self)
    }
    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        !self.eq(self)
    }
    /// Zero with the sign of `self`.
    #[inline(always)]
    fn sign_bit(self) -> Self {
        self.and(Self::of(-0.0))
    }
    #[inline(always)]
    fn abs(self) -> Self {
        self.and(Self::with_bits(u64::MAX >> (65 - 8 * size_of::<Self::Elem>())))
    }
    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        self.abs().or(sign.sign_bit())
    }
}

/// Implements `+=`, `-=`, `*=` and negation for a vector that has the other operators.
macro_rules! derived_operators {
    ($vector:ty) => {
        derived_operators!($vector, AddAssign add_assign +, SubAssign sub_assign -, MulAssign mul_assign *);

        impl std::ops::Neg for $vector {
            type Output = Self;
            #[inline(always)]
            fn neg(self) -> Self {
                self.xor(Self::of(-0.0))
            }
        }
    };
    ($vector:ty, $($trait:ident $method:ident $operator:tt),+) => {$(
        impl std::ops::$trait for $vector {
            #[inline(always)]
            fn $method(&mut self, other: Self) {
                *self = *self $operator other;
            }
        }
    )+};
}
pub(super) use derived_operators;
