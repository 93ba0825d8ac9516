//! Reverse mode: `grad`, `vjp`, and PyTorch's `requires_grad` with `backward`.

pub(crate) mod gradual;

use std::fmt;

use super::{expect_like, expect_some_float};
use crate::dispatch::{
    Cotangents, Edge, Level, Mark, ReleaseOnDrop, Scope, Share, Tracked, apply_one, with_tracer, without_finished,
};
use crate::error::{ensure, fail};
use crate::primitives::view::StopGradient;
use crate::tree::ties::TieFinder;
use crate::tree::{self, Point};
use crate::{Tensor, Tree};

/// Computes the gradient of a function whose result has one element.
///
/// The gradient has the type of the point. Leaves that are frozen, in a `Buffer` or not floats get zeros. So do those that
/// the function does not use, and optimizers then leave them alone.
///
/// ```
/// use furnace::{grad, tensor};
///
/// let (a, b) = (tensor([1.0, 2.0]), tensor([3.0, 4.0]));
/// assert_eq!(grad(|x| x.square().sum(), &a), tensor([2.0, 4.0]));
/// assert_eq!(grad(|(a, b)| a.dot(b), &(&a, &b)), (b, a));
/// ```
#[track_caller]
pub fn grad<T: Tree>(f: impl FnOnce(&T) -> Tensor, at: &impl Point<T>) -> T {
    differentiate("grad", f, at).1
}

/// Computes a function whose result has one element, and its [`grad`].
#[track_caller]
pub fn value_and_grad<T: Tree>(f: impl FnOnce(&T) -> Tensor, at: &impl Point<T>) -> (Tensor, T) {
    differentiate("value_and_grad", f, at)
}

#[track_caller]
pub(super) fn differentiate<T: Tree>(
    name: &'static str,
    f: impl FnOnce(&T) -> Tensor,
    at: &impl Point<T>,
) -> (Tensor, T) {
    let (value, pullback) = linearize(name, f, at);
    let Pullback { mut input, leaves, roots, _graph, .. } = pullback;
    let mut cotangents = Cotangents::default();
    let seed = seed(name, &value);
    if let Some(root) = roots.into_iter().flatten().next() {
        cotangents.add(&root, seed.into());
    }
    cotangents.propagate(true);
    fill_gradients(&mut input, &leaves, &cotangents);
    (value, input)
}

#[track_caller]
fn seed(operation: &str, value: &Tensor) -> Tensor {
    let shape = value.expect_float(operation).shape();
    ensure!(
        value.numel() == 1,
        Shape,
        operation,
        "needs a result with one element, but got shape {shape:?}; reduce it with `.sum()`, or use `vjp` or `jacobian`"
    );
    value.spec().constant(1)
}

/// Computes `f`, and a [`Pullback`] that multiplies cotangents by its transposed Jacobian.
///
/// ```
/// use furnace::{tensor, vjp};
///
/// let (value, pullback) = vjp(|x| x.square(), &tensor([1.0, 2.0]));
/// assert_eq!(value, tensor([1.0, 4.0]));
/// assert_eq!(pullback.call(&tensor([10.0, 1.0])), tensor([20.0, 4.0]));
/// ```
#[track_caller]
pub fn vjp<T: Tree, O: Tree>(f: impl FnOnce(&T) -> O, at: &impl Point<T>) -> (O, Pullback<T, O>) {
    linearize("vjp", f, at)
}

#[track_caller]
pub(super) fn linearize<T: Tree, O: Tree>(
    name: &'static str,
    f: impl FnOnce(&T) -> O,
    at: &impl Point<T>,
) -> (O, Pullback<T, O>) {
    let scope = Scope::enter(name);
    let level = scope.level();
    let graph = ReleaseOnDrop(level.clone());
    let (mut input, mut leaves) = (at.to_tree(), Vec::new());
    expect_some_float(name, &input);
    tree::update_unnamed(&mut input, &mut |leaf, tensor| {
        let edge = leaf.is_trained().then(|| Edge::leaf(tensor, false));
        if let Some(edge) = &edge {
            *tensor = Tensor::track(level.clone(), without_finished(tensor).clone(), Mark::Edge(edge.clone()));
        }
        leaves.push(edge);
    });
    let (mut output, mut roots) = (f(&input), Vec::new());
    tree::update_unnamed(&mut output, &mut |_, tensor| {
        let result = without_finished(tensor);
        roots.push(Edge::of(result, level).cloned());
        *tensor = result.tracked_at(level).map_or(result, |tracked| &tracked.inner).clone();
    });
    let pullback = Pullback { input, leaves, output: output.mirror(), roots, _graph: graph };
    (output, pullback)
}

fn fill_gradients(input: &mut impl Tree, leaves: &[Option<Edge>], cotangents: &Cotangents) {
    let mut leaves = leaves.iter();
    let mut ties = TieFinder::default();
    tree::update_unnamed(input, &mut |leaf, tensor| {
        ties.note(leaf, tensor);
        *tensor = match leaves.next() {
            Some(Some(edge)) => cotangents.gradient(edge),
            _ => crate::tensor::sparse::unused_like(tensor),
        };
    });
    ties.mark(input, Share::Part);
}

/// The second result of [`vjp`]. It keeps the values that the backward pass needs, and can be called any number of times.
#[must_use]
pub struct Pullback<T, O> {
    input: T,
    leaves: Vec<Option<Edge>>,
    output: O,
    roots: Vec<Option<Edge>>,
    _graph: ReleaseOnDrop,
}

