//! A pretrained sentence encoder says how alike two texts are in meaning.

#[path = "pretrained/bert.rs"]
mod bert;
#[path = "pretrained/heads.rs"]
mod heads;
#[path = "pretrained/hub.rs"]
mod hub;
mod support;

use bert::Bert;
use furnace::prelude::*;
use hub::{Source, problem};
use support::{Options, Outcome};
use tokenizers::{PaddingParams, TruncationParams};

/// Where the `sentence-transformers` package cuts a text for this model.
const MOST_TOKENS: usize = 256;

fn main() -> Outcome {
    let options = Options::parse(
        "A pretrained sentence encoder says how alike two texts are in meaning, from -1 to 1.",
        &[["A", "", "a text"], ["B", "", "another"], ["model", bert::NAME, "a folder, or a name on huggingface.co"]],
    );
    let source = Source(options.text("model"));
    let (model, mut tokenizer) = (Bert::load(&source)?, source.tokenizer()?);
    let failed = |error| problem("tokenizer", error);
    let truncation = TruncationParams { max_length: MOST_TOKENS, ..TruncationParams::default() };
    tokenizer.with_padding(Some(PaddingParams::default())).with_truncation(Some(truncation)).map_err(failed)?;
    let texts = tokenizer.encode_batch(vec![options.text("A"), options.text("B")], true).map_err(failed)?;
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
