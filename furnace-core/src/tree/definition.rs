//! The `Tree` trait, and what is built directly on it.

use std::collections::HashSet;

use super::ties::Renewed;
use super::visit::{self, BufferWrites, Leaf, Visitor, VisitorMut, inspect};
use crate::dispatch::Tie;
use crate::dtype::Kind;
use crate::error::{ensure, fail};
use crate::{DType, Selector, Target, Tensor};

/// A structure whose leaves are tensors, each with a dotted path such as `layers.0.weight`.
///
/// Tensors, tuples, arrays, `Vec`, `Option`, `Box` and maps with `String` keys are trees. Numbers, `bool`, `String`,
/// `DType` and `Device` are trees without leaves. Derive it for your own structs and enums.
///
/// Plain values (numbers, `bool`, `char` and `String`) are saved with the tensors, and a load replaces them. Mark a field
/// `#[tree(static)]` to keep it out of files.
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
    note = "add `#[derive(Tree)]` to it or, if it holds no tensors, mark the field `#[tree(static)]`",
    note = "a reference is not a tree; in a tuple that is a point, borrow every element or none"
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
    #[must_use]
    fn map_tensors(&self, mut f: impl FnMut(&Tensor) -> Tensor) -> Self {
        map(self, false, &mut |_, tensor| f(tensor))
    }

    /// Gives the tree with `f` applied to each tensor and its counterpart in `other`.
    ///
    /// # Panics
    /// If the two trees have different paths.
    #[must_use]
    #[track_caller]
    fn zip_tensors(&self, other: &Self, mut f: impl FnMut(&Tensor, &Tensor) -> Tensor) -> Self {
        zip("zip_tensors", self, other, false, &mut |_, ours, theirs| f(ours, theirs))
    }

    /// Lists the tensors with their paths, as PyTorch's `state_dict` does.
    #[must_use]
    fn named_tensors(&self) -> Vec<(String, Tensor)> {
        let mut named = Vec::new();
        visit::inspect_whole(self, true, &mut |leaf, tensor| {
            named.extend((!tensor.is_number()).then(|| (leaf.path().into(), tensor.clone())))
        });
        named
    }

    /// Gives the tree on another device. A dtype, or a handle that has one, casts floats as [`cast_floats`](Self::cast_floats) does.
    #[must_use]
    #[track_caller]
    fn to(&self, target: impl Target) -> Self {
        match target.parts() {
            (Some(device), dtype) => {
                let handle = dtype.map_or(device, |dtype| device.with_dtype(dtype));
                convert(self, &|tensor| tensor.to(handle))
            }
            (None, dtype) => self.cast_floats(dtype.expect("a target is a device or a dtype")),
        }
    }

    /// Gives the tree with its floats cast to `dtype`. Integers and bools stay as they are, and so do complex
    /// numbers, unless `dtype` is `F32` or `F64`, which gives them parts of that type.
    #[must_use]
    #[track_caller]
    fn cast_floats(&self, dtype: DType) -> Self {
        ensure!(dtype.is_floating_point(), DType, "cast_floats", "{dtype} is not a float type");
        convert(self, &|tensor| match tensor.dtype().kind() {
            Kind::Float => tensor.cast(dtype),
            Kind::Complex => tensor.with_precision_of(dtype),
            Kind::Bool | Kind::Integer => tensor.clone(),
        })
    }

    /// Gives the tree with [`Tensor::detach`] applied to each tensor.
    #[must_use]
    fn detach(&self) -> Self {
        self.map_tensors(Tensor::detach)
    }

    /// Gives the tree with [`Tensor::requires_grad`] applied to each tensor that can be trained. Fields that hold one
    /// variable still do afterwards.
    #[must_use]
    fn requires_grad(&self) -> Self {
        let (mut result, mut renewed) = (self.mirror(), Renewed::default());
        visit::update_unnamed(&mut result, &mut |leaf, tensor| {
            if leaf.is_trained() {
                *tensor = renewed.get(tensor, || tensor.requires_grad());
            }
        });
        result
    }

    /// Sets every [`Mode`](crate::Mode) in the tree: `true` for training, `false` for evaluation.
    fn train(&mut self, training: bool) {
        visit::set_mode(self, training);
    }

    /// Stops the training of the tensors that a [`Selector`] chooses: those at or under a path or a pattern, say. The empty
    /// path is the whole tree. They then cost no memory for a gradient, and no work in the backward pass.
    ///
    /// # Panics
    /// If a pattern matches no tensor.
    #[track_caller]
    fn freeze(&mut self, selector: impl Into<Selector>) {
        set_frozen("freeze", self, &selector.into(), true);
    }

    /// Undoes [`freeze`](Self::freeze). Fields of type [`Frozen`](crate::Frozen) stay frozen.
    #[track_caller]
    fn unfreeze(&mut self, selector: impl Into<Selector>) {
        set_frozen("unfreeze", self, &selector.into(), false);
    }
}

/// [`Tree::map_tensors`], where `f` also learns each tensor's path and role.
#[must_use]
pub fn map_with_leaf<T: Tree>(tree: &T, mut f: impl FnMut(Leaf, &Tensor) -> Tensor) -> T {
    map(tree, true, &mut f)
}

