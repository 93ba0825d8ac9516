//! Finding the operation that first makes a NaN.

use std::cell::Cell;
use std::panic::Location;
use std::sync::LazyLock;

use super::{Arg, Args, Backward, Origin, Outputs, Primitive, interpret, observe, stop_observing, untraced};
use crate::Tensor;
use crate::defer::set_for_now;
use crate::error::ensure;

static EVERYWHERE: LazyLock<bool> = LazyLock::new(|| {
    let value = std::env::var("FURNACE_DETECT_NAN").unwrap_or_default().trim().to_ascii_lowercase();
    let on = !matches!(&*value, "" | "0" | "false" | "no" | "off");
    if !on {
        stop_observing();
    }
    on
});

thread_local! {
    static IN_SCOPE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `f`, and stops at the first operation on this thread, forward or backward, that makes a NaN from values without one.
///
/// The error names the operation and the line that called it. `FURNACE_DETECT_NAN=1` does the same for a whole program.
/// Every result is read back, so this is slow.
///
/// ```
/// use furnace::{catch, detect_nan, tensor};
///
/// let error = catch(|| detect_nan(|| tensor([4.0, -4.0]).sqrt())).unwrap_err();
/// assert!(error.to_string().starts_with("sqrt: made a NaN"));
/// ```
pub fn detect_nan<R>(f: impl FnOnce() -> R) -> R {
    let _leave = (set_for_now(&IN_SCOPE, true), observe());
    f()
}

pub(crate) fn is_on() -> bool {
    *EVERYWHERE || IN_SCOPE.get()
}

fn has_nan(tensor: &Tensor) -> bool {
    if !tensor.is_differentiable() {
        return tensor.example().is_some_and(|number| number.to::<f64>().is_nan());
    }
    tensor.peek().is_some_and(|values| untraced(|| values.isnan().any().item_as()))
        || tensor.layers().any(|tracked| tracked.level.is_live() && tracked.mark.derivatives().any(has_nan))
}

/// A rule may make a NaN and mask it, so only what leaves the rule is checked.
#[track_caller]
pub(crate) fn watch_forward(primitive: &dyn Primitive, origin: Origin, inputs: &mut [Arg]) -> Outputs {
    // No input is spare, so that all can still be read afterwards.
    let outputs = interpret(primitive, &mut inputs.iter().map(|input| Arg::Kept(input)).collect::<Args>());
    let clean = !outputs.iter().any(has_nan) || inputs.iter().any(|input| has_nan(input));
    let part =
        || if outputs.iter().any(|output| has_nan(output.base())) { "its result" } else { "its forward derivative" };
    ensure!(clean, Numerical, primitive.name(), "made a NaN in {}, called at {}", part(), origin.location);
    outputs
}

#[cold]
pub(crate) fn watch_backward(primitive: &dyn Primitive, location: &Location, backward: &mut Backward) {
    let any_cotangent_has_nan = |backward: &Backward| backward.cotangents().any(|cotangent| has_nan(&cotangent));
    let had_nan = backward.inputs().iter().chain(backward.outputs()).any(has_nan) || any_cotangent_has_nan(backward);
    primitive.vjp(backward);
    let clean = had_nan || !any_cotangent_has_nan(backward);
    ensure!(clean, Numerical, primitive.name(), "made a NaN in its backward pass, called at {location}");
}
