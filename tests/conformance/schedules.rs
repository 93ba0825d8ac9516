//! Learning rates, of the families schedule and training.

use furnace::optim::*;
use furnace::prelude::*;
use furnace::{Error, ErrorKind};

use crate::arguments::Arguments;
use crate::case::list;
use crate::optimizers::configured;

pub fn run(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let name = op.strip_prefix("lr_scheduler.")?;
    let mut optimizer = Sgd::new(if name == "OneCycleLR" { 1.0 } else { a.float("lr") });
    let mut rates = Vec::new();
    if name == "ReduceLROnPlateau" {
        let mut plateau = plateau(a);
        rates.push(optimizer.current_lr());
        for metric in a.floats("metrics") {
            plateau.step(&mut optimizer, metric);
            rates.push(optimizer.current_lr());
        }
    } else {
        let mut scheduler = LrScheduler::new(&mut optimizer, schedule(name, a)?);
        for _ in 0..a.int("steps") {
            rates.push(optimizer.current_lr());
            scheduler.step(&mut optimizer);
        }
    }
    Some(vec![tensor(rates)])
}

fn plateau(a: &Arguments) -> ReduceLrOnPlateau {
    let plateau = configured!(a, ReduceLrOnPlateau::new(), factor threshold min_lr eps);
    plateau
        .patience(a.int("patience"))
        .cooldown(a.int("cooldown"))
        .mode(if a.text("mode") == "min" { PlateauMode::Min } else { PlateauMode::Max })
        .threshold_mode(if a.text("threshold_mode") == "rel" { ThresholdMode::Rel } else { ThresholdMode::Abs })
}

/// The schedule of this name, as a chain of one, which is a type that can hold any.
fn schedule(name: &str, a: &Arguments) -> Option<ChainedScheduler> {
    let steps = || a.int("total_iters");
    Some(match name {
        "StepLR" => ChainedScheduler::new(configured!(a, StepLr::new(a.int("step_size")), gamma)),
        "MultiStepLR" => ChainedScheduler::new(configured!(a, MultiStepLr::new(a.ints("milestones")), gamma)),
        "ExponentialLR" => ChainedScheduler::new(ExponentialLr::new(a.float("gamma"))),
        "ConstantLR" => ChainedScheduler::new(configured!(a, ConstantLr::new(steps()), factor)),
        "LinearLR" => ChainedScheduler::new(configured!(a, LinearLr::new(steps()), start_factor end_factor)),
        "PolynomialLR" => ChainedScheduler::new(configured!(a, PolynomialLr::new(steps()), power)),
        "CosineAnnealingLR" => ChainedScheduler::new(configured!(a, CosineAnnealingLr::new(a.int("T_max")), eta_min)),
        "CosineAnnealingWarmRestarts" => {
            let restarts = CosineAnnealingWarmRestarts::new(a.int("T_0")).t_mult(a.int("T_mult"));
            ChainedScheduler::new(configured!(a, restarts, eta_min))
        }
        "OneCycleLR" => {
            let anneal = if a.text("anneal_strategy") == "cos" { Anneal::Cos } else { Anneal::Linear };
            let cycle = OneCycleLr::new(a.float("max_lr"), a.int("total_steps")).anneal_strategy(anneal);
            let cycle = configured!(a, cycle, pct_start div_factor final_div_factor);
            ChainedScheduler::new(cycle.three_phase(a.flag("three_phase")))
        }
        "ChainedScheduler" => parts(a)?.into_iter().reduce(ChainedScheduler::and)?,
        "SequentialLR" => ChainedScheduler::new(sequence(a)?),
        _ => return None,
    })
}

fn parts(a: &Arguments) -> Option<Vec<ChainedScheduler>> {
    let part = |json: &serde_json::Value| schedule(json["name"].as_str()?, &Arguments { json: &json["args"], ..*a });
    list(a.get("schedulers")).iter().map(part).collect()
}

fn sequence(a: &Arguments) -> Option<SequentialLr> {
    let (mut parts, milestones) = (parts(a)?.into_iter(), a.ints("milestones"));
    let first = SequentialLr::new(parts.next()?);
    if parts.len() != milestones.len() {
        // The API takes each milestone together with its schedule, and so cannot express this.
        Error::new(ErrorKind::Value, "SequentialLR", "a milestone has no schedule").raise();
    }
    Some(milestones.into_iter().zip(parts).fold(first, |sequence, (milestone, next)| sequence.then(milestone, next)))
}
