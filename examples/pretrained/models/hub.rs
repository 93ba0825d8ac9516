//! Finding a model's files: in a folder, or by name on huggingface.co.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use furnace::data::read_text;
use furnace::io::{LoadOptions, load_with};
use furnace::{Error, ErrorKind, Result, Tree};
use serde_json::Value;
use tokenizers::Tokenizer;

/// A model's folder, or its name.
pub struct Source(pub String);

pub fn problem(subject: &str, cause: impl Display) -> Error {
    Error::new(ErrorKind::Io, subject, cause)
}

/// Whether only the cache may be used. The variables and their values are those of Hugging Face's own tools.
fn is_offline() -> bool {
    let value =
        ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].iter().flat_map(std::env::var).find(|value| !value.is_empty());
    value.is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}

impl Source {
    fn is_folder(&self) -> bool {
        Path::new(&self.0).is_dir()
    }

    /// Gives the path of one of the model's files. Downloads go to the cache that Hugging Face's own tools use.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        if self.is_folder() {
            return Ok(Path::new(&self.0).join(name));
        }
        if self.0.starts_with(['.', '/', '~']) || self.0.contains('\\') || self.0.matches('/').count() > 1 {
            return Err(problem(&self.0, "there is no such folder"));
        }
        let (owner, model) = hf_hub::split_id(&self.0);
        let offline = is_offline();
        let fetched = hf_hub::HFClientSync::new()
            .and_then(|hub| hub.model(owner, model).download_file().filename(name).local_files_only(offline).send());
        fetched.map_err(|error| {
            let mend = format!("fetch it with `hf download {} {name}`, or give a folder to --model", self.0);
            let cause =
                if offline { "is not in the cache, while HF_HUB_OFFLINE is set" } else { "cannot be downloaded" };
            problem(&self.0, format!("this is no folder, and its {name} {cause}: {error}; {mend}"))
        })
    }

    pub fn config(&self) -> Result<Config> {
        self.json("config.json")
    }

    pub fn json(&self, name: &str) -> Result<Config> {
        let path = self.file(name)?;
        let name = path.display().to_string();
        let values = serde_json::from_str(&read_text(&path)?).map_err(|error| problem(&name, error))?;
        Ok(Config { name, values })
    }

    /// Gives the tokenizer, without any padding or truncation that its file asks for.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let path = self.file("tokenizer.json")?;
        let failed = |error| problem(&path.display().to_string(), error);
        let mut tokenizer = Tokenizer::from_file(&path).map_err(failed)?;
        tokenizer.with_padding(None).with_truncation(None).map_err(failed)?;
        Ok(tokenizer)
    }

    pub fn load(&self, model: &mut impl Tree, options: LoadOptions) -> Result<()> {
        let path = if self.is_folder() { PathBuf::from(&self.0) } else { self.download_weights()? };
        load_with(path, model, options.cast(true)).map(drop)
    }

    /// Gives the path of the weights' file, or of the index beside their shards.
    fn download_weights(&self) -> Result<PathBuf> {
        self.file("model.safetensors").or_else(|no_single_file| {
            let path = self.file("model.safetensors.index.json").map_err(|_| no_single_file)?;
            let index: Value = serde_json::from_str(&read_text(&path)?).map_err(|error| problem(&self.0, error))?;
            let names = index["weight_map"].as_object().into_iter().flat_map(|map| map.values());
            for shard in names.filter_map(Value::as_str).collect::<BTreeSet<_>>() {
                if shard.contains(['/', '\\']) {
                    return Err(problem(&self.0, format!("its shard {shard:?} does not lie beside its index")));
                }
                self.file(shard)?;
            }
            Ok(path)
        })
    }
}

/// A model's `config.json`, or another file of settings.
pub struct Config {
    name: String,
    pub values: Value,
}

impl Config {
    /// The number at a path such as `n_head` or `pretrained_cfg/mean/0`.
    pub fn number(&self, path: &str) -> Result<f64> {
        let number = self.values.pointer(&format!("/{path}")).and_then(Value::as_f64);
        number.filter(|&number| number >= 0.0).ok_or_else(|| problem(&self.name, format!("it has no number `{path}`")))
    }

    pub fn size(&self, path: &str) -> Result<usize> {
        Ok(self.number(path)? as usize)
    }

    /// A size that the file may leave out.
    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        if self.values[key].is_null() { Ok(default) } else { self.size(key) }
    }

    /// A flag that the file may leave out.
    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        match &self.values[key] {
            Value::Null => Ok(default),
            found => {
                found.as_bool().ok_or_else(|| problem(&self.name, format!("`{key}` is {found}, not true or false")))
            }
        }
    }

    /// Refuses a model that the example's code would compute wrongly.
    pub fn expect(&self, key: &str, expected: impl Into<Value>) -> Result<()> {
        match (&self.values[key], expected.into()) {
            (found, expected) if *found == expected => Ok(()),
            (found, expected) => {
                Err(problem(&self.name, format!("this example needs `{key}` to be {expected}, not {found}")))
            }
        }
    }

    /// Does the same for a setting that the file may leave out.
    pub fn expect_default(&self, key: &str, default: impl Into<Value>) -> Result<()> {
        if self.values[key].is_null() { Ok(()) } else { self.expect(key, default) }
    }
}
