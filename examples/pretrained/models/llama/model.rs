//! Llama (Touvron and others, 2023), and the models that are built like it. The paths are those of Hugging Face's files.

use furnace::nn::{KvCache, Linear, RmsNorm, RotaryEmbedding, Rotation};
use furnace::prelude::*;

use super::heads::{join_heads, split_heads};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub vocabulary: usize,
    pub width: usize,
    pub mlp_width: usize,
    pub layers: usize,
    pub heads: usize,
    /// The heads of the keys and values, each of which serves several of the query's.
    pub shared_heads: usize,
    pub head_size: usize,
    pub eps: f64,
    pub rotary_base: f64,
    /// The most tokens that the model was trained to read.
    pub context: usize,
    /// Whether the output's weight is the embedding's.
    pub is_tied: bool,
}

#[derive(Clone, Tree)]
pub struct Attention {
    pub q_proj: Linear,
    pub k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
}

#[derive(Clone, Tree)]
struct Mlp {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

#[derive(Clone, Tree)]
pub struct Layer {
    input_layernorm: RmsNorm,
    pub self_attn: Attention,
    post_attention_layernorm: RmsNorm,
    mlp: Mlp,
}

#[derive(Clone, Tree)]
pub struct Llama {
    #[tree(rename = "model.embed_tokens")]
    pub embedding: nn::Embedding,
    #[tree(rename = "model.layers")]
    pub layers: Vec<Layer>,
    #[tree(rename = "model.norm")]
    norm: RmsNorm,
    pub lm_head: Option<Linear>,
    pub rotary: RotaryEmbedding,
    #[tree(static)]
    pub config: Config,
}

impl Llama {
    pub fn new(config: Config) -> Llama {
        let Config { width, mlp_width, head_size, .. } = config;
        let (linear, norm) = (|from, to| Linear::new(from, to).bias(false), RmsNorm::new(width).eps(config.eps));
        let (queries, keys) = (config.heads * head_size, config.shared_heads * head_size);
        let layer = |_| Layer {
            input_layernorm: norm.clone(),
            self_attn: Attention {
                q_proj: linear(width, queries),
                k_proj: linear(width, keys),
                v_proj: linear(width, keys),
                o_proj: linear(queries, width),
            },
            post_attention_layernorm: norm.clone(),
            mlp: Mlp {
                gate_proj: linear(width, mlp_width),
                up_proj: linear(width, mlp_width),
                down_proj: linear(mlp_width, width),
            },
        };
        Llama {
            embedding: nn::Embedding::new(config.vocabulary, width),
            layers: (0..config.layers).map(layer).collect(),
            lm_head: (!config.is_tied).then(|| linear(width, config.vocabulary)),
            rotary: RotaryEmbedding::new(head_size, config.rotary_base),
            norm,
            config,
        }
    }

    /// An empty cache for one text. Beside quantised weights, 16 bits are enough.
    pub fn cache(&self, capacity: usize) -> KvCache {
        let (weight, Config { layers, shared_heads, head_size, .. }) = (&self.embedding.weight, &self.config);
        let dtype = if weight.quantization().is_some() { DType::F16 } else { weight.dtype() };
        KvCache::new(*layers, [1, *shared_heads, capacity, *head_size], &weight.device().with_dtype(dtype))
    }

    /// Gives features `[batch, length, width]` for tokens `[batch, length]`, which follow those in the cache if there is one.
    /// Only those from the position `first` on are computed.
    pub fn features(&self, tokens: &Tensor, mut cache: Option<&mut KvCache>, first: usize) -> Tensor {
        let positions = tokens.device().arange(0, tokens.size(1), 1);
        let rotation = self.rotary.at(&cache.iter().fold(positions, |positions, cache| positions + cache.position()));
        // Products have the weights' dtype, but their sum over the layers is kept in 32 bits.
        let (dtype, mut x) = (self.embedding.weight.dtype(), self.embedding.forward(tokens).to(DType::F32));
        for (number, layer) in self.layers.iter().enumerate() {
            x += self.attend(number, &layer.input_layernorm.forward(&x).to(dtype), &rotation, cache.as_deref_mut());
            x = if number + 1 == self.layers.len() { x.i((.., first..)) } else { x };
            let (mlp, normed) = (&layer.mlp, layer.post_attention_layernorm.forward(&x).to(dtype));
            x += mlp.down_proj.forward(&(mlp.gate_proj.forward(&normed).silu() * mlp.up_proj.forward(&normed)));
        }
        cache.into_iter().for_each(|cache| cache.advance(tokens.size(1)));
        self.norm.forward(&x)
    }

    fn attend(&self, number: usize, x: &Tensor, rotation: &Rotation, cache: Option<&mut KvCache>) -> Tensor {
        let (layer, Config { heads, shared_heads, .. }) = (&self.layers[number].self_attn, &self.config);
        let query = rotation.apply(&split_heads(&layer.q_proj.forward(x), *heads));
        let key = rotation.apply(&split_heads(&layer.k_proj.forward(x), *shared_heads));
        let value = split_heads(&layer.v_proj.forward(x), *shared_heads);
        let causal = AttentionOptions::new().is_causal(true).enable_gqa(true);
        layer.o_proj.forward(&join_heads(&match cache {
            Some(cache) => cache.attend(number, &query, &key, &value),
            None => query.scaled_dot_product_attention_with(&key, &value, causal),
        }))
    }

    /// Scores each token as the next one.
    pub fn logits(&self, features: &Tensor) -> Tensor {
        match &self.lm_head {
            Some(head) => head.forward(features),
            None => features.linear(&self.embedding.weight, None),
        }
    }

    /// Reads tokens `[batch, length]` into the cache, and gives the logits `[batch, vocabulary]` of the one after them.
    pub fn next_logits(&self, tokens: &Tensor, cache: &mut KvCache) -> Tensor {
        self.logits(&self.features(tokens, Some(cache), tokens.size(1) - 1).squeeze(1))
    }

    /// The mean loss of predicting each of `[batch, length]` tokens from those before it.
    pub fn loss(&self, tokens: &Tensor) -> Tensor {
        let logits = self.logits(&self.features(&tokens.i((.., ..-1)), None, 0));
        logits.flatten(0, 1).cross_entropy(&tokens.i((.., 1..)).ravel())
    }
}
