//! Activations as values, for the layers that take one as an option.

use furnace_core::{Tensor, Tree};

use crate::Module;

/// An elementwise function, as an option of a layer or as a layer of its own.
#[derive(Clone, Copy, Debug, PartialEq, Tree)]
#[non_exhaustive]
pub enum Activation {
    /// [`Tensor::relu`]
    Relu,
    /// [`Tensor::gelu`]
    Gelu,
    /// [`Tensor::gelu_tanh`]
    GeluTanh,
    /// [`Tensor::leaky_relu`], with this slope
    LeakyRelu(#[tree(static)] f64),
    /// [`Tensor::elu`], with this `alpha`
    Elu(#[tree(static)] f64),
    /// [`Tensor::softplus`]
    Softplus,
    /// [`Tensor::silu`]
    Silu,
    /// [`Tensor::sigmoid`]
    Sigmoid,
    /// [`Tensor::tanh`]
    Tanh,
}

impl Module for Activation {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        match *self {
            Activation::Relu => x.relu(),
            Activation::Gelu => x.gelu(),
            Activation::GeluTanh => x.gelu_tanh(),
            Activation::LeakyRelu(slope) => x.leaky_relu(slope),
            Activation::Elu(alpha) => x.elu(alpha),
            Activation::Softplus => x.softplus(),
            Activation::Silu => x.silu(),
            Activation::Sigmoid => x.sigmoid(),
            Activation::Tanh => x.tanh(),
        }
    }
}
