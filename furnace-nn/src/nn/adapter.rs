//! The low-rank change that LoRA adds to one `Linear`.

use furnace_core::internal::arguments::{at_least, options};
use furnace_core::{DType, Int, Tensor, Tree};

use super::dropout::Dropout;
use super::parameter::{default_bound, probability};
use crate::Module;

options! {
    /// Options of [`add`](super::lora::add).
    LoraOptions {
        /// The inner size of the two matrices. The default is 8.
        rank: usize = 8, |rank: impl Int| at_least("lora", "rank", 1, rank);
        /// An adapter's result is multiplied by this over the rank. The default is 8.
        alpha: f64 = 8.0, |alpha: f64| alpha;
        /// The probability of dropping each of an adapter's inputs in training. The default is 0.
        dropout: f64 = 0.0, |p: f64| probability("lora", p);
    }
}

#[derive(Clone, Debug, Tree)]
pub(super) struct Adapter {
    /// `[rank, in_features]`
    #[tree(rename = "lora_A.weight")]
    pub(super) down: Tensor,
    /// `[out_features, rank]`
    #[tree(rename = "lora_B.weight")]
    pub(super) up: Tensor,
    pub(super) dropout: Dropout,
    /// It is a plain value, so that a checkpoint of the whole model has it.
    alpha: f64,
}

impl Adapter {
    /// One that changes nothing yet.
    #[track_caller]
    pub(super) fn new(weight: &Tensor, options: &LoraOptions) -> Adapter {
        let (outputs, inputs) = (weight.size(0), weight.size(1));
        let device = weight.device().with_dtype(if weight.dtype() == DType::F64 { DType::F64 } else { DType::F32 });
        let down = (furnace_device::cpu().rand([options.rank, inputs]) * 2.0 - 1.0) * default_bound(inputs);
        let (up, dropout) = (device.zeros([outputs, options.rank]), Dropout::new(options.dropout));
        Adapter { down: down.to(device), up, dropout, alpha: options.alpha }
    }

    pub(super) fn scale(&self) -> f64 {
        self.alpha / self.down.size(0) as f64
    }

    pub(super) fn options(&self) -> LoraOptions {
        LoraOptions { rank: self.down.size(0), alpha: self.alpha, dropout: self.dropout.p }
    }

    /// Adds to the `result` that the layer's weight gives for `x`.
    #[track_caller]
    pub(super) fn adapt(&self, x: &Tensor, result: Tensor) -> Tensor {
        let (dtype, thin) = (result.dtype(), self.dropout.forward(x).linear(&self.down, None) * self.scale());
        (result + thin.linear(&self.up, None)).to(dtype)
    }
}

pub(super) fn is_adapter(path: &str) -> bool {
    path.ends_with("lora_A.weight") || path.ends_with("lora_B.weight")
}
