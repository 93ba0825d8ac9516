//! Whisper (Radford and others, 2022), without dropout. Its fields have the names that Hugging Face's files use.

use furnace::io::LoadOptions;
use furnace::prelude::*;

use super::audio::{HOP, log_mel};
use super::heads::{join_heads, split_heads};
use super::hub::{Config, Source, problem};

pub const NAME: &str = "openai/whisper-tiny";

/// The keys and the values of some places, by heads.
type Memory = [Tensor; 2];

#[derive(Clone, Tree)]
struct Attention {
    q_proj: nn::Linear,
    k_proj: nn::Linear,
    v_proj: nn::Linear,
    out_proj: nn::Linear,
    #[tree(static)]
    heads: usize,
}

impl Attention {
    fn new(width: usize, heads: usize) -> Attention {
        let linear = || nn::Linear::new(width, width);
        Attention { q_proj: linear(), k_proj: linear().bias(false), v_proj: linear(), out_proj: linear(), heads }
    }

    fn memorize(&self, x: &Tensor) -> Memory {
        [&self.k_proj, &self.v_proj].map(|projection| split_heads(&projection.forward(x), self.heads))
    }

    fn attend(&self, x: &Tensor, [keys, values]: &Memory) -> Tensor {
        let queries = split_heads(&self.q_proj.forward(x), self.heads);
        self.out_proj.forward(&join_heads(&queries.scaled_dot_product_attention(keys, values)))
    }
}

/// A layer of the encoder or, with attention to the encoder's output, of the decoder.
#[derive(Clone, Tree)]
struct Layer {
    self_attn_layer_norm: nn::LayerNorm,
    self_attn: Attention,
    encoder_attn_layer_norm: Option<nn::LayerNorm>,
    encoder_attn: Option<Attention>,
    final_layer_norm: nn::LayerNorm,
    fc1: nn::Linear,
    fc2: nn::Linear,
}

/// What a layer has worked out already: of the tokens so far, and of the sound.
#[derive(Clone, Default)]
struct LayerCache {
    past: Option<Memory>,
    heard: Option<Memory>,
}

impl Layer {
    /// The places of `x` see each other, and those in the cache. So the decoder takes one token at a time.
    fn forward(&self, x: &Tensor, cache: &mut LayerCache) -> Tensor {
        let normal = self.self_attn_layer_norm.forward(x);
        let mut memory = self.self_attn.memorize(&normal);
        if let Some(past) = &cache.past {
            memory = [0, 1].map(|part| cat([&past[part], &memory[part]], 2));
        }
        let mut x = x + self.self_attn.attend(&normal, cache.past.insert(memory));
        if let (Some(norm), Some(attention), Some(heard)) =
            (&self.encoder_attn_layer_norm, &self.encoder_attn, &cache.heard)
        {
            x += attention.attend(&norm.forward(&x), heard);
        }
        self.fc2.forward(&self.fc1.forward(&self.final_layer_norm.forward(&x)).gelu()) + x
    }
}

fn layers(config: &Config, part: &str) -> furnace::Result<Vec<Layer>> {
    let (width, wide) = (config.size("d_model")?, config.size(&format!("{part}_ffn_dim"))?);
    let (attention, norm) =
        (Attention::new(width, config.size(&format!("{part}_attention_heads"))?), nn::LayerNorm::new(width));
    let layer = Layer {
        self_attn_layer_norm: norm.clone(),
        self_attn: attention.clone(),
        encoder_attn_layer_norm: (part == "decoder").then(|| norm.clone()),
        encoder_attn: (part == "decoder").then_some(attention),
        final_layer_norm: norm,
        fc1: nn::Linear::new(width, wide),
        fc2: nn::Linear::new(wide, width),
    };
    Ok(vec![layer; config.size(&format!("{part}_layers"))?])
}

#[derive(Clone, Tree)]
struct Encoder {
    conv1: nn::Conv1d,
    conv2: nn::Conv1d,
    #[tree(rename = "embed_positions.weight")]
    positions: Tensor,
    layers: Vec<Layer>,
    layer_norm: nn::LayerNorm,
}

impl Encoder {
    fn forward(&self, spectrogram: &Tensor) -> Tensor {
        let mut x = self.conv2.forward(&self.conv1.forward(spectrogram).gelu()).gelu().t() + &self.positions;
        for layer in &self.layers {
            x = layer.forward(&x, &mut LayerCache::default());
        }
        self.layer_norm.forward(&x)
    }
}

#[derive(Clone, Tree)]
struct Decoder {
    #[tree(rename = "embed_tokens.weight")]
    tokens: Tensor,
    #[tree(rename = "embed_positions.weight")]
    positions: Tensor,
    layers: Vec<Layer>,
    layer_norm: nn::LayerNorm,
}

impl Decoder {
    /// Scores each token as the one that follows the last of `tokens`. The caches have seen all those before that.
    fn next_logits(&self, tokens: &[u32], caches: &mut [LayerCache]) -> Tensor {
        let place = tokens.len() - 1;
        let mut x = (self.tokens.i(tokens[place]) + self.positions.i(place)).reshape((1, 1, -1));
        for (layer, cache) in self.layers.iter().zip(caches) {
            x = layer.forward(&x, cache);
        }
        self.layer_norm.forward(&x).linear(&self.tokens, None).ravel()
    }
}