impl<T: Tree, O: Tree> Pullback<T, O> {
    /// Gives the gradient of `sum(f(x) * cotangent)`. Enclosing transformations differentiate and batch through this.
    #[track_caller]
    pub fn call(&self, cotangent: &impl Point<O>) -> T {
        let given = expect_like("Pullback::call", "cotangent", &self.output, &cotangent.to_tree());
        let mut cotangents = Cotangents::default();
        for (root, cotangent) in self.roots.iter().zip(given) {
            if let Some(root) = root {
                cotangents.add(root, cotangent.into());
            }
        }
        cotangents.propagate(false);
        let mut gradient = self.input.mirror();
        fill_gradients(&mut gradient, &self.leaves, &cotangents);
        gradient
    }
}

impl<T, O> fmt::Debug for Pullback<T, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pullback").finish_non_exhaustive()
    }
}

/// The result of [`Tensor::backward`]: a gradient for each `requires_grad` tensor.
#[must_use]
pub struct Gradients(Cotangents);

impl Gradients {
    /// The gradient with respect to a tensor, or to any tree of them, such as a model.
    ///
    /// # Panics
    /// If a leaf that could be trained is not itself the result of `requires_grad` or of an optimizer step on one.
    #[track_caller]
    pub fn wrt<T: Tree>(&self, variables: &impl Point<T>) -> T {
        let (mut gradient, mut stranger) = (variables.to_tree(), None);
        let mut ties = TieFinder::default();
        tree::update(&mut gradient, &mut |leaf, tensor| {
            ties.note(leaf, tensor);
            *tensor = match Edge::of(without_finished(tensor), &Level::OUTERMOST) {
                Some(edge) if edge.is_leaf() => self.0.gradient(edge),
                _ => {
                    if leaf.is_trained() {
                        stranger.get_or_insert_with(|| leaf.describe());
                    }
                    crate::tensor::sparse::unused_like(tensor)
                }
            };
        });
        if let Some(leaf) = stranger {
            fail!(Transform, "wrt", "{leaf} is not a variable; make it one with `.requires_grad()` before using it");
        }
        ties.mark(&mut gradient, Share::Whole);
        gradient
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gradients").finish_non_exhaustive()
    }
}

impl Tensor {
    /// Gives a new variable with these values, for use with [`backward`](Self::backward).
    ///
    /// ```
    /// let w = furnace::tensor([1.0, 2.0]).requires_grad();
    /// assert_eq!((&w * &w).sum().backward().wrt(&w), furnace::tensor([2.0, 4.0]));
    /// ```
    #[must_use]
    #[track_caller]
    pub fn requires_grad(&self) -> Tensor {
        self.parts().map_or(self, |parts| &parts.real).expect_float("requires_grad");
        self.with_outermost(true)
    }

    /// Computes the gradients of this one-element tensor by all `requires_grad` tensors that it depends on.
    /// The graph is kept, so this can be repeated. For higher derivatives, nest [`grad`].
    #[track_caller]
    pub fn backward(&self) -> Gradients {
        let seed = seed("backward", self);
        if let Some(tracked) = self.layers().find(|tracked| !tracked.level.is_outermost() && tracked.level.is_live()) {
            let name = tracked.level.name();
            fail!(
                Transform,
                "backward",
                "cannot be used inside `{name}`; use `grad`, which nests in every transformation"
            );
        }
        let Some(root) = Edge::of(without_finished(self), &Level::OUTERMOST) else {
            fail!(
                Transform,
                "backward",
                "the tensor depends on no variable; call `.requires_grad()` on an input, or use `grad`"
            );
        };
        let mut cotangents = Cotangents::default();
        cotangents.add(root, seed.into());
        cotangents.propagate(false);
        Gradients(cotangents)
    }

    /// Gives these values as a constant: no derivative, of any level, passes through the result.
    #[must_use]
    #[track_caller]
    pub fn detach(&self) -> Tensor {
        if let Some(parts) = self.parts() {
            return parts.map(Tensor::detach);
        } else if self.base().staged().is_some() && self.is_floating_point() {
            return apply_one(&StopGradient, [self]);
        }
        match self.tracked() {
            None => self.unchanged(),
            Some(Tracked { level, inner, mark: Mark::Batch }) => {
                Tensor::track(level.clone(), inner.detach(), Mark::Batch)
            }
            Some(tracked) => tracked.inner.detach(),
        }
    }

    /// Whether this is the result of `requires_grad` itself.
    pub(crate) fn is_variable(&self) -> bool {
        Edge::of(self, &Level::OUTERMOST).is_some_and(Edge::is_leaf)
    }

    /// Whether `backward` could reach this tensor.
    pub(crate) fn has_outermost(&self) -> bool {
        with_tracer(|tracer| tracer.note_use_of_variables());
        self.parts().map_or(self, |parts| &parts.real).layers().any(|tracked| tracked.level.is_outermost())
    }

    /// Cuts the graph of the outermost level, and of no other. With `variable`, the result is a new leaf of it.
    pub(crate) fn with_outermost(&self, variable: bool) -> Tensor {
        with_tracer(|tracer| tracer.note_use_of_variables());
        if let Some(parts) = self.parts() {
            return parts.map(|part| part.with_outermost(variable));
        }
        let tensor = without_finished(self);
        match tensor.tracked() {
            Some(Tracked { level, inner, mark }) if !level.is_outermost() => {
                let mark = match mark {
                    Mark::Tangent(tangent) => Mark::Tangent(tangent.with_outermost(false)),
                    Mark::Series(series) => Mark::Series(series.map(|term| term.with_outermost(false))),
                    other => other.clone(),
                };
                Tensor::track(level.clone(), inner.with_outermost(variable), mark)
            }
            _ if variable && tensor.is_differentiable() => {
                Tensor::track(Level::OUTERMOST, tensor.base().clone(), Mark::Edge(Edge::leaf(tensor, false)))
            }
            _ => tensor.base().clone(),
        }
    }
}
