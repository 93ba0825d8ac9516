//! Which call of the user's the present work belongs to. It is kept only while NaN detection, a profile, a trace or
//! `autocast` wants it.

use std::cell::Cell;
use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::defer::{Defer, set_for_now};

/// The observers on all threads, and one for `FURNACE_DETECT_NAN` until that is known to be off.
static OBSERVERS: AtomicUsize = AtomicUsize::new(1);

thread_local! {
    static CURRENT: Cell<Option<Origin>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub(crate) struct Origin {
    /// The outermost primitive. The work may be that of its rules.
    pub(crate) operation: &'static str,
    pub(crate) location: &'static Location<'static>,
    pub(crate) backward: bool,
}

impl Origin {
    #[track_caller]
    pub(crate) fn here(operation: &'static str) -> Origin {
        Origin { operation, location: Location::caller(), backward: false }
    }

    pub(crate) fn current() -> Option<Origin> {
        CURRENT.get()
    }

    /// Makes this the current origin until the result is dropped.
    pub(crate) fn enter(self) -> impl Drop {
        set_for_now(&CURRENT, Some(self))
    }

    /// Runs a closure of the user's from inside a rule, so that its operations are origins of their own.
    pub(crate) fn leave<R>(f: impl FnOnce() -> R) -> R {
        let _restore = set_for_now(&CURRENT, None);
        f()
    }
}

/// The one check that an operation pays when nothing observes.
#[inline]
pub(crate) fn is_observed() -> bool {
    OBSERVERS.load(Relaxed) != 0
}

/// Has origins kept until the result is dropped.
pub(crate) fn observe() -> impl Drop {
    OBSERVERS.fetch_add(1, Relaxed);
    Defer(stop_observing)
}

pub(crate) fn stop_observing() {
    OBSERVERS.fetch_sub(1, Relaxed);
}
