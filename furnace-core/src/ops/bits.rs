//! Elementwise operations on the parts of a number: its bits, its sign and its fraction.

use super::shortcut;
use crate::backend::Elementwise as E;
use crate::error::ensure;
use crate::promotion::result_type;
use crate::{DType, Operand, Tensor, where_};

impl Tensor {
    /// Shifts integers left, and drops the bits that leave. An amount that is negative, or not below the width, shifts all out.
    #[track_caller]
    pub fn bitwise_left_shift(&self, other: impl Operand) -> Tensor {
        self.shifted(E::ShiftLeft, &other.into_operand())
    }

    /// Shifts integers right, keeping their sign. An amount that is negative, or not below the width, shifts all bits out.
    #[track_caller]
    pub fn bitwise_right_shift(&self, other: impl Operand) -> Tensor {
        self.shifted(E::ShiftRight, &other.into_operand())
    }

    #[track_caller]
    fn shifted(&self, function: E, amount: &Tensor) -> Tensor {
        let dtype = result_type([self, amount]);
        ensure!(dtype.is_integer(), DType, function.name(), "needs integers, but got {dtype}");
        // A large number must not wrap around to a small one in a narrow dtype.
        let amount = if amount.is_number() { &Tensor::number(amount.item_as::<i64>().clamp(-1, 64)) } else { amount };
        shortcut::elementwise(function, &[self, amount], &|| {
            let amount = amount.as_tensor(self.device(), DType::I64).cast(DType::I64);
            let amount = amount.minimum(64).masked_fill(&amount.lt(0), 64);
            // An `i64` cannot hold 2⁶³, so the shift is made in two halves.
            let half = amount.trunc_divide(2);
            let [first, second] = [&half, &(&amount - &half)].map(|bits| bits.like().full((), 2).pow(bits));
            let x = self.cast(dtype).cast(DType::I64);
            if function == E::ShiftLeft { x * first * second } else { x.floor_divide(first).floor_divide(second) }
                .cast(dtype)
        })
    }

    /// Gives the magnitude of each element with the sign of `other`, in which -0 is negative and NaN is not.
    #[track_caller]
    pub fn copysign(&self, other: impl Operand) -> Tensor {
        let other: &Tensor = &other.into_operand();
        shortcut::elementwise(E::CopySign, &[self, other], &|| {
            let signs = other.as_tensor(self.device(), DType::F64).detach().widened();
            let magnitude = self.cast(result_type([self, other]).or_float()).expect_float("copysign").abs();
            where_(&(signs.lt(0) | signs.reciprocal().lt(0)), -&magnitude, magnitude)
        })
    }

    /// Computes `x - trunc(x)`, the part after the point.
    #[track_caller]
    pub fn frac(&self) -> Tensor {
        shortcut::elementwise(E::Frac, &[self.expect_float("frac")], &|| self - self.trunc())
    }

    /// The tensor with `value` for each NaN.
    #[track_caller]
    pub(super) fn nan_replaced(&self, value: f64) -> Tensor {
        if !self.dtype().to_real().is_floating_point() {
            return self.unchanged();
        }
        let operands = [self, &Tensor::number(value), &Tensor::number(f64::INFINITY)];
        shortcut::elementwise(E::ReplaceNan, &operands, &|| where_(&self.isnan(), value, self))
    }
}
