//! Strong scaling of the cnn workload: all ranks sharing each batch, against rank 0 alone with the whole of it.
//!
//! `scripts/bench-distributed` runs it with one thread for each rank.

#[path = "support/classifier.rs"]
mod classifier;

use std::time::{Duration, Instant};

use classifier::{classifier_loss, cnn_problem};
use furnace::distributed::ProcessGroup;
use furnace::prelude::*;

const ROUNDS: usize = 15;
const STEPS: u32 = 10;

/// A compiled training step, which averages its gradients if there is a group.
fn training_step(model: nn::Sequential, batch: (Tensor, Tensor), group: Option<&ProcessGroup>) -> impl FnMut() {
    let step = compile_mut(move |(model, adam): &mut (nn::Sequential, optim::Adam), batch: &(Tensor, Tensor)| {
        let (loss, mut gradients) = value_and_grad(|model| classifier_loss(model, batch), model);
        if let Some(group) = group {
            gradients = group.average_gradients(&gradients);
        }
        adam.step(model, &gradients);
        loss
    });
    let mut state = (model, optim::Adam::new(1e-3));
    move || drop(step.call(&mut state, &batch))
}

/// The time of one step, after two that are not timed.
fn time(step: &mut impl FnMut()) -> Duration {
    (0..2).for_each(|_| step());
    default_device().synchronize();
    let start = Instant::now();
    (0..STEPS).for_each(|_| step());
    default_device().synchronize();
    start.elapsed() / STEPS
}

fn main() -> furnace::Result<()> {
    let group = ProcessGroup::world()?;
    let (rank, size) = (group.rank(), group.size());
    let (model, batch) = group.broadcast(&cnn_problem(), 0);
    let part = batch.map_tensors(|whole| whole.unflatten(0, [size as i64, -1]).i(rank));
    let (mut alone, mut together) =
        (training_step(model.clone(), batch, None), training_step(model, part, Some(&group)));

    // The two take turns, so that a change in the machine's speed meets both.
    let (mut alone_times, mut together_times) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let together_time = time(&mut together);
        // A rank that waits inside MPI spins, which could slow rank 0 and flatter the result. So the others sleep for
        // longer than it needs.
        if rank == 0 {
            alone_times.push(time(&mut alone));
        } else {
            std::thread::sleep(together_time * (STEPS + 2) * (size as u32 + 1));
        }
        together_times.push(together_time);
        group.barrier();
    }
    if rank == 0 {
        let [alone, together] = [alone_times, together_times].map(|mut times| {
            times.sort();
            times[ROUNDS / 2]
        });
        println!("threads on each rank: {}", furnace::num_threads());
        println!("a step of 1 rank: {alone:.2?}\na step of {size} ranks: {together:.2?}");
        println!("speed-up: {:.2}", alone.div_duration_f64(together));
    }
    Ok(())
}
