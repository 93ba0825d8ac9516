//! Which call of the user's the present work belongs to. It is kept only while NaN detection, a profile, a trace or
//! `autocast` wants it.

use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::defer::Defer;

/// The observers on all threads, and one for `FURNACE_DETECT_NAN` until that is known to be off.
static OBSERVERS: AtomicUsize = AtomicUsize::new(1);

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
