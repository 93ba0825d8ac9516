//! The rates of a predator-prey model, fitted to noisy counts by differentiating through an adaptive ODE solver.

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use furnace::prelude::*;
use furnace::solve;
use support::arguments::count;
use support::{Outcome, Plot};

const YEARS: f64 = 8.0;
const NOISE: f64 = 0.1;

/// Everything is a logarithm, so that no trial can make a rate or a population negative.
#[derive(Clone, Tree)]
struct Model {
    /// Births of hares, hares eaten, deaths of lynxes, and births of lynxes.
    rates: Tensor,
    start: Tensor,
}

impl Model {
    /// The logarithms of both populations at each of the times.
    fn simulate(&self, times: &Tensor) -> Tensor {
        let [births, eaten, deaths, fed] = [0, 1, 2, 3].map(|rate| self.rates.i(rate).exp());
        let slope = |_: &Tensor, logs: &Tensor| {
            let [hares, lynxes] = [0, 1].map(|species| logs.i(species).exp());
            stack([&births - &eaten * lynxes, &fed * hares - &deaths], 0)
        };
        solve::ode(slope, &self.start, times).values
    }
}

/// Fits the Lotka-Volterra equations to noisy counts of hares and lynxes.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// Counts of each species after the first
    #[arg(long, default_value_t = 80, value_parser = count())]
    counts: usize,
    /// The picture
    #[arg(long, default_value = "target/fit_ode.svg")]
    out: PathBuf,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let doubles = default_device().with_dtype(DType::F64);
    let truth = Model { rates: doubles.tensor([1.5, 1.0, 3.0, 1.0]).log(), start: doubles.zeros(2) };
    let times = doubles.linspace(0.0, YEARS, options.counts + 1);
    let exact = truth.simulate(&times);
    let observed = &exact + NOISE * exact.randn_like();

    // A guess with the wrong period would settle a whole cycle off, so the fit starts on the early counts.
    let mut model = Model { rates: doubles.zeros(4), start: observed.i(0) };
    for share in [4, 2, 1] {
        let count = (times.numel() / share).max(2);
        let misfit = |model: &Model| model.simulate(&times.i(..count)) - observed.i(..count);
        let fit = solve::levenberg_marquardt(misfit, &model);
        fit.report.check()?;
        model = fit.value;
        println!("{count} counts, {} steps: rates {:.3}", fit.report.steps.item(), model.rates.exp());
    }

    let fine = doubles.linspace(0.0, YEARS, 400);
    let fitted = model.simulate(&fine);
    let mut plot = Plot::new("Counts, and the fitted model", "year", "population");
    for (species, name) in ["hares", "lynxes"].into_iter().enumerate() {
        let points = |times: &Tensor, logs: &Tensor| stack([times, &logs.i((.., species)).exp()], 1);
        plot = plot.dots(name, &points(&times, &observed)).line(&format!("{name}, fitted"), &points(&fine, &fitted));
    }
    support::save_plots(&options.out, &[plot])?;
    println!("largest relative error of a rate: {:.5}", (model.rates - truth.rates).expm1().abs().max().item());
    Ok(())
}
