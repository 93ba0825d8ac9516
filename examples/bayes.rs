//! The posterior of a line's intercept and slope, by Hamiltonian Monte Carlo and by variational inference.
//!
//! With a normal prior and normal noise the posterior is known exactly, so both can be marked.

mod support;

use std::f64::consts::TAU;

use furnace::distributions::{MultivariateNormal, Normal, kl_divergence};
use furnace::prelude::*;
use support::{Options, Outcome, Plot, Progress};

const NOISE: f64 = 0.5;
const CHAINS: usize = 64;

/// Moves one chain: it gets a random kick, slides over the surface `-log_density`, and stays or goes back.
fn hamiltonian_move(log_density: impl Fn(&Tensor) -> Tensor + Copy, start: &Tensor) -> Tensor {
    let energy = |position: &Tensor, momentum: &Tensor| 0.5 * momentum.square().sum() - log_density(position);
    let (mut position, mut momentum, stride) = (start.clone(), start.randn_like(), 0.02 + 0.04 * rand(()));
    let before = energy(&position, &momentum);
    for _ in 0..10 {
        position += 0.5 * &stride * &momentum;
        momentum += &stride * grad(log_density, &position);
        position += 0.5 * &stride * &momentum;
    }
    where_(&rand(()).log().lt(before - energy(&position, &momentum)), position, start)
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

fn main() -> Outcome {
    let options = Options::parse(
        "Finds a posterior by Hamiltonian Monte Carlo and by variational inference, beside the exact one.",
        &[
            ["steps", "1000", "moves of each chain, and updates of the guess"],
            ["out", "target/bayes.svg", "the picture"],
        ],
    );
    let steps = options.count("steps");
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
    let (mut chains, mut visited, progress) =
        (mode.expand([CHAINS, 2]), Vec::new(), Progress::new("Monte Carlo", steps));
    for _ in 0..steps {
        chains = vmap(|chain| hamiltonian_move(log_joint, chain), &chains);
        progress.advance("log density", vmap(log_joint, &chains).mean().item());
        visited.push(chains.clone());
    }
    // The first moves still remember where the chains began.
    let samples = cat(&visited[steps / 4..], 0);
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
    support::save_plots(
        &options.out(),
        &[plot.line("exact", &outline(&exact)).line("variational", &outline(&fitted))],
    )?;
    let [by_sampling, by_fitting] = [&sampled, &fitted].map(|found| kl_divergence(found, &exact).item());
    println!("divergence from the exact posterior, in nats: Monte Carlo {by_sampling:.5}, variational {by_fitting:.5}");
    println!("larger divergence: {:.5}", by_sampling.max(by_fitting));
    Ok(())
}
