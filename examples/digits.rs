//! Trains a small network to read handwritten digits.

#[path = "support/digits.rs"]
mod digits;

use clap::{Parser, ValueEnum};
use digits::Digits;
use furnace::prelude::*;
use indicatif::{ProgressBar, ProgressStyle};

const BATCH: usize = 32;

#[derive(Clone, Tree)]
struct Mlp {
    hidden: nn::Linear,
    out: nn::Linear,
}

impl Module for Mlp {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.out.forward(&self.hidden.forward(x).relu())
    }
}

fn train<O: optim::Optimizer>(optimizer: O, data: &Digits, epochs: u64) -> Mlp {
    let mut state = (Mlp { hidden: nn::Linear::new(64, 128), out: nn::Linear::new(128, 10) }, optimizer);
    let step = compile_mut(|(model, optimizer): &mut (Mlp, O), (images, labels): &(Tensor, Tensor)| {
        let (loss, gradients) = value_and_grad(|model| model.forward(images).cross_entropy(labels), model);
        optimizer.step(model, &gradients);
        loss
    });
    let style = ProgressStyle::with_template("epoch {pos:>2}/{len} {bar:30} {msg}").expect("the template is valid");
    let progress = ProgressBar::new(epochs).with_style(style);
    for epoch in 1..=epochs {
        let mut total = 0.0;
        for batch in randperm(data.labels.size(0)).split(BATCH, 0) {
            let loss = step.call(&mut state, &(data.images.i(&batch), data.labels.i(&batch)));
            total += loss.item() * batch.numel() as f64;
        }
        let report = format!("loss {:.4}", total / data.labels.numel() as f64);
        if progress.is_hidden() && epoch % 10 == 0 {
            println!("epoch {epoch}/{epochs} {report}");
        }
        progress.set_message(report);
        progress.inc(1);
    }
    progress.finish();
    state.0
}

/// Trains a 64-128-10 network on 1,797 handwritten digits.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// The rule that updates the weights
    #[arg(long, default_value = "adam", value_enum)]
    optimizer: Method,
    /// The passes over the training set
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..))]
    epochs: u32,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

#[derive(Clone, ValueEnum)]
enum Method {
    Adam,
    Sgd,
}

fn main() {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let ((training, test), epochs) = (digits::load(), u64::from(options.epochs));
    let model = match options.optimizer {
        Method::Adam => train(optim::Adam::new(3e-3), &training, epochs),
        Method::Sgd => train(optim::Sgd::new(0.05).momentum(0.9), &training, epochs),
    };
    let accuracy = model.forward(&test.images).argmax_dim(1).eq(&test.labels).mean();
    println!("test accuracy: {:.3}", accuracy.item());
}
