//! Finds the mask with the least cost.

use furnace::Generator;
use rand::RngExt;

/// The most candidates for which every mask is tried.
pub const EXHAUSTIVE_UP_TO: usize = 11;

/// A mask, and its cost.
pub type Found = (Vec<bool>, f64);

pub fn exhaustive(len: usize, mut cost: impl FnMut(&[bool]) -> f64) -> Found {
    let masks = (0..1usize << len).map(|bits| (0..len).map(|bit| bits >> bit & 1 == 1).collect::<Vec<_>>());
    let found = masks.map(|mask| (cost(&mask), mask)).min_by(|a, b| a.0.total_cmp(&b.0));
    found.map(|(cost, mask)| (mask, cost)).expect("there is always the empty mask")
}

/// Runs a Metropolis chain that cools as it goes, and gives the best mask that it met. Costs are logarithms.
pub fn monte_carlo(len: usize, random: &mut Generator, mut cost: impl FnMut(&[bool]) -> f64) -> Found {
    let mut now = (vec![false; len], cost(&vec![false; len]));
    let (mut best, steps) = (now.clone(), (40 * len).min(2000));
    for step in 0..steps {
        // One decision among many changes the whole by less.
        let temperature = 0.1 / len as f64 * 0.01f64.powf(step as f64 / steps as f64);
        let mut mask = now.0.clone();
        // Some values gain only if they are recomputed together, and those are often made one after the other.
        let (first, flips) = (random.random_range(0..len), [1, 1, 1, 2, 2, 3][random.random_range(0..6)]);
        mask.iter_mut().skip(first).take(flips).for_each(|decision| *decision = !*decision);
        let proposed = cost(&mask);
        if random.random::<f64>() < ((now.1 - proposed) / temperature).exp() {
            now = (mask, proposed);
        }
        if now.1 < best.1 {
            best = now.clone();
        }
    }
    best
}
