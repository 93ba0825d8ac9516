//! The fully connected layer.

use furnace_core::internal::arguments::at_least;
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{Int, Tensor, Tree};

use super::adapter::Adapter;
use super::parameter::{default_bound, switched, uniform};
use crate::Module;

/// Computes `x weightᵀ + bias` over the last dimension.
///
/// ```
/// use furnace::prelude::*;
///
/// assert_eq!(nn::Linear::new(4, 2).forward(&randn([5, 4])).shape(), [5, 2]);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Linear {
    /// `[out_features, in_features]`
    pub weight: Tensor,
    /// `[out_features]`
    pub bias: Option<Tensor>,
    pub(super) adapter: Option<Box<Adapter>>,
}

impl Linear {
    /// Makes a layer whose weight and bias are uniform within `1 / sqrt(in_features)` of zero.
    #[track_caller]
    pub fn new(in_features: impl Int, out_features: impl Int) -> Linear {
        let inputs = at_least("Linear", "number of input features", 0, in_features);
        let outputs = at_least("Linear", "number of output features", 0, out_features);
        let bound = default_bound(inputs);
        Linear { weight: uniform(&[outputs, inputs], bound), bias: Some(uniform(&[outputs], bound)), adapter: None }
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
        let result = x.linear(&self.weight, self.bias.as_ref());
        match &self.adapter {
            Some(adapter) => adapter.adapt(x, result),
            None => result,
        }
    }
}

/// As the derived one, except that the layer shows itself to a visitor. That is how [`lora`](super::lora) finds it.
impl Tree for Linear {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.field("weight", &self.weight);
        visitor.field("bias", &self.bias);
        self.adapter.iter().for_each(|adapter| adapter.visit(visitor));
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        visitor.layer(self);
        visitor.field("weight", &mut self.weight);
        visitor.field("bias", &mut self.bias);
        self.adapter.iter_mut().for_each(|adapter| adapter.visit_mut(visitor));
    }

    fn mirror(&self) -> Linear {
        self.clone()
    }

    fn same_structure(&self, other: &Linear) -> bool {
        self.bias.same_structure(&other.bias) && self.adapter.same_structure(&other.adapter)
    }
}
