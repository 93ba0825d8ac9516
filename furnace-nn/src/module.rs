//! The trait of layers and models that map one tensor to another.

use furnace_core::Tensor;

/// A function from a tensor to a tensor that has state of its own: a layer, or a whole model.
///
/// A model is a plain struct. Derive `Tree` for it as well, and its gradient has the same type.
pub trait Module {
    /// Applies the module.
    fn forward(&self, x: &Tensor) -> Tensor;
}
