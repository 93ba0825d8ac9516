//! A Llama-family model answers a question, from the hub, a folder or a GGUF file.

mod models;
#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use furnace::nn::{KvCache, Sampling, lora};
use furnace::prelude::*;
use models::hub::problem;
use models::llama::{self, Pretrained};
use support::Outcome;
use support::arguments::{count, real, refuse, text};

/// Long texts are read in pieces of this many tokens, which bounds the memory.
const PIECE: usize = 512;

/// Prints up to `count` tokens after the prompt, as they come. `observe` is shown the logits for each.
fn generate(
    pretrained: &Pretrained,
    prompt: &[u32],
    count: usize,
    sampling: &Sampling,
    observe: &mut dyn FnMut(&Tensor),
) -> Outcome {
    let Pretrained { model, tokenizer, ends, .. } = pretrained;
    let mut cache = model.cache(prompt.len() + count);
    let read = prompt.chunks(PIECE).map(|piece| model.next_logits(&tensor([piece]), &mut cache));
    let mut logits = read.reduce(|_, later| later).expect("there is a prompt");
    let step = compile_mut(|cache: &mut KvCache, token: &Tensor| model.next_logits(token, cache));
    let (mut answer, mut printed, start) = (Vec::new(), 0, Instant::now());
    loop {
        observe(&logits);
        let token = sampling.sample(&logits).item() as u32;
        let is_end = ends.contains(&token);
        answer.extend((!is_end).then_some(token));
        let is_last = is_end || answer.len() == count;

        // A character may take several tokens, so an unfinished one is held back.
        let text = tokenizer.decode(&answer, true).map_err(|error| problem("tokenizer", error))?;
        let ready = if is_last { &text } else { text.trim_end_matches('\u{FFFD}') };
        print!("{}", ready.get(printed..).unwrap_or_default());
        printed = ready.len();
        std::io::stdout().flush().map_err(|error| problem("output", error))?;
        if is_last {
            println!();
            eprintln!("tokens a second: {:.1}", answer.len() as f64 / start.elapsed().as_secs_f64());
            return Ok(());
        }
        logits = step.call(&mut cache, &tensor([[token]]));
    }
}

/// Prints how surprised the model is by a text, in pieces that each start afresh.
fn perplexity(pretrained: &Pretrained, file: &Path) -> Outcome {
    let (tokens, mut total, mut count) = (pretrained.encode(&data::read_text(file)?)?, 0.0, 0);
    for piece in tokens.chunks(PIECE) {
        let piece = [pretrained.start.as_slice(), piece].concat();
        if piece.len() > 1 {
            total += pretrained.model.loss(&tensor([&piece])).item() * (piece.len() - 1) as f64;
            count += piece.len() - 1;
        }
    }
    if count == 0 {
        return Err(problem(&file.display().to_string(), "there is too little text"));
    }
    println!("perplexity: {:.4} over {count} tokens", (total / count as f64).exp());
    Ok(())
}

/// A Llama-family model answers a question, from the hub, a folder or a GGUF file.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// The question
    #[arg(default_value = "What is gravity?", value_parser = text())]
    prompt: String,
    /// A GGUF file, a folder, or a name on huggingface.co
    #[arg(long, default_value = llama::NAME, value_parser = text())]
    model: String,
    /// The form to keep the weights in, instead of their own
    #[arg(long, value_parser = llama::FORMATS)]
    format: Option<String>,
    /// A folder that the example lora, or peft, has saved
    #[arg(long)]
    adapter: Option<PathBuf>,
    /// What the model is told first; an empty text leaves that out, and `none` continues PROMPT as plain text
    #[arg(long, default_value = "You are a helpful assistant.", allow_hyphen_values = true)]
    system: String,
    /// The most tokens to give
    #[arg(long, default_value_t = 200, value_parser = count())]
    tokens: usize,
    /// How freely to choose; 0 takes the likeliest token
    #[arg(long, default_value_t = 0.6, value_parser = real(0.0..=f64::MAX))]
    temperature: f64,
    /// How many of the likeliest tokens to choose from
    #[arg(long, default_value_t = 50, value_parser = count())]
    top_k: usize,
    /// The share of the probability to choose from
    #[arg(long, default_value_t = 0.9, value_parser = real(0.0..=1.0))]
    top_p: f64,
    /// A file to save the logits for each token of the answer in
    #[arg(long)]
    logits: Option<PathBuf>,
    /// A text file to score, instead of answering
    #[arg(long)]
    perplexity: Option<PathBuf>,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let sampling = Sampling::new().temperature(options.temperature).top_k(options.top_k).top_p(options.top_p);
    let count = options.tokens;
    let mut pretrained = Pretrained::open(&options.model, options.format.as_deref())?;
    if let Some(folder) = &options.adapter {
        lora::load(folder, &mut pretrained.model)?;
    }
    if let Some(file) = &options.perplexity {
        return perplexity(&pretrained, file);
    }
    let prompt = if options.system == "none" {
        [pretrained.start.as_slice(), &pretrained.encode(&options.prompt)?].concat()
    } else {
        let knows_chat_ml = pretrained.tokenizer.token_to_id("<|im_start|>").is_some();
        pretrained.encode(&llama::template(&options.model)?.ask(&options.system, &options.prompt, knows_chat_ml)?)?
    };
    let context = pretrained.model.config.context;
    if prompt.is_empty() || prompt.len() >= context {
        refuse(&format!("the prompt has {} tokens, but needs from 1 to {}", prompt.len(), context - 1));
    }
    let (file, mut kept) = (options.logits, Vec::new());
    let keep = &mut |logits: &Tensor| kept.extend(file.is_some().then(|| logits.clone()));
    generate(&pretrained, &prompt, count.min(context - prompt.len()), &sampling, keep)?;
    file.map_or(Ok(()), |file| save(file, &cat(kept, 0)))
}
