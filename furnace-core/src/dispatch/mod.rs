//! The one way in which primitives run.
//!
//! [`apply`] gives a primitive to the innermost transformation among its operands. That unwraps them, applies the
//! primitive's rule in terms of further `apply` calls, and wraps the results. A trace is one more such transformation, which
//! records the primitive. With none left, the primitive is evaluated: its outputs are allocated and a backend fills them.
//!
//! A tensor points into the tape, the tape keeps primitives, and their rules take tensors. All such types are in this folder, which
//! imports nothing that is built on it. What it needs of operations, it calls as methods.

mod attach;
mod backward;
pub(crate) mod batch;
pub(crate) mod cell;
pub(crate) mod content;
pub(crate) mod context;
mod cotangent;
mod examples;
pub(crate) mod forward;
pub(crate) mod launch;
mod level;
pub(crate) mod nan;
pub(crate) mod origin;
mod parts;
mod plan;
mod primitive;
mod release;
mod staged;
pub(crate) mod tape;
mod tensor;
mod tracer;

use std::borrow::Cow;
use std::ops::Deref;

pub(crate) use attach::Attachment;
pub(crate) use backward::{Backward, Cotangents};
pub(crate) use batch::Batch;
pub(crate) use content::{Content, Mark, Node, Rewrites, Tracked};
pub use content::{Share, Tie};
use context::ORIGIN;
pub(crate) use cotangent::Cotangent;
pub use examples::batches_of;
pub(crate) use examples::{marker, marker_inside};
pub(crate) use launch::device_of;
pub(crate) use level::{Level, Scope, innermost_level};
pub(crate) use origin::{Origin, is_observed, observe, stop_observing};
pub(crate) use parts::Parts;
pub(crate) use plan::{Effects, Host, Launch, Plan};
pub(crate) use primitive::{Boxed, KeptPrimitive, Primitive, Transform};
pub(crate) use release::{HeavyVertices, ReleaseOnDrop};
use smallvec::SmallVec;
pub(crate) use staged::{NumberType, Staged, Symbol, Type, ValueId};
pub(crate) use tape::{Edge, Linearity, Masking, Saved, Tracking};
pub use tensor::Tensor;
pub(crate) use tensor::{Spec, without_finished};
pub use tracer::is_tracing;
pub(crate) use tracer::{Tracer, untraced, with_tracer};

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
    if ORIGIN.get().is_some() {
        return interpret(primitive, inputs);
    }
    apply_from(Origin::here(primitive.name()), primitive, inputs)
}

/// [`apply`] on behalf of a line of the user's.
#[track_caller]
pub(crate) fn apply_from(origin: Origin, primitive: &dyn Primitive, inputs: &mut [Arg]) -> Outputs {
    let outer = ORIGIN.get();
    let _origin = ORIGIN.set(Some(origin));
    if outer.is_none() && nan::is_on() {
        nan::watch_forward(primitive, origin, inputs)
    } else {
        interpret(primitive, inputs)
    }
}

/// [`apply`] for a primitive with one output, and inputs that the caller keeps.
#[inline]
#[track_caller]
pub(crate) fn apply_one<const N: usize>(primitive: &impl Primitive, inputs: [&Tensor; N]) -> Tensor {
    only(apply(primitive, &mut inputs.map(Arg::Kept)))
}

#[track_caller]
pub(crate) fn apply_all<P: Primitive + ?Sized>(primitive: &P, inputs: &[Tensor]) -> Outputs {
    apply(primitive, &mut kept(inputs))
}

pub(crate) fn kept(tensors: &[Tensor]) -> Args<'_> {
    let mut arguments = Args::new();
    tensors.iter().for_each(|tensor| arguments.push(Arg::Kept(tensor)));
    arguments
}

/// The inputs as the transformations outside `level` see them.
#[inline]
pub(crate) fn unwrapped<'a>(inputs: &'a mut [Arg], level: &Level, spare: bool) -> Args<'a> {
    let mut arguments = Args::new();
    for input in inputs {
        arguments.push(input.unwrapped(level, spare));
    }
    arguments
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

/// Collecting would cost a small operation a tenth of its time.
#[inline(always)]
fn list_of<T, const N: usize>(items: [T; N]) -> SmallVec<[T; 1]> {
    if N == 1 {
        SmallVec::from_buf([items.into_iter().next().expect("there is one item")])
    } else {
        SmallVec::from_vec(items.into())
    }
}

/// The first `N` outputs.
pub(crate) fn unpack<const N: usize>(outputs: Outputs) -> [Tensor; N] {
    let mut outputs = outputs.into_iter();
    std::array::from_fn(|_| outputs.next().expect("the primitive has that many outputs"))
}

/// Hands the primitive to the transformation with the highest level among the inputs, or to a trace inside that.
#[track_caller]
pub(crate) fn interpret(primitive: &dyn Primitive, inputs: &mut [Arg]) -> Outputs {
    let mut top: Option<&Tracked> = None;
    for input in inputs.iter() {
        if let Some(tracked) = input.tracked() {
            top = top.filter(|top| top.level.id() > tracked.level.id()).or(Some(tracked));
        } else if input.is_complex() {
            return primitive.apply_on_parts(inputs);
        } else if input.is_compressed() {
            return primitive.apply_on_compressed(inputs);
        }
    }
    if is_observed()
        && let Some(tracer) = context::TRACER.get()
        && top.is_none_or(|top| tracer.is_inside(&top.level, inputs))
    {
        return tracer.stage(primitive, inputs);
    }
    let Some(top) = top else {
        if let Some(staged) = inputs.iter().find_map(|input| input.staged()) {
            staged.fail_outside(primitive.name());
        }
        return primitive.evaluate(inputs);
    };
    let owned = top.level.clone();
    let level = &owned;
    let transform = match top.mark {
        Mark::Tangent(_) => Transform::Forward,
        Mark::Series(_) => Transform::Taylor,
        Mark::Edge(_) => Transform::Reverse,
        Mark::Batch => Transform::Batch,
    };
    if transform == Transform::Batch {
        level.expect_live(primitive.name());
    } else if !level.is_live() {
        // The tensor outlived its `grad` or `jvp`, and is a constant to it now.
        return interpret(primitive, &mut unwrapped(inputs, level, true));
    }
    if level.is_outermost() && inputs.iter().any(|input| input.is_frozen() && input.is_variable()) {
        let constant = |input: &Arg| if input.is_frozen() { input.unchanged() } else { Tensor::clone(input) };
        return apply_all(primitive, &inputs.iter().map(constant).collect::<Vec<_>>());
    }
    match transform {
        _ if !primitive.has_rule(transform) => primitive.transform(transform, level, inputs),
        Transform::Forward => forward::push(primitive, level, inputs),
        Transform::Taylor => primitive.push_series(level, inputs),
        Transform::Reverse => tape::record(primitive, owned, inputs),
        Transform::Batch => batch::map(primitive, level, inputs),
    }
}
