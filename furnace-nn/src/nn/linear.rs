//! The fully connected layer.

use furnace_core::internal::arguments::at_least;
use furnace_core::{Int, Tensor, Tree};

use super::parameter::{default_bound, switched, uniform};
use crate::Module;

/// Computes `x weightᵀ + bias` over the last dimension.
///
/// ```
/// use furnace::prelude::*;
///
/// assert_eq!(nn::Linear::new(4, 2).forward(&randn([5, 4])).shape(), [5, 2]);
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Linear {
    /// `[out_features, in_features]`
    pub weight: Tensor,
    /// `[out_features]`
    pub bias: Option<Tensor>,
}

impl Linear {
    /// Makes a layer whose weight and bias are uniform within `1 / sqrt(in_features)` of zero.
    #[track_caller]
    pub fn new(in_features: impl Int, out_features: impl Int) -> Linear {
        let inputs = at_least("Linear", "number of input features", 0, in_features);
        let outputs = at_least("Linear", "number of output features", 0, out_features);
        let bound = default_bound(inputs);
        Linear { weight: uniform(&[outputs, inputs], bound), bias: Some(uniform(&[outputs], bound)) }
    }

    /// Sets whether the layer has a bias. The default is `true`.
    #[must_use]
    pub fn bias(self, bias: bool) -> Linear {
        let bias = switched(self.bias, bias, || self.weight.like().zeros(self.weight.size(0)));
        Linear { bias, ..self }
    }
}

impl Module for Linear {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.linear(&self.weight, self.bias.as_ref())
    }
}
