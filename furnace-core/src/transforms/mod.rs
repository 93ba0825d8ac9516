//! Transformations of functions. Each takes the function and then the point, and nests in every other.

pub(crate) mod auxiliary;
pub(crate) mod batch;
pub(crate) mod check;
pub(crate) mod custom;
pub mod finite;
pub(crate) mod flat;
pub(crate) mod forward;
pub(crate) mod higher;
pub(crate) mod replay;
pub(crate) mod reverse;
pub(crate) mod solving;
pub(crate) mod taylor;

use crate::dispatch::without_finished;
use crate::error::{ensure, fail};
use crate::{Tensor, Tree, tree};

/// The derivative of a leaf that has none. A number in a tree is a setting, and stays as it is.
fn zero_like(leaf: &Tensor) -> Tensor {
    leaf.node().map_or_else(|| leaf.clone(), |node| node.spec.constant(0))
}

/// The leaves of a tangent that is 1 everywhere. The imaginary part of that is 0.
#[track_caller]
fn ones_like(point: &impl Tree) -> Vec<Tensor> {
    let mut ones = Vec::new();
    tree::visit::inspect_whole(point, false, &mut |_, x| match x.node() {
        Some(node) => tree::flatten_into(&node.spec.constant(1), &mut ones),
        None => ones.push(Tensor::VACANT),
    });
    ones
}

/// Refuses a point that has only integers or bools, where every derivative would be 0. Beside floats, they are constants.
#[track_caller]
fn expect_some_float(operation: &str, point: &impl Tree) {
    let mut has_float = false;
    let mut other = None;
    tree::inspect_unnamed(point, &mut |_, tensor| match tensor.node() {
        Some(node) if node.spec.dtype.is_floating_point() => has_float = true,
        Some(node) => other = Some(node.spec.dtype),
        None => {}
    });
    if has_float {
        return;
    }
    if let Some(dtype) = other {
        fail!(
            DType,
            operation,
            "the point is {dtype}, and only floats have derivatives; cast it with `.to(DType::F64)`"
        );
    }
    // A model with no weights has a gradient with no tensors, but a bare number would come back as its own derivative.
    tree::visit::inspect_values(point, &mut |path, _| {
        let is_position = path.split('.').all(|part| part.chars().all(|character| character.is_ascii_digit()));
        ensure!(
            !is_position,
            DType,
            operation,
            "the point has Rust values, but no tensor; write `tensor(2.0)` for `2.0`"
        );
    });
}

/// Checks that a tangent or cotangent fits the values that it belongs to, and gives its leaves in their dtypes.
#[track_caller]
fn expect_like<T: Tree>(operation: &str, role: &str, values: &T, given: &T) -> Vec<Tensor> {
    let mut leaves = tree::matching_leaves(operation, values, given);
    let (mut others, mut problem) = (leaves.iter_mut(), None);
    tree::inspect(values, &mut |leaf, value| {
        let Some(other) = others.next().filter(|_| value.is_differentiable()) else { return };
        if other.is_number() || other.shape() != value.shape() {
            let (found, expected) = (other.shape(), value.shape());
            problem.get_or_insert_with(|| {
                format!("of {} has shape {found:?}; give it the shape {expected:?}", leaf.describe())
            });
        } else {
            *other = without_finished(other).cast(value.dtype());
        }
    });
    if let Some(problem) = problem {
        fail!(Shape, operation, "the {role} {problem}");
    }
    leaves
}
