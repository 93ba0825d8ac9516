//! What a kernel may ask of a vector, in any tier.

use std::fmt::Debug;

use bytemuck::Pod;

use super::lanewise::{Exact, Lanewise};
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
    /// Its bits, with zeros above them.
    fn bits(self) -> u64;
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
            #[inline(always)]
            fn bits(self) -> u64 {
                self.to_bits().into()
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
pub(crate) trait Mask: Copy {
    /// Lane `i` as bit `i`.
    fn bits(self) -> u32;

    #[inline(always)]
    fn any(self) -> bool {
        self.bits() != 0
    }
}

/// A register of floats, which can also be read from memory, written to it, and combined across its lanes.
pub(crate) trait Vector: Lanewise<Mask: Mask> {
    /// `[Elem; LANES]`.
    type Array: Pod + AsRef<[Self::Elem]> + AsMut<[Self::Elem]>;

    /// A power of two: 16 at most, or 32 for a pair.
    const LANES: usize = size_of::<Self::Array>() / size_of::<Self::Elem>();
    /// How many vectors the processor holds at once.
    const REGISTERS: usize;
    /// Whether it is one register of the AVX2 or the AVX-512 tier.
    #[cfg(x86_kernels)]
    const IS_X86: bool = false;

    fn from_array(lanes: Self::Array) -> Self;
    fn to_array(self) -> Self::Array;
    /// Reads up to `LANES` values, and puts `fill` in the lanes that are left.
    fn load_partial(values: &[Self::Elem], fill: Self::Elem) -> Self;
    /// Writes as many lanes as fit.
    fn store_partial(self, values: &mut [Self::Elem]);

    /// In each 64 bits, the whole product of the operands' low 32 bits.
    fn mul_low_words(self, other: Self) -> Self;
    /// The sum of the lanes.
    fn sum(self) -> Self::Elem;
    /// The largest lane. Unspecified if one is NaN.
    fn largest(self) -> Self::Elem;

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
}

/// Overwrites the lanes of `result` whose bit is set in `rare` with `exact(a, b)`.
#[cold]
#[inline(never)]
pub(crate) fn patch_lanes<T: Real>(result: &mut [T], rare: u32, a: &[T], b: &[T], exact: Exact) {
    for lane in (0..result.len()).filter(|lane| rare >> lane & 1 == 1) {
        result[lane] = T::of(exact(a[lane].widen(), b[lane].widen()));
    }
}

/// The methods of [`Lanewise`] that look at a mask, for a [`Vector`].
macro_rules! branching_methods {
    () => {
        #[inline(always)]
        fn if_any<const N: usize>(
            mask: Self::Mask,
            rare: impl FnOnce() -> [Self; N],
            usual: impl FnOnce() -> [Self; N],
        ) -> [Self; N] {
            if mask.any() { rare() } else { usual() }
        }

        #[inline(always)]
        fn patch(self, rare: Self::Mask, a: Self, b: Self, exact: $crate::simd::Exact) -> Self {
            if !rare.any() {
                return self;
            }
            let mut lanes = self.to_array();
            $crate::simd::patch_lanes::<Self::Elem>(
                lanes.as_mut(),
                rare.bits(),
                a.to_array().as_ref(),
                b.to_array().as_ref(),
                exact,
            );
            Self::from_array(lanes)
        }
    };
}
pub(super) use branching_methods;

/// Implements `+=`, `-=`, `*=` and negation for a vector that has the other operators.
macro_rules! derived_operators {
    ($vector:ty $(where $param:ident: $bound:path)?) => {
        impl $(<$param: $bound>)? std::ops::AddAssign for $vector {
            $crate::simd::inline_methods! { fn add_assign(&mut self, other: Self) { *self = *self + other } }
        }
        impl $(<$param: $bound>)? std::ops::SubAssign for $vector {
            $crate::simd::inline_methods! { fn sub_assign(&mut self, other: Self) { *self = *self - other } }
        }
        impl $(<$param: $bound>)? std::ops::MulAssign for $vector {
            $crate::simd::inline_methods! { fn mul_assign(&mut self, other: Self) { *self = *self * other } }
        }
        impl $(<$param: $bound>)? std::ops::Neg for $vector {
            type Output = Self;
            $crate::simd::inline_methods! { fn neg(self) -> Self { self.xor(Self::of(-0.0)) } }
        }
    };
}
pub(crate) use derived_operators;
