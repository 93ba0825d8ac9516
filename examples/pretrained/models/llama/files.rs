//! Opening a Llama and its tokenizer: from the hub, a folder or a GGUF file.

use std::f64::consts::TAU;
use std::path::Path;

use furnace::Result;
use furnace::prelude::*;
use tokenizers::Tokenizer;

use super::format::convert;
use super::gguf::Gguf;
use super::{Config, Llama};
use crate::models::hub::{self, Source, problem};
use crate::models::template::Template;

pub const NAME: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

pub struct Pretrained {
    pub model: Llama,
    pub tokenizer: Tokenizer,
    /// The token that a text starts with, if the model wants one, and those that end an answer.
    pub start: Option<u32>,
    pub ends: Vec<u32>,
}

impl Pretrained {
    /// The format is one of [`FORMATS`](super::FORMATS), or `None` for that of the files.
    pub fn open(name: &str, format: Option<&str>) -> Result<Pretrained> {
        if !is_gguf(name) {
            return from_source(&Source(name.to_owned()), format);
        } else if format.is_some() {
            return Err(problem(name, "a GGUF file has a format of its own; leave out --format"));
        }
        Gguf::open(name)?.pretrained()
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode(text, false).map_err(|error| problem("tokenizer", error))?.get_ids().to_vec())
    }
}

/// The chat template of the model that [`Pretrained::open`] finds under this name.
pub fn template(name: &str) -> Result<Template> {
    if is_gguf(name) { Gguf::open(name)?.template() } else { Template::read(&Source(name.to_owned())) }
}

fn is_gguf(name: &str) -> bool {
    Path::new(name).is_file() || name.ends_with(".gguf")
}

fn from_source(source: &Source, format: Option<&str>) -> Result<Pretrained> {
    let file = source.config()?;
    let own = match file.values["dtype"].as_str().or(file.values["torch_dtype"].as_str()) {
        Some("bfloat16") => "bf16",
        Some("float16") => "f16",
        _ => "f32",
    };
    let config = read_config(&file)?;
    let mut model = convert(nn::without_init(|| Llama::new(config)), format.unwrap_or(own));
    stretch(&mut model.rotary.frequencies, &file)?;
    let options = furnace::io::LoadOptions::new();
    source.load(&mut model, if model_is_tied(&file)? { options.skip("lm_head") } else { options })?;

    let tokenizer = source.tokenizer()?;
    let empty = tokenizer.encode("", true).map_err(|error| problem("tokenizer", error))?;
    let ends = &file.values["eos_token_id"];
    let ends = ends.as_array().map_or(std::slice::from_ref(ends), Vec::as_slice);
    let ends = ends.iter().filter_map(|end| end.as_u64()?.try_into().ok()).collect();
    Ok(Pretrained { model, start: empty.get_ids().first().copied(), ends, tokenizer })
}

fn model_is_tied(file: &hub::Config) -> Result<bool> {
    file.flag("tie_word_embeddings", false)
}

fn read_config(file: &hub::Config) -> Result<Config> {
    if file.values["model_type"] != "mistral" {
        file.expect("model_type", "llama")?;
    }
    file.expect_default("hidden_act", "silu")?;
    let (width, heads) = (file.size("hidden_size")?, file.size("num_attention_heads")?);
    let context = file.size("max_position_embeddings")?;
    Ok(Config {
        vocabulary: file.size("vocab_size")?,
        width,
        mlp_width: file.size("intermediate_size")?,
        layers: file.size("num_hidden_layers")?,
        heads,
        shared_heads: file.size_or("num_key_value_heads", heads)?,
        head_size: file.size_or("head_dim", width / heads.max(1))?,
        eps: file.number("rms_norm_eps")?,
        rotary_base: file.number("rope_parameters/rope_theta").or(file.number("rope_theta")).unwrap_or(10_000.0),
        // Within a sliding window, attention is the ordinary one.
        context: file.size_or("sliding_window", context)?.min(context),
        is_tied: model_is_tied(file)?,
    })
}

/// Slows the rotations down for a longer context, as the configuration says.
fn stretch(frequencies: &mut [f64], file: &hub::Config) -> Result<()> {
    let key = if file.values["rope_parameters"].is_null() { "rope_scaling" } else { "rope_parameters" };
    let number = |name: &str| file.number(&format!("{key}/{name}"));
    for frequency in frequencies {
        *frequency *= match file.values[key]["rope_type"].as_str().or(file.values[key]["type"].as_str()) {
            None | Some("default") => 1.0,
            Some("linear") => number("factor")?.recip(),
            Some("llama3") => {
                // Fast rotations stay as they are, slow ones get the whole factor, and those between a part of it.
                let turns = number("original_max_position_embeddings")? * *frequency / TAU;
                let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                kept + (1.0 - kept) / number("factor")?
            }
            Some(other) => return Err(problem("config.json", format!("this example has no `{key}` of type {other}"))),
        };
    }
    Ok(())
}
