//! Fused primitives and careful formulas that layers and optimizers are made of.

use crate::backend::{Attention, Scale, SumOfSquares, Support};
use crate::dispatch::{Arg, apply, apply_all, unpack};
pub use crate::ops::special::stirling::is_seen_within;
pub use crate::ops::special::{incomplete_gamma, stirling};
pub use crate::primitives::lstm::{equal_parts, lstm_sequence, lstm_step};
pub use crate::primitives::optimizer::{adam_step, sgd_step};
use crate::{DType, Tensor};

/// The norm of all elements times `factor`, in `f64`. It is right also where the norm itself would overflow.
#[track_caller]
pub fn norm_times(tensor: &Tensor, order: f64, factor: f64) -> Tensor {
    tensor.norm_times(order, factor)
}

/// The joint Euclidean norm of tensors that have elements, in `f64`, if their device has one kernel for them all.
#[track_caller]
pub fn norm_at_once(tensors: &[Tensor]) -> Option<Tensor> {
    let (dtype, device) = (tensors.first()?.dtype(), tensors[0].device());
    let is_possible = dtype.accumulator() == DType::F32
        && tensors.iter().all(|tensor| (tensor.dtype(), tensor.device()) == (dtype, device))
        && device.backend().support(&SumOfSquares {}.into(), DType::F64) == Support::Kernel;
    is_possible.then(|| apply_all(&SumOfSquares {}, tensors)[0].sqrt_flat_at_zero())
}

/// Multiplies a dense gradient by an `f64` without dimensions, if its device has a kernel for that. It says whether it has.
#[track_caller]
pub fn scale_at_once(gradient: &mut Tensor, factor: &Tensor) -> bool {
    let scale = Scale { dtype: gradient.dtype() };
    let is_possible = gradient.device().backend().support(&scale.clone().into(), scale.dtype) == Support::Kernel
        && gradient.is_floating_point()
        && !super::gradients::is_sparse(gradient)
        && !gradient.is_unused();
    if is_possible {
        let factor = factor.to(gradient.device());
        [*gradient] = unpack(apply(&scale, &mut [Arg::Spare(gradient), Arg::Kept(&factor)]));
    }
    is_possible
}

/// The weights of attention, for queries and keys `[.., length, size]`. A query that sees no key gets zeros.
#[track_caller]
pub fn attention_weights(query: &Tensor, key: &Tensor, mask: Option<&Tensor>, causal: bool) -> Tensor {
    let attention = Attention::new((query.size(-1).max(1) as f64).sqrt().recip(), causal);
    attention.weights(query, key, mask.unwrap_or(&Tensor::number(0))).cast(query.dtype())
}

/// The square root, with a derivative of 0 at 0.
#[track_caller]
pub fn sqrt_flat_at_zero(tensor: &Tensor) -> Tensor {
    tensor.sqrt_flat_at_zero()
}
