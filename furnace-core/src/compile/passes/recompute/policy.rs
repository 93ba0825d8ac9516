//! The learned policy: it takes the candidate with the highest score, until stopping scores higher.

use std::collections::BinaryHeap;
use std::fmt::Write;
use std::sync::LazyLock;

use super::candidates::Candidates;
use super::features::{FEATURES, Features};
use crate::compile::Objective;

/// The parameters of the policy for one objective.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Weights {
    /// A candidate's score is the dot product of these with its features.
    pub features: Features,
    /// The score of stopping.
    pub stop: f64,
}

impl Weights {
    pub(super) fn shipped(objective: Objective) -> &'static Weights {
        static SHIPPED: LazyLock<[Weights; 2]> =
            LazyLock::new(|| Weights::parse(include_str!("weights.txt")).expect("the file has every weight"));
        &SHIPPED[usize::from(objective == Objective::Memory)]
    }

    /// Reads the weights for speed and for memory, as [`to_text`](Self::to_text) writes them.
    pub fn parse(text: &str) -> Option<[Weights; 2]> {
        let mut lines = text.lines().filter(|line| !line.starts_with('#')).map(str::split_whitespace);
        let mut both = <[Weights; 2]>::default();
        for (row, name) in FEATURES.into_iter().chain(["stop"]).enumerate() {
            let mut words = lines.next()?;
            words.next().filter(|&word| word == name)?;
            for weights in &mut both {
                *weights.features.get_mut(row).unwrap_or(&mut weights.stop) = words.next()?.parse().ok()?;
            }
        }
        Some(both)
    }

    /// The file of the weights for speed and for memory.
    pub fn to_text(both: &[Weights; 2]) -> String {
        let mut text = "# Written by `furnace-tune train`. The columns are for speed and for memory.\n".to_owned();
        for (row, name) in FEATURES.into_iter().chain(["stop"]).enumerate() {
            let [speed, memory] = both.each_ref().map(|weights| *weights.features.get(row).unwrap_or(&weights.stop));
            writeln!(text, "{name:20} {speed:8.3} {memory:8.3}").expect("a string takes any text");
        }
        text
    }

    /// How much the policy favours a candidate.
    pub fn score(&self, features: &Features) -> f64 {
        self.features.iter().zip(features).map(|(weight, feature)| weight * feature).sum()
    }

    /// The mask of the candidates to recompute.
    pub fn choose(&self, candidates: &Candidates) -> Vec<bool> {
        let mut mask = vec![false; candidates.count()];
        // Positive floats are ordered as their bits are.
        let bid = |number: usize, mask: &[bool]| {
            let lead = self.score(&candidates.features(number, mask)) - self.stop;
            (lead > 0.0 && !mask[number]).then_some((lead.to_bits(), number))
        };
        let mut bids: BinaryHeap<_> = (0..mask.len()).filter_map(|number| bid(number, &mask)).collect();
        while let Some(best @ (_, number)) = bids.pop() {
            // A choice changes the features of its neighbours alone. They bid again, and their old bids no longer match.
            if bid(number, &mask) == Some(best) {
                mask[number] = true;
                let chosen = &candidates.list[number];
                bids.extend(chosen.sources.iter().chain(&chosen.users).filter_map(|&other| bid(other, &mask)));
            }
        }
        mask
    }
}
