//! What `apply` needs from a trace, which records primitives instead of running them.

use super::context::TRACER;
use super::{Arg, Level, Outputs, Primitive, is_observed};
use crate::Tensor;

pub(crate) trait Tracer: std::any::Any {
    /// Whether this transformation runs outside the traced code, so that what it tracks is only captured.
    fn is_inside(&self, level: &Level, inputs: &[Arg]) -> bool;

    /// Records a primitive, and gives outputs that have a type but no values.
    #[track_caller]
    fn stage(&self, primitive: &dyn Primitive, inputs: &mut [Arg]) -> Outputs;

    /// Notes that the traced code has read a tensor's values.
    fn note_read(&self, tensor: &Tensor);

    /// Notes that the traced code has asked which tensors are `requires_grad` variables. A program cannot say that.
    fn note_use_of_variables(&self);

    /// Notes that the traced code has made a tree of gradients.
    fn note_gradient(&self);

    /// Whether the rule of a custom derivative is to be traced along with its function.
    fn keeps_rules(&self) -> bool;
}

/// Whether this thread records operations instead of running them.
#[inline]
pub fn is_tracing() -> bool {
    is_observed() && TRACER.with(|tracer| tracer.is_some())
}

/// Calls `f` with this thread's trace, if it has one.
#[inline]
pub(crate) fn with_tracer<R>(f: impl FnOnce(&dyn Tracer) -> R) -> Option<R> {
    if is_observed() { TRACER.get().map(|tracer| f(&*tracer)) } else { None }
}

/// Runs `f`, which works on tensors that have values, at once.
#[inline]
pub(crate) fn untraced<R>(f: impl FnOnce() -> R) -> R {
    let _restore = is_observed().then(|| TRACER.set(None));
    f()
}
