//! Times the variants of one graph against each other, on a machine that may be busy.
//!
//! They take short turns in a rotating order, so that a disturbance falls on all alike. Disturbances only add time, so a
//! variant's time is the mean of its fastest turns.

use std::hint::black_box;
use std::time::{Duration, Instant};

use furnace::Tensor;
use furnace_core::internal::tuning::Variant;

const LEAST_ROUNDS: usize = 4;
const MOST_ROUNDS: usize = 100;
/// A turn is as many runs as fill this, in seconds.
const TURN: f64 = 2e-4;
/// A run that takes longer than this gains nothing from what the run before it left in the caches.
const OUTLASTS_CACHES: f64 = 4e-3;

/// The seconds that one run of a variant took, in each round.
#[derive(Clone)]
pub struct Turns(pub Vec<f64>);

impl Turns {
    pub fn seconds(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        crate::statistics::mean(&sorted[..sorted.len().div_ceil(4)])
    }
}

/// Runs rounds until the budget is spent.
pub fn time(variants: &[&Variant], arguments: &mut [Tensor], budget: Duration) -> Vec<Turns> {
    let start = Instant::now();
    let mut run = |variant: &Variant, runs: usize| {
        let start = Instant::now();
        (0..runs).for_each(|_| drop(black_box(variant.run(arguments))));
        start.elapsed().as_secs_f64() / runs as f64
    };
    // The first run takes its memory from the system.
    let once = [(); 2].map(|()| run(variants[0], 1))[1];
    variants[0].release_workspace();
    let mut turns = vec![Turns(Vec::new()); variants.len()];
    for round in (0..MOST_ROUNDS).take_while(|&round| round < LEAST_ROUNDS || start.elapsed() < budget) {
        for which in (0..variants.len()).map(|place| (place + round) % variants.len()) {
            if once < OUTLASTS_CACHES {
                run(variants[which], 1);
            }
            turns[which].0.push(run(variants[which], (TURN / once).ceil() as usize));
            // All variants then work in the same blocks of the pool, and none has luckier addresses.
            variants[which].release_workspace();
        }
    }
    turns
}