/// [`Tree::zip_tensors`], where `f` also learns each tensor's path and its role in `tree`.
///
/// ```
/// use furnace::prelude::*;
///
/// // A moving average of the weights, with the running statistics copied.
/// let (average, mut model) = (nn::BatchNorm1d::new(1), nn::BatchNorm1d::new(1));
/// model.weight = Some(tensor([3f32]));
/// let average = furnace::tree::zip_with_leaf(&average, &model, |leaf, old, new| {
///     if leaf.is_trained() { old.lerp(new, 0.25) } else { new.clone() }
/// });
/// assert_eq!(average.weight, Some(tensor([1.5f32])));
/// ```
#[must_use]
#[track_caller]
pub fn zip_with_leaf<T: Tree>(tree: &T, other: &T, mut f: impl FnMut(Leaf, &Tensor, &Tensor) -> Tensor) -> T {
    zip("zip_with_leaf", tree, other, true, &mut f)
}

fn map<T: Tree>(tree: &T, named: bool, f: &mut dyn FnMut(Leaf, &Tensor) -> Tensor) -> T {
    let mut result = tree.mirror();
    visit::update_whole(&mut result, named, &mut |leaf, tensor| {
        if !tensor.is_number() {
            *tensor = f(leaf, tensor);
        }
    });
    result
}

#[track_caller]
fn zip<T: Tree>(
    operation: &str,
    tree: &T,
    other: &T,
    named: bool,
    f: &mut dyn FnMut(Leaf, &Tensor, &Tensor) -> Tensor,
) -> T {
    if !tree.same_structure(other) {
        expect_same_paths(operation, &whole_paths(tree), &whole_paths(other));
    }
    let mut others = Vec::new();
    visit::inspect_whole(other, false, &mut |_, tensor| others.push(tensor.clone()));
    let (mut others, mut result) = (others.into_iter(), tree.mirror());
    visit::update_whole(&mut result, named, &mut |leaf, tensor| {
        if let Some(other) = others.next().filter(|other| !other.is_number() && !tensor.is_number()) {
            // Gradients that are added to zeros pass their ties on. Those that update a model's variables do not.
            let tie = Tie::of(&other).filter(|_| !tensor.is_variable());
            *tensor = f(leaf, tensor, &other);
            tensor.set_tie(tie);
            if let Some(parts) = other.parts().filter(|_| tensor.is_complex()) {
                Tie::keep_of_parts(parts, tensor);
            }
        }
    });
    result
}

/// A map under which a `requires_grad` variable stays one, also if several fields hold it, as the parameters of a PyTorch
/// module do when it is moved.
fn convert<T: Tree>(tree: &T, f: &dyn Fn(&Tensor) -> Tensor) -> T {
    let mut renewed = Renewed::default();
    // A weight that is yet to be loaded repeats one element, and goes on taking no memory.
    let converted = |tensor: &Tensor| match tensor.is_plain() && tensor.numel() > 1 && tensor.layout().distinct() == 1 {
        true => f(&tensor.ravel().select(0, 0)).broadcast(tensor.shape()),
        false => f(tensor),
    };
    map(tree, false, &mut |_, tensor| match tensor.parts() {
        None => renewed.get(tensor, || as_variable_like(tensor, converted(tensor))),
        Some(old) => {
            let new = f(tensor);
            let mut part = |old: &Tensor, new: Tensor| renewed.get(old, || as_variable_like(old, new));
            Tensor::complex(part(&old.real, new.real()), part(&old.imag, new.imag()))
        }
    })
}

fn as_variable_like(old: &Tensor, converted: Tensor) -> Tensor {
    if converted.dtype() == old.dtype() && converted.device() == old.device() {
        old.clone()
    } else if old.is_variable() && crate::dispatch::innermost_level().is_none() {
        converted.requires_grad()
    } else {
        converted
    }
}

#[track_caller]
fn set_frozen(operation: &str, tree: &mut impl Tree, selector: &Selector, frozen: bool) {
    let mut chosen = selector.chosen_leaves(operation, tree).into_iter();
    visit::exchange_leaves(tree, &mut |tensor| {
        if chosen.next().flatten().is_some() {
            tensor.set_frozen(frozen);
        }
    });
}

fn paths(tree: &impl Tree) -> Vec<String> {
    let mut paths = Vec::new();
    inspect(tree, &mut |leaf, _| paths.push(leaf.path().to_owned()));
    paths
}

fn whole_paths(tree: &impl Tree) -> Vec<String> {
    let mut paths = Vec::new();
    visit::inspect_whole(tree, true, &mut |leaf, _| paths.push(leaf.path().to_owned()));
    paths
}

#[track_caller]
fn expect_same_paths(operation: &str, ours: &[String], theirs: &[String]) {
    let stray = |a: &[String], b: &[String]| {
        let b: HashSet<&String> = b.iter().collect();
        a.iter().find(|path| !b.contains(path)).cloned()
    };
    if let Some(path) = stray(ours, theirs).or_else(|| stray(theirs, ours)) {
        fail!(Shape, operation, "only one of the two trees has a tensor at `{path}`; give them one structure");
    }
    ensure!(ours == theirs, Shape, operation, "the two trees have their tensors in different orders");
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
        expect_same_paths(operation, &whole_paths(tree), &whole_paths(other));
        let mend = "cast the real one with `.to(x.dtype())`";
        ensure!(
            paths(tree) == paths(other),
            DType,
            operation,
            "a tensor is complex in only one of the two trees; {mend}"
        );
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
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Tree`, or a tuple of references to trees",
    note = "add `#[derive(Tree)]` to your struct; in a tuple, borrow every element or none"
)]
pub trait Point<T>: sealed::Point<T> {}

#[diagnostic::do_not_recommend]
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
