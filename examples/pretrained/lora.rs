//! Fine-tunes a Llama-family model on a text file with low-rank adapters, and saves them for `chat` and `peft`.

mod models;
#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use furnace::data::{DataLoader, TensorDataset, read_text};
use furnace::nn::lora::{self, LoraOptions};
use furnace::prelude::*;
use models::hub::problem;
use models::llama::{self, Llama, Pretrained};
use support::arguments::{count, real, text};
use support::{Outcome, Progress};

/// Fine-tunes a Llama-family model on a text file with low-rank adapters, and saves them for `chat` and `peft`.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// The text to learn from
    file: PathBuf,
    /// A GGUF file, a folder, or a name on huggingface.co
    #[arg(long, default_value = llama::NAME, value_parser = text())]
    model: String,
    /// The form to keep the weights in, instead of their own
    #[arg(long, value_parser = llama::FORMATS)]
    format: Option<String>,
    /// Patterns for the layers that get an adapter
    #[arg(long, default_value = "*q_proj,*v_proj", value_delimiter = ',', value_parser = text())]
    layers: Vec<String>,
    /// The inner size of an adapter
    #[arg(long, default_value_t = 8, value_parser = count())]
    rank: usize,
    /// The number of training steps
    #[arg(long, default_value_t = 30, value_parser = count())]
    steps: usize,
    /// The pieces of text in a step
    #[arg(long, default_value_t = 4, value_parser = count())]
    batch: usize,
    /// The tokens in a piece
    #[arg(long, default_value_t = 128, value_parser = count())]
    length: usize,
    /// The learning rate
    #[arg(long, default_value_t = 0.001, value_parser = real(0.0..=f64::MAX))]
    lr: f64,
    /// The folder to save the adapters in
    #[arg(long, default_value = "target/adapter")]
    out: PathBuf,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let Options { rank, steps, batch, length, lr, .. } = options;
    let text = read_text(&options.file)?;
    let pretrained = Pretrained::open(&options.model, options.format.as_deref())?;
    let tokens = tensor(pretrained.encode(&text)?);
    if tokens.numel() < 2 {
        return Err(problem(&options.file.display().to_string(), "there is too little text to learn from"));
    }
    let pieces = tokens.unfold(0, tokens.numel().min(length + 1), length.div_ceil(2));
    let batch = batch.min(pieces.size(0));
    let seed = randint(0..1 << 30, []).item() as u64;
    // A short last batch would be traced again.
    let mut loader = DataLoader::new(TensorDataset::new(pieces), batch).shuffle(seed).drop_last(true);

    let mut model = pretrained.model;
    let layers: Vec<&str> = options.layers.iter().map(String::as_str).collect();
    let adapters = LoraOptions::new().rank(rank).alpha(2.0 * rank as f64);
    let layers = catch(|| lora::add(&mut model, layers, adapters))?;
    println!("adapters: {}", layers.len());
    let step = compile_mut(|(model, optimizer): &mut (Llama, optim::AdamW), tokens: &Tensor| {
        let (loss, gradients) = value_and_grad(|model| model.loss(tokens), model);
        optimizer.step(model, &gradients);
        loss
    });
    let (mut state, progress) = ((model, optim::AdamW::new(lr)), Progress::new("step", steps));
    // The loader gives `None` between two epochs.
    for tokens in std::iter::repeat_with(|| loader.next_batch()).flatten().take(steps) {
        progress.advance("loss", step.call(&mut state, &tokens?).item());
    }
    lora::save(&options.out, &state.0)?;
    println!("adapter: {}", options.out.display());
    Ok(())
}
