//! A Llama and its tokenizer from a GGUF file.

use std::collections::{BTreeMap, HashMap};

use furnace::Result;
use furnace::io::{GgufValue, load_map, read_gguf_metadata};
use furnace::prelude::*;
use serde_json::{Value, json};
use tokenizers::{AddedToken, Tokenizer};

use super::files::Pretrained;
use super::{Config, Llama};
use crate::models::hub::problem;
use crate::models::template::Template;

/// Parts of our paths, and what GGUF has for them.
const NAMES: [(&str, &str); 13] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// How Llama 3 cuts a text into words.
const LLAMA_3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub struct Gguf<'a> {
    path: &'a str,
    metadata: BTreeMap<String, GgufValue>,
}

impl<'a> Gguf<'a> {
    pub fn open(path: &'a str) -> Result<Self> {
        Ok(Gguf { path, metadata: read_gguf_metadata(path)? })
    }

    pub fn pretrained(&self) -> Result<Pretrained> {
        let id = |name: &str| Some(self.size(&format!("tokenizer.ggml.{name}_token_id")).ok()? as u32);
        let wants_start = match self.metadata.get("tokenizer.ggml.add_bos_token") {
            Some(flag) => *flag == GgufValue::Bool(true),
            None => self.text("tokenizer.ggml.model")? == "llama" || self.word_scheme() == "llama-bpe",
        };
        let (start, ends) = (id("bos").filter(|_| wants_start), ["eos", "eot"].into_iter().filter_map(id).collect());
        Ok(Pretrained { model: self.model()?, tokenizer: self.tokenizer()?, start, ends })
    }

    pub fn template(&self) -> Result<Template> {
        let tokens = self.list("tokenizer.ggml.tokens", GgufValue::as_str)?;
        let token = |name: &str| {
            let id = self.size(&format!("tokenizer.ggml.{name}_token_id")).ok();
            id.and_then(|id| tokens.get(id).copied()).unwrap_or("").to_owned()
        };
        let text = self.text("tokenizer.chat_template").ok().map(str::to_owned);
        Ok(Template { text, bos_token: token("bos"), eos_token: token("eos") })
    }

    fn get<'s, T>(&'s self, key: &str, read: impl Fn(&'s GgufValue) -> Option<T>) -> Result<T> {
        self.metadata.get(key).and_then(read).ok_or_else(|| problem(self.path, format!("it has no fitting `{key}`")))
    }

    fn size(&self, key: &str) -> Result<usize> {
        self.get(key, GgufValue::as_usize)
    }

    fn text(&self, key: &str) -> Result<&str> {
        self.get(key, GgufValue::as_str)
    }

    fn list<'s, T>(&'s self, key: &str, read: impl Fn(&'s GgufValue) -> Option<T>) -> Result<Vec<T>> {
        self.get(key, |list| list.as_list()?.iter().map(&read).collect())
    }

    fn word_scheme(&self) -> &str {
        self.text("tokenizer.ggml.pre").unwrap_or("gpt-2")
    }

    fn refuse<T>(&self, what: &str, found: &str) -> Result<T> {
        Err(problem(self.path, format!("this example does not know its {what}, `{found}`")))
    }

    fn config(&self, is_tied: bool) -> Result<Config> {
        let (width, heads) = (self.size("llama.embedding_length")?, self.size("llama.attention.head_count")?);
        Ok(Config {
            vocabulary: self.get("tokenizer.ggml.tokens", GgufValue::as_list)?.len(),
            width,
            mlp_width: self.size("llama.feed_forward_length")?,
            layers: self.size("llama.block_count")?,
            heads,
            shared_heads: self.size("llama.attention.head_count_kv").unwrap_or(heads),
            head_size: self.size("llama.attention.key_length").unwrap_or(width / heads.max(1)),
            eps: self.get("llama.attention.layer_norm_rms_epsilon", GgufValue::as_f64)?,
            rotary_base: self.get("llama.rope.freq_base", GgufValue::as_f64).unwrap_or(10_000.0),
            context: self.size("llama.context_length")?,
            is_tied,
        })
    }

