//! BERT (Devlin and others, 2018) as a sentence encoder, without dropout. Paths are those of Hugging Face's files.

use furnace::io::LoadOptions;
use furnace::prelude::*;

use super::heads::{join_heads, split_heads};
use super::hub::Source;

pub const NAME: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// The end of each half of a layer: project, add the half's input, and normalise.
#[derive(Clone, Tree)]
struct Output {
    dense: nn::Linear,
    #[tree(rename = "LayerNorm")]
    norm: nn::LayerNorm,
}

impl Output {
    fn forward(&self, x: &Tensor, input: &Tensor) -> Tensor {
        self.norm.forward(&(self.dense.forward(x) + input))
    }
}

#[derive(Clone, Tree)]
struct Layer {
    #[tree(rename = "attention.self.query")]
    query: nn::Linear,
    #[tree(rename = "attention.self.key")]
    key: nn::Linear,
    #[tree(rename = "attention.self.value")]
    value: nn::Linear,
    #[tree(rename = "attention.output")]
    attention_output: Output,
    #[tree(rename = "intermediate.dense")]
    widen: nn::Linear,
    output: Output,
    #[tree(static)]
    heads: usize,
}

impl Layer {
    fn forward(&self, x: &Tensor, visible: &Tensor) -> Tensor {
        let [query, key, value] =
            [&self.query, &self.key, &self.value].map(|part| split_heads(&part.forward(x), self.heads));
        let attended =
            query.scaled_dot_product_attention_with(&key, &value, AttentionOptions::new().attn_mask(visible));
        let x = self.attention_output.forward(&join_heads(&attended), x);
        self.output.forward(&self.widen.forward(&x).gelu(), &x)
    }
}

#[derive(Clone, Tree)]
pub struct Bert {
    #[tree(rename = "embeddings.word_embeddings")]
    words: nn::Embedding,
    #[tree(rename = "embeddings.position_embeddings")]
    positions: nn::Embedding,
    #[tree(rename = "embeddings.token_type_embeddings")]
    segments: nn::Embedding,
    #[tree(rename = "embeddings.LayerNorm")]
    norm: nn::LayerNorm,
    #[tree(rename = "encoder.layer")]
    layers: Vec<Layer>,
}

impl Bert {
    pub fn load(source: &Source) -> furnace::Result<Bert> {
        let config = source.config()?;
        config.expect("model_type", "bert")?;
        config.expect("hidden_act", "gelu")?;
        config.expect_default("position_embedding_type", "absolute")?;
        config.expect_default("is_decoder", false)?;
        let (width, wide) = (config.size("hidden_size")?, config.size("intermediate_size")?);
        let (norm, square) =
            (nn::LayerNorm::new(width).eps(config.number("layer_norm_eps")?), nn::Linear::new(width, width));
        let layer = Layer {
            query: square.clone(),
            key: square.clone(),
            value: square.clone(),
            attention_output: Output { dense: square, norm: norm.clone() },
            widen: nn::Linear::new(width, wide),
            output: Output { dense: nn::Linear::new(wide, width), norm: norm.clone() },
            heads: config.size("num_attention_heads")?,
        };
        let mut model = Bert {
            words: nn::Embedding::new(config.size("vocab_size")?, width),
            positions: nn::Embedding::new(config.size("max_position_embeddings")?, width),
            segments: nn::Embedding::new(config.size("type_vocab_size")?, width),
            norm,
            layers: vec![layer; config.size("num_hidden_layers")?],
        };
        source.load(&mut model, LoadOptions::new().skip("pooler").skip("embeddings.position_ids"))?;
        Ok(model)
    }

    /// Gives a unit vector for each row of `[batch, length]` tokens. `real` is false where a row is padded.
    pub fn embed(&self, tokens: &Tensor, real: &Tensor) -> Tensor {
        let places = self.positions.weight.narrow(0, 0, tokens.size(1)) + self.segments.weight.i(0);
        let x = self.norm.forward(&(self.words.forward(tokens) + places));
        let visible = real.unsqueeze(1).unsqueeze(1);
        let x = self.layers.iter().fold(x, |x, layer| layer.forward(&x, &visible));
        // The sum has the direction of the mean.
        (x * real.unsqueeze(-1)).sum_dim(1).normalize(1)
    }
}
