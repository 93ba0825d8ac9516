//! When the backward pass is done with each leaf.

use std::collections::{HashMap, HashSet};

use super::Edge;
use crate::lock;

impl Edge {
    /// For each leaf that this depends on, by its [id](Self::id), the time of the first step that reads it.
    pub(crate) fn first_uses(&self) -> HashMap<usize, u64> {
        let mut first_uses = HashMap::new();
        let mut seen = HashSet::new();
        let mut waiting = vec![self.vertex.clone()];
        while let Some(vertex) = waiting.pop() {
            let Some(step) = &*lock(&vertex.step) else { continue };
            for parent in step.parents.iter().flatten() {
                if parent.is_leaf() {
                    let first = first_uses.entry(parent.id()).or_insert(vertex.time);
                    *first = vertex.time.min(*first);
                } else if seen.insert(parent.id()) {
                    waiting.push(parent.vertex.clone());
                }
            }
        }
        first_uses
    }
}
