//! GPT-2 (Radford and others, 2019), without dropout. Its fields have the names that Hugging Face's files use.

use furnace::io::LoadOptions;
use furnace::prelude::*;

use super::heads::{join_heads, split_heads};
use super::hub::Source;

pub const NAME: &str = "distilbert/distilgpt2";

/// A linear layer whose weight is `[inputs, outputs]`, the transpose of the usual.
#[derive(Clone, Tree)]
struct Dense {
    weight: Tensor,
    bias: Tensor,
}

impl Dense {
    fn new(inputs: usize, outputs: usize) -> Dense {
        Dense { weight: zeros([inputs, outputs]), bias: zeros(outputs) }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        x.linear(&self.weight.t(), &self.bias)
    }
}

/// One block's keys and values for the tokens so far, so that a new token costs only its own.
type Past = Option<[Tensor; 2]>;

#[derive(Default)]
pub struct Cache {
    length: usize,
    blocks: Vec<Past>,
}

#[derive(Clone, Tree)]
struct Block {
    ln_1: nn::LayerNorm,
    #[tree(rename = "attn.c_attn")]
    attention_in: Dense,
    #[tree(rename = "attn.c_proj")]
    attention_out: Dense,
    ln_2: nn::LayerNorm,
    #[tree(rename = "mlp.c_fc")]
    widen: Dense,
    #[tree(rename = "mlp.c_proj")]
    narrow: Dense,
    #[tree(static)]
    heads: usize,
    /// The factor of the attention's scores.
    #[tree(static)]
    scale: f64,
}

impl Block {
    fn forward(&self, x: &Tensor, past: &mut Past) -> Tensor {
        let parts = self.attention_in.forward(&self.ln_1.forward(x)).chunk(3, -1);
        let [query, mut key, mut value] = [0, 1, 2].map(|part| split_heads(&parts[part], self.heads));
        let mut options = AttentionOptions::new().is_causal(past.is_none()).scale(self.scale);
        if let Some([keys, values]) = past.take() {
            (key, value) = (cat([&keys, &key], 2), cat([&values, &value], 2));
            // A new token sees all the old ones, itself, and the new ones before it.
            let all = x.device().full([query.size(2), key.size(2)], true);
            options = options.attn_mask(&all.tril(keys.size(2)));
        }
        let attended = query.scaled_dot_product_attention_with(&key, &value, options);
        *past = Some([key, value]);
        let x = x + self.attention_out.forward(&join_heads(&attended));
        self.narrow.forward(&self.widen.forward(&self.ln_2.forward(&x)).gelu_tanh()) + x
    }
}

#[derive(Clone, Tree)]
pub struct Gpt2 {
    #[tree(rename = "wte")]
    tokens: nn::Embedding,
    #[tree(rename = "wpe")]
    pub positions: nn::Embedding,
    #[tree(rename = "h")]
    blocks: Vec<Block>,
    ln_f: nn::LayerNorm,
    /// The output's weight, if it is not the embedding's.
    #[tree(rename = "lm_head.weight")]
    head: Option<Tensor>,
}

impl Gpt2 {
    pub fn load(source: &Source) -> furnace::Result<Gpt2> {
        let config = source.config()?;
        config.expect("model_type", "gpt2")?;
        config.expect("activation_function", "gelu_new")?;
        let (width, heads, vocabulary) = (config.size("n_embd")?, config.size("n_head")?, config.size("vocab_size")?);
        let wide = config.size_or("n_inner", 4 * width)?;
        let scale = if config.flag("scale_attn_weights", true)? { (heads as f64 / width as f64).sqrt() } else { 1.0 };
        let by_depth = config.flag("scale_attn_by_inverse_layer_idx", false)?;
        let norm = nn::LayerNorm::new(width).eps(config.number("layer_norm_epsilon")?);
        let block = |depth: usize| Block {
            ln_1: norm.clone(),
            attention_in: Dense::new(width, 3 * width),
            attention_out: Dense::new(width, width),
            ln_2: norm.clone(),
            widen: Dense::new(width, wide),
            narrow: Dense::new(wide, width),
            heads,
            scale: if by_depth { scale / depth as f64 } else { scale },
        };
        let mut model = Gpt2 {
            tokens: nn::Embedding::new(vocabulary, width),
            positions: nn::Embedding::new(config.size("n_positions")?, width),
            blocks: (1..=config.size("n_layer")?).map(block).collect(),
            ln_f: norm,
            head: (!config.flag("tie_word_embeddings", true)?).then(|| zeros([vocabulary, width])),
        };
        // The files also hold each block's causal mask.
        source.load(&mut model, LoadOptions::new().rename("transformer", "").allow_unexpected(true))?;
        Ok(model)
    }

    /// Gives features `[batch, length, width]` for tokens `[batch, length]` that follow those in the cache.
    pub fn features(&self, tokens: &Tensor, cache: &mut Cache) -> Tensor {
        let mut x = self.tokens.forward(tokens) + self.positions.weight.narrow(0, cache.length, tokens.size(1));
        cache.length += tokens.size(1);
        cache.blocks.resize(self.blocks.len(), None);
        for (block, past) in self.blocks.iter().zip(&mut cache.blocks) {
            x = block.forward(&x, past);
        }
        self.ln_f.forward(&x)
    }

    /// Scores each token as the next one. The weight is usually tied to the embedding: it is one field, used twice.
    pub fn logits(&self, features: &Tensor) -> Tensor {
        features.linear(self.head.as_ref().unwrap_or(&self.tokens.weight), None)
    }

    /// The mean loss of predicting each of `[batch, length]` tokens from those before it.
    pub fn loss(&self, tokens: &Tensor) -> Tensor {
        let logits = self.logits(&self.features(&tokens.i((.., ..-1)), &mut Cache::default()));
        logits.flatten(0, 1).cross_entropy(&tokens.i((.., 1..)).ravel())
    }
}
