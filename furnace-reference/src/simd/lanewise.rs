//! What a formula may ask of its values. A vector computes it, and the values of `native` turn it into machine code.

use std::ops::{Add, AddAssign, BitAnd, BitOr, Div, Mul, MulAssign, Neg, Not, Sub, SubAssign};

use super::vector::Real;

/// A function of two numbers that is right for any arguments, and slow.
pub(crate) type Exact = fn(f64, f64) -> f64;

/// Floats side by side. Each lane's result depends on that lane alone.
pub(crate) trait Lanewise:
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
    /// One truth value for each lane.
    type Mask: Copy + BitAnd<Output = Self::Mask> + BitOr<Output = Self::Mask> + Not<Output = Self::Mask>;

    /// Whether `mul_add` rounds only once.
    const FUSED: bool;

    fn splat(value: Self::Elem) -> Self;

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

    /// `rare()` if the mask is true in some lane, and otherwise `usual()`. The two must agree in the lanes where it is false.
    fn if_any<const N: usize>(
        mask: Self::Mask,
        rare: impl FnOnce() -> [Self; N],
        usual: impl FnOnce() -> [Self; N],
    ) -> [Self; N];
    /// Replaces the `rare` lanes by `exact(a, b)`.
    fn patch(self, rare: Self::Mask, a: Self, b: Self, exact: Exact) -> Self;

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

/// [`Lanewise::if_any`] with the look of an `if`. Both sides give arrays.
macro_rules! if_any {
    ($mask:expr => $rare:block else $usual:block) => {
        $crate::simd::Lanewise::if_any(
            $mask,
            #[inline(always)]
            || $rare,
            #[inline(always)]
            || $usual,
        )
    };
}
pub(crate) use if_any;
