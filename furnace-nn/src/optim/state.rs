//! What an optimizer keeps for each parameter, by path.

use std::collections::{HashMap, HashSet};
use std::fmt;

use furnace_core::Tensor;
use furnace_core::internal::{numbers, trees};
use furnace_core::tree::{Visitor, VisitorMut};
use smallvec::{SmallVec, smallvec};

use super::rule::Kind;

#[derive(Clone)]
pub(super) struct State {
    path: String,
    /// The number of updates so far.
    pub(super) step: Tensor,
    /// In the order of [`Kind::slots`].
    pub(super) slots: SmallVec<[Option<Tensor>; 3]>,
}

impl State {
    pub(super) fn new(kind: &Kind, path: &str) -> State {
        State { path: path.to_owned(), step: numbers::operand(0), slots: smallvec![None; kind.slots.len()] }
    }
}

/// The key of one tensor of the state: `state.fc.weight.step`, say.
struct Key<'a> {
    path: &'a str,
    name: &'a str,
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Key { path, name } = self;
        if path.is_empty() { write!(f, "state.{name}") } else { write!(f, "state.{path}.{name}") }
    }
}

/// The states of an optimizer. Each step leaves them in the order of the model's leaves.
#[derive(Clone, Default)]
pub(super) struct States(pub(super) Vec<State>);

impl States {
    /// Puts the states at `positions` first, in that order. The others keep their order after them.
    pub(super) fn bring_forward(&mut self, positions: impl Iterator<Item = usize>) {
        let mut old: Vec<Option<State>> = std::mem::take(&mut self.0).into_iter().map(Some).collect();
        self.0.extend(positions.filter_map(|position| old[position].take()));
        self.0.extend(old.into_iter().flatten());
    }

    pub(super) fn visit(&self, kind: &Kind, visitor: &mut Visitor<'_>) {
        for State { path, step, slots } in &self.0 {
            visitor.field(Key { path, name: "step" }, step);
            for (name, slot) in kind.slots.iter().zip(slots) {
                if let Some(slot) = slot {
                    visitor.field(Key { path, name }, slot);
                }
            }
        }
    }

    pub(super) fn visit_mut(&mut self, kind: &Kind, visitor: &mut VisitorMut<'_>) {
        for State { path, step, slots } in &mut self.0 {
            visitor.field(Key { path, name: "step" }, step);
            for (name, slot) in kind.slots.iter().zip(slots) {
                if let Some(slot) = slot {
                    visitor.field(Key { path, name }, slot);
                }
            }
        }
    }

    /// Empty states with room for what a file holds. `keys` has its keys in order, and `key_set` has them again.
    pub(super) fn for_saved(kind: &Kind, keys: &[&str], key_set: &HashSet<&str>) -> States {
        let mut states = Vec::new();
        for key in keys {
            let Some(path) = key.strip_suffix(".step").and_then(|key| trees::strip_path(key, "state")) else {
                continue;
            };
            let mut state = State::new(kind, path);
            for (name, slot) in kind.slots.iter().zip(&mut state.slots) {
                *slot = key_set.contains(Key { path, name }.to_string().as_str()).then_some(numbers::VACANT);
            }
            states.push(state);
        }
        States(states)
    }

    pub(super) fn same_structure(&self, other: &States) -> bool {
        let same = |(a, b): (&State, &State)| {
            a.path == b.path && a.slots.iter().map(Option::is_some).eq(b.slots.iter().map(Option::is_some))
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(same)
    }
}

/// Finds the state of each of a model's leaves. Usually it is the next one, and an index is made only once it is not.
pub(super) struct StateFinder<'a> {
    states: &'a [State],
    next: usize,
    by_path: Option<HashMap<&'a str, usize>>,
}

impl<'a> StateFinder<'a> {
    pub(super) fn new(states: &'a States) -> StateFinder<'a> {
        StateFinder { states: &states.0, next: 0, by_path: None }
    }

    /// The position of the state at `path`. No state is given twice, even if two leaves have one path.
    pub(super) fn find(&mut self, path: &str) -> Option<usize> {
        if self.by_path.is_none() && self.states.get(self.next)?.path == path {
            self.next += 1;
            return Some(self.next - 1);
        }
        let by_path = self.by_path.get_or_insert_with(|| {
            let rest = self.states.iter().enumerate().skip(self.next);
            rest.map(|(position, state)| (state.path.as_str(), position)).collect()
        });
        by_path.remove(path)
    }
}
