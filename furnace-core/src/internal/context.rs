//! What the running transformations and traces mean for code above the operations.

use crate::Tensor;
pub use crate::control::trees::fori_loop_on;
pub use crate::dispatch::context::{chosen_device, with_chosen_device};
pub use crate::dispatch::{batches_of, is_tracing};
pub use crate::primitives::effect::{Effect, perform};

/// Whether a running transformation, or `requires_grad`, tracks the tensor.
pub fn is_tracked(tensor: &Tensor) -> bool {
    crate::dispatch::without_finished(tensor).tracked().is_some()
}
