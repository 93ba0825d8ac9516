//! The `Tree` trait, and what is built directly on it.

use super::visit::{self, BufferWrites, Leaf, Visitor, VisitorMut, inspect, update_unnamed};
use crate::error::{ensure, fail};
use crate::{DType, Device, Tensor};

/// A structure whose leaves are tensors, each with a dotted path such as `layers.0.weight`.
///
/// Tensors, tuples, arrays, `Vec`, `Option`, `Box` and maps with `String` keys are trees. Numbers, `bool`, `String`,
/// `DType` and `Device` are trees without leaves. Derive it for your own structs and enums.
///
/// ```
/// use furnace::prelude::*;
///
/// #[derive(Clone, Tree)]
/// struct Line { slope: Tensor, offset: Tensor }
///
/// let line = Line { slope: tensor(2.0), offset: tensor(1.0) };
/// let gradient = grad(|line| &line.slope * 3 + &line.offset, &line);
/// assert_eq!((gradient.slope.item(), gradient.offset.item()), (3.0, 1.0));
/// ```
///
/// An implementation by hand passes each of the four required methods on to its fields, as the derived one does.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Tree`",
    note = "add `#[derive(Tree)]` to it or, if it holds no tensors, mark the field `#[tree(static)]`"
)]
pub trait Tree: Sized {
    /// Shows each field to the visitor.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Shows the same fields, in the same order, to a visitor that may change them.
    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>);

    /// Copies the tree. Unlike a clone, a mirror made inside a transformation passes its [`Buffer`](crate::Buffer) writes on to this tree.
    fn mirror(&self) -> Self;

    /// Whether the two are equal in everything but their tensors.
    fn same_structure(&self, other: &Self) -> bool;

    /// Gives the tree with `f` applied to each tensor.
    fn map_tensors(&self, mut f: impl FnMut(&Tensor) -> Tensor) -> Self {
        map(self, &mut |_, tensor| f(tensor))
    }

    /// Gives the tree with `f` applied to each tensor and its counterpart in `other`.
    ///
    /// # Panics
    /// If the two trees have different paths.
    #[track_caller]
    fn zip_tensors(&self, other: &Self, mut f: impl FnMut(&Tensor, &Tensor) -> Tensor) -> Self {
        let (mut others, mut result) = (matching_leaves("zip_tensors", self, other).into_iter(), self.mirror());
        update_unnamed(&mut result, &mut |_, tensor| {
            if let Some(other) = others.next().filter(|other| !other.is_number() && !tensor.is_number()) {
                *tensor = f(tensor, &other);
            }
        });
        result
    }

    /// Lists the tensors with their paths, as PyTorch's `state_dict` does.
    fn named_tensors(&self) -> Vec<(String, Tensor)> {
        let mut named = Vec::new();
        inspect(self, &mut |leaf, tensor| {
            named.extend((!tensor.is_number()).then(|| (leaf.path().into(), tensor.clone())))
        });
        named
    }

    /// Gives the tree on another device. If the handle has a dtype, floats are cast to it.
    fn to(&self, device: &Device) -> Self {
        convert(self, &|tensor| tensor.to(device))
    }

    /// Gives the tree with its floats cast to `dtype`. Integers and bools stay as they are.
    #[track_caller]
    fn cast_floats(&self, dtype: DType) -> Self {
        ensure!(dtype.is_floating_point(), DType, "cast_floats", "{dtype} is not a float type");
        convert(self, &|tensor| if tensor.is_floating_point() { tensor.cast(dtype) } else { tensor.clone() })
    }

    /// Gives the tree with [`Tensor::detach`] applied to each tensor.
    fn detach(&self) -> Self {
        self.map_tensors(Tensor::detach)
    }

    /// Gives the tree with [`Tensor::requires_grad`] applied to each tensor that can be trained.
    fn requires_grad(&self) -> Self {
        map(self, &mut |leaf, tensor| if leaf.is_trained() { tensor.requires_grad() } else { tensor.clone() })
    }

    /// Sets every [`Mode`](crate::Mode) in the tree: `true` for training, `false` for evaluation.
    fn train(&mut self, training: bool) {
        visit::set_mode(self, training);
    }

    /// Stops the training of the tensors at `path` or under it. The empty path is the whole tree.
    ///
    /// # Panics
    /// If there is no such tensor.
    #[track_caller]
    fn freeze(&mut self, path: &str) {
        set_frozen("freeze", self, path, true);
    }

    /// Undoes [`freeze`](Self::freeze). Fields of type [`Frozen`](crate::Frozen) stay frozen.
    #[track_caller]
    fn unfreeze(&mut self, path: &str) {
        set_frozen("unfreeze", self, path, false);
    }
}

