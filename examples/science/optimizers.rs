//! Three optimizers look for the bottom of Rosenbrock's curved valley, which is at (1, 1).

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use furnace::prelude::*;
use support::arguments::count;
use support::{Outcome, Plot, Progress};

/// Takes points in the last dimension.
fn rosenbrock(point: &Tensor) -> Tensor {
    let (x, y) = (point.select(-1, 0), point.select(-1, 1));
    (1 - &x).square() + 100 * (y - x.square()).square()
}

/// Follows `step` from the usual starting point, and gives every point on the way.
fn follow(name: &'static str, steps: usize, mut step: impl FnMut(&mut Tensor)) -> (&'static str, Tensor) {
    let (mut point, progress) = (tensor([-1.2, 1.0]), Progress::new(name, steps));
    let mut path = vec![point.clone()];
    for _ in 0..steps {
        step(&mut point);
        progress.advance("value", rosenbrock(&point).item());
        path.push(point.clone());
    }
    (name, stack(path, 0))
}

/// Draws the paths of SGD, Adam and L-BFGS on Rosenbrock's function.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// Steps of each optimizer
    #[arg(long, default_value_t = 2000, value_parser = count())]
    steps: usize,
    /// The picture
    #[arg(long, default_value = "target/optimizers.svg")]
    out: PathBuf,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let steps = options.steps;
    let (mut sgd, mut adam) = (optim::Sgd::new(1e-3).momentum(0.9), optim::Adam::new(0.05));
    let mut lbfgs = optim::Lbfgs::new(1.0).max_iter(1);
    let paths = [
        follow("SGD", steps, |point| sgd.step(point, &grad(rosenbrock, point))),
        follow("Adam", steps, |point| adam.step(point, &grad(rosenbrock, point))),
        // L-BFGS searches along a line, so it takes the function and not a gradient.
        follow("L-BFGS", steps, |point| drop(lbfgs.step(point, rosenbrock))),
    ];

    let grid = stack(meshgrid([linspace(-1.5, 1.5, 76), linspace(-0.5, 1.5, 76)]), -1);
    let mut map = Plot::new("Paths", "x", "y").ranges([-1.52, 1.52], [-0.51, 1.51]).shaded(&rosenbrock(&grid).log1p());
    let mut descent = Plot::new("Progress", "log10 of the step", "log10 of the value");
    for (name, path) in &paths {
        map = map.line(name, path);
        descent = descent.line(name, &stack([arange(1, steps + 2, 1), rosenbrock(path).clamp_min(1e-12)], 1).log10());
    }
    support::save_plots(&options.out, &[map, descent])?;
    let distances = stack(paths.iter().map(|(_, path)| (path.i(-1) - 1).norm()), 0);
    println!("largest distance from the minimum: {:.6}", distances.max().item());
    Ok(())
}
