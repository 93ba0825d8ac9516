//! Reading parameters, and taking care at the edges of a distribution's support.

use furnace_core::internal::{Dims, broadcast_shapes, ensure, expect_all, is_number, sizes};
use furnace_core::{DType, Ints, Tensor, where_};
use furnace_device::default_device;

/// `ln(2π) / 2`
pub(super) const HALF_LOG_TAU: f64 = 0.918_938_533_204_672_8;

/// Makes tensors or number leaves into floats of one shape, dtype and device.
#[track_caller]
pub(super) fn parameters<const N: usize>(name: &str, given: [Tensor; N]) -> [Tensor; N] {
    let tensors: Vec<&Tensor> = given.iter().filter(|x| !is_number(x)).collect();
    let device = tensors.first().map_or_else(default_device, |x| x.device());
    let floats = tensors.iter().map(|x| x.dtype()).filter(|dtype| dtype.is_floating_point());
    let dtype = floats.reduce(DType::promote).or(device.dtype()).unwrap_or(DType::F32);
    let mut shape = Dims::new();
    for x in &tensors {
        shape = broadcast_shapes(name, &shape, x.shape());
    }
    let convert = |x: &Tensor| if is_number(x) { device.with_dtype(dtype).zeros(()) + x } else { x.to(dtype) };
    given.each_ref().map(|x| convert(x).expand(&shape[..]))
}

/// Reads a parameter whose last dimension is the event's.
#[track_caller]
pub(super) fn vectors(name: &str, role: &str, x: &Tensor) -> Tensor {
    let shape = x.shape();
    ensure!(
        shape.last() > Some(&0),
        Shape,
        name,
        "`{role}` needs a last dimension that is not empty, but is {shape:?}"
    );
    let [x] = parameters(name, [x.clone()]);
    x
}

#[track_caller]
pub(super) fn expect_event(name: &str, value: &Tensor, size: usize) {
    let shape = value.shape();
    ensure!(
        shape.last() == Some(&size),
        Shape,
        name,
        "a value has {size} elements in its last dimension, but got {shape:?}"
    );
}

#[track_caller]
pub(super) fn expect_finite(name: &str, role: &str, x: &Tensor) {
    expect_all(&x.isfinite(), name, &format!("`{role}` must be finite"));
}

#[track_caller]
pub(super) fn expect_positive(name: &str, role: &str, x: &Tensor) {
    expect_all(&(x.gt(0) & x.isfinite()), name, &format!("`{role}` must be positive and finite"));
}

/// The shape of `shape` draws with this parameter.
#[track_caller]
pub(super) fn drawn_shape(shape: impl Ints, parameter: &Tensor) -> Vec<usize> {
    [&sizes("sample", shape)[..], parameter.shape()].concat()
}

/// Draws from the exponential distribution with rate 1.
#[track_caller]
pub(super) fn standard_exponential(like: &Tensor, shape: &[usize]) -> Tensor {
    -(-like.like().rand(shape)).log1p()
}

/// A function of `value` that is `fallback` where `outside` holds. There `f` sees `stand_in`, so that no derivative is NaN.
pub(super) fn guarded(
    value: &Tensor,
    outside: &Tensor,
    stand_in: f64,
    fallback: f64,
    f: impl FnOnce(&Tensor) -> Tensor,
) -> Tensor {
    f(&value.masked_fill(outside, stand_in)).masked_fill(outside, fallback)
}

/// The logarithm, with a derivative of 0 at 0.
pub(super) fn log_or_impossible(p: &Tensor) -> Tensor {
    guarded(p, &p.eq(0), 1.0, f64::NEG_INFINITY, Tensor::log)
}

/// `weight * log`, in which what has no weight adds nothing, even if it is infinite.
pub(super) fn weighted(weight: &Tensor, log: &Tensor) -> Tensor {
    weight * where_(&(weight.eq(0) & log.isinf()), 0, log)
}

/// Casts a positive draw so that rounding takes it neither to 0 nor, with `below_one`, to 1, where densities can be infinite.
pub(super) fn narrowed(x: &Tensor, dtype: DType, below_one: bool) -> Tensor {
    let (tiny, digits) = match dtype {
        DType::F64 => (f64::MIN_POSITIVE, 53),
        DType::F16 => (0.5f64.powi(14), 11),
        DType::BF16 => (f32::MIN_POSITIVE.into(), 8),
        _ => (f32::MIN_POSITIVE.into(), 24),
    };
    x.clamp(tiny, if below_one { 1.0 - 0.5f64.powi(digits) } else { f64::INFINITY }).to(dtype)
}
