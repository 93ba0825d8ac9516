//! Trains on the handwritten digits with any number of processes, each of which takes its part of every batch.
//!
//! ```sh
//! cargo build --release --features mpi --example distributed
//! mpirun -n 2 target/release/examples/distributed --checkpoint target/digits.safetensors
//! ```

#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;
use furnace::data::{DataLoader, Position, TensorDataset};
use furnace::distributed::{ProcessGroup, ReduceOp};
use furnace::prelude::*;
use support::arguments::count;
use support::{Outcome, Progress};

type State = (nn::Sequential, optim::Adam);

/// All ranks hold the same one, so rank 0's can resume any number of them.
#[derive(Tree)]
struct Checkpoint {
    state: State,
    generator: Generator,
    position: Position,
}

/// Trains a 64-128-10 network on 1,797 handwritten digits, alone or under `mpirun`.
#[derive(Parser)]
#[command(allow_negative_numbers = true, args_override_self = true)]
struct Options {
    /// Passes over the data
    #[arg(long, default_value_t = 60, value_parser = count())]
    epochs: usize,
    /// Examples in a step, on all ranks together: a multiple of their number
    #[arg(long, default_value_t = 60, value_parser = count())]
    batch: usize,
    /// A file to save to after each epoch, and to resume from
    #[arg(long)]
    checkpoint: Option<PathBuf>,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 0)]
    seed: u32,
}

fn main() -> Outcome {
    let options = Options::parse();
    manual_seed(options.seed.into());
    let (epochs, checkpoint) = (options.epochs, options.checkpoint);
    let group = ProcessGroup::world()?;

    let hidden = nn::Sequential::new().layer(nn::Linear::new(64, 128)).func(Tensor::relu);
    let model = hidden.layer(nn::Dropout::new(0.1)).layer(nn::Linear::new(128, 10));
    let state = (model, optim::Adam::new(3e-3));
    let mut run = Checkpoint { state, generator: Generator::split(), position: Position::default() };
    if let Some(path) = checkpoint.as_ref().filter(|path| path.exists()) {
        load(path, &mut run)?;
    }
    let mut run = group.broadcast(&run, 0);

    let (training, test) = support::digits::load();
    let loader = DataLoader::new(TensorDataset::new((training.images, training.labels)), options.batch);
    let mut loader = catch(|| loader.shuffle(0).shard(group.rank(), group.size()))?;
    loader.seek(&run.position);

    let step = compile_mut(|(model, optimizer): &mut State, (images, labels): &(Tensor, Tensor)| {
        let (loss, gradients) = value_and_grad(|model| model.forward(images).cross_entropy(labels), model);
        optimizer.step(model, &group.average_gradients(&gradients));
        loss
    });
    let progress = (group.rank() == 0).then(|| Progress::new("epoch", epochs.saturating_sub(loader.epoch())));
    while loader.epoch() < epochs {
        // Each rank drops out different units.
        group.fork_generator(&mut run.generator).set_current();
        let mut losses = Vec::new();
        for batch in &mut loader {
            losses.push(step.call(&mut run.state, &batch?));
        }
        let loss = group.all_reduce(&stack(losses, 0).mean(), ReduceOp::Avg);
        progress.iter().for_each(|progress| progress.advance("loss", loss.item()));
        if let Some(path) = &checkpoint {
            run.position = loader.position();
            group.save(path, &run)?;
        }
    }

    if group.rank() == 0 {
        let (mut model, _) = run.state;
        model.train(false);
        let accuracy = model.forward(&test.images).argmax_dim(1).eq(&test.labels).mean();
        println!("test accuracy: {:.3}", accuracy.item());
    }
    Ok(())
}
