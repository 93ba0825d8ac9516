//! Solves `min over x of max over y of f(x, y)` by gradient descent whose objective is itself found by gradient ascent.
//!
//! Moving both players at once spirals away from the answer, which is (1, 2).

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use furnace::prelude::*;
use support::arguments::count;
use support::{Outcome, Plot, Progress};

fn payoff(x: &Tensor, y: &Tensor) -> Tensor {
    2 * x * y - 0.5 * (x.square() + y.square()) - 3 * x
}

/// The `y` that makes the payoff greatest. Every step of the search depends on `x`, and `grad` follows them all.
fn best_reply(x: &Tensor) -> Tensor {
    (0..30).fold(x.zeros_like(), |y, _| 0.5 * grad(|y| payoff(x, y), &y) + y)
}

/// Finds a min-max point by gradient descent nested in gradient descent.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// Steps of the outer descent
    #[arg(long, default_value_t = 100, value_parser = count())]
    steps: usize,
    /// The picture
    #[arg(long, default_value = "target/saddle.svg")]
    out: PathBuf,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let (steps, rate) = (options.steps, 0.05);

    let (mut x, mut nested, progress) = (tensor(-0.5), Vec::new(), Progress::new("step", steps));
    for _ in 0..steps {
        nested.push(stack([&x, &best_reply(&x)], 0));
        let (worst_case, slope) = value_and_grad(|x| payoff(x, &best_reply(x)), &x);
        x -= rate * slope;
        progress.advance("worst case", worst_case.item());
    }

    let mut together = vec![nested[0].clone()];
    for step in 0..steps {
        let slopes = grad(|point| payoff(&point.i(0), &point.i(1)), &together[step]);
        together.push(&together[step] + tensor([-rate, rate]) * slopes);
    }

    let plot = Plot::new("The search for the min-max point (1, 2)", "x", "y").line("nested", &stack(nested, 0));
    support::save_plots(&options.out, &[plot.line("both at once", &stack(together, 0))])?;
    let y = best_reply(&x);
    println!("x = {:.6}, y = {:.6}", x.item(), y.item());
    println!("distance from the min-max point: {:.6}", (x - 1).hypot(y - 2).item());
    Ok(())
}
