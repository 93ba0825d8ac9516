//! Running a function again as it ran the first time: with the same draws and settings, and `Buffer`s as it found them.

use std::sync::OnceLock;

use crate::Generator;
use crate::dispatch::cell::{CellUse, Layer};
use crate::dispatch::context::{SETTINGS, Settings};

/// The state that a function's first run started from.
pub(super) struct Replay {
    generator: Generator,
    settings: Settings,
    found: OnceLock<Vec<CellUse>>,
}

impl Replay {
    /// Call this just before the first run.
    pub(super) fn start() -> Replay {
        Replay { generator: Generator::current(), settings: SETTINGS.get(), found: OnceLock::new() }
    }

    /// Runs `f` for real, and notes what it finds in cells.
    pub(super) fn first<R>(&self, f: impl FnOnce() -> R) -> R {
        let layer = Layer::watching();
        let _leave = layer.enter();
        let result = f();
        self.found.get_or_init(|| layer.uses());
        result
    }

    /// Runs `f` from the same state. It sees its own writes, and nobody else does.
    pub(super) fn again<R>(&self, f: impl FnOnce() -> R) -> R {
        let _settings = self.settings.enter();
        let _layer = Layer::repeating(self.found.get().map_or(&[], Vec::as_slice)).enter();
        self.generator.clone().scope(f)
    }

    /// [`first`](Self::first) if that has not run yet, and otherwise [`again`](Self::again).
    pub(super) fn run<R>(&self, f: impl FnOnce() -> R) -> R {
        if self.found.get().is_some() { self.again(f) } else { self.first(f) }
    }
}
