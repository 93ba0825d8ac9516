//! A pretrained GPT-2 continues a text, and can first be trained on one.

#[path = "pretrained/gpt2.rs"]
mod gpt2;
#[path = "pretrained/heads.rs"]
mod heads;
#[path = "pretrained/hub.rs"]
mod hub;
mod support;

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use furnace::data::{DataLoader, TensorDataset, read_text};
use furnace::prelude::*;
use gpt2::{Cache, Gpt2};
use hub::{Source, problem};
use support::{Options, Outcome, Progress};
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

fn main() -> Outcome {
    let options = Options::parse(
        "A pretrained GPT-2 continues a text, and can first be trained on one.",
        &[
            ["PROMPT", "Once upon a time", "the text to continue"],
            ["tokens", "40", "the most tokens to add"],
            ["temperature", "0.8", "how freely to choose; 0 takes the likeliest token"],
            ["model", gpt2::NAME, "a folder, or a name on huggingface.co"],
            ["finetune", "", "a text file to train on first"],
            ["steps", "30", "the number of training steps"],
            ["save", "", "a folder to write the model to, for --model"],
        ],
    );
    let temperature = options.text("temperature").parse().ok().filter(|value| (0.0..f64::INFINITY).contains(value));
    let temperature = temperature.unwrap_or_else(|| options.refuse("`--temperature` takes a number of at least 0"));
    let (source, count, steps) = (Source(options.text("model")), options.count("tokens"), options.count("steps"));
    let (mut model, tokenizer) = (Gpt2::load(&source)?, source.tokenizer()?);
    let (prompt, context) = (encode(&tokenizer, &options.text("PROMPT"))?, model.positions.weight.size(0));
    if prompt.len() + count > context {
        options.refuse(&format!(
            "the model reads {context} tokens, fewer than the prompt's {} and {count} more",
            prompt.len()
        ));
    }
    if let Some(file) = options.path("finetune") {
        finetune(&mut model, &tokenizer, &file, steps)?;
    }
    if let Some(folder) = options.path("save") {
        save_model(&model, &source, &folder)?;
    }
    generate(&model, &tokenizer, prompt, count, temperature)
}
