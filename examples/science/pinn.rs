//! A physics-informed network solves the heat equation `u_t = κ u_xx` for `t` and `x` in [0, 1], with both ends held at 0.
//!
//! It sees only the equation and the values on the edges. The known solution is used afterwards, to mark it.

#[path = "../support/mod.rs"]
mod support;

use std::f64::consts::PI;
use std::path::PathBuf;

use clap::Parser;
use furnace::prelude::*;
use support::arguments::count;
use support::{Outcome, Plot, Progress};

const KAPPA: f64 = 0.1;

fn initial(x: &Tensor) -> Tensor {
    (PI * x).sin() + 0.5 * (2.0 * PI * x).sin()
}

fn exact(t: &Tensor, x: &Tensor) -> Tensor {
    let mode = |n: f64| (n * PI * x).sin() * (-KAPPA * (n * PI).powi(2) * t).exp();
    mode(1.0) + 0.5 * mode(2.0)
}

fn solution(net: &nn::Sequential, t: &Tensor, x: &Tensor) -> Tensor {
    net.forward(&(2 * stack([t, x], -1) - 1)).squeeze(-1)
}

fn loss(net: &nn::Sequential, (t, x): &(Tensor, Tensor)) -> Tensor {
    let u = |t: &Tensor, x: &Tensor| solution(net, t, x);
    // Each output depends on its own point only, so `diff` gives the derivatives at all the points at once.
    let residual = diff(|t| u(t, x), t) - KAPPA * diff_n(|x| u(t, x), x, 2);
    let (edge, zero) = (linspace(0.0, 1.0, 64), zeros(64));
    let misfits = [u(&zero, &edge) - initial(&edge), u(&edge, &zero), u(&edge, &ones(64))];
    residual.square().mean() + 10 * cat(misfits, 0).square().mean()
}

/// Solves the heat equation with a network that is trained on the equation's residual.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// Updates by Adam
    #[arg(long, default_value_t = 1000, value_parser = count())]
    steps: usize,
    /// Steps of L-BFGS after those, of 20 iterations each
    #[arg(long, default_value_t = 40, value_parser = count())]
    polish: usize,
    /// The picture
    #[arg(long, default_value = "target/pinn.svg")]
    out: PathBuf,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let (steps, polish) = (options.steps, options.polish);
    let hidden = [2, 32, 32]
        .into_iter()
        .fold(nn::Sequential::new(), |net, from| net.layer(nn::Linear::new(from, 32)).func(Tensor::tanh));
    let mut state = (hidden.layer(nn::Linear::new(32, 1)), optim::Adam::new(5e-3));
    let step = compile_mut(|(net, optimizer): &mut (nn::Sequential, optim::Adam), points: &(Tensor, Tensor)| {
        let (loss, gradients) = value_and_grad(|net| loss(net, points), net);
        optimizer.step(net, &gradients);
        loss
    });
    let progress = Progress::new("Adam", steps);
    for _ in 0..steps {
        progress.advance("loss", step.call(&mut state, &(rand(512), rand(512))).item());
    }

    // L-BFGS gains digits that Adam cannot, but needs the points to stay the same.
    let (mut net, points, progress) = (state.0, (rand(1024), rand(1024)), Progress::new("L-BFGS", polish));
    let mut lbfgs = optim::Lbfgs::new(1.0).history_size(30);
    for _ in 0..polish {
        progress.advance("loss", lbfgs.step(&mut net, |net| loss(net, &points)).item());
    }

    let grid = meshgrid([linspace(0.0, 1.0, 51), linspace(0.0, 1.0, 51)]);
    let (found, known) = (solution(&net, &grid[0], &grid[1]), exact(&grid[0], &grid[1]));
    let mut profiles = Plot::new("The network's solution", "x", "u");
    for row in [0, 10, 25, 50] {
        profiles =
            profiles.line(&format!("t = {:.1}", grid[0].i((row, 0)).item()), &stack([&grid[1], &found], -1).i(row));
    }
    let profiles = profiles.dots("exact", &stack([&grid[1], &known], -1).i(tensor([0, 10, 25, 50])));
    let error = (found - &known).abs();
    let map =
        Plot::new(&format!("Its error, up to {:.1e}", error.max().item()), "t", "x").ranges([0.0, 1.0], [0.0, 1.0]);
    support::save_plots(&options.out, &[profiles, map.shaded(&error)])?;
    println!("relative error: {:.5}", (error.norm() / known.norm()).item());
    Ok(())
}
