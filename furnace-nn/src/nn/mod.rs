//! Layers, with PyTorch's names, defaults, initialisation and parameter layouts.
//!
//! Weights are drawn on the CPU and then moved to the default device, so one seed gives one model on every device.

mod linear;
mod parameter;

pub use linear::Linear;
