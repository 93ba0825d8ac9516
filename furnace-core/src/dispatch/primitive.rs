//! An operation with rules of its own.

use std::any::Any;
use std::fmt::Debug;

use super::{
    Arg, Backward, Batch, Effects, Level, Linearity, Masking, Outputs, Plan, Saved, Tangents, apply_all, launch,
};
use crate::Tensor;
use crate::error::fail;

/// The kinds of transformation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transform {
    Forward,
    /// Forward mode of an order above 1. Its rules are in `transforms/taylor`, and build on `jvp` and `linearity`.
    Taylor,
    Reverse,
    Batch,
}

/// An operation with rules of its own. Rules are written in tensor operations, so they can be transformed again.
///
/// Its `Debug` text must tell it from every primitive that computes something else, because programs are compared by their text.
pub(crate) trait Primitive: Boxed + Any + Debug + Send + Sync {
    /// The name in error messages.
    fn name(&self) -> &'static str;

    /// The shape rule. No input is tracked, and it may not look at their values.
    #[track_caller]
    fn plan(&self, inputs: &[Arg]) -> Plan;

    /// Computes the outputs. No input is tracked, and all have values.
    #[track_caller]
    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        launch::run(self.as_dyn(), &self.plan(inputs), inputs)
    }

    /// The outputs by way of other primitives, where the plan says so or a backend declines the kernel.
    #[track_caller]
    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        self.definition(inputs)
    }

    /// The effects of its expansion, where those may be more than a failure.
    fn effects(&self) -> Effects {
        Effects::None
    }

    /// A fused primitive, in plain operations.
    #[track_caller]
    fn definition(&self, _inputs: &[Arg]) -> Outputs {
        no_rule(self.name(), "definition in plain operations")
    }

    /// For a primitive that changes a part of its first input and whose rules do not read that, such as `set`: the same for a
    /// batch of this size. Every transformation lets it work in place.
    fn as_update(&self, _batch_size: usize) -> Option<KeptPrimitive> {
        None
    }

    /// Whether `jvp`, `vjp` or `batch` serves this transformation.
    fn has_rule(&self, _transform: Transform) -> bool {
        true
    }

    /// Does all the work of a transformation that has no rule. The inputs are still wrapped for `level`, and so are the outputs.
    #[track_caller]
    fn transform(&self, _transform: Transform, _level: &Level, inputs: &mut [Arg]) -> Outputs {
        self.definition(inputs)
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

/// Lets a tape or a program keep a primitive.
pub(crate) trait Boxed {
    fn boxed(&self) -> KeptPrimitive;
    fn as_dyn(&self) -> &dyn Primitive;
}

impl<P: Primitive + Clone> Boxed for P {
    fn boxed(&self) -> KeptPrimitive {
        smallbox::smallbox!(self.clone())
    }

    fn as_dyn(&self) -> &dyn Primitive {
        self
    }
}

impl dyn Primitive {
    pub(crate) fn downcast<P: Primitive>(&self) -> Option<&P> {
        (self as &dyn Any).downcast_ref()
    }

    pub(crate) fn is<P: Primitive>(&self) -> bool {
        self.downcast::<P>().is_some()
    }
}