fn map<T: Tree>(tree: &T, f: &mut dyn FnMut(Leaf, &Tensor) -> Tensor) -> T {
    let mut result = tree.mirror();
    update_unnamed(&mut result, &mut |leaf, tensor| {
        if !tensor.is_number() {
            *tensor = f(leaf, tensor);
        }
    });
    result
}

/// A map under which a `requires_grad` variable stays one, as the parameters of a PyTorch module do when it is moved.
fn convert<T: Tree>(tree: &T, f: &dyn Fn(&Tensor) -> Tensor) -> T {
    map(tree, &mut |_, tensor| {
        let converted = f(tensor);
        let changed = converted.dtype() != tensor.dtype() || converted.device() != tensor.device();
        if changed && tensor.is_variable() && crate::dispatch::innermost_level().is_none() {
            converted.requires_grad()
        } else {
            converted
        }
    })
}

#[track_caller]
fn set_frozen(operation: &str, tree: &mut impl Tree, path: &str, frozen: bool) {
    if !visit::set_frozen(tree, path, frozen) {
        let known: Vec<String> = paths(tree).into_iter().take(8).collect();
        fail!(Value, operation, "no tensor is at or under `{path}`; the tree's paths begin {known:?}");
    }
}

fn paths(tree: &impl Tree) -> Vec<String> {
    let mut paths = Vec::new();
    inspect(tree, &mut |leaf, _| paths.push(leaf.path().to_owned()));
    paths
}

/// Every leaf, in order. Unlike the public methods, this includes the numbers that optimizers and generators hold.
pub fn flatten(tree: &impl Tree) -> Vec<Tensor> {
    let mut leaves = Vec::new();
    visit::flatten_into(tree, &mut leaves);
    leaves
}

/// The leaves of `other`, which must have the paths that `tree` has.
#[track_caller]
pub fn matching_leaves<T: Tree>(operation: &str, tree: &T, other: &T) -> Vec<Tensor> {
    if !tree.same_structure(other) {
        let (ours, theirs) = (paths(tree), paths(other));
        let stray = |a: &[String], b: &[String]| a.iter().find(|path| !b.contains(path)).cloned();
        if let Some(path) = stray(&ours, &theirs).or_else(|| stray(&theirs, &ours)) {
            fail!(Shape, operation, "only one of the two trees has a tensor at `{path}`; give them one structure");
        }
        ensure!(ours == theirs, Shape, operation, "the two trees have their tensors in different orders");
    }
    flatten(other)
}

/// A tree without its tensors, from which trees of the same structure are made.
pub(crate) struct Skeleton<T> {
    tree: T,
    frozen: Vec<bool>,
}

impl<T: Tree> Skeleton<T> {
    /// The `Buffer`s of the trees that are made from it pass their writes on, as those of a mirror do.
    pub(crate) fn of(tree: &T) -> Self {
        Self::new(tree, BufferWrites::Own)
    }

    pub(crate) fn unlinked(tree: &T) -> Self {
        Self::new(tree, BufferWrites::Unlinked)
    }

    fn new(tree: &T, buffers: BufferWrites) -> Self {
        let (mut tree, mut frozen) = (tree.mirror(), Vec::new());
        visit::exchange(&mut tree, buffers, &mut |leaf| {
            frozen.push(std::mem::replace(leaf, Tensor::VACANT).is_frozen())
        });
        Skeleton { tree, frozen }
    }

    /// Takes which leaves are frozen from the first of `leaves`.
    pub(crate) fn freeze_like(&mut self, leaves: &[Tensor]) {
        self.frozen.iter_mut().zip(leaves).for_each(|(frozen, leaf)| *frozen = leaf.is_frozen());
    }

    pub(crate) fn tree(&self) -> &T {
        &self.tree
    }

    pub(crate) fn len(&self) -> usize {
        self.frozen.len()
    }

    pub(crate) fn fill(&self, leaves: &[Tensor]) -> T {
        let (mut tree, mut leaves) = (self.tree.mirror(), leaves.iter().zip(&self.frozen));
        visit::exchange_leaves(&mut tree, &mut |tensor| {
            let (leaf, &frozen) = leaves.next().expect("there is a leaf for each place");
            tensor.clone_from(leaf);
            tensor.set_frozen(frozen);
        });
        tree
    }
}

/// The input of a transformation: a [`Tree`], or a tuple of references to trees, which stands for the tuple of trees.
pub trait Point<T>: sealed::Point<T> {}

impl<T, P: sealed::Point<T>> Point<T> for P {}

pub(crate) mod sealed {
    pub trait Point<T> {
        fn to_tree(&self) -> T;
    }
}

impl<T: Tree> sealed::Point<T> for T {
    fn to_tree(&self) -> T {
        self.mirror()
    }
}
