//! `vmap`: a function written for one example runs on a whole batch at once.

use smallvec::{SmallVec, smallvec};

use super::without_finished;
use crate::dispatch::{
    Arg, Args, Level, Outputs, Primitive, Scope, apply, apply_all, independent_batches, with_batches,
};
use crate::error::{ensure, fail};
use crate::layout::Dims;
use crate::tensor::Mark;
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
    let mut sizes = Vec::new();
    tree::inspect(&input, &mut |leaf, tensor| {
        if !tensor.is_number() && sizes.first().is_none_or(|(size, _)| *size != tensor.shape().first().copied()) {
            sizes
                .push((tensor.shape().first().copied(), format!("{} has shape {:?}", leaf.describe(), tensor.shape())));
        }
    });
    let size = match &sizes[..] {
        [] => fail!(Shape, "vmap", "the input has no tensor to map over"),
        [(Some(size), _)] => *size,
        [(None, leaf), ..] => fail!(Shape, "vmap", "{leaf}, with no dimension to map over; capture it instead"),
        [(_, first), (_, other), ..] => {
            fail!(
                Shape,
                "vmap",
                "{first}, but {other}; give them one size in dimension 0, or capture what is not batched"
            )
        }
    };
    run(&scope, Examples { size, independent: true }, f, input, &|_| true)
}

/// The dimension that a batch runs over.
#[derive(Clone, Copy)]
pub(crate) struct Examples {
    pub(crate) size: usize,
    /// Whether each example gets random draws of its own, instead of all sharing one.
    pub(crate) independent: bool,
}

/// Maps `f` over the leaves whose position `is_batched` accepts.
pub(super) fn run<T: Tree, O: Tree>(
    scope: &Scope,
    examples: Examples,
    f: impl FnOnce(&T) -> O,
    mut input: T,
    is_batched: &dyn Fn(usize) -> bool,
) -> O {
    let (level, mut positions) = (scope.level(), 0..);
    tree::update_unnamed(&mut input, &mut |_, tensor| {
        if positions.next().is_some_and(is_batched) && !tensor.is_number() {
            *tensor = Tensor::track(level.clone(), without_finished(tensor).clone(), Mark::Batch);
        }
    });
    let mut batches = independent_batches();
    if examples.independent {
        level.set_examples(examples.size);
        batches.push((level.clone(), examples.size));
    }
    let mut output = with_batches(batches, || f(&input));
    tree::update_unnamed(&mut output, &mut |_, tensor| {
        let result = without_finished(tensor);
        *tensor =
            result.tracked_at(level).map_or_else(|| replicate(result, examples.size), |tracked| tracked.inner.clone());
    });
    output
}

/// The same value for every example. A number stays a number.
#[track_caller]
fn replicate(tensor: &Tensor, size: usize) -> Tensor {
    if tensor.is_number() { tensor.clone() } else { tensor.broadcast(&prepend(size, tensor.shape())) }
}

pub(crate) fn prepend(size: usize, shape: &[usize]) -> Dims {
    std::iter::once(size).chain(shape.iter().copied()).collect()
}

/// The inputs of a batching rule.
pub(crate) struct Batch<'a> {
    pub(crate) level: &'a Level,
    pub(crate) size: usize,
    inputs: &'a [Arg<'a>],
}

impl<'a> Batch<'a> {
    pub(crate) fn len(&self) -> usize {
        self.inputs.len()
    }

    pub(crate) fn is_batched(&self, input: usize) -> bool {
        self.inputs[input].tracked_at(self.level).is_some()
    }

    /// The shape of one example of an input.
    pub(crate) fn example_shape(&self, input: usize) -> &'a [usize] {
        self.inputs[input].shape()
    }

    /// An input, with the batch as dimension 0 if it is batched.
    pub(crate) fn input(&self, input: usize) -> &'a Tensor {
        self.inputs[input].tracked_at(self.level).map_or(&self.inputs[input], |tracked| &tracked.inner)
    }

    /// All inputs with the batch as dimension 0, whether they were batched or not.
    #[track_caller]
    pub(crate) fn all(&self) -> SmallVec<[Tensor; 4]> {
        let with_batch =
            |i| if self.is_batched(i) { self.input(i).clone() } else { replicate(self.input(i), self.size) };
        (0..self.len()).map(with_batch).collect()
    }

    /// The rule for a primitive whose own dimension 0 is a batch already: the two are merged.
    #[track_caller]
    pub(crate) fn merged(&self, primitive: &impl Primitive) -> Outputs {
        let inner = self.example_shape(0)[0];
        let merge = |input: &Tensor| if input.is_number() { input.clone() } else { input.flatten(0, 1) };
        let inputs: Outputs = self.all().iter().map(merge).collect();
        apply_all(primitive, &inputs).iter().map(|output| output.unflatten(0, [self.size, inner])).collect()
    }
}

/// Applies a primitive to inputs of which `level` batches some.
#[track_caller]
pub(crate) fn map(primitive: &dyn Primitive, level: &Level, inputs: &mut [Arg]) -> Outputs {
    let batched = inputs.iter().find_map(|input| input.tracked_at(level)).expect("the level is an input's");
    let size = batched.inner.shape()[0];
    let outputs = match primitive.as_update(size) {
        Some(update) if inputs[0].tracked_at(level).is_some() => {
            let (base, others) = inputs.split_at_mut(1);
            let others = Batch { level, size, inputs: others }.all();
            let mut operands: Args = smallvec![base[0].unwrapped(level, true)];
            operands.extend(others.iter().map(Arg::Kept));
            apply(&*update, &mut operands)
        }
        Some(update) => apply_all(&*update, &Batch { level, size, inputs }.all()),
        None => primitive.batch(&Batch { level, size, inputs }),
    };
    let wrap =
        |output: Tensor| if output.is_number() { output } else { Tensor::track(level.clone(), output, Mark::Batch) };
    outputs.into_iter().map(wrap).collect()
}

impl Tensor {
    /// Raises an error unless the tensor has one set of values, and has it now. `mend` says what to do instead.
    #[track_caller]
    pub(crate) fn expect_readable(&self, operation: &str, mend: &str) {
        self.expect_unbatched(operation, mend);
        let traced = crate::compile::trace::trace_of(operation, self.base()).is_some();
        ensure!(!traced, Transform, operation, "the tensor differs from call to call inside `compile`, {mend}");
    }

    /// Raises an error if this tensor differs by example. `problem` says what cannot be done with it then.
    #[track_caller]
    pub(crate) fn expect_unbatched(&self, operation: &str, problem: &str) {
        for tracked in self.layers() {
            let batched = matches!(tracked.mark, Mark::Batch);
            if batched {
                tracked.level.expect_live(operation);
            }
            ensure!(
                !batched,
                Transform,
                operation,
                "the tensor differs by example inside `{}`, {problem}",
                tracked.level.name()
            );
        }
    }
}
