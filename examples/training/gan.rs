//! A generative adversarial network learns to imitate a ring of eight clusters.

#[path = "../support/mod.rs"]
mod support;

use std::f64::consts::TAU;
use std::path::PathBuf;

use clap::Parser;
use furnace::prelude::*;
use support::arguments::count;
use support::{Outcome, Plot, Progress};

const CLUSTERS: usize = 8;
const SPREAD: f64 = 0.1;
const NOISE: usize = 8;
const BATCH: usize = 256;

/// A network and its optimizer.
type Player = (nn::Sequential, optim::Adam);

fn player(inputs: usize, outputs: usize) -> Player {
    let layers = [(inputs, 64), (64, 64), (64, 64)].map(|(from, to)| nn::Linear::new(from, to));
    let hidden =
        layers.into_iter().fold(nn::Sequential::new(), |net, layer| net.layer(layer).func(|x| x.leaky_relu(0.2)));
    (hidden.layer(nn::Linear::new(64, outputs)), optim::Adam::new(2e-3).betas(0.5, 0.99))
}

/// Trains a generator against a discriminator, on points in the plane.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// Updates of each network
    #[arg(long, default_value_t = 5000, value_parser = count())]
    steps: usize,
    /// The picture
    #[arg(long, default_value = "target/gan.svg")]
    out: PathBuf,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let angles = arange(0, CLUSTERS, 1) * (TAU / CLUSTERS as f64);
    let centres = 2 * stack([angles.cos(), angles.sin()], 1);
    let real = |count: usize| centres.i(randint(0..CLUSTERS, count)) + SPREAD * randn([count, 2]);

    let step = compile_mut(|(generator, judge): &mut (Player, Player), (real, blur): &(Tensor, Tensor)| {
        // Blurring what the judge sees leads the generator to clusters that it has not reached.
        let trust = |judge: &nn::Sequential, points: &Tensor| judge.forward(&(points + blur * points.randn_like()));
        let fake = generator.0.forward(&randn([BATCH, NOISE]));
        let misjudgement =
            |judge: &nn::Sequential| -(trust(judge, real).logsigmoid() + (-trust(judge, &fake)).logsigmoid()).mean();
        let (loss, gradients) = value_and_grad(misjudgement, &judge.0);
        judge.1.step(&mut judge.0, &gradients);
        // Here the judge is captured, and so is a constant.
        let exposure = |generator: &nn::Sequential| {
            -trust(&judge.0, &generator.forward(&randn([BATCH, NOISE]))).logsigmoid().mean()
        };
        let gradients = grad(exposure, &generator.0);
        generator.1.step(&mut generator.0, &gradients);
        loss
    });

    let (mut state, steps) = ((player(NOISE, 2), player(2, 1)), options.steps);
    let mut schedulers = [&mut state.0.1, &mut state.1.1]
        .map(|adam| optim::LrScheduler::new(adam, optim::CosineAnnealingLr::new(steps)));
    let progress = Progress::new("step", steps);
    for done in 0..steps {
        let blur = full((), (1.0 - 1.5 * done as f64 / steps as f64).max(0.0));
        progress.advance("judge's loss", step.call(&mut state, &(real(BATCH), blur)).item());
        schedulers[0].step(&mut state.0.1);
        schedulers[1].step(&mut state.1.1);
    }

    let fake = state.0.0.forward(&randn([4000, NOISE]));
    let plot =
        Plot::new("Real and generated points", "x", "y").dots("real", &real(800)).dots("generated", &fake.i(..800));
    support::save_plots(&options.out, &[plot])?;
    // No cluster counts for more than its share, so a generator that ignores some of them scores badly.
    let shares = (fake.unsqueeze(1) - &centres).norm_dim(-1).lt(3.0 * SPREAD).mean_dim(0);
    println!("coverage of the clusters: {:.3}", shares.clamp_max(1.0 / CLUSTERS as f64).sum().item());
    Ok(())
}
