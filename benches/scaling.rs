//! How the time and memory of an eager training step grow with ten times the batch or the length, beside its arithmetic.
//!
//! `cargo bench --bench scaling`

#[path = "support/sequences.rs"]
mod sequences;

use std::time::Instant;

use furnace::memory;
use furnace::prelude::*;

type Problem = (nn::Sequential, (Tensor, Tensor));

/// The floating-point operations of one step, its median seconds, and its peak bytes.
fn measure((mut model, (inputs, labels)): Problem) -> [f64; 3] {
    let mut adam = optim::Adam::new(1e-3);
    let mut step = || {
        let gradients = grad(|model| model.forward(&inputs).flatten(0, -2).cross_entropy(&labels), &model);
        adam.step(&mut model, &gradients);
    };
    memory::empty_cache();
    let operations: f64 = profile(&mut step).by_operation().iter().map(|row| row.flops as f64).sum();
    let mut seconds = [(); 9].map(|()| {
        let start = Instant::now();
        step();
        start.elapsed().as_secs_f64()
    });
    seconds.sort_by(f64::total_cmp);
    [operations, seconds[4], memory::stats().peak_bytes as f64]
}

fn main() {
    println!("| Ten times the | Arithmetic | Time | Peak memory |\n|---|--:|--:|--:|");
    let report = |name: &str, problem: fn(usize, usize) -> Problem, batch: usize, length: usize| {
        for (what, batch_factor, length_factor) in [("batch", 10, 1), ("length", 1, 10)] {
            let small = measure(problem(batch, length));
            let large = measure(problem(batch * batch_factor, length * length_factor));
            let [arithmetic, time, bytes] = [0, 1, 2].map(|figure| large[figure] / small[figure]);
            println!("| {what} of {name} | {arithmetic:.1}× | {time:.1}× | {bytes:.1}× |");
        }
    };
    report("gpt", sequences::gpt_problem, 8, 128);
    report("lstm", sequences::lstm_problem, 32, 64);
}
