//! Learns the compiler's choice between keeping a value and computing it again. `docs/tuning.md` has the method.

mod chart;
mod corpus;
mod frontier;
mod measure;
mod policy;
mod report;
mod score;
mod statistics;
mod table;
#[cfg(test)]
mod tests;
mod timing;
mod train;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The corpus, the masks that are timed and the training all follow from this.
const SEED: u64 = 2026;

const TIMINGS: &str = "furnace-tune/timings.csv";
const WEIGHTS: &str = "furnace-core/src/compile/passes/recompute/weights.txt";
const FRONTIER: &str = "docs/frontier.svg";

const USAGE: &str = "usage: cargo run --release -p furnace-tune -- COMMAND

  measure  time the training graphs, and write the table of timings
  train    fit the cost score to the table, train the policy, and write the library's weights
  report   time the held-out graphs with the library's weights, print the figures, and draw the frontier
  ablate   train without each feature in turn, and print what that costs";

/// The path of a file of the repository.
fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file)
}

fn read(file: &str) -> Outcome<String> {
    Ok(std::fs::read_to_string(path(file)).map_err(|error| format!("cannot read {file}: {error}"))?)
}

fn write(file: &str, text: &str) -> Outcome {
    std::fs::write(path(file), text).map_err(|error| format!("cannot write {file}: {error}"))?;
    println!("wrote {file}");
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["measure"] => measure::run(),
        ["train"] => train::weights_file().and_then(|text| write(WEIGHTS, &text)),
        ["report"] => report::run(),
        ["ablate"] => train::ablate(),
        _ => Err(USAGE.into()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
