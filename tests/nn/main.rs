//! Layers, optimizers and distributions: what the recorded cases do not cover.

mod augmentations;
mod compiled;
mod composed_schedules;
mod distribution_accuracy;
mod distribution_formulas;
mod distributions;
mod language;
mod layers;
mod mixed_precision;
mod optimizers;
mod padded;
mod resuming;
mod samplers;
mod schedulers;
mod sparse;
mod ties;
mod unused;
mod update_rules;

use furnace::prelude::*;

#[track_caller]
fn assert_near(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.shape(), expected.shape());
    assert!((actual - expected).abs().le(tolerance).all().item_as::<bool>(), "got {actual}, expected {expected}");
}

#[track_caller]
fn assert_refused<T>(attempt: impl FnOnce() -> T, message: &str) {
    assert_eq!(catch(|| drop(attempt())).expect_err("it was not refused").to_string(), message);
}
