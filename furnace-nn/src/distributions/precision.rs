//! The dtypes that formulas are computed in, and the way back to the dtype of their results.

use std::ops::RangeInclusive;

use furnace_core::{DType, Tensor};

use super::parameter::Parameter;
use crate::float_limits::FloatLimits;

/// Sizes whose first few powers, which derivatives pass through, are far from the ends of the range of `f32`.
pub(super) const ORDINARY: RangeInclusive<f64> = 1e-9..=1e9;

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

/// Casts draws so that none overflows.
pub(super) fn finite_draws(draws: &Tensor, dtype: DType) -> Tensor {
    let largest = FloatLimits::of(dtype).largest;
    draws.clamp(-largest, largest).to(dtype)
}

/// Casts positive draws so that none overflows or becomes 0, where a density can be infinite or 0.
pub(super) fn positive_draws(draws: &Tensor, dtype: DType) -> Tensor {
    draws.clamp(least_draw(dtype), FloatLimits::of(dtype).largest).to(dtype)
}

/// Casts shares so that none becomes 0 or 1.
pub(super) fn share_draws(draws: &Tensor, dtype: DType) -> Tensor {
    draws.clamp(least_draw(dtype), 1.0 - FloatLimits::of(dtype).epsilon / 2.0).to(dtype)
}

/// Only in `f16` does much of a distribution lie among the subnormal numbers.
fn least_draw(dtype: DType) -> f64 {
    let limits = FloatLimits::of(dtype);
    if dtype == DType::F16 { limits.smallest } else { limits.least_normal }
}
