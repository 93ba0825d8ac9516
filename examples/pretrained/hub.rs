//! Finding a model's files: in a folder, or by name on huggingface.co.

#![allow(dead_code, reason = "no example uses all of this")]

use std::fmt::Display;
use std::path::{Path, PathBuf};

use furnace::io::{LoadOptions, load_with};
use furnace::{Error, ErrorKind, Result, Tree};
use serde_json::Value;
use tokenizers::Tokenizer;

/// A model's folder, or its name.
pub struct Source(pub String);

pub fn problem(subject: &str, cause: impl Display) -> Error {
    Error::new(ErrorKind::Io, subject, cause)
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
        let fetched =
            hf_hub::HFClientSync::new().and_then(|hub| hub.model(owner, model).download_file().filename(name).send());
        fetched.map_err(|error| {
            let mend = format!("fetch it with `hf download {} {name}`, or give a folder to --model", self.0);
            problem(&self.0, format!("this is no folder, and its {name} cannot be downloaded: {error}; {mend}"))
        })
    }

    pub fn config(&self) -> Result<Config> {
        let path = self.file("config.json")?;
        let name = path.display().to_string();
        let text = std::fs::read_to_string(&path).map_err(|error| problem(&name, error))?;
        let values =
            serde_json::from_str(text.trim_start_matches('\u{FEFF}')).map_err(|error| problem(&name, error))?;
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
        let path = if self.is_folder() { PathBuf::from(&self.0) } else { self.file("model.safetensors")? };
        load_with(path, model, options.cast(true)).map(drop)
    }
}

/// A model's `config.json`.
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

    /// Refuses a model that the example's code would compute wrongly.
    pub fn expect(&self, key: &str, expected: &str) -> Result<()> {
        match &self.values[key] {
            found if found == expected => Ok(()),
            found => Err(problem(&self.name, format!("this example needs `{key}` to be \"{expected}\", not {found}"))),
        }
    }
}
