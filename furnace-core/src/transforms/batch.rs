//! `vmap`: a function written for one example runs on a whole batch at once.

use crate::dispatch::batch::replicate;
use crate::dispatch::context::MARKER;
use crate::dispatch::{Mark, Scope, marker_inside, without_finished};
use crate::error::fail;
use crate::tree::leading::common_size;
use crate::tree::{self, Point};
use crate::{Tensor, Tree};

/// Maps `f` over dimension 0 of every leaf, with batched operations instead of a loop. Capture what is not batched.
///
/// Each example gets random draws of its own.
///
/// ```
/// use furnace::{tensor, vmap};
///
/// let w = tensor([1.0, 10.0]);
/// assert_eq!(vmap(|row| row.dot(&w), &tensor([[1.0, 2.0], [3.0, 4.0]])), tensor([21.0, 43.0]));
/// ```
///
/// # Panics
/// If the leaves differ in the size of dimension 0, or if `f` reads a batched tensor (`item`, `to_vec`, `nonzero`) or writes
/// one to a `Buffer`.
#[track_caller]
pub fn vmap<T: Tree, O: Tree>(f: impl FnOnce(&T) -> O, at: &impl Point<T>) -> O {
    let scope = Scope::enter("vmap");
    let input = at.to_tree();
    let Some(size) = common_size("vmap", &input) else { fail!(Shape, "vmap", "the input has no tensor to map over") };
    run(&scope, Examples { size, independent: true }, f, input)
}

/// The dimension that a batch runs over.
#[derive(Clone, Copy)]
pub(crate) struct Examples {
    pub(crate) size: usize,
    /// Whether each example gets random draws of its own, instead of all sharing one.
    pub(crate) independent: bool,
}

pub(super) fn run<T: Tree, O: Tree>(scope: &Scope, examples: Examples, f: impl FnOnce(&T) -> O, mut input: T) -> O {
    let level = scope.level();
    tree::update_unnamed(&mut input, &mut |_, tensor| {
        if !tensor.is_number() {
            *tensor = Tensor::track(level.clone(), without_finished(tensor).clone(), Mark::Batch);
        }
    });
    let mut output = if examples.independent {
        level.set_examples(examples.size);
        let _restore = MARKER.set(Some(marker_inside(level, examples.size)));
        f(&input)
    } else {
        f(&input)
    };
    tree::update_unnamed(&mut output, &mut |_, tensor| {
        let result = without_finished(tensor);
        *tensor =
            result.tracked_at(level).map_or_else(|| replicate(result, examples.size), |tracked| tracked.inner.clone());
    });
    output
}