    fn model(&self) -> Result<Llama> {
        match (self.text("general.architecture")?, self.text("llama.rope.scaling.type").unwrap_or("none")) {
            ("llama", "none") => {}
            ("llama", scaling) => return self.refuse("scaling of positions", scaling),
            (architecture, _) => return self.refuse("architecture", architecture),
        }
        let mut tensors = load_map(self.path)?;
        let config = self.config(!tensors.contains_key("output.weight"))?;
        let (head_size, mut unfit) = (config.head_size, Vec::new());
        let mut model = tree::map_with_leaf(&nn::without_init(|| Llama::new(config)), |leaf, blank| {
            let name = NAMES.iter().fold(leaf.path().to_owned(), |name, (ours, theirs)| name.replace(ours, theirs));
            let Some(weight) = tensors.remove(&name).filter(|weight| weight.shape() == blank.shape()) else {
                unfit.push(name);
                return blank.clone();
            };
            let is_turned = name.contains("attn_q") || name.contains("attn_k");
            let weight = with_kernel(if is_turned { pair_halves(&weight, head_size) } else { weight });
            weight.to(default_device())
        });
        if let Some(factors) = tensors.remove("rope_freqs.weight") {
            model.rotary.frequencies.iter_mut().zip(factors.to_vec::<f64>()).for_each(|(ours, factor)| *ours /= factor);
        }
        match unfit.first().or(tensors.keys().next()) {
            Some(name) => Err(problem(self.path, format!("its tensor `{name}` is missing, misshapen or unexpected"))),
            None => Ok(model),
        }
    }

    fn tokenizer(&self) -> Result<Tokenizer> {
        let tokens = self.list("tokenizer.ggml.tokens", GgufValue::as_str)?;
        let ids: HashMap<&str, usize> = tokens.iter().enumerate().map(|(id, &token)| (token, id)).collect();
        let description = match self.text("tokenizer.ggml.model")? {
            "gpt2" => self.byte_pairs(&ids)?,
            "llama" => self.sentence_pieces(&tokens, &ids)?,
            other => return self.refuse("tokenizer", other),
        };
        let mut tokenizer: Tokenizer = description.to_string().parse().map_err(|error| problem(self.path, error))?;
        // Control tokens and those of the model's makers are never cut up.
        let kinds = tokens.iter().zip(self.list("tokenizer.ggml.token_type", GgufValue::as_usize)?);
        let whole = kinds.filter(|(_, kind)| matches!(kind, 3 | 4));
        tokenizer
            .add_special_tokens(&whole.map(|(&token, kind)| AddedToken::from(token, kind == 3)).collect::<Vec<_>>());
        Ok(tokenizer)
    }

    fn byte_pairs(&self, ids: &HashMap<&str, usize>) -> Result<Value> {
        let bytes = |cuts_words| json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": cuts_words });
        let steps = match self.word_scheme() {
            "gpt-2" => json!([bytes(true)]),
            "smollm" => json!([{ "type": "Digits", "individual_digits": true }, bytes(true)]),
            "llama-bpe" => json!([
                { "type": "Split", "pattern": { "Regex": LLAMA_3_WORDS }, "behavior": "Isolated", "invert": false },
                bytes(false),
            ]),
            other => return self.refuse("way to cut words", other),
        };
        let merges = self.list("tokenizer.ggml.merges", |merge| merge.as_str()?.split_once(' '))?;
        Ok(json!({
            "model": { "type": "BPE", "vocab": ids, "merges": merges, "ignore_merges": self.word_scheme() == "llama-bpe" },
            "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
            "decoder": bytes(true),
        }))
    }

    /// SentencePiece joins the two neighbours that make the token with the highest score, again and again.
    fn sentence_pieces(&self, tokens: &[&str], ids: &HashMap<&str, usize>) -> Result<Value> {
        let mut scored: Vec<_> =
            self.list("tokenizer.ggml.scores", GgufValue::as_f64)?.into_iter().zip(tokens).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        let cuts = scored.iter().flat_map(|(_, token)| token.char_indices().skip(1).map(|(at, _)| token.split_at(at)));
        let merges: Vec<_> = cuts.filter(|(left, right)| ids.contains_key(left) && ids.contains_key(right)).collect();
        Ok(json!({
            "model": { "type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": true },
            "pre_tokenizer": { "type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": false },
            "decoder": { "type": "Sequence", "decoders": [
                { "type": "Replace", "pattern": { "String": "▁" }, "content": " " },
                { "type": "ByteFallback" },
                { "type": "Fuse" },
                { "type": "Strip", "content": " ", "start": 1, "stop": 0 },
            ] },
        }))
    }
}

/// GGUF orders a head's rows so that neighbours turn together. Undoing that lets one adapter fit the model from any source.
fn pair_halves(weight: &Tensor, head_size: usize) -> Tensor {
    let reorder = |rows: &Tensor| rows.unflatten(0, (-1, head_size / 2, 2)).transpose(1, 2).flatten(0, 2);
    match (weight.blocks(), weight.quantization()) {
        (Some(blocks), Some(format)) => Tensor::from_blocks(&reorder(&blocks), format),
        _ => reorder(weight),
    }
}

/// Most formats would be dequantised for each product. Eight bits hold their values with little further loss.
fn with_kernel(weight: Tensor) -> Tensor {
    match weight.quantization() {
        None | Some(Quantization::Q4_0) => weight,
        Some(_) => weight.quantize(Quantization::Q8_0),
    }
}
