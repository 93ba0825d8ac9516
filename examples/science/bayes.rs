//! The posterior of a line's intercept and slope, by Hamiltonian Monte Carlo and by variational inference.
//!
//! With a normal prior and normal noise the posterior is known exactly, so both can be marked.

#[path = "../support/mod.rs"]
mod support;

use std::f64::consts::TAU;
use std::path::PathBuf;

use clap::Parser;
use furnace::distributions::{MultivariateNormal, Normal, kl_divergence};
use furnace::prelude::*;
use support::arguments::count;
use support::{Outcome, Plot, Progress};

const NOISE: f64 = 0.5;
const CHAINS: usize = 64;

/// Moves one chain: it gets a random kick, slides over the surface `-log_density`, and stays or goes back.
fn hamiltonian_move(log_density: impl Fn(&Tensor) -> Tensor + Copy, start: &Tensor) -> Tensor {
    type Phase = (Tensor, Tensor);
    let energy = |(position, momentum): &Phase| 0.5 * momentum.square().sum() - log_density(position);
    let (before, stride) = ((start.clone(), start.randn_like()), 0.02 + 0.04 * rand(()));
    let leapfrog = |_: &Tensor, (position, momentum): &Phase| {
        let halfway = position + 0.5 * &stride * momentum;
        let momentum = momentum + &stride * grad(log_density, &halfway);
        (halfway + 0.5 * &stride * &momentum, momentum)
    };
    let after = fori_loop(leapfrog, &before, 0..10);
    where_(&rand(()).log().lt(energy(&before) - energy(&after)), after.0, start)
}

/// Every place that one chain visits.
fn run_chain(log_density: impl Fn(&Tensor) -> Tensor + Copy, start: &Tensor, moves: usize) -> Tensor {
    let step = |position: &Tensor, (): &()| {
        let next = hamiltonian_move(log_density, position);
        (next.clone(), next)
    };
    scan_with(step, start, &(), ScanOptions::new().length(moves)).1
}

/// A normal distribution, in parameters that may take any value.
#[derive(Clone, Tree)]
struct Guess {
    mean: Tensor,
    factor: Tensor,
}

impl Guess {
    fn distribution(&self) -> MultivariateNormal {
        MultivariateNormal::from_scale_tril(&self.mean, &(self.factor.tril(-1) + self.factor.diag(0).exp().diag(0)))
    }
}

/// The ellipse two standard deviations from the mean.
fn outline(normal: &MultivariateNormal) -> Tensor {
    let angles = linspace(0.0, TAU, 100);
    2 * stack([angles.cos(), angles.sin()], 1).matmul(&normal.scale_tril().t()) + normal.loc()
}

/// Finds a posterior by Hamiltonian Monte Carlo and by variational inference, beside the exact one.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// Moves of each chain, and updates of the guess
    #[arg(long, default_value_t = 1000, value_parser = count())]
    steps: usize,
    /// The picture
    #[arg(long, default_value = "target/bayes.svg")]
    out: PathBuf,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let steps = options.steps;
    let inputs = stack([ones(20), linspace(0.0, 2.0, 20)], 1);
    let observed = Normal::new(inputs.matmul(&tensor([0.5f32, -1.0])), NOISE).sample(());
    let log_joint = |line: &Tensor| {
        Normal::new(0.0, 1.0).log_prob(line).sum() + Normal::new(inputs.matmul(line), NOISE).log_prob(&observed).sum()
    };
    let covariance = linalg::inv(&(eye(2) + inputs.t().matmul(&inputs) / NOISE.powi(2)));
    let exact =
        MultivariateNormal::new(&(covariance.matmul(&inputs.t().matmul(&observed)) / NOISE.powi(2)), &covariance);

    // Far from the mode the surface is so steep that nearly every move is rejected.
    let mode = optim::minimize(|line| -log_joint(line), &zeros(2)).point;
    // All the moves of all the chains are one compiled call.
    let sample = compile(|starts: &Tensor| vmap(|start| run_chain(log_joint, start, steps), starts));
    let visited = sample.call(&mode.expand([CHAINS, 2])).transpose(0, 1);
    // The first moves still remember where the chains began.
    let samples = visited.i(steps / 4..).flatten(0, 1);
    let sampled = MultivariateNormal::new(&samples.mean_dim(0), &samples.t().cov());

    let step = compile_mut(|(guess, optimizer): &mut (Guess, optim::Adam), (): &()| {
        let bound = |q: MultivariateNormal| vmap(log_joint, &q.rsample(64)).mean() + q.entropy();
        let (loss, gradients) = value_and_grad(|guess| -bound(guess.distribution()), guess);
        optimizer.step(guess, &gradients);
        loss
    });
    let mut state = (Guess { mean: zeros(2), factor: zeros([2, 2]) }, optim::Adam::new(0.05).betas(0.9, 0.9));
    let mut scheduler = optim::LrScheduler::new(&mut state.1, optim::CosineAnnealingLr::new(steps));
    let progress = Progress::new("variational", steps);
    for _ in 0..steps {
        progress.advance("loss", step.call(&mut state, &()).item());
        scheduler.step(&mut state.1);
    }
    let fitted = state.0.distribution();

    let plot = Plot::new("The posterior, with ellipses at two deviations", "intercept", "slope")
        .dots("Monte Carlo", &samples.i(-600..));
    support::save_plots(&options.out, &[plot.line("exact", &outline(&exact)).line("variational", &outline(&fitted))])?;
    let [by_sampling, by_fitting] = [&sampled, &fitted].map(|found| kl_divergence(found, &exact).item());
    println!("divergence from the exact posterior, in nats: Monte Carlo {by_sampling:.5}, variational {by_fitting:.5}");
    println!("larger divergence: {:.5}", by_sampling.max(by_fitting));
    Ok(())
}
