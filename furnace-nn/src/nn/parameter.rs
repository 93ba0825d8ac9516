//! Making a layer's tensors.

use furnace_core::Tensor;
use furnace_device::{cpu, default_device};

/// Draws on the CPU, uniformly between `-bound` and `bound`, and moves the result to the default device.
#[track_caller]
pub(super) fn uniform(shape: &[usize], bound: f64) -> Tensor {
    (cpu().rand(shape) * (2.0 * bound) - bound).to(default_device())
}

/// The bound of PyTorch's default initialisation, for a layer in which each output has `fan_in` inputs.
pub(super) fn default_bound(fan_in: usize) -> f64 {
    if fan_in == 0 { 0.0 } else { (fan_in as f64).sqrt().recip() }
}
