//! The one way in which primitives run.
//!
//! [`apply`] gives a primitive to the innermost transformation among its operands. That unwraps them, applies the
//! primitive's rule in terms of further `apply` calls, and wraps the results. With no transformation left, the primitive
//! is evaluated: its outputs are allocated and a backend fills them.

mod launch;
mod level;
mod origin;
mod sparse;

use std::borrow::Cow;
use std::ops::Deref;

pub(crate) use launch::{Like, device_of, launch, launch_fused, launch_fused_like, launch_in_place, try_launch};
pub use level::batches_of;
pub(crate) use level::{Level, Scope, independent_batches, innermost_level, next_level_id, with_batches};
pub(crate) use origin::{Origin, is_observed, observe, stop_observing};
use smallvec::SmallVec;

use crate::Tensor;
use crate::error::fail;
use crate::tape::{self, Backward, Linearity, Masking, Saved};
use crate::tensor::{Content, Mark};
use crate::transforms::batch::Batch;
use crate::transforms::{batch, forward, nan};

pub(crate) type Outputs = SmallVec<[Tensor; 1]>;
/// A derivative for each input or output. `None` is zero.
pub(crate) type Tangents = SmallVec<[Option<Tensor>; 2]>;
pub(crate) type Args<'a> = SmallVec<[Arg<'a>; 4]>;

/// An operand of a primitive.
pub(crate) enum Arg<'a> {
    Kept(&'a Tensor),
    /// The caller has no further use for it, so an output may take its buffer. It is left as it was if the call fails.
    Spare(&'a mut Tensor),
}

impl Deref for Arg<'_> {
    type Target = Tensor;

    #[inline]
    fn deref(&self) -> &Tensor {
        match self {
            Self::Kept(tensor) => tensor,
            Self::Spare(tensor) => tensor,
        }
    }
}

impl<'a> From<&'a mut Cow<'_, Tensor>> for Arg<'a> {
    #[inline]
    fn from(operand: &'a mut Cow<'_, Tensor>) -> Self {
        match operand {
            Cow::Borrowed(tensor) => Self::Kept(tensor),
            Cow::Owned(tensor) => Self::Spare(tensor),
        }
    }
}

impl Arg<'_> {
    /// The operand as the transformations outside `level` see it. It stays spare if `spare` allows that.
    #[inline]
    pub(crate) fn unwrapped(&mut self, level: &Level, spare: bool) -> Arg<'_> {
        let tracked = self.tracked_at(level).is_some();
        let reusable = spare && matches!(self, Self::Spare(tensor) if !tracked || tensor.is_unique());
        match (self, reusable) {
            (Self::Spare(tensor), true) => {
                if !tracked {
                    return Arg::Spare(tensor);
                }
                match tensor.unique_node().map(|node| &mut node.content) {
                    Some(Content::Tracked(tracked)) => Arg::Spare(&mut tracked.inner),
                    _ => unreachable!("the operand is tracked and has one owner"),
                }
            }
            (kept, _) => Arg::Kept(kept.tracked_at(level).map_or(kept, |tracked| &tracked.inner)),
        }
    }
}

/// The kinds of transformation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transform {
    Forward,
    Reverse,
    Batch,
}

/// An operation with rules of its own. Rules are written in tensor operations, so they can be transformed again.
pub(crate) trait Primitive: Boxed + Send + Sync {
    /// The name in error messages.
    fn name(&self) -> &'static str;

    /// The shape rule and the launch. No input is tracked.
    #[track_caller]
    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs;

    /// For a primitive that changes a part of its first input and whose rules do not read that, such as `set`: the same for a
    /// batch of this size. Every transformation lets it work in place.
    fn as_update(&self, _batch_size: usize) -> Option<KeptPrimitive> {
        None
    }

    /// Where this is false, the transformation goes through the definition instead.
    fn has_rule(&self, _transform: Transform) -> bool {
        true
    }

    /// A fused primitive, in plain operations.
    #[track_caller]
    fn definition(&self, _inputs: &[Arg]) -> Outputs {
        no_rule(self.name(), "definition in plain operations")
    }

    /// The outputs' tangents. It is not called if no output is a float.
    #[track_caller]
    fn jvp(&self, _inputs: &[Arg], _outputs: &[Tensor], _tangents: &mut [Option<Tensor>]) -> Tangents {
        no_rule(self.name(), "forward derivative")
    }

    /// What `vjp` will read to give a cotangent to the input at `wanted`.
    fn saves(&self, _wanted: usize) -> Saved {
        Saved::NOTHING
    }

    /// What `vjp` does with a cotangent's mask.
    fn masking(&self, _inputs: &[Arg]) -> Masking {
        Masking::Ignored
    }

    /// How the outputs depend on the inputs that are `varied`.
    fn linearity(&self, _varied: &[bool]) -> Linearity {
        Linearity::Nonlinear(self.name())
    }

    /// Gives a cotangent to each input that wants one.
    fn vjp(&self, _backward: &mut Backward) {
        no_rule(self.name(), "reverse derivative")
    }

