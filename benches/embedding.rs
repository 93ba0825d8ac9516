//! A training step on a large embedding with `SparseAdam`: the look-up, the gradient and the update.
//!
//! `benches/peers/run_embedding.py` is the same in PyTorch. The larger table needs 8 GB with its moments.

mod support;

use furnace::optim::SparseAdam;
use furnace::prelude::*;
use support::Runner;

const WIDTH: usize = 64;
const INDICES: usize = 4096;
/// Their rows are more than a cache holds.
const BATCHES: usize = 256;

type State = (nn::Embedding, SparseAdam);

fn step((table, adam): &mut State, indices: &Tensor) -> Tensor {
    let (loss, gradient) = value_and_grad(|table| table.forward(indices).square().mean(), table);
    adam.step(table, &gradient);
    loss
}

/// The state after a first step, which makes the moments, and batches without end.
fn problem(rows: usize) -> (State, impl FnMut() -> Tensor) {
    let mut state = (nn::Embedding::new(rows, WIDTH).sparse(true), SparseAdam::new(1e-3));
    let mut batches = randint(0..rows, [BATCHES, INDICES]).unbind(0).into_iter().cycle();
    let mut next = move || batches.next().expect("a cycle has no end");
    step(&mut state, &next());
    (state, next)
}

fn main() {
    let runner = &mut Runner::from_args(0.05);
    for rows in [1_000_000, 10_000_000] {
        runner.run(&format!("embedding/{rows}"), "eager", || {
            let (mut state, mut next) = problem(rows);
            move || step(&mut state, &next())
        });
        runner.run(&format!("embedding/{rows}"), "compiled", || {
            let ((mut state, mut next), step) = (problem(rows), compile_mut(step));
            move || step.call(&mut state, &next())
        });
    }
}
