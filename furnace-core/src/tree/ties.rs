//! Tied fields: those that hold one `requires_grad` variable.
//!
//! `wrt` gives each such field the variable's whole gradient, while `grad` gives each its own part. The values cannot tell
//! the two apart, and a tree of gradients has no variables to show which of its fields belong together. So the gradients
//! carry a [`Tie`], which maps over the tree keep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, Ordering};

use super::visit::exchange_leaves;
use super::{Leaf, Tree};
use crate::Tensor;
use crate::dispatch::{Edge, Parts, Share, Tie, with_tracer};
use crate::tensor::ownership::{variable_edge, variable_id};

impl Tie {
    fn new(share: Share) -> Tie {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Tie { number: NEXT.fetch_add(1, Ordering::Relaxed).to_ne_bytes(), share }
    }

    /// The tie of a gradient, if its field is tied to another.
    #[inline]
    pub fn of(gradient: &Tensor) -> Option<Tie> {
        gradient.node()?.tie
    }

    /// Gives a tie to the tensor that has replaced a gradient. What has become a variable is no longer a gradient.
    #[inline]
    pub(super) fn keep(tie: Option<Tie>, new: &mut Tensor) {
        if tie.is_some() {
            new.set_tie(tie.filter(|_| !new.is_variable()));
        }
    }

    /// [`keep`](Self::keep) for each part of a complex gradient.
    #[cold]
    pub(super) fn keep_of_parts(old: &Parts, new: &mut Tensor) {
        new.change_parts(&mut |parts| {
            Tie::keep(Tie::of(&old.real), &mut parts.real);
            Tie::keep(Tie::of(&old.imag), &mut parts.imag);
        });
    }
}

/// Whether two of the leaves are one variable.
pub(crate) fn has_tied_variables(leaves: &[Tensor]) -> bool {
    let mut seen = BTreeSet::new();
    leaves.iter().filter_map(variable_id).any(|id| !seen.insert(id))
}

/// Finds the tied fields of a tree while they are replaced with their gradients.
#[derive(Default)]
pub(crate) struct TieFinder {
    leaves: usize,
    /// Each variable, and the position of its leaf.
    variables: Vec<(Edge, usize)>,
    /// Whether the tree was itself made from gradients that have ties, which the new ones must not inherit.
    has_old_ties: bool,
}

impl TieFinder {
    /// Takes each leaf in turn, before it is replaced.
    #[inline]
    pub(crate) fn note(&mut self, leaf: Leaf, tensor: &Tensor) {
        if let Some(variable) = variable_edge(tensor).filter(|_| leaf.is_trained()) {
            self.variables.push((variable.clone(), self.leaves));
        }
        self.has_old_ties |= Tie::of(tensor).is_some();
        self.leaves += 1;
    }

    pub(crate) fn mark(mut self, gradients: &mut impl Tree, share: Share) {
        with_tracer(|tracer| tracer.note_gradient());
        self.variables.sort_unstable_by_key(|(variable, _)| variable.id());
        let mut ties = BTreeMap::new();
        for fields in self.variables.chunk_by(|a, b| a.0.id() == b.0.id()) {
            let is_tied = fields.len() > 1;
            fields[0].0.set_split(is_tied && share == Share::Part);
            if is_tied {
                let tie = Tie::new(share);
                ties.extend(fields.iter().map(|&(_, position)| (position, tie)));
            }
        }
        if ties.is_empty() && !self.has_old_ties {
            return;
        }
        let mut position = 0;
        exchange_leaves(gradients, &mut |gradient| {
            gradient.set_tie(ties.get(&position).copied());
            position += 1;
        });
    }
}

/// The new variables that take the place of a tree's old ones.
#[derive(Default)]
pub(super) struct Renewed(BTreeMap<usize, Tensor>);

impl Renewed {
    /// Gives what `make` makes of a tensor. For a variable that was met before, it gives what was made then.
    pub(super) fn get(&mut self, tensor: &Tensor, make: impl FnOnce() -> Tensor) -> Tensor {
        match variable_id(tensor).filter(|_| tensor.is_variable()) {
            Some(id) => self.0.entry(id).or_insert_with(make).clone(),
            None => make(),
        }
    }
}
