//! Single numbers: the Rust types that tensors hold, and a number of any of them.

use std::fmt;

use half::{bf16, f16};
use num_traits::AsPrimitive;

use crate::{Complex, DType};

/// A number that is not a tensor, such as the `2.0` of `x * 2.0`. Every Rust number type converts into it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// A complex number. No backend gets one.
    Complex(Complex<f64>),
}

impl Scalar {
    /// Converts as a cast of a tensor does: integers wrap, floats round, float to integer truncates, and a real type
    /// takes the real part.
    #[inline]
    pub fn to<T: Element>(self) -> T {
        T::from_scalar(self)
    }

    /// Its kind and its bits, which tell NaNs, and zeros of either sign, apart.
    pub(crate) fn identity(self) -> (u8, u64) {
        match self {
            Self::Bool(value) => (0, value.into()),
            Self::Int(value) => (1, value.cast_unsigned()),
            Self::Float(value) => (2, value.to_bits()),
            Self::Complex(_) => unreachable!("a program has only the parts of a complex number"),
        }
    }

    /// The dtype that holds it exactly.
    #[inline]
    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::Float(_) => DType::F64,
            Self::Complex(_) => DType::C128,
            Self::Bool(_) | Self::Int(_) => self.default_dtype(),
        }
    }

    /// The element of `dtype` at the start of `bytes`.
    pub(crate) fn read(dtype: DType, bytes: &[u8]) -> Scalar {
        fn first<T: Element>(bytes: &[u8]) -> Scalar {
            T::from_stored(bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()])).into()
        }
        [
            first::<bool>,
            first::<u8>,
            first::<i8>,
            first::<i16>,
            first::<i32>,
            first::<i64>,
            first::<f16>,
            first::<bf16>,
            first::<f32>,
            first::<f64>,
            first::<Complex<f32>>,
            first::<Complex<f64>>,
        ][dtype as usize](bytes)
    }

    /// What an element of `dtype` holds when it is set to this.
    pub(crate) fn rounded_to(self, dtype: DType) -> Scalar {
        match dtype {
            DType::Bool => self.to::<bool>().into(),
            DType::U8 => self.to::<u8>().into(),
            DType::I8 => self.to::<i8>().into(),
            DType::I16 => self.to::<i16>().into(),
            DType::I32 => self.to::<i32>().into(),
            DType::I64 => self.to::<i64>().into(),
            DType::F16 => self.to::<f16>().into(),
            DType::BF16 => self.to::<bf16>().into(),
            DType::F32 => self.to::<f32>().into(),
            DType::F64 => self.to::<f64>().into(),
            DType::C64 => self.to::<Complex<f32>>().into(),
            DType::C128 => self.to::<Complex<f64>>().into(),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => fmt::Debug::fmt(value, f),
            Self::Complex(value) => value.fmt(f),
        }
    }
}

macro_rules! into_scalar {
    ($variant:ident: $($number:ty),*) => {$(
        impl From<$number> for Scalar {
            #[inline]
            fn from(value: $number) -> Self {
                Self::$variant(value.as_())
            }
        }
    )*};
}
into_scalar!(Int: u8, u16, u32, i8, i16, i32, i64, isize);
into_scalar!(Float: f16, bf16, f32, f64);

macro_rules! wide_integer_into_scalar {
    ($($number:ty),*) => {$(
        /// A value outside the range of `i64` becomes the nearest float.
        impl From<$number> for Scalar {
            #[inline]
            fn from(value: $number) -> Self {
                i64::try_from(value).map_or(Self::Float(value as f64), Self::Int)
            }
        }
    )*};
}
wide_integer_into_scalar!(u64, usize, i128, u128);

impl From<bool> for Scalar {
    #[inline]
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

/// A Rust type that tensors hold: one for each [`DType`].
pub trait Element: sealed::Element + Into<Scalar> + Default + PartialEq + fmt::Debug + Send + Sync {
    /// The dtype of a tensor of these.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    pub trait Element: bytemuck::NoUninit {
        /// The same bytes as a type for which every bit pattern is valid.
        type Stored: bytemuck::Pod;
        fn from_stored(stored: Self::Stored) -> Self;
        fn from_scalar(scalar: super::Scalar) -> Self;
    }
}

macro_rules! elements {
    ($($element:ty => $dtype:ident),*) => {$(
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Element for $element {
            type Stored = Self;

            #[inline]
            fn from_stored(stored: Self) -> Self {
                stored
            }

            #[inline]
            fn from_scalar(scalar: Scalar) -> Self {
                match scalar {
                    Scalar::Bool(value) => u8::from(value).as_(),
                    Scalar::Int(value) => value.as_(),
                    Scalar::Float(value) => value.as_(),
                    Scalar::Complex(value) => value.re.as_(),
                }
            }
        }
    )*};
}
elements!(u8 => U8, i8 => I8, i16 => I16, i32 => I32, i64 => I64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Element for bool {
    type Stored = u8;

    #[inline]
    fn from_stored(stored: u8) -> Self {
        stored != 0
    }

    #[inline]
    fn from_scalar(scalar: Scalar) -> Self {
        scalar.to::<Complex<f64>>() != Complex::ZERO
    }
}

macro_rules! complex_elements {
    ($($part:ty => $dtype:ident),*) => {$(
        impl From<Complex<$part>> for Scalar {
            #[inline]
            fn from(value: Complex<$part>) -> Self {
                Self::Complex(Complex::new(value.re.into(), value.im.into()))
            }
        }

        impl Element for Complex<$part> {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Element for Complex<$part> {
            type Stored = Self;

            #[inline]
            fn from_stored(stored: Self) -> Self {
                stored
            }

            #[inline]
            fn from_scalar(scalar: Scalar) -> Self {
                let imag = if let Scalar::Complex(value) = scalar { value.im.as_() } else { 0.0 };
                Complex::new(scalar.to(), imag)
            }
        }
    )*};
}
complex_elements!(f32 => C64, f64 => C128);
