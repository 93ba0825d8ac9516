//! Fields that say how a model is trained.

use std::borrow::Cow;
use std::ops::{Deref, DerefMut};

use super::visit::Role;
use super::{Tree, Visitor, VisitorMut};
use crate::Tensor;
use crate::args::sealed;

/// A part of a model that is saved and moved with it, but not trained: its gradients are zeros, and optimizers skip it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frozen<T>(pub T);

impl<T> Frozen<T> {
    /// Unwraps the tree.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> Deref for Frozen<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Frozen<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: Tree> Tree for Frozen<T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.with_role(Role::Frozen, &self.0);
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        visitor.with_role(Role::Frozen, &mut self.0);
    }

    fn mirror(&self) -> Self {
        Self(self.0.mirror())
    }

    fn same_structure(&self, other: &Self) -> bool {
        self.0.same_structure(&other.0)
    }
}

/// Whether a layer is training or being evaluated. [`Tree::train`] sets it, and it starts as training.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    evaluating: bool,
}

impl Mode {
    /// Whether the layer is training.
    pub fn is_training(self) -> bool {
        !self.evaluating
    }
}

impl Tree for Mode {
    fn visit(&self, _: &mut Visitor<'_>) {}

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        self.evaluating = visitor.training.map_or(self.evaluating, |training| !training);
    }

    fn mirror(&self) -> Self {
        *self
    }

    fn same_structure(&self, other: &Self) -> bool {
        self == other
    }
}

impl sealed::Operand for &Frozen<Tensor> {
    #[inline]
    fn into_operand<'a>(self) -> Cow<'a, Tensor>
    where
        Self: 'a,
    {
        Cow::Borrowed(self)
    }
}
