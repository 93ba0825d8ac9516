//! The models of sequences, with a batch for each.

use furnace::prelude::*;

pub fn lstm_problem(batch: usize, length: usize) -> (nn::Sequential, (Tensor, Tensor)) {
    let model = nn::Sequential::new().layer(nn::Lstm::new(64, 128)).layer(nn::Linear::new(128, 64));
    (model, (randn([length, batch, 64]), randint(0..64, [length * batch])))
}

#[derive(Clone, Tree)]
struct CausalBlock(nn::TransformerEncoderLayer);

impl Module for CausalBlock {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.0.forward_with(x, &nn::AttentionMasks::new().is_causal(true))
    }
}

pub fn gpt_problem(batch: usize, length: usize) -> (nn::Sequential, (Tensor, Tensor)) {
    let block = |model: nn::Sequential, _| {
        let layer = nn::TransformerEncoderLayer::new(128, 4).dim_feedforward(512).activation(nn::Activation::Gelu);
        model.layer(CausalBlock(layer.dropout(0.0).norm_first(true).batch_first(true)))
    };
    let body = (0..4).fold(nn::Sequential::new().layer(nn::Embedding::new(256, 128)), block);
    let model = body.layer(nn::LayerNorm::new(128)).layer(nn::Linear::new(128, 256));
    (model, (randint(0..256, [batch, length]), randint(0..256, [batch * length])))
}
