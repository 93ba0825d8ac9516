//! The learned policy: it takes the candidate with the highest score, until stopping scores higher.

use std::collections::BinaryHeap;
use std::fmt::Write;
use std::sync::LazyLock;

use super::candidates::Candidates;
use super::features::{FEATURES, Features};

/// The parameters of the policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Weights {
    /// A candidate's score is the dot product of these with its features.
    pub features: Features,
    /// The score of stopping.
    pub stop: f64,
}

impl Weights {
    /// Those that `compile` uses.
    pub fn shipped() -> &'static Weights {
        static SHIPPED: LazyLock<Weights> =
            LazyLock::new(|| Weights::parse(include_str!("weights.txt")).expect("the file has every weight"));
        &SHIPPED
    }

    /// Reads what [`to_text`](Self::to_text) writes.
    pub fn parse(text: &str) -> Option<Weights> {
        let mut lines = text.lines().filter(|line| !line.starts_with('#'));
        let mut weights = Weights::default();
        for (name, weight) in FEATURES.into_iter().zip(&mut weights.features).chain([("stop", &mut weights.stop)]) {
            *weight = lines.next()?.strip_prefix(name)?.trim().parse().ok()?;
        }
        Some(weights)
    }

    /// The file of the weights.
    pub fn to_text(&self) -> String {
        let mut text = "# Written by `furnace-tune train`.\n".to_owned();
        for (name, weight) in FEATURES.into_iter().zip(self.features).chain([("stop", self.stop)]) {
            writeln!(text, "{name:20} {weight:8.3}").expect("a string takes any text");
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
