//! Fused primitives and careful formulas that layers and optimizers are made of.

use std::ops::RangeInclusive;

use crate::backend::{Attention, Scale, SumOfSquares, Support};
use crate::dispatch::{Arg, apply, apply_all, unpack};
use crate::error::ensure;
pub use crate::ops::special::{incomplete_gamma, stirling};
pub use crate::primitives::lstm::{lstm_sequence, lstm_step};
pub use crate::primitives::optimizer::{adam_step, sgd_step};
use crate::{DType, Tensor};

/// Whether all elements can be seen to lie in a range, without waiting for a device or a later call.
///
/// A formula uses this to skip a careful form that the values do not need. If it is false, nothing is known.
pub fn is_seen_within(tensor: &Tensor, range: RangeInclusive<f64>) -> bool {
    let (least, greatest) = range.into_inner();
    tensor.is_seen_to(|x| (x >= least) & (x <= greatest))
}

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

/// Cuts a dimension into exactly `N` equal parts. It is for packed weights, which a user may have replaced.
#[track_caller]
pub fn equal_parts<const N: usize>(operation: &str, packed: &Tensor, dim: i64) -> [Tensor; N] {
    let (shape, size) = (packed.shape(), packed.size(dim));
    ensure!(
        size.is_multiple_of(N),
        Shape,
        operation,
        "{shape:?} does not divide into {N} parts; check the weights' shapes"
    );
    packed.split_with_sizes(&[size / N; N][..], dim).try_into().expect("there is a part for each size")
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
