//! `requires_grad` variables, which optimizers and loads replace or update in place.

use crate::Tensor;
pub use crate::tensor::ownership::{had_gradient_in_parts, own_buffer, variable_id};

/// Whether `backward` could reach the tensor.
pub fn has_outermost(tensor: &Tensor) -> bool {
    tensor.has_outermost()
}

/// Cuts the graph of `requires_grad`, and of no other level. With `variable`, the result is a new variable.
pub fn with_outermost(tensor: &Tensor, variable: bool) -> Tensor {
    tensor.with_outermost(variable)
}
