//! Jobs in which the last rank ends early, or that need more than one launch or host. `scripts/check-distributed` starts them, and looks at what they leave.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use furnace::distributed::ProcessGroup;
use furnace::prelude::*;
use furnace::{Error, ErrorKind, Result};

use crate::assert_near;
use crate::training::{EPOCHS, Run, loader, step, trained_alone};

pub fn run(group: &ProcessGroup, job: &[&str]) -> Result<()> {
    let is_last = group.rank() == group.size() - 1;
    match *job {
        ["panic"] => {
            if is_last {
                std::thread::spawn(|| panic!("a worker broke"));
            }
            std::thread::sleep(Duration::from_secs(600));
        }
        ["error"] if is_last => return Err(Error::new(ErrorKind::Io, "read", "the data is missing")),
        ["error"] => group.barrier(),
        ["train", checkpoint, dropout, ref ending @ ..] => {
            let dropout = dropout.parse().expect("the dropout is a number");
            let run = train(group, Path::new(checkpoint), dropout, is_last && ending == ["killed"])?;
            // Dropout's draws depend on the number of ranks.
            if dropout == 0.0 {
                assert_near(&run.state.0, &trained_alone(), 1e-10);
            }
        }
        ["sharded", checkpoint] => crate::sharding::three_more_steps(group, Path::new(checkpoint))?,
        ["overlap"] => crate::overlap::gradients_leave_the_host_during_the_backward_pass(group),
        _ => panic!("there is no job {job:?}"),
    }
    Ok(())
}

/// Saves after every second batch of an epoch. A doomed rank is killed in the middle of one, a step after a checkpoint.
fn train(group: &ProcessGroup, checkpoint: &Path, dropout: f64, doomed: bool) -> Result<Run> {
    let mut run = Run::new(group.rank(), dropout);
    if checkpoint.exists() {
        load(checkpoint, &mut run)?;
        println!("resumed at epoch {}, batch {}", run.position.epoch(), run.position.batch());
    }
    let (mut run, mut loader) = (group.broadcast(&run, 0), loader().shard(group.rank(), group.size()));
    let step = compile_mut(|state, batch| step(group, state, batch));
    loader.seek(&run.position);
    while loader.epoch() < EPOCHS {
        while let Some(batch) = loader.next_batch() {
            group.fork_generator(&mut run.generator).set_current();
            step.call(&mut run.state, &batch?);
            run.position = loader.position();
            if run.position.batch().is_multiple_of(2) {
                group.save(checkpoint, &run)?;
            } else if doomed && (run.position.epoch(), run.position.batch()) == (1, 3) {
                Command::new("sh").args(["-c", &format!("kill -KILL {}", std::process::id())]).status().unwrap();
            }
        }
    }
    group.save(checkpoint, &run)?;
    Ok(run)
}
