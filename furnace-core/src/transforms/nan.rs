//! Finding the operation that first makes a NaN.

use std::cell::Cell;
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::tape::{Backward, is_differentiable};
use crate::Tensor;
use crate::defer::{Defer, set_for_now};
use crate::dispatch::{Arg, Args, Outputs, Primitive, interpret};
use crate::error::ensure;
use crate::tensor::Mark;

/// The running scopes on all threads, and one for the environment until that is known to be off.
static WATCHERS: AtomicUsize = AtomicUsize::new(1);

static EVERYWHERE: LazyLock<bool> = LazyLock::new(|| {
    let on = std::env::var_os("FURNACE_DETECT_NAN").is_some_and(|value| !value.is_empty() && value != "0");
    WATCHERS.fetch_sub(usize::from(!on), Relaxed);
    on
});

thread_local! {
    static IN_SCOPE: Cell<bool> = const { Cell::new(false) };
    /// A rule may make a NaN and mask it, so only what leaves the rule is checked.
    static IN_RULE: Cell<bool> = const { Cell::new(false) };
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
    WATCHERS.fetch_add(1, Relaxed);
    let _leave = (set_for_now(&IN_SCOPE, true), Defer(|| _ = WATCHERS.fetch_sub(1, Relaxed)));
    f()
}

#[inline]
pub(crate) fn may_be_watching() -> bool {
    WATCHERS.load(Relaxed) != 0
}

fn is_watching() -> bool {
    (*EVERYWHERE || IN_SCOPE.get()) && !IN_RULE.get()
}

/// Runs a closure of the user's from inside a rule, with its operations watched one by one.
pub(super) fn watch_inside<R>(f: impl FnOnce() -> R) -> R {
    let _restore = set_for_now(&IN_RULE, false);
    f()
}

fn has_nan(tensor: &Tensor) -> bool {
    if !is_differentiable(tensor) {
        return tensor.as_number().is_some_and(|number| number.to::<f64>().is_nan());
    }
    let in_tangent = |mark: &Mark| matches!(mark, Mark::Tangent(tangent) if has_nan(tangent));
    tensor.base().isnan().any().item_as()
        || tensor.layers().any(|tracked| tracked.level.is_live() && in_tangent(&tracked.mark))
}

#[cold]
#[track_caller]
pub(crate) fn watch_forward(primitive: &dyn Primitive, inputs: &mut [Arg]) -> Outputs {
    if !is_watching() {
        return interpret(primitive, inputs);
    }
    let _restore = set_for_now(&IN_RULE, true);
    // No input is spare, so that all can still be read afterwards.
    let outputs = interpret(primitive, &mut inputs.iter().map(|input| Arg::Kept(input)).collect::<Args>());
    let clean = !outputs.iter().any(has_nan) || inputs.iter().any(|input| has_nan(input));
    let part =
        || if outputs.iter().any(|output| has_nan(output.base())) { "its result" } else { "its forward derivative" };
    ensure!(clean, Numerical, primitive.name(), "made a NaN in {}, called at {}", part(), Location::caller());
    outputs
}

#[cold]
pub(crate) fn watch_backward(primitive: &dyn Primitive, location: &Location, backward: &mut Backward) {
    if !is_watching() {
        return primitive.vjp(backward);
    }
    let _restore = set_for_now(&IN_RULE, true);
    let had_nan = backward.everything().any(has_nan);
    primitive.vjp(backward);
    let clean = had_nan || !backward.everything().any(has_nan);
    ensure!(clean, Numerical, primitive.name(), "made a NaN in its backward pass, called at {location}");
}
