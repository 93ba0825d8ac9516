//! What `vmap` does with one primitive, and what a batching rule is given.

use smallvec::{SmallVec, smallvec};

use super::{Arg, Args, Level, Mark, Outputs, Primitive, apply, apply_all};
use crate::Tensor;
use crate::error::{ensure, fail};
use crate::layout::Dims;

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
    let size = batch_size(inputs, level);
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

/// The number of examples of the `vmap` at `level`, which batches one of the inputs.
pub(crate) fn batch_size(inputs: &[Arg], level: &Level) -> usize {
    inputs.iter().find_map(|input| input.tracked_at(level)).expect("the level is an input's").inner.shape()[0]
}

/// The same value for every example. A number stays a number.
#[track_caller]
pub(crate) fn replicate(tensor: &Tensor, size: usize) -> Tensor {
    if tensor.is_number() { tensor.clone() } else { tensor.broadcast(&prepend(size, tensor.shape())) }
}

pub(crate) fn prepend(size: usize, shape: &[usize]) -> Dims {
    std::iter::once(size).chain(shape.iter().copied()).collect()
}

impl Tensor {
    /// Raises an error unless the tensor has one set of values, and has it now. `mend` says what to do instead.
    #[track_caller]
    pub(crate) fn expect_readable(&self, operation: &str, mend: &str) {
        self.expect_unbatched(operation, mend);
        if let Some(staged) = self.base().stored_ref().staged() {
            staged.level.expect_live(operation);
            let (name, what) = (staged.level.name(), if staged.level.name() == "compile" { "call" } else { "run" });
            fail!(Transform, operation, "the tensor differs from {what} to {what} inside `{name}`, {mend}");
        }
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
