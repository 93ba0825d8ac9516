//! An LSTM learns to write, one character at a time. Its own text is sums in words, so what it writes can be marked.

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use furnace::data::{Dataset, TextDataset};
use furnace::distributions::Categorical;
use furnace::prelude::*;
use support::arguments::count;
use support::{Outcome, Progress};

const WINDOW: usize = 48;
const NUMBERS: &str = "zero one two three four five six seven eight nine ten";

/// Every true sentence with no number above ten.
fn sums() -> Vec<String> {
    let names = &NUMBERS.split(' ').collect::<Vec<_>>();
    (0..=10)
        .flat_map(|a| (0..=10 - a).map(move |b| format!("{} plus {} is {}", names[a], names[b], names[a + b])))
        .collect()
}

#[derive(Clone, Tree)]
struct Writer {
    embedding: nn::Embedding,
    lstm: nn::Lstm,
    head: nn::Linear,
}

impl Writer {
    fn loss(&self, (text, next): &(Tensor, Tensor)) -> Tensor {
        self.head.forward(&self.lstm.forward(&self.embedding.forward(text))).flatten(0, 1).cross_entropy(&next.ravel())
    }

    /// Continues from one character, feeding each choice back in.
    fn write(&self, first: Tensor, length: usize) -> Tensor {
        let (mut written, mut state) = (vec![first], None);
        for position in 0..length {
            let (output, next) = self.lstm.forward_with(&self.embedding.forward(&written[position]), &state);
            written.push(Categorical::from_logits(&(self.head.forward(&output) / 0.7)).sample(()));
            state = Some(next);
        }
        cat(written, 0)
    }
}

/// Trains an LSTM to predict the next character, and lets it write.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// A text file to learn from, instead of sums in words
    #[arg(long)]
    text: Option<PathBuf>,
    /// Updates
    #[arg(long, default_value_t = 1500, value_parser = count())]
    steps: usize,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let (sums, steps) = (sums(), options.steps);
    let text = match &options.text {
        Some(path) => TextDataset::open(path, WINDOW)?,
        None => {
            let lines = randint(0..sums.len(), 5000).to_vec::<i64>();
            TextDataset::new(
                &lines.iter().map(|&line| format!("{}\n", sums[line as usize])).collect::<String>(),
                WINDOW,
            )
        }
    };
    let (text, letters) = (text.clone().stride(1), text.vocabulary().len());
    let lstm = nn::Lstm::new(32, 128).batch_first(true);
    let writer = Writer { embedding: nn::Embedding::new(letters, 32), lstm, head: nn::Linear::new(128, letters) };
    let step = compile_mut(|(writer, optimizer): &mut (Writer, optim::Adam), batch: &(Tensor, Tensor)| {
        let (loss, mut gradients) = value_and_grad(|writer| writer.loss(batch), writer);
        optim::clip_grad_norm(&mut gradients, 1.0);
        optimizer.step(writer, &gradients);
        loss
    });

    let (mut state, progress) = ((writer, optim::Adam::new(1e-2)), Progress::new("step", steps));
    let mut scheduler = optim::LrScheduler::new(&mut state.1, optim::CosineAnnealingLr::new(steps));
    for _ in 0..steps {
        let windows: Vec<usize> =
            randint(0..text.len(), 32).to_vec::<i64>().iter().map(|&start| start as usize).collect();
        progress.advance("loss", step.call(&mut state, &text.batch(&windows)?).item());
        scheduler.step(&mut state.1);
    }

    let written = text.decode(&state.0.write(text.get(0)?.0.i(..1), 5000))?;
    println!("\n{}\n", written.chars().take(300).collect::<String>());
    if options.text.is_none() {
        let correct = written.lines().filter(|&line| sums.iter().any(|sum| sum == line)).count();
        println!("share of true sentences: {:.3}", correct as f64 / written.lines().count() as f64);
    }
    Ok(())
}
