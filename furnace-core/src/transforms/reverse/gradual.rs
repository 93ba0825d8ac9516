//! A backward pass that gives each gradient as soon as it is complete, so that it can be sent while the pass goes on.

use std::collections::HashMap;

use super::{Pullback, fill_gradients, linearize, seed};
use crate::dispatch::{Cotangents, Edge, ReleaseOnDrop};
use crate::tree::Point;
use crate::{Tensor, Tree};

/// The backward pass of `value_and_grad`, before it has run.
pub struct GradualBackward<T> {
    input: T,
    leaves: Vec<Option<Edge>>,
    /// The time of the first step that reads each leaf, by the id of its edge.
    first_uses: HashMap<usize, u64>,
    cotangents: Cotangents,
    _graph: ReleaseOnDrop,
}

impl<T: Tree> GradualBackward<T> {
    /// Computes a function whose result has one element.
    #[track_caller]
    pub fn after(name: &'static str, f: impl FnOnce(&T) -> Tensor, at: &impl Point<T>) -> (Tensor, Self) {
        let (value, Pullback { input, leaves, roots, _graph, .. }) = linearize(name, f, at);
        let seed = seed(name, &value);
        let mut cotangents = Cotangents::default();
        let mut first_uses = HashMap::new();
        if let Some(root) = roots.into_iter().flatten().next() {
            first_uses = root.first_uses();
            cotangents.add(&root, seed.into());
        }
        (value, GradualBackward { input, leaves, first_uses, cotangents, _graph })
    }

    /// The tree that the function was given.
    pub fn input(&self) -> &T {
        &self.input
    }

    /// Runs the pass until the gradient of the trained leaf at this position among all leaves is complete, and gives that.
    pub fn gradient(&mut self, position: usize) -> Tensor {
        let edge = self.leaves[position].as_ref().expect("the leaf is trained");
        if let Some(&time) = self.first_uses.get(&edge.id()) {
            self.cotangents.propagate_back_to(time, true);
        }
        self.cotangents.gradient(edge)
    }

    /// Runs the rest of the pass, and gives the whole gradient.
    pub fn finish(mut self) -> T {
        self.cotangents.propagate(true);
        fill_gradients(&mut self.input, &self.leaves, &self.cotangents);
        self.input
    }
}
