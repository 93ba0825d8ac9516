//! Making a layer's tensors, and checking its options.

use furnace_core::internal::arguments::{at_least, ints};
use furnace_core::internal::errors::ensure;
use furnace_core::{Ints, Tensor};
use furnace_device::{cpu, default_device};

/// Draws on the CPU, uniformly between `-bound` and `bound`, and moves the result to the default device.
#[track_caller]
pub(super) fn uniform(shape: &[usize], bound: f64) -> Tensor {
    (cpu().rand(shape) * (2.0 * bound) - bound).to(default_device())
}

/// Draws on the CPU, normally about zero, and moves the result to the default device.
#[track_caller]
pub(super) fn normal(shape: &[usize], std: f64) -> Tensor {
    (cpu().randn(shape) * std).to(default_device())
}

/// The bound of PyTorch's default initialisation, for a layer in which each output has `fan_in` inputs.
pub(super) fn default_bound(fan_in: usize) -> f64 {
    if fan_in == 0 { 0.0 } else { (fan_in as f64).sqrt().recip() }
}

/// An optional tensor after it is switched on or off. One that is there already is kept.
pub(super) fn switched(tensor: Option<Tensor>, on: bool, make: impl FnOnce() -> Tensor) -> Option<Tensor> {
    on.then(|| tensor.unwrap_or_else(make))
}

/// Reads one size, or one for each of `dims` spatial dimensions.
#[track_caller]
pub(crate) fn per_dimension(layer: &str, role: &str, least: usize, dims: usize, sizes: impl Ints) -> Vec<usize> {
    let sizes = ints(sizes);
    ensure!(sizes.len() == 1 || sizes.len() == dims, Value, layer, "the {role} {sizes:?} needs 1 or {dims} numbers");
    let mut checked = Vec::with_capacity(dims);
    for dim in 0..dims {
        checked.push(at_least(layer, role, least, sizes[dim % sizes.len()]));
    }
    checked
}

#[track_caller]
pub(super) fn probability(layer: &str, p: f64) -> f64 {
    ensure!((0.0..=1.0).contains(&p), Value, layer, "the dropout probability must lie between 0 and 1, but is {p}");
    p
}

/// Declares builder methods that each replace the field of the same name.
macro_rules! setters {
    ($($(#[doc = $doc:literal])+ $field:ident: $type:ty;)*) => {$(
        $(#[doc = $doc])+
        #[must_use]
        pub fn $field(mut self, $field: $type) -> Self {
            self.$field = $field;
            self
        }
    )*};
}
pub(super) use setters;
