//! What Furnace's own crates need from core. It is outside the compatibility promise.

use std::ops::RangeInclusive;

pub use crate::args::{at_least, broadcast_shapes, options, sizes};
pub use crate::backend::collectives::{Collectives, Communicator, fill_raw};
pub use crate::backend::fuser::{
    Across, Fuser, Instruction, Kernel, Load, MAX_ROW, Operands, Producer, Register, Runnable, Store,
};
pub use crate::backend::recorder::{Recorder, Recording, run_on_host};
pub use crate::control::trees::fori_loop_on;
pub use crate::dispatch::context::{chosen_device, with_chosen_device};
pub use crate::dispatch::{batches_of, is_tracing};
pub use crate::error::{OrRaise, ensure, fail};
pub use crate::layout::{Dims, MAX_RANK, merge_axes};
pub use crate::primitives::effect::{Effect, perform};
pub use crate::primitives::lstm::{lstm_sequence, lstm_step};
pub use crate::primitives::optimizer::{adam_step, sgd_step};
pub use crate::tensor::ownership::{own_buffer, variable_id};
pub use crate::tensor::sparse::{TouchedRows, is_sparse, is_unused, map_stored_values, stored_values, unused_like};
pub use crate::transforms::reverse::gradual::GradualBackward;
pub use crate::tree::definition::{flatten, matching_leaves};
pub use crate::tree::selector::{Matcher, first_paths, nested_selector};
pub use crate::tree::ties::{Share, Tie};
pub use crate::tree::visit::{Leaf, Saved, inspect, strip_path, update, update_from, update_unnamed};
pub use crate::tree::visit::{Plain, SavedValues, inspect_values};
use crate::{DType, Device, Int, Ints, Operand, Point, Scalar, Tensor};

/// Whole loops over tiny tensors, for a backend to run with one call.
pub mod routine {
    pub use crate::backend::routine::*;
}

/// The compiler's choice of what to recompute, for the tool that learns it.
pub mod tuning {
    pub use crate::compile::passes::recompute::candidates::Candidates;
    pub use crate::compile::passes::recompute::features::{FEATURES, Features};
    pub use crate::compile::passes::recompute::policy::Weights;
    pub use crate::compile::passes::recompute::{LEARNED_BY_DEFAULT, Rule};
    pub use crate::compile::study::{Launch, Study, Variant};
}

/// The value of an integer argument.
pub fn int(value: impl Int) -> i64 {
    value.to_i64()
}

/// The values of a list argument.
pub fn ints(values: impl Ints) -> Vec<i64> {
    values.to_list().to_vec()
}

/// A handle to the same device that has no dtype.
#[inline]
pub fn without_dtype(device: &Device) -> Device {
    device.without_dtype()
}

/// The tree that a point stands for.
pub fn point<T>(point: &impl Point<T>) -> T {
    point.to_tree()
}

/// A tensor as it is, or a number as a *number leaf*.
///
/// A number leaf is a `Tensor` without a buffer or a device. It is how a tree holds a counter or a hyperparameter that is saved,
/// and is a run-time input of compiled code. It takes part in elementwise operations, `item` reads it, and the public
/// methods of `Tree` pass it by. It must never be handed to a user.
pub fn operand(value: impl Operand) -> Tensor {
    value.into_operand().into_owned()
}

/// A leaf that is yet to be made. Loading gives it whatever tensor the file has, while other number leaves stay numbers.
pub const VACANT: Tensor = Tensor::VACANT;

/// Whether a leaf is [`VACANT`].
pub fn is_vacant(tensor: &Tensor) -> bool {
    tensor.is_vacant()
}

/// Whether a leaf is a number.
pub fn is_number(tensor: &Tensor) -> bool {
    tensor.is_number()
}

/// The value of a number leaf, or `None` for a real tensor. Inside `compile`, each new value costs a new trace.
pub fn as_number(tensor: &Tensor) -> Option<Scalar> {
    tensor.as_number()
}

/// A tensor as it is, or a number leaf as an `f64` tensor without dimensions, which may be handed to a user.
#[track_caller]
pub fn as_tensor(value: &Tensor, device: Device) -> Tensor {
    value.as_tensor(device.without_dtype(), DType::F64)
}

/// Whether a running transformation, or `requires_grad`, tracks the tensor.
pub fn is_tracked(tensor: &Tensor) -> bool {
    crate::transforms::without_finished(tensor).tracked().is_some()
}

/// A sparse gradient with all its zeros, or any other tensor as it is.
#[track_caller]
pub fn to_dense(gradient: &Tensor) -> Tensor {
    let mut dense = gradient.to_dense();
    dense.set_tie(Tie::of(gradient));
    dense
}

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

/// Whether `backward` could reach the tensor.
pub fn has_outermost(tensor: &Tensor) -> bool {
    tensor.has_outermost()
}

/// Cuts the graph of `requires_grad`, and of no other level. With `variable`, the result is a new variable.
pub fn with_outermost(tensor: &Tensor, variable: bool) -> Tensor {
    tensor.with_outermost(variable)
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
    let attention = crate::backend::Attention { scale: (query.size(-1).max(1) as f64).sqrt().recip(), causal };
    attention.weights(query, key, mask.unwrap_or(&Tensor::number(0))).cast(query.dtype())
}

/// The square root, with a derivative of 0 at 0.
#[track_caller]
pub fn sqrt_flat_at_zero(tensor: &Tensor) -> Tensor {
    tensor.sqrt_flat_at_zero()
}

/// Raises an error unless all the bools are true. Unlike `item`, it works inside every transformation.
#[track_caller]
pub fn expect_all(condition: &Tensor, operation: &str, requirement: &str) {
    condition.expect_all(operation, requirement);
}

/// Makes a contiguous tensor whose bytes `fill` writes. Bools must be written as 0 or 1.
#[track_caller]
pub fn from_bytes(device: &Device, dtype: DType, shape: &[usize], fill: impl FnOnce(&mut [u8])) -> Tensor {
    let layout = crate::backend::Layout::contiguous(shape);
    let len = layout.numel() * dtype.size();
    device.fill_host(dtype, layout, |bytes| fill(&mut bytes[..len]))
}

/// Lends the tensor's bytes in row-major order.
#[track_caller]
pub fn with_bytes<R>(tensor: &Tensor, read: impl FnOnce(&[u8]) -> R) -> R {
    tensor.read("save", tensor.dtype(), read)
}
