//! Fine-tunes a Llama-family model on a text file with low-rank adapters, and saves them for `chat` and `peft`.

#[path = "pretrained/heads.rs"]
mod heads;
#[path = "pretrained/hub.rs"]
mod hub;
#[path = "pretrained/llama.rs"]
#[allow(dead_code, reason = "the other example uses the rest")]
mod llama;
#[path = "pretrained/llama_files.rs"]
#[allow(dead_code, reason = "the other example uses the rest")]
mod llama_files;
#[path = "pretrained/llama_format.rs"]
mod llama_format;
#[path = "pretrained/llama_gguf.rs"]
mod llama_gguf;
mod support;

use furnace::data::{DataLoader, TensorDataset, read_text};
use furnace::nn::lora::{self, LoraOptions};
use furnace::prelude::*;
use hub::problem;
use llama::Llama;
use llama_files::Pretrained;
use support::{Options, Outcome, Progress};

fn main() -> Outcome {
    let options = Options::parse(
        "Fine-tunes a Llama-family model on a text file with low-rank adapters, and saves them for `chat` and `peft`.",
        &[
            ["FILE", "", "the text to learn from"],
            ["model", llama_files::NAME, "a GGUF file, a folder, or a name on huggingface.co"],
            ["format", "", "f32, bf16, f16, q8_0 or q4_0, instead of the weights' own"],
            ["layers", "*q_proj,*v_proj", "patterns for the layers that get an adapter"],
            ["rank", "8", "the inner size of an adapter"],
            ["steps", "30", "the number of training steps"],
            ["batch", "4", "the pieces of text in a step"],
            ["length", "128", "the tokens in a piece"],
            ["lr", "0.001", "the learning rate"],
            ["out", "target/adapter", "the folder to save the adapters in"],
        ],
    );
    let (file, rank, steps) = (options.text("FILE"), options.count("rank"), options.count("steps"));
    let (batch, length, lr) = (options.count("batch"), options.count("length"), options.real("lr", 0.0..=f64::MAX));
    let text = read_text(&file)?;
    let pretrained = Pretrained::open(&options.text("model"), &options.text("format"))?;
    let tokens = tensor(pretrained.encode(&text)?);
    if tokens.numel() < 2 {
        return Err(problem(&file, "there is too little text to learn from"));
    }
    let pieces = tokens.unfold(0, tokens.numel().min(length + 1), length.div_ceil(2));
    let batch = batch.min(pieces.size(0));
    let seed = randint(0..1 << 30, []).item() as u64;
    // A short last batch would be traced again.
    let mut loader = DataLoader::new(TensorDataset::new(pieces), batch).shuffle(seed).drop_last(true);

    let (mut model, layers) = (pretrained.model, options.text("layers"));
    let (layers, adapters) =
        (layers.split(',').collect::<Vec<_>>(), LoraOptions::new().rank(rank).alpha(2.0 * rank as f64));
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
    lora::save(options.out(), &state.0)?;
    println!("adapter: {}", options.out().display());
    Ok(())
}
