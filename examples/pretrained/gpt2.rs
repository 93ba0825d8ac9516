//! A pretrained GPT-2 continues a text, and can first be trained on one.

mod models;
#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use furnace::data::{DataLoader, TensorDataset, read_text};
use furnace::prelude::*;
use models::gpt2::{self, Cache, Gpt2};
use models::hub::{Source, problem};
use support::arguments::{count, real, refuse, text};
use support::{Outcome, Progress};
use tokenizers::Tokenizer;

fn encode(tokenizer: &Tokenizer, text: &str) -> furnace::Result<Vec<u32>> {
    Ok(tokenizer.encode(text, false).map_err(|error| problem("tokenizer", error))?.get_ids().to_vec())
}

fn to_tensor(tokens: &[u32]) -> Tensor {
    from_fn(tokens.len(), |at| i64::from(tokens[at[0]]))
}

fn finetune(model: &mut Gpt2, tokenizer: &Tokenizer, file: &Path, steps: usize) -> Outcome {
    let tokens = to_tensor(&encode(tokenizer, &read_text(file)?)?);
    if tokens.numel() < 2 {
        return Err(problem(&file.display().to_string(), "there is too little text to learn from"));
    }
    let windows = tokens.unfold(0, tokens.numel().min(65), 16);
    let mut loader = DataLoader::new(TensorDataset::new(windows), 4).shuffle(randint(0..1 << 30, []).item() as u64);
    let (mut optimizer, progress) = (optim::AdamW::new(5e-5), Progress::new("step", steps));
    // The loader gives `None` between two epochs.
    for batch in std::iter::repeat_with(|| loader.next_batch()).flatten().take(steps) {
        let batch = batch?;
        let (loss, mut gradients) = value_and_grad(|model| model.loss(&batch), model);
        optim::clip_grad_norm(&mut gradients, 1.0);
        optimizer.step(model, &gradients);
        progress.advance("loss", loss.item());
    }
    Ok(())
}

fn save_model(model: &Gpt2, source: &Source, folder: &Path) -> Outcome {
    save(folder.join("model.safetensors"), model)?;
    for name in ["config.json", "tokenizer.json"] {
        // Unlike a copy, this is safe when the two folders are one.
        let copied = std::fs::read(source.file(name)?).and_then(|bytes| std::fs::write(folder.join(name), bytes));
        copied.map_err(|error| problem(name, error))?;
    }
    Ok(())
}

/// Prints the tokens' text, and then up to `count` more tokens as they come.
fn generate(model: &Gpt2, tokenizer: &Tokenizer, mut tokens: Vec<u32>, count: usize, temperature: f64) -> Outcome {
    let (end, prompt_length) = (tokenizer.token_to_id("<|endoftext|>"), tokens.len());
    let (mut cache, mut seen, mut printed, start) = (Cache::default(), 0, 0, Instant::now());
    for step in 1..=count {
        let features = model.features(&to_tensor(&tokens[seen..]).unsqueeze(0), &mut cache);
        let logits = model.logits(&features.i((0, -1)));
        let draw = || ((&logits - logits.max()).to(DType::F64) / temperature).softmax(0).multinomial(1, true);
        let next = if temperature == 0.0 { logits.argmax() } else { draw() }.item() as u32;
        seen = tokens.len();
        tokens.push(next);

        // A character may take several tokens, so an unfinished one is held back.
        let text = tokenizer.decode(&tokens, true).map_err(|error| problem("tokenizer", error))?;
        let ready = if step == count { &text } else { text.trim_end_matches('\u{FFFD}') };
        print!("{}", ready.get(printed..).unwrap_or_default());
        printed = ready.len();
        std::io::stdout().flush().map_err(|error| problem("output", error))?;
        if Some(next) == end {
            break;
        }
    }
    println!("\ntokens a second: {:.1}", (tokens.len() - prompt_length) as f64 / start.elapsed().as_secs_f64());
    Ok(())
}

/// A pretrained GPT-2 continues a text, and can first be trained on one.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// The text to continue
    #[arg(default_value = "Once upon a time", value_parser = text())]
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 40, value_parser = count())]
    tokens: usize,
    /// How freely to choose; 0 takes the likeliest token
    #[arg(long, default_value_t = 0.8, value_parser = real(0.0..=f64::MAX))]
    temperature: f64,
    /// A folder, or a name on huggingface.co
    #[arg(long, default_value = gpt2::NAME, value_parser = text())]
    model: String,
    /// A text file to train on first
    #[arg(long)]
    finetune: Option<PathBuf>,
    /// The number of training steps
    #[arg(long, default_value_t = 30, value_parser = count())]
    steps: usize,
    /// A folder to write the model to, for --model
    #[arg(long)]
    save: Option<PathBuf>,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let (source, count, steps) = (Source(options.model), options.tokens, options.steps);
    let (mut model, tokenizer) = (Gpt2::load(&source)?, source.tokenizer()?);
    let (prompt, context) = (encode(&tokenizer, &options.prompt)?, model.positions.weight.size(0));
    if prompt.len() + count > context {
        refuse(&format!("the model reads {context} tokens, fewer than the prompt's {} and {count} more", prompt.len()));
    }
    if let Some(file) = &options.finetune {
        finetune(&mut model, &tokenizer, file, steps)?;
    }
    if let Some(folder) = &options.save {
        save_model(&model, &source, folder)?;
    }
    generate(&model, &tokenizer, prompt, count, options.temperature)
}
