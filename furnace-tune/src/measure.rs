//! Makes the table of timings.

use std::time::Duration;

use furnace::{Generator, Tensor};
use furnace_core::internal::tuning::Variant;
use rand::RngExt;

use crate::corpus::{self, Split};
use crate::score::counts;
use crate::table::{self, Row};
use crate::timing::{self, Turns};

const BUDGET_PER_GRAPH: Duration = Duration::from_millis(1100);

pub fn random_mask(len: usize, share: f64, random: &mut Generator) -> Vec<bool> {
    (0..len).map(|_| random.random_bool(share)).collect()
}

/// For each variant, the first that is the same program.
pub fn firsts(variants: &[Variant]) -> Vec<usize> {
    let same = |a: &Variant, b: &Variant| {
        a.launches().count() == b.launches().count()
            && a.launches()
                .zip(b.launches())
                .all(|(a, b)| (a.op, a.kernel) == (b.op, b.kernel) && (a.reads, a.writes) == (b.reads, b.writes))
    };
    let first = |variant| variants.iter().position(|other| same(variant, other)).expect("each equals itself");
    variants.iter().map(first).collect()
}

/// Times each program once, however many of the variants it is. Gives `None` if they are all one.
pub fn time_distinct(variants: &[Variant], arguments: &mut [Tensor], budget: Duration) -> Option<Vec<Turns>> {
    let firsts = firsts(variants);
    let distinct: Vec<usize> = (0..variants.len()).filter(|&which| firsts[which] == which).collect();
    (distinct.len() > 1).then(|| {
        let turns =
            timing::time(&distinct.iter().map(|&which| &variants[which]).collect::<Vec<_>>(), arguments, budget);
        firsts.iter().map(|&first| turns[distinct.partition_point(|&which| which < first)].clone()).collect()
    })
}

pub fn run() -> crate::Outcome {
    const MASKS: [(&str, f64); 5] = [("tenth", 0.1), ("fifth", 0.2), ("third", 0.33), ("half", 0.5), ("all", 1.0)];
    let mut rows = Vec::new();
    for problem in corpus::problems(Split::Training) {
        let ((study, mut arguments), random) = (problem.trace(), &mut problem.random());
        let mut variants = vec![study.keeping_all()];
        variants
            .extend(MASKS.map(|(_, share)| study.under_mask(&random_mask(study.candidates.count(), share, random))));
        let Some(turns) = time_distinct(&variants, &mut arguments, BUDGET_PER_GRAPH) else { continue };
        for (which, _) in firsts(&variants).into_iter().enumerate().filter(|(which, first)| which == first) {
            rows.push(Row {
                graph: problem.name(),
                variant: which.checked_sub(1).map_or("none", |mask| MASKS[mask].0).to_owned(),
                nanoseconds: turns[which].seconds() * 1e9,
                counts: counts(&variants[which]),
            });
        }
    }
    crate::write(crate::TIMINGS, &table::to_text(&rows))
}
