//! A pretrained sentence encoder says how alike two texts are in meaning.

mod models;
#[path = "../support/mod.rs"]
mod support;

use clap::Parser;
use furnace::prelude::*;
use models::bert::{self, Bert};
use models::hub::{Source, problem};
use support::Outcome;
use support::arguments::text;
use tokenizers::{PaddingParams, TruncationParams};

/// Where the `sentence-transformers` package cuts a text for this model.
const MOST_TOKENS: usize = 256;

/// A pretrained sentence encoder says how alike two texts are in meaning, from -1 to 1.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// A text
    #[arg(value_parser = text())]
    a: String,
    /// Another
    #[arg(value_parser = text())]
    b: String,
    /// A folder, or a name on huggingface.co
    #[arg(long, default_value = bert::NAME, value_parser = text())]
    model: String,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let source = Source(options.model);
    let (model, mut tokenizer) = (Bert::load(&source)?, source.tokenizer()?);
    let failed = |error| problem("tokenizer", error);
    let truncation = TruncationParams { max_length: MOST_TOKENS, ..TruncationParams::default() };
    tokenizer.with_padding(Some(PaddingParams::default())).with_truncation(Some(truncation)).map_err(failed)?;
    let texts = tokenizer.encode_batch(vec![options.a, options.b], true).map_err(failed)?;
    if texts.iter().any(|text| !text.get_overflowing().is_empty()) {
        eprintln!("only the first {MOST_TOKENS} tokens of a text are read");
    }

    let shape = [texts.len(), texts[0].len()];
    let tokens = from_fn(shape, |at| i64::from(texts[at[0]].get_ids()[at[1]]));
    let real = from_fn(shape, |at| texts[at[0]].get_attention_mask()[at[1]] == 1);
    let vectors = model.embed(&tokens, &real);
    println!("similarity: {:.6}", vectors.i(0).dot(&vectors.i(1)).item());
    Ok(())
}
