//! Element types, and the table that promotes one with another.

use std::fmt;

use half::{bf16, f16};

use crate::Scalar;
use crate::error::ensure;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`, stored as one byte that is 0 or 1.
    Bool,
    /// `u8`
    U8,
    /// `i8`
    I8,
    /// `i16`
    I16,
    /// `i32`
    I32,
    /// `i64`, the type of indices.
    I64,
    /// IEEE half precision, [`half::f16`].
    F16,
    /// Brain floating point, [`half::bf16`].
    BF16,
    /// `f32`, the default for floats.
    F32,
    /// `f64`
    F64,
    /// [`Complex<f32>`](crate::Complex). No backend sees it: its parts are tensors of `F32`.
    C64,
    /// [`Complex<f64>`](crate::Complex), whose parts are tensors of `F64`.
    C128,
}

/// The families of dtypes, in the order in which they promote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Bool,
    Integer,
    Float,
    Complex,
}

const COUNT: usize = DType::ALL.len();

static PROMOTED: [[DType; COUNT]; COUNT] = {
    let mut table = [[DType::Bool; COUNT]; COUNT];
    let mut cell = 0;
    while cell < COUNT * COUNT {
        let (row, column) = (cell / COUNT, cell % COUNT);
        table[row][column] = match (DType::ALL[row], DType::ALL[column]) {
            // Neither of these holds the other's values.
            (DType::U8, DType::I8) | (DType::I8, DType::U8) => DType::I16,
            (DType::F16, DType::BF16) | (DType::BF16, DType::F16) => DType::F32,
            (DType::F64, DType::C64) | (DType::C64, DType::F64) => DType::C128,
            _ => DType::ALL[if row > column { row } else { column }],
        };
        cell += 1;
    }
    table
};

impl DType {
    /// Every dtype.
    pub const ALL: &'static [DType] = &[
        Self::Bool,
        Self::U8,
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::F16,
        Self::BF16,
        Self::F32,
        Self::F64,
        Self::C64,
        Self::C128,
    ];

    /// Every dtype that is not complex, and so every dtype that a backend can meet.
    pub const REAL: &'static [DType] = Self::ALL.split_at(Self::C64 as usize).0;

    /// The size of one element in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    /// Whether this is one of the four float types.
    #[inline]
    pub const fn is_floating_point(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is one of the two complex types.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The dtype of a complex type's parts. Any other stays as it is.
    pub const fn to_real(self) -> DType {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            other => other,
        }
    }

    /// `C128` for itself and for `F64`, and `C64` for all others.
    pub const fn to_complex(self) -> DType {
        if matches!(self, Self::F64 | Self::C128) { Self::C128 } else { Self::C64 }
    }

    /// Whether this is an integer type. `Bool` is not.
    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Integer)
    }

    /// The dtype of a sum of two tensors with dimensions, as `torch.promote_types` gives it.
    #[inline]
    pub fn promote(self, other: DType) -> DType {
        PROMOTED[self as usize][other as usize]
    }

    /// The dtype in which arithmetic on this one is done: `F32` for the 16-bit floats, otherwise itself.
    #[inline]
    pub const fn accumulator(self) -> DType {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }

    /// The name of the Rust type, such as `"f32"`.
    pub const fn name(self) -> &'static str {
        ["bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64", "c64", "c128"][self as usize]
    }

    #[inline]
    pub(crate) const fn kind(self) -> Kind {
        match self {
            Self::Bool => Kind::Bool,
            Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::I64 => Kind::Integer,
            Self::F16 | Self::BF16 | Self::F32 | Self::F64 => Kind::Float,
            Self::C64 | Self::C128 => Kind::Complex,
        }
    }

    /// The dtype that sums and products give for this one.
    pub(crate) const fn or_i64(self) -> DType {
        if self.is_floating_point() || self.is_complex() { self } else { Self::I64 }
    }

    /// The largest finite value of a float type.
    pub(crate) const fn largest(self) -> f64 {
        match self {
            Self::F16 => f16::MAX.to_f64_const(),
            Self::BF16 => bf16::MAX.to_f64_const(),
            Self::F32 | Self::C64 => f32::MAX as f64,
            Self::F64 | Self::C128 | Self::Bool | Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::I64 => f64::MAX,
        }
    }

    /// The smallest positive value of a float type that has all its digits.
    pub(crate) const fn smallest_normal(self) -> f64 {
        match self {
            Self::F16 => f16::MIN_POSITIVE.to_f64_const(),
            Self::BF16 | Self::F32 | Self::C64 => f32::MIN_POSITIVE as f64,
            Self::F64 | Self::C128 | Self::Bool | Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                f64::MIN_POSITIVE
            }
        }
    }

    /// The distance from 1 to the next value of a float type.
    pub(crate) const fn epsilon(self) -> f64 {
        match self {
            Self::F16 => f16::EPSILON.to_f64_const(),
            Self::BF16 => bf16::EPSILON.to_f64_const(),
            Self::F32 | Self::C64 => f32::EPSILON as f64,
            Self::F64 | Self::C128 | Self::Bool | Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::I64 => {
                f64::EPSILON
            }
        }
    }

    /// The values of an integer type.
    pub(crate) const fn integer_range(self) -> std::ops::RangeInclusive<i64> {
        match self {
            Self::Bool => 0..=1,
            Self::U8 => 0..=u8::MAX as i64,
            Self::I8 => i8::MIN as i64..=i8::MAX as i64,
            Self::I16 => i16::MIN as i64..=i16::MAX as i64,
            Self::I32 => i32::MIN as i64..=i32::MAX as i64,
            Self::I64 | Self::F16 | Self::BF16 | Self::F32 | Self::F64 | Self::C64 | Self::C128 => i64::MIN..=i64::MAX,
        }
    }

    /// The range in which it holds every integer.
    pub(crate) fn exact_integers(self) -> std::ops::RangeInclusive<i64> {
        let limit = (2.0 / self.epsilon()) as i64;
        if self.to_real().is_floating_point() { -limit..=limit } else { self.integer_range() }
    }

    /// Refuses a number that would wrap around in this dtype.
    #[track_caller]
    pub(crate) fn expect_holds(self, operation: &str, number: Scalar) {
        let range = self.integer_range();
        let holds = match number {
            Scalar::Float(value) => value.trunc() >= *range.start() as f64 && value < *range.end() as f64 + 1.0,
            _ => range.contains(&number.to()),
        };
        ensure!(
            holds || !self.is_integer(),
            Value,
            operation,
            "{self} holds only {range:?}, but got {number}; use a wider dtype"
        );
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
