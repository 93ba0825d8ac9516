//! A pretrained Whisper writes down the speech in a WAV file.

mod models;
#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use models::audio;
use models::hub::{Source, problem};
use models::whisper::{self, Whisper};
use support::Outcome;
use support::arguments::text;

/// A pretrained Whisper writes down the speech in a WAV file, with a line for every 30 seconds or so.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// A WAV file, of any rate and any number of channels
    file: PathBuf,
    /// A code such as en or de; without it, the model decides
    #[arg(long, value_parser = text())]
    language: Option<String>,
    /// A folder, or a name on huggingface.co
    #[arg(long, default_value = whisper::NAME, value_parser = text())]
    model: String,
    /// What to print
    #[arg(long, default_value = "text", value_enum)]
    print: Print,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

#[derive(Clone, ValueEnum)]
enum Print {
    Text,
    Tokens,
}

fn main() -> Outcome {
    let options = Options::parse();
    furnace::manual_seed(options.seed.into());
    let sound = audio::read_wav(&options.file)?;
    let source = Source(options.model);
    let (model, tokenizer) = (Whisper::load(&source)?, source.tokenizer()?);
    let language = options.language.map(|code| model.language(&code)).transpose()?;
    for piece in audio::pieces(&sound, model.span()) {
        let tokens = model.transcribe(&piece, language);
        match options.print {
            Print::Tokens => println!("{tokens:?}"),
            Print::Text => {
                println!("{}", tokenizer.decode(&tokens, true).map_err(|error| problem("tokenizer", error))?.trim());
            }
        }
    }
    Ok(())
}
