//! Activations as values, for the layers that take one as an option.

use furnace_core::{Tensor, Tree};

use crate::Module;

/// A function without weights, as an option of a layer or as a layer of its own.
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
    /// [`Tensor::relu6`]
    Relu6,
    /// [`Tensor::hardtanh`], between these bounds
    Hardtanh(#[tree(static)] f64, #[tree(static)] f64),
    /// [`Tensor::hardsigmoid`]
    Hardsigmoid,
    /// [`Tensor::hardswish`]
    Hardswish,
    /// [`Tensor::mish`]
    Mish,
    /// [`Tensor::selu`]
    Selu,
    /// [`Tensor::celu`], with this `alpha`
    Celu(#[tree(static)] f64),
    /// [`Tensor::softsign`]
    Softsign,
    /// [`Tensor::logsigmoid`]
    LogSigmoid,
    /// [`Tensor::glu`], along this dimension
    Glu(#[tree(static)] i64),
    /// [`Tensor::softmax`], along this dimension
    Softmax(#[tree(static)] i64),
    /// [`Tensor::log_softmax`], along this dimension
    LogSoftmax(#[tree(static)] i64),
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
            Activation::Relu6 => x.relu6(),
            Activation::Hardtanh(low, high) => x.hardtanh(low, high),
            Activation::Hardsigmoid => x.hardsigmoid(),
            Activation::Hardswish => x.hardswish(),
            Activation::Mish => x.mish(),
            Activation::Selu => x.selu(),
            Activation::Celu(alpha) => x.celu(alpha),
            Activation::Softsign => x.softsign(),
            Activation::LogSigmoid => x.logsigmoid(),
            Activation::Glu(dim) => x.glu(dim),
            Activation::Softmax(dim) => x.softmax(dim),
            Activation::LogSoftmax(dim) => x.log_softmax(dim),
        }
    }
}
