//! The dtypes that formulas are computed in, and the way back to the dtype of their results.

use furnace_core::{DType, Tensor, bf16, f16};

use super::parameter::Parameter;

/// What a formula reads: a parameter or a value.
pub(super) trait Input {
    fn tensor(&self) -> &Tensor;

    #[track_caller]
    fn cast(&self, dtype: DType) -> Tensor {
        self.tensor().to(dtype)
    }
}

impl Input for Tensor {
    fn tensor(&self) -> &Tensor {
        self
    }
}

impl Input for Parameter {
    fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    fn cast(&self, dtype: DType) -> Tensor {
        Parameter::cast(self, dtype)
    }
}

/// The dtype of a formula's result. As in arithmetic, floats with dimensions outrank those without.
pub(super) fn result_dtype(inputs: &[&dyn Input]) -> DType {
    let floats = || inputs.iter().map(|input| input.tensor()).filter(|x| x.is_floating_point());
    let with_dimensions = floats().filter(|x| x.ndim() > 0).map(Tensor::dtype).reduce(DType::promote);
    let dtype = with_dimensions.or_else(|| floats().map(Tensor::dtype).reduce(DType::promote));
    let dtype = dtype.expect("parameters are floats");
    if dtype == dtype.accumulator() {
        return dtype;
    }
    // Inside `autocast`, the results stay in `f32`, as those of `exp` do.
    inputs[0].tensor().device().with_dtype(dtype).zeros([0]).exp().dtype()
}

/// The inputs in at least `f32`, and the dtype of the result.
#[track_caller]
pub(super) fn widened<const N: usize>(inputs: [&dyn Input; N]) -> ([Tensor; N], DType) {
    let dtype = result_dtype(&inputs);
    (inputs.map(|input| input.cast(dtype.accumulator())), dtype)
}

/// The inputs in `f64`, and the dtype of the result.
#[track_caller]
pub(super) fn in_f64<const N: usize>(inputs: [&dyn Input; N]) -> ([Tensor; N], DType) {
    (inputs.map(|input| input.cast(DType::F64)), result_dtype(&inputs))
}

/// Widened inputs in `f64`, where their products are exact and cannot overflow.
///
/// Casting the inputs themselves a second time would add the two parts of their gradients in 16 bits.
pub(super) fn exactly<const N: usize>(widened: [&Tensor; N]) -> [Tensor; N] {
    widened.map(|x| x.to(DType::F64))
}

/// `value` in a dtype that holds the parameter too, even if that has no dimensions.
#[track_caller]
pub(super) fn promoted(value: &Tensor, parameter: &Tensor) -> Tensor {
    value.to(value.dtype().promote(parameter.dtype()))
}

/// The range and the precision of a float type.
pub(super) struct Limits {
    /// The least positive value, which is subnormal.
    pub(super) smallest: f64,
    pub(super) largest: f64,
    /// The distance from 1 to the next value.
    pub(super) epsilon: f64,
    /// The least that a positive draw may be. Only in `f16` does much of a distribution lie among the subnormals.
    least_draw: f64,
}

impl Limits {
    pub(super) fn of(dtype: DType) -> Limits {
        let (least_normal, largest, epsilon): (f64, f64, f64) = match dtype {
            DType::F16 => (f16::MIN_POSITIVE.into(), f16::MAX.into(), f16::EPSILON.into()),
            DType::BF16 => (bf16::MIN_POSITIVE.into(), bf16::MAX.into(), bf16::EPSILON.into()),
            DType::F32 => (f32::MIN_POSITIVE.into(), f32::MAX.into(), f32::EPSILON.into()),
            _ => (f64::MIN_POSITIVE, f64::MAX, f64::EPSILON),
        };
        let smallest = least_normal * epsilon;
        Limits { smallest, largest, epsilon, least_draw: if dtype == DType::F16 { smallest } else { least_normal } }
    }
}

/// Casts draws so that none overflows.
pub(super) fn finite_draws(draws: &Tensor, dtype: DType) -> Tensor {
    let Limits { largest, .. } = Limits::of(dtype);
    draws.clamp(-largest, largest).to(dtype)
}

/// Casts positive draws so that none overflows or becomes 0, where a density can be infinite or 0.
pub(super) fn positive_draws(draws: &Tensor, dtype: DType) -> Tensor {
    let Limits { least_draw, largest, .. } = Limits::of(dtype);
    draws.clamp(least_draw, largest).to(dtype)
}

/// Casts shares so that none becomes 0 or 1.
pub(super) fn share_draws(draws: &Tensor, dtype: DType) -> Tensor {
    let Limits { least_draw, epsilon, .. } = Limits::of(dtype);
    draws.clamp(least_draw, 1.0 - epsilon / 2.0).to(dtype)
}
