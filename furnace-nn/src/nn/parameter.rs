//! Making a layer's tensors, and checking its options.

use std::cell::Cell;

use furnace_core::internal::arguments::{at_least, ints};
use furnace_core::internal::errors::ensure;
use furnace_core::{Ints, Tensor};
use furnace_device::{cpu, default_device};

thread_local!(static SKIPS_DRAWS: Cell<bool> = const { Cell::new(false) });

/// Makes a model whose weights are to be loaded, without the time and the memory that drawing them takes.
///
/// Each weight that `make` would draw on this thread is NaN instead, and takes no memory. That lasts through `to`,
/// `cast_floats` and [`quantize`](super::quantize), which so choose the form that the weights are loaded in.
///
/// ```
/// use furnace::prelude::*;
///
/// let layer = nn::without_init(|| nn::Linear::new(1 << 20, 1 << 20)).cast_floats(DType::BF16);
/// assert!(layer.weight.i((7, 7)).item().is_nan());
/// ```
pub fn without_init<T>(make: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            SKIPS_DRAWS.set(self.0);
        }
    }
    let _restore = Restore(SKIPS_DRAWS.replace(true));
    make()
}

/// What stands for a weight inside [`without_init`].
#[track_caller]
fn undrawn(shape: &[usize]) -> Option<Tensor> {
    if SKIPS_DRAWS.get() { Some(cpu().tensor(f32::NAN).to(default_device()).expand(shape)) } else { None }
}

/// Draws on the CPU, uniformly between `-bound` and `bound`, and moves the result to the default device.
#[track_caller]
pub(super) fn uniform(shape: &[usize], bound: f64) -> Tensor {
    if let Some(weight) = undrawn(shape) {
        return weight;
    }
    (cpu().rand(shape) * (2.0 * bound) - bound).to(default_device())
}

/// Draws on the CPU, normally about zero, and moves the result to the default device.
#[track_caller]
pub(super) fn normal(shape: &[usize], std: f64) -> Tensor {
    if let Some(weight) = undrawn(shape) {
        return weight;
    }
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
