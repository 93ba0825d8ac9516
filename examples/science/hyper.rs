//! Tunes a learning rate by gradient descent: the validation loss is differentiated through a whole training run.

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use furnace::prelude::*;
use support::arguments::count;
use support::digits::Digits;
use support::{Outcome, Plot, Progress};

fn loss(model: &nn::Linear, data: &Digits) -> Tensor {
    model.forward(&data.images.to(DType::F64)).cross_entropy(&data.labels)
}

/// Finds a good learning rate from the gradient of a validation loss through training.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// Updates of the learning rate
    #[arg(long, default_value_t = 40, value_parser = count())]
    steps: usize,
    /// The picture
    #[arg(long, default_value = "target/hyper.svg")]
    out: PathBuf,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let ((training, validation), steps) = (support::digits::load(), options.steps);
    let untrained = nn::Linear::new(64, 10).cast_floats(DType::F64);
    // An optimizer's hyperparameters may be tensors, and its step is differentiable like anything else.
    let validation_loss = |log_lr: &Tensor| {
        let (mut model, mut sgd) = (untrained.clone(), optim::Sgd::new(log_lr.exp()));
        for _ in 0..30 {
            let gradients = grad(|model| loss(model, &training), &model);
            sgd.step(&mut model, &gradients);
        }
        loss(&model, &validation)
    };

    let mut log_lr = tensor(0.05f64.ln());
    let estimate = (validation_loss(&(&log_lr + 1e-5)) - validation_loss(&(&log_lr - 1e-5))) / 2e-5;
    let slope = grad(validation_loss, &log_lr);
    println!("first gradient {:.8}; by finite differences {:.8}", slope.item(), estimate.item());

    let (mut tuner, mut path, progress) = (optim::Sgd::new(0.5), Vec::new(), Progress::new("step", steps));
    for _ in 0..steps {
        let (value, mut slope) = value_and_grad(validation_loss, &log_lr);
        path.push(stack([&log_lr, &value], 0));
        // Past the largest stable rate, the loss rises like a cliff.
        optim::clip_grad_value(&mut slope, 0.5);
        tuner.step(&mut log_lr, &slope);
        progress.advance("validation loss", value.item());
    }

    // `vmap` trains a model for each rate at once.
    let rates = linspace(-3.2, 2.2, 40).to(DType::F64);
    let curve = stack([&rates, &vmap(validation_loss, &rates)], 1);
    let plot = Plot::new("Validation loss after 30 steps", "logarithm of the learning rate", "loss");
    support::save_plots(&options.out, &[plot.line("every rate", &curve).dots("the rates tried", &stack(&path, 0))])?;
    println!("learning rate {:.3}, from 0.05, whose loss was {:.3}", log_lr.exp().item(), path[0].i(1).item());
    println!("validation loss: {:.4}", validation_loss(&log_lr).item());
    Ok(())
}
