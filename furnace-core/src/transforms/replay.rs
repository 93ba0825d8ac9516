//! Running a function again as it ran the first time.

use std::cell::Cell;

use crate::Generator;
use crate::defer::set_for_now;

thread_local! {
    static REPLAYING: Cell<bool> = const { Cell::new(false) };
}

/// The state that a function's first run started from.
pub(super) struct Replay(Generator);

impl Replay {
    /// Call this just before the first run.
    pub(super) fn start() -> Replay {
        Replay(Generator::current())
    }

    /// Runs `f` with the first run's random draws, and discards its `Buffer` writes.
    pub(super) fn again<R>(&self, f: impl FnOnce() -> R) -> R {
        let _restore = set_for_now(&REPLAYING, true);
        self.0.clone().scope(f)
    }
}

pub(crate) fn is_replaying() -> bool {
    REPLAYING.get()
}
