//! Times the held-out graphs, and prints the figures.

use std::time::Duration;

use furnace_core::internal::tuning::Weights;

use crate::corpus::{Problem, Split};
use crate::measure::time_distinct;
use crate::score::Score;
use crate::statistics::{correlation, mean};
use crate::{Outcome, chart, frontier, table, train};

const BUDGET_PER_GRAPH: Duration = Duration::from_millis(700);

/// What the policy does to one graph. Each is the logarithm of a ratio to keeping everything.
struct Finding {
    planned_bytes: f64,
    time: f64,
    score: f64,
}

/// It is `None` if the policy changes nothing.
fn examine(problem: &Problem, score: &Score) -> Option<Finding> {
    let (study, mut arguments) = problem.trace();
    let variants = [study.keeping_all(), study.under_mask(&Weights::shipped().choose(&study.candidates))];
    let turns = time_distinct(&variants, &mut arguments, BUDGET_PER_GRAPH)?;
    let change = |value: &dyn Fn(usize) -> f64| (value(1) / value(0)).ln();
    Some(Finding {
        planned_bytes: change(&|which| variants[which].planned_bytes() as f64),
        time: change(&|which| turns[which].seconds()),
        score: change(&|which| score.of(&variants[which])),
    })
}

pub fn run() -> Outcome {
    let score = Score::fit(&table::load()?);
    let all: Vec<Option<Finding>> =
        train::worth_saving(Split::HeldOut).map(|problem| examine(&problem, &score)).collect();
    let trade = frontier::measure(Weights::shipped());
    crate::write(crate::FRONTIER, &chart::frontier_svg(&trade.points)?)?;

    let findings: Vec<&Finding> = all.iter().flatten().collect();
    let overall = |value: fn(&Finding) -> f64| mean(&findings.iter().copied().map(value).collect::<Vec<_>>()).exp();
    let pairs: Vec<[f64; 2]> = findings.iter().map(|finding| [finding.score, finding.time]).collect();
    let megabytes = |[speed, memory]: [usize; 2]| format!("{:.1} to {:.1}", speed as f64 / 1e6, memory as f64 / 1e6);
    println!("\ngraphs changed: {} of {}", findings.len(), all.len());
    println!(
        "planned memory ratio: {:.2} (at {:.2} times the time)",
        overall(|f| f.planned_bytes),
        overall(|f| f.time)
    );
    println!("correlation: {:.2}", correlation(&pairs));
    println!("peak memory ratio: {:.2} (at {:.2} times the time)", trade.memory, trade.time);
    println!("peak megabytes: {} (planned {})", megabytes(trade.peak_bytes), megabytes(trade.planned_bytes));
    Ok(())
}
