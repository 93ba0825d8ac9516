//! The trade between time and peak memory on the gpt step.

use std::time::Duration;

use furnace::prelude::*;
use furnace_core::internal::tuning::{Variant, Weights};

use crate::{corpus, measure};

/// What is added to the memory policy's score for stopping, to make it recompute less or more.
const SHIFTS: [f64; 11] = [8.0, 4.0, 2.0, 1.0, 0.0, -1.0, -2.0, -4.0, -6.0, -9.0, -100.0];

/// The memory objective on the gpt step.
pub struct Trade {
    /// As ratios to the speed objective.
    pub memory: f64,
    pub time: f64,
    /// The pool's peak under each objective, which includes the weights and the optimizer's state.
    pub peak_bytes: [usize; 2],
    /// The part of it that the plan accounts for.
    pub planned_bytes: [usize; 2],
    /// Those ratios for the speed objective, for the memory objective, and then for each shift.
    pub points: Vec<[f64; 2]>,
}

/// The most that the pool has in use during a run.
pub fn peak_bytes(variant: &Variant, arguments: &mut [Tensor]) -> usize {
    // This run makes the state the arguments' own, so that the next one updates it in place.
    variant.run(arguments);
    variant.release_workspace();
    furnace::memory::empty_cache();
    variant.run(arguments);
    variant.release_workspace();
    furnace::memory::stats().peak_bytes
}

/// The points that no other beats on both axes, from left to right.
pub fn pareto(mut points: Vec<[f64; 2]>) -> Vec<[f64; 2]> {
    points.sort_by(|a, b| a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1])));
    points.dedup_by(|point, kept| point[1] >= kept[1]);
    points
}

pub fn measure(weights: &Weights) -> Trade {
    let unrelated = furnace::memory::stats().used_bytes;
    let (study, mut arguments) = corpus::gpt_step().trace();
    let under = |shift: f64| {
        study.under_mask(&Weights { stop: weights.stop + shift, ..weights.clone() }.choose(&study.candidates))
    };
    let variants: Vec<Variant> = [study.keeping_all(), under(0.0)].into_iter().chain(SHIFTS.map(under)).collect();

    let peaks: Vec<usize> = variants.iter().map(|variant| peak_bytes(variant, &mut arguments) - unrelated).collect();
    let turns = measure::time_distinct(&variants, &mut arguments, Duration::from_secs(15));
    let turns = turns.expect("recomputing everything changes the step");
    let point = |which: usize| [peaks[which] as f64 / peaks[0] as f64, turns[which].seconds() / turns[0].seconds()];
    let points: Vec<[f64; 2]> = (0..variants.len()).map(point).collect();

    println!("stop's shift  peak memory  time");
    SHIFTS.iter().zip(&points[2..]).for_each(|(shift, [peak, time])| println!("{shift:12} {peak:12.3} {time:5.3}"));

    let ([memory, time], planned_bytes) = (points[1], [0, 1].map(|which| variants[which].planned_bytes()));
    Trade { memory, time, peak_bytes: [peaks[0], peaks[1]], planned_bytes, points }
}
