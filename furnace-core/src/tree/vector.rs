//! Trees as vectors, whose elements are those of the trained tensors.

use super::definition::{Tree, matching_leaves};
use super::visit::{Leaf, inspect, inspect_unnamed, update_unnamed};
use crate::dispatch::Tie;
use crate::error::{OrRaise, ensure};
use crate::tensor::sparse::{TouchedRows, stored_values, unused_like};
use crate::{Error, ErrorKind, Operand, Result, Tensor, cat, stack};

/// Zeros in the shape of a tree. They take no memory, and count as the gradient of parameters that no loss has used.
#[must_use]
#[track_caller]
pub fn zeros_like<T: Tree>(tree: &T) -> T {
    tree.map_tensors(unused_like)
}

/// Adds each trained tensor of `term` to its counterpart in `sum`, in place where no other tensor shares the buffer.
///
/// ```
/// use furnace::prelude::*;
///
/// let model = (tensor(1.0), tensor([2.0]));
/// let mut sum = tree::zeros_like(&model);
/// for x in [3.0, 4.0] {
///     tree::add_(&mut sum, &grad(|(a, b)| a * b * x, &model));
/// }
/// assert_eq!(tree::scale(&sum, 0.5), (tensor(7.0), tensor([3.5])));
/// ```
///
/// # Panics
/// If the trees differ in their paths, shapes, devices or in what is frozen. `sum` is then as it was.
#[track_caller]
pub fn add_<T: Tree>(sum: &mut T, term: &T) {
    let mut terms = counterparts("tree::add", sum, term).into_iter();
    update_unnamed(sum, &mut |leaf, tensor| {
        if leaf.is_trained() {
            let term = terms.next().expect("each trained tensor has a counterpart");
            // Gradients that are added to zeros pass their ties on. Those that update a model's variables do not.
            let tie = Tie::of(&term).filter(|_| !tensor.is_variable());
            *tensor += term;
            tensor.set_tie(tie);
        }
    });
}

/// Gives `a` with each trained tensor of `b` added to its counterpart.
#[must_use]
#[track_caller]
pub fn add<T: Tree>(a: &T, b: &T) -> T {
    let mut sum = a.mirror();
    add_(&mut sum, b);
    sum
}

/// Multiplies each trained tensor by a number, or by a tensor with one element, in place where no other shares the buffer.
#[track_caller]
pub fn scale_(tree: &mut impl Tree, factor: impl Operand) {
    let factor = factor.into_operand();
    let shape = factor.shape();
    ensure!(factor.numel() == 1, Shape, "tree::scale", "the factor must have one element, but has shape {shape:?}");
    let factor = if factor.is_number() { factor.into_owned() } else { factor.reshaped(&[]) };
    update_unnamed(tree, &mut |leaf, tensor| {
        if leaf.is_trained() {
            *tensor *= factor.to(tensor.device());
        }
    });
}

/// Gives the tree with each trained tensor multiplied by a number, or by a tensor with one element.
#[must_use]
#[track_caller]
pub fn scale<T: Tree>(tree: &T, factor: impl Operand) -> T {
    let mut scaled = tree.mirror();
    scale_(&mut scaled, factor);
    scaled
}

/// The sum of the products of the trained tensors' elements, in at least `f32`.
#[must_use]
#[track_caller]
pub fn dot<T: Tree>(a: &T, b: &T) -> Tensor {
    let pairs = trained("tree::dot", a).into_iter().zip(counterparts("tree::dot", a, b));
    let products = pairs.map(|(a, b)| {
        // The sparse one of the two, if there is one, says which rows count.
        let (first, second) = if b.pieces().is_some() { (b, a) } else { (a, b) };
        let second = match TouchedRows::of(&first) {
            Some(rows) => rows.pick(&second),
            None if first.is_unused() => stored_values(&first),
            None => second,
        };
        (stored_values(&first).widened() * second.widened()).sum()
    });
    gathered(products.collect()).sum()
}

/// The Euclidean norm of the trained tensors' elements, in at least `f32`.
#[must_use]
#[track_caller]
pub fn norm(tree: &impl Tree) -> Tensor {
    let norms = trained("tree::norm", tree).into_iter().map(|tensor| stored_values(&tensor).widened().norm());
    gathered(norms.collect()).norm()
}

