//! A variational autoencoder learns to draw handwritten digits.

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use furnace::distributions::{Bernoulli, Normal, kl_divergence};
use furnace::prelude::*;
use support::arguments::count;
use support::{Outcome, Progress};

const LATENT: usize = 8;

#[derive(Clone, Tree)]
struct Vae {
    encoder: nn::Sequential,
    decoder: nn::Sequential,
}

fn perceptron(inputs: usize, outputs: usize) -> nn::Sequential {
    nn::Sequential::new().layer(nn::Linear::new(inputs, 256)).func(Tensor::relu).layer(nn::Linear::new(256, outputs))
}

impl Vae {
    /// The negative evidence lower bound, in nats for each image.
    fn loss(&self, images: &Tensor) -> Tensor {
        let code = self.encoder.forward(images);
        let posterior = Normal::new(code.i((.., ..LATENT)), code.i((.., LATENT..)).exp());
        // `rsample` lets the gradient pass through the draw, to the encoder.
        let pixels = Bernoulli::from_logits(self.decoder.forward(&posterior.rsample(())));
        (kl_divergence(&posterior, &Normal::new(0.0, 1.0)).sum() - pixels.log_prob(images).sum()) / images.size(0)
    }
}

/// Trains a variational autoencoder on handwritten digits, and draws new ones.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// Passes over the training set
    #[arg(long, default_value_t = 200, value_parser = count())]
    epochs: usize,
    /// The picture of new digits
    #[arg(long, default_value = "target/vae.png")]
    out: PathBuf,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let ((training, test), epochs) = (support::digits::load(), options.epochs);
    let vae = Vae { encoder: perceptron(64, 2 * LATENT), decoder: perceptron(LATENT, 64) };
    let mut state = (vae, optim::Adam::new(2e-3));
    let step = compile_mut(|(vae, optimizer): &mut (Vae, optim::Adam), images: &Tensor| {
        let (loss, gradients) = value_and_grad(|vae| vae.loss(images), vae);
        optimizer.step(vae, &gradients);
        loss
    });

    let progress = Progress::new("epoch", epochs);
    for _ in 0..epochs {
        let batches = randperm(training.images.size(0)).split(64, 0);
        let losses = batches.iter().map(|batch| step.call(&mut state, &training.images.i(batch)));
        progress.advance("loss", stack(losses, 0).mean().item());
    }

    let drawn = state.0.decoder.forward(&randn([72, LATENT])).sigmoid();
    support::save_images(&options.out, &drawn.reshape((-1, 1, 8, 8)))?;
    let independent = Bernoulli::new(training.images.mean_dim(0).clamp(1e-3, 1.0 - 1e-3));
    let (baseline, loss) =
        (-independent.log_prob(&test.images).sum_dim(1).mean().item(), state.0.loss(&test.images).item());
    println!("test loss {loss:.2} nats; independent pixels have {baseline:.2}");
    println!("nats gained over independent pixels: {:.3}", baseline - loss);
    Ok(())
}
