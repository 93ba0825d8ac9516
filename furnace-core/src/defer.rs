//! Restoring state when a scope ends, by a panic too.

use std::cell::Cell;
use std::thread::LocalKey;

/// Calls the closure when it is dropped.
pub(crate) struct Defer<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for Defer<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Sets a thread's variable until the result is dropped.
pub(crate) fn set_for_now<T: Copy>(variable: &'static LocalKey<Cell<T>>, value: T) -> impl Drop {
    let outer = variable.replace(value);
    Defer(move || variable.set(outer))
}
