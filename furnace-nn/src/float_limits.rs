//! The range and the precision of the float types.

use furnace_core::{DType, bf16, f16};

pub(crate) struct FloatLimits {
    /// The least positive value, which is subnormal.
    pub(crate) smallest: f64,
    pub(crate) least_normal: f64,
    pub(crate) largest: f64,
    /// The distance from 1 to the next value.
    pub(crate) epsilon: f64,
}

impl FloatLimits {
    /// Any other dtype gets those of `f64`.
    pub(crate) fn of(dtype: DType) -> FloatLimits {
        let (least_normal, largest, epsilon): (f64, f64, f64) = match dtype {
            DType::F16 => (f16::MIN_POSITIVE.into(), f16::MAX.into(), f16::EPSILON.into()),
            DType::BF16 => (bf16::MIN_POSITIVE.into(), bf16::MAX.into(), bf16::EPSILON.into()),
            DType::F32 => (f32::MIN_POSITIVE.into(), f32::MAX.into(), f32::EPSILON.into()),
            _ => (f64::MIN_POSITIVE, f64::MAX, f64::EPSILON),
        };
        FloatLimits { smallest: least_normal * epsilon, least_normal, largest, epsilon }
    }
}