    /// The outputs for a batch of inputs, each with the batch as dimension 0. The default suits a primitive that takes any
    /// number of leading dimensions.
    #[track_caller]
    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(self, &batch.all())
    }
}

#[track_caller]
fn no_rule(operation: &str, rule: &str) -> ! {
    fail!(Unsupported, operation, "has no {rule}")
}

/// Elementwise primitives, which are most of a tape, fit without an allocation.
pub(crate) type KeptPrimitive = smallbox::SmallBox<dyn Primitive, smallbox::space::S1>;

/// Lets a tape keep a primitive.
pub(crate) trait Boxed {
    fn boxed(&self) -> KeptPrimitive;
    fn as_dyn(&self) -> &dyn Primitive;
}

impl<P: Primitive + Clone + 'static> Boxed for P {
    fn boxed(&self) -> KeptPrimitive {
        smallbox::smallbox!(self.clone())
    }

    fn as_dyn(&self) -> &dyn Primitive {
        self
    }
}

#[inline(always)]
#[track_caller]
pub(crate) fn apply<P: Primitive + ?Sized>(primitive: &P, inputs: &mut [Arg]) -> Outputs {
    if is_observed() {
        apply_observed(primitive.as_dyn(), inputs)
    } else if inputs.iter().all(|input| input.is_plain()) {
        primitive.evaluate(inputs)
    } else {
        interpret(primitive.as_dyn(), inputs)
    }
}

/// The operations in a rule belong to the primitive that the user called, so only that one is an origin and is watched.
#[cold]
#[track_caller]
fn apply_observed(primitive: &dyn Primitive, inputs: &mut [Arg]) -> Outputs {
    if Origin::current().is_some() {
        return interpret(primitive, inputs);
    }
    let _origin = Origin::here(primitive.name()).enter();
    if nan::is_on() { nan::watch_forward(primitive, inputs) } else { interpret(primitive, inputs) }
}

/// [`apply`] for a primitive with one output, and inputs that the caller keeps.
#[inline]
#[track_caller]
pub(crate) fn apply_one<const N: usize>(primitive: &impl Primitive, inputs: [&Tensor; N]) -> Tensor {
    only(apply(primitive, &mut inputs.map(Arg::Kept)))
}

#[track_caller]
pub(crate) fn apply_all<P: Primitive + ?Sized>(primitive: &P, inputs: &[Tensor]) -> Outputs {
    apply(primitive, &mut inputs.iter().map(Arg::Kept).collect::<Args>())
}

#[inline(always)]
pub(crate) fn only(mut outputs: Outputs) -> Tensor {
    let output = outputs.pop().expect("the primitive has an output");
    // With nothing left to free, the call to `SmallVec`'s destructor can be saved.
    if !outputs.spilled() {
        std::mem::forget(outputs);
    }
    output
}

#[inline]
pub(crate) fn single(output: Tensor) -> Outputs {
    Outputs::from_buf([output])
}

/// The first `N` outputs.
pub(crate) fn unpack<const N: usize>(outputs: Outputs) -> [Tensor; N] {
    let mut outputs = outputs.into_iter();
    std::array::from_fn(|_| outputs.next().expect("the primitive has that many outputs"))
}

/// Hands the primitive to the transformation with the highest level among the inputs.
#[track_caller]
pub(crate) fn interpret(primitive: &dyn Primitive, inputs: &mut [Arg]) -> Outputs {
    if inputs.iter().any(|input| input.pieces().is_some()) {
        return sparse::apply(primitive, inputs);
    }
    let Some(top) = inputs.iter().filter_map(|input| input.tracked()).max_by_key(|tracked| tracked.level.id()) else {
        return primitive.evaluate(inputs);
    };
    let owned = top.level.clone();
    let level = &owned;
    let transform = match top.mark {
        Mark::Tangent(_) => Transform::Forward,
        Mark::Edge(_) => Transform::Reverse,
        Mark::Batch => Transform::Batch,
    };
    if transform == Transform::Batch {
        level.expect_live(primitive.name());
    } else if !level.is_live() {
        // The tensor outlived its `grad` or `jvp`, and is a constant to it now.
        return interpret(
            primitive,
            &mut inputs.iter_mut().map(|input| input.unwrapped(level, true)).collect::<Args>(),
        );
    }
    if level.is_outermost() && inputs.iter().any(|input| input.is_frozen() && input.is_variable()) {
        let constant = |input: &Arg| if input.is_frozen() { input.unchanged() } else { Tensor::clone(input) };
        return apply_all(primitive, &inputs.iter().map(constant).collect::<Vec<_>>());
    }
    match transform {
        _ if !primitive.has_rule(transform) => primitive.definition(inputs),
        Transform::Forward => forward::push(primitive, level, inputs),
        Transform::Reverse => tape::record(primitive, owned, inputs),
        Transform::Batch => batch::map(primitive, level, inputs),
    }
}
