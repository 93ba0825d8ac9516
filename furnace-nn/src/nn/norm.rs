//! Normalisation within each example.

use furnace_core::internal::arguments::{at_least, sizes};
use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Int, Ints, Tensor, Tree};
use furnace_device::{ones, zeros};

use super::parameter::{setters, switched};
use crate::Module;

/// Gives the last dimensions mean 0 and variance 1, then scales and shifts them.
#[derive(Clone, Debug, Tree)]
pub struct LayerNorm {
    /// `normalized_shape`
    pub weight: Option<Tensor>,
    /// `normalized_shape`
    pub bias: Option<Tensor>,
    #[tree(static)]
    shape: Vec<usize>,
    #[tree(static)]
    eps: f64,
}

impl LayerNorm {
    /// Makes a layer over last dimensions of these sizes, with a weight of ones and a bias of zeros.
    #[track_caller]
    pub fn new(normalized_shape: impl Ints) -> LayerNorm {
        let shape = sizes("LayerNorm", normalized_shape).to_vec();
        LayerNorm { weight: Some(ones(&shape)), bias: Some(zeros(&shape)), shape, eps: 1e-5 }
    }

    setters! {
        /// Sets what is added to the variance. The default is 1e-5.
        eps: f64;
    }

    /// Sets whether the layer has a weight. Without one it has no bias either. The default is `true`.
    #[must_use]
    pub fn elementwise_affine(self, affine: bool) -> LayerNorm {
        let weight = switched(self.weight, affine, || ones(&self.shape));
        LayerNorm { weight, bias: self.bias.filter(|_| affine), ..self }
    }

    /// Sets whether a layer with a weight also has a bias. The default is `true`.
    #[must_use]
    pub fn bias(self, bias: bool) -> LayerNorm {
        LayerNorm { bias: switched(self.bias, bias && self.weight.is_some(), || zeros(&self.shape)), ..self }
    }
}

impl Module for LayerNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.layer_norm(&self.shape, self.weight.as_ref(), self.bias.as_ref(), self.eps)
    }
}

/// Divides the last dimensions by their root mean square, then scales them.
#[derive(Clone, Debug, Tree)]
pub struct RmsNorm {
    /// `normalized_shape`
    pub weight: Option<Tensor>,
    #[tree(static)]
    shape: Vec<usize>,
    #[tree(static)]
    eps: Option<f64>,
}

impl RmsNorm {
    /// Makes a layer over last dimensions of these sizes, with a weight of ones.
    #[track_caller]
    pub fn new(normalized_shape: impl Ints) -> RmsNorm {
        let shape = sizes("RmsNorm", normalized_shape).to_vec();
        RmsNorm { weight: Some(ones(&shape)), shape, eps: None }
    }

    /// Sets what is added to the mean square. The default is the machine epsilon of `f64` for that type, else of `f32`.
    #[must_use]
    pub fn eps(self, eps: f64) -> RmsNorm {
        RmsNorm { eps: Some(eps), ..self }
    }

    /// Sets whether the layer has a weight. The default is `true`.
    #[must_use]
    pub fn elementwise_affine(self, affine: bool) -> RmsNorm {
        RmsNorm { weight: switched(self.weight, affine, || ones(&self.shape)), ..self }
    }
}

impl Module for RmsNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let epsilon = if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        x.rms_norm(&self.shape, self.weight.as_ref(), self.eps.unwrap_or(epsilon))
    }
}

/// Normalises each group of channels of each example in `[batch, channels, ..]`, then scales and shifts each channel.
#[derive(Clone, Debug, Tree)]
pub struct GroupNorm {
    /// `[num_channels]`
    pub weight: Option<Tensor>,
    /// `[num_channels]`
    pub bias: Option<Tensor>,
    #[tree(static)]
    groups: usize,
    #[tree(static)]
    channels: usize,
    #[tree(static)]
    eps: f64,
}

impl GroupNorm {
    /// Makes a layer with a weight of ones and a bias of zeros.
    #[track_caller]
    pub fn new(num_groups: impl Int, num_channels: impl Int) -> GroupNorm {
        let groups = at_least("GroupNorm", "number of groups", 1, num_groups);
        let channels = at_least("GroupNorm", "number of channels", 0, num_channels);
        ensure!(
            channels.is_multiple_of(groups),
            Value,
            "GroupNorm",
            "{groups} groups do not divide {channels} channels"
        );
        GroupNorm { weight: Some(ones(channels)), bias: Some(zeros(channels)), groups, channels, eps: 1e-5 }
    }

    setters! {
        /// Sets what is added to the variance. The default is 1e-5.
        eps: f64;
    }

    /// Sets whether the layer has a weight and a bias. The default is `true`.
    #[must_use]
    pub fn affine(self, affine: bool) -> GroupNorm {
        let weight = switched(self.weight, affine, || ones(self.channels));
        GroupNorm { weight, bias: switched(self.bias, affine, || zeros(self.channels)), ..self }
    }
}

impl Module for GroupNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.group_norm(self.groups, self.weight.as_ref(), self.bias.as_ref(), self.eps)
    }
}
