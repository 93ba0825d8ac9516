//! The trait of layers and models that map one tensor to another.

use furnace_core::{Frozen, Tensor};

/// A function from a tensor to a tensor that has state of its own: a layer, or a whole model.
///
/// A model is a plain struct. Derive `Tree` for it as well, and its gradient has the same type.
pub trait Module {
    /// Applies the module.
    fn forward(&self, x: &Tensor) -> Tensor;
}

macro_rules! forward_module {
    ($($wrapper:ty $(: ?$sized:ident)?),*) => {$(
        impl<M: Module $(+ ?$sized)?> Module for $wrapper {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                M::forward(self, x)
            }
        }
    )*};
}
forward_module!(&M: ?Sized, Box<M>: ?Sized, Frozen<M>);