/// The special tokens of `generation_config.json`.
struct Special {
    start: u32,
    end: u32,
    /// Each language's token, under a name such as `<|en|>`. A model for English alone has none.
    languages: Vec<(String, u32)>,
    /// What follows the language: the task, and the wish for no timestamps.
    task: Vec<u32>,
    never: Tensor,
    never_first: Tensor,
}

impl Special {
    fn read(config: &Config) -> furnace::Result<Special> {
        let token = |path: &str| config.size(path).map(|id| id as u32);
        let list = |key: &str| {
            let ids = config.values[key].as_array().into_iter().flatten();
            tensor(ids.filter_map(|id| id.as_i64()).collect::<Vec<_>>())
        };
        let languages = config.values["lang_to_id"].as_object().into_iter().flatten();
        let languages: Vec<_> = languages.filter_map(|(name, id)| Some((name.clone(), id.as_u64()? as u32))).collect();
        let mut task = if languages.is_empty() { vec![] } else { vec![token("task_to_id/transcribe")?] };
        task.push(token("no_timestamps_token_id")?);
        let (start, end) = (token("decoder_start_token_id")?, token("eos_token_id")?);
        Ok(Special {
            start,
            end,
            languages,
            task,
            never: list("suppress_tokens"),
            never_first: list("begin_suppress_tokens"),
        })
    }
}

pub struct Whisper {
    encoder: Encoder,
    decoder: Decoder,
    special: Special,
}

impl Whisper {
    pub fn load(source: &Source) -> furnace::Result<Whisper> {
        let config = source.config()?;
        config.expect("model_type", "whisper")?;
        config.expect("activation_function", "gelu")?;
        config.expect_default("scale_embedding", false)?;
        config.expect_default("tie_word_embeddings", true)?;
        let width = config.size("d_model")?;
        let encoder = Encoder {
            conv1: nn::Conv1d::new(config.size("num_mel_bins")?, width, 3).padding(1),
            conv2: nn::Conv1d::new(width, width, 3).stride(2).padding(1),
            positions: zeros([config.size("max_source_positions")?, width]),
            layers: layers(&config, "encoder")?,
            layer_norm: nn::LayerNorm::new(width),
        };
        let decoder = Decoder {
            tokens: zeros([config.size("vocab_size")?, width]),
            positions: zeros([config.size("max_target_positions")?, width]),
            layers: layers(&config, "decoder")?,
            layer_norm: nn::LayerNorm::new(width),
        };
        let mut parts = (encoder, decoder);
        source.load(&mut parts, LoadOptions::new().rename("model.encoder", "0").rename("model.decoder", "1"))?;
        Ok(Whisper {
            encoder: parts.0,
            decoder: parts.1,
            special: Special::read(&source.json("generation_config.json")?)?,
        })
    }

    /// The samples that it hears at once: 30 seconds.
    pub fn span(&self) -> usize {
        2 * HOP * self.encoder.positions.size(0)
    }

    /// The token of a language such as `en`.
    pub fn language(&self, code: &str) -> furnace::Result<u32> {
        let found = self.special.languages.iter().find(|(name, _)| *name == format!("<|{code}|>"));
        found.map(|&(_, id)| id).ok_or_else(|| problem("language", format!("the model has no token for `{code}`")))
    }

    /// Gives the likeliest token at each step, for at most [`span`](Self::span) samples. Without a language it takes the likeliest.
    pub fn transcribe(&self, sound: &Tensor, language: Option<u32>) -> Vec<u32> {
        let (Whisper { encoder, decoder, special }, silence) = (self, self.span() - sound.numel());
        let heard = encoder.forward(&log_mel(&sound.pad([0, silence], 0), encoder.conv1.weight.size(1)).unsqueeze(0));
        let listen = |layer: &Layer| LayerCache {
            past: None,
            heard: layer.encoder_attn.as_ref().map(|attention| attention.memorize(&heard)),
        };
        let mut caches: Vec<_> = decoder.layers.iter().map(listen).collect();

        let mut tokens = vec![special.start];
        let mut logits = decoder.next_logits(&tokens, &mut caches);
        let scores: Vec<f32> = logits.to_vec();
        let likeliest = special
            .languages
            .iter()
            .map(|&(_, id)| id)
            .max_by(|&a, &b| scores[a as usize].total_cmp(&scores[b as usize]));
        for &token in language.or(likeliest).iter().chain(&special.task) {
            tokens.push(token);
            logits = decoder.next_logits(&tokens, &mut caches);
        }

        let prompt_length = tokens.len();
        logits.set(&special.never_first, f32::NEG_INFINITY);
        loop {
            logits.set(&special.never, f32::NEG_INFINITY);
            let next = logits.argmax().item() as u32;
            if next == special.end || tokens.len() == decoder.positions.size(0) {
                return tokens.split_off(prompt_length);
            }
            tokens.push(next);
            logits = decoder.next_logits(&tokens, &mut caches);
        }
    }
}