/// The elements of the trained tensors in one vector, as `parameters_to_vector` gives them in PyTorch.
///
/// ```
/// use furnace::prelude::*;
///
/// let model = (tensor([[1.0, 2.0]]), Frozen(tensor(9.0)), tensor(3.0));
/// let vector = tree::to_vector(&model);
/// assert_eq!(vector, tensor([1.0, 2.0, 3.0]));
/// assert_eq!(tree::from_vector(&model, &-vector), (tensor([[-1.0, -2.0]]), Frozen(tensor(9.0)), tensor(-3.0)));
/// ```
#[must_use]
#[track_caller]
pub fn to_vector(tree: &impl Tree) -> Tensor {
    let tensors = trained("tree::to_vector", tree);
    let device = tensors[0].device();
    cat(tensors.iter().map(|tensor| tensor.ravel().to(device)), 0)
}

/// Undoes [`to_vector`]: gives `like` with its trained tensors taken from `vector`, each in its own shape, dtype and device.
#[must_use]
#[track_caller]
pub fn from_vector<T: Tree>(like: &T, vector: &Tensor) -> T {
    let sizes: Vec<usize> = trained("tree::from_vector", like).iter().map(Tensor::numel).collect();
    vector.expect_shape("tree::from_vector", "vector", &[sizes.iter().sum()]);
    let mut parts = vector.split_with_sizes(&sizes, 0).into_iter();
    let mut tree = like.mirror();
    update_unnamed(&mut tree, &mut |leaf, tensor| {
        if leaf.is_trained() {
            let part = parts.next().expect("there is a part for each size");
            *tensor = part.reshaped(tensor.shape()).to(tensor.device()).cast(tensor.dtype());
        }
    });
    tree
}

/// The trained tensors, of which there must be one or more.
#[track_caller]
fn trained(operation: &str, tree: &impl Tree) -> Vec<Tensor> {
    let mut tensors = Vec::new();
    inspect_unnamed(tree, &mut |leaf, tensor| tensors.extend(leaf.is_trained().then(|| tensor.clone())));
    ensure!(!tensors.is_empty(), Value, operation, "the tree has no trained tensor: no floats, or only frozen ones");
    tensors
}

/// For each trained tensor of `tree`, the tensor at its path in `other`.
#[track_caller]
fn counterparts<T: Tree>(operation: &str, tree: &T, other: &T) -> Vec<Tensor> {
    let mut others = matching_leaves(operation, tree, other).into_iter();
    let mut found = Vec::new();
    let mut outcome = Ok(());
    inspect(tree, &mut |leaf, ours| {
        let theirs = others.next().expect("the two trees have the same leaves");
        if outcome.is_ok() {
            outcome = check_pair(operation, leaf, ours, &theirs);
        }
        found.extend(leaf.is_trained().then_some(theirs));
    });
    outcome.or_raise();
    found
}

fn check_pair(operation: &str, leaf: Leaf, ours: &Tensor, theirs: &Tensor) -> Result<()> {
    let (kind, problem) = if ours.is_frozen() != theirs.is_frozen() {
        (ErrorKind::Value, "is frozen in only one of the two trees; freeze the same tensors in both".to_owned())
    } else if !leaf.is_trained() {
        return Ok(());
    } else if theirs.is_number() || ours.shape() != theirs.shape() {
        (
            ErrorKind::Shape,
            format!("has the shapes {:?} and {:?}; give it one in both trees", ours.shape(), theirs.shape()),
        )
    } else if ours.device() != theirs.device() {
        (
            ErrorKind::Device,
            format!("is on {} and on {}; move one tree with `.to(&device)`", ours.device(), theirs.device()),
        )
    } else {
        return Ok(());
    };
    Err(Error::new(kind, operation, format_args!("{} {problem}", leaf.describe())))
}

/// A vector of these scalars, on the device of the first.
#[track_caller]
fn gathered(scalars: Vec<Tensor>) -> Tensor {
    let device = scalars[0].device();
    stack(scalars.iter().map(|scalar| scalar.to(device)), 0)
}
