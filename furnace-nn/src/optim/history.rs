//! What L-BFGS remembers, and the direction that follows from it.

use furnace_core::internal::errors::ensure;
use furnace_core::internal::numbers;
use furnace_core::tree::{Visitor, VisitorMut};
use furnace_core::{Tensor, Tree};

/// The latest moves, each with the change of the gradient that came with it, oldest first.
#[derive(Clone, Debug, Default)]
pub(super) struct History(Vec<(Tensor, Tensor)>);

impl History {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[track_caller]
    pub(super) fn fit_to(&mut self, position: &Tensor) {
        for vector in self.0.iter_mut().flat_map(|(moved, change)| [moved, change]) {
            let (kept, now) = (vector.numel(), position.numel());
            ensure!(kept == now, Shape, "Lbfgs", "its history is of {kept} parameters, but the model trains {now}");
            *vector = vector.to(position.like());
        }
    }

    pub(super) fn remember(&mut self, moved: Tensor, change: Tensor, limit: usize) {
        // Only a pair that shows upward curvature keeps the estimate positive definite.
        if moved.dot(&change).item() > f64::EPSILON * change.dot(&change).item() {
            self.0.push((moved, change));
            self.0.drain(..self.0.len().saturating_sub(limit));
        }
    }

    /// Minus the estimated inverse Hessian times the gradient, by the two-loop recursion.
    pub(super) fn direction(&self, gradient: &Tensor) -> Tensor {
        let mut direction = -gradient;
        let mut factors = Vec::new();
        for (moved, change) in self.0.iter().rev() {
            let curvature = moved.dot(change);
            let share = moved.dot(&direction) / &curvature;
            direction -= change * &share;
            factors.push((curvature, share));
        }
        if let Some((moved, change)) = self.0.last() {
            direction *= moved.dot(change) / change.dot(change);
        }
        for ((moved, change), (curvature, share)) in self.0.iter().zip(factors.into_iter().rev()) {
            direction += moved * (share - change.dot(&direction) / curvature);
        }
        direction
    }
}

impl Tree for History {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.visit(visitor);
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        if let Some(saved) = visitor.saved_paths() {
            self.0 = vec![(numbers::VACANT, numbers::VACANT); saved.len() / 2];
        }
        self.0.visit_mut(visitor);
    }

    fn mirror(&self) -> History {
        self.clone()
    }

    fn same_structure(&self, other: &History) -> bool {
        self.0.len() == other.0.len()
    }
}
