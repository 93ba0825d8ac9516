//! `vmap`: a function written for one example runs on a whole batch at once.

use smallvec::{SmallVec, smallvec};

use super::without_finished;
use crate::args::{Int, at_least, options};
use crate::dispatch::context::MARKER;
use crate::dispatch::{Arg, Args, Level, Outputs, Primitive, Scope, apply, apply_all, marker_inside};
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
    let Some(size) = common_size("vmap", &input) else { fail!(Shape, "vmap", "the input has no tensor to map over") };
    run(&scope, Examples { size, independent: true }, f, input)
}

/// [`vmap`] with options.
///
/// With a chunk size it is a [`scan`](crate::scan) over the chunks, so `f` is traced, and its draws depend on that size.
///
/// ```
/// use furnace::{VmapOptions, tensor, vmap_with};
///
/// assert_eq!(vmap_with(|x| x * x, &tensor([1, 2, 3]), VmapOptions::new().chunk_size(2)), tensor([1, 4, 9]));
/// ```
#[track_caller]
pub fn vmap_with<T: Tree, O: Tree>(f: impl Fn(&T) -> O, at: &impl Point<T>, options: VmapOptions) -> O {
    let _scope = Scope::enter("vmap");
    let input = at.to_tree();
    let (size, chunk) = match (common_size("vmap", &input), options.chunk_size) {
        (Some(size), Some(chunk)) if chunk < size => (size, chunk),
        _ => return vmap(f, &input),
    };
    let (chunks, rest) = (size / chunk, size % chunk);
    let whole_chunks = input.map_tensors(|leaf| leaf.narrow(0, 0, size - rest).unflatten(0, [chunks, chunk]));
    let ((), outputs) = crate::scan(|(), examples: &T| ((), vmap(&f, examples)), &(), &whole_chunks);
    let outputs = outputs.map_tensors(|leaf| leaf.flatten(0, 1));
    if rest == 0 {
        return outputs;
    }
    let last = vmap(&f, &input.map_tensors(|leaf| leaf.narrow(0, size - rest, rest)));
    outputs.zip_tensors(&last, |first, last| crate::cat([first, last], 0))
}

options! {
    /// Options of [`vmap_with`].
    VmapOptions {
        /// The most examples that are worked on at once, which bounds the memory. By default that is all of them.
        chunk_size: Option<usize> = None, |size: impl Int| Some(at_least("vmap", "chunk size", 1, size));
    }
}

/// The size of dimension 0, which all tensors of a tree must have. It is `None` if there are none.
#[track_caller]
pub(crate) fn common_size(operation: &str, input: &impl Tree) -> Option<usize> {
    let mut sizes = Vec::new();
    tree::inspect_unnamed(input, &mut |_, tensor| {
        if !tensor.is_number() && sizes.first() != Some(&tensor.shape().first().copied()) {
            sizes.push(tensor.shape().first().copied());
        }
    });
    if let [] | [Some(_)] = sizes[..] {
        return sizes.pop().flatten();
    }
    let describe = |size: Option<usize>| {
        let mut text = None;
        tree::inspect(input, &mut |leaf, tensor| {
            if !tensor.is_number() && tensor.shape().first().copied() == size {
                text.get_or_insert_with(|| format!("{} has shape {:?}", leaf.describe(), tensor.shape()));
            }
        });
        text.unwrap_or_default()
    };
    let first = describe(sizes[0]);
    ensure!(sizes[0].is_some(), Shape, operation, "{first}, with no dimension to map over; capture it instead");
    let other = describe(sizes[1]);
    fail!(Shape, operation, "{first}, but {other}; give them one size in dimension 0, or capture what is not batched")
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

/// The same value for every example. A number stays a number.
#[track_caller]
pub(crate) fn replicate(tensor: &Tensor, size: usize) -> Tensor {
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
    let size = super::flat::batch_size(inputs, level);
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
