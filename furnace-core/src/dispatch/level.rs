//! The identity and lifetime of running transformations.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::ensure;
use crate::memory::Shared;

/// One run of a transformation. Later runs have higher ids, and no id is used twice, so derivatives are never confused.
///
/// `None` is the outermost level, which `requires_grad` tensors share and which never ends.
#[derive(Clone)]
pub(crate) struct Level(Option<Shared<Run>>);

struct Run {
    id: u64,
    name: &'static str,
    live: AtomicBool,
}

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// Takes an id. As ids only rise, they also tell what came before what.
pub(crate) fn next_level_id() -> u64 {
    NEXT_ID.fetch_add(1, Relaxed)
}

thread_local! {
    static RUNNING: RefCell<Vec<Level>> = const { RefCell::new(Vec::new()) };
    /// The running `vmap`s whose examples each get random draws of their own, outermost first, with their sizes.
    static BATCHES: RefCell<Vec<(Level, usize)>> = const { RefCell::new(Vec::new()) };
}

impl Level {
    pub(crate) const OUTERMOST: Level = Level(None);

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.as_ref().map_or(0, |run| run.id)
    }

    pub(crate) fn is_outermost(&self) -> bool {
        self.0.is_none()
    }

    /// The function that the user called to start it.
    pub(crate) fn name(&self) -> &'static str {
        self.0.as_ref().map_or("requires_grad", |run| run.name)
    }

    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.0.as_ref().is_none_or(|run| run.live.load(Relaxed))
    }

    #[track_caller]
    pub(crate) fn expect_live(&self, operation: &str) {
        let name = self.name();
        ensure!(
            self.is_live(),
            Transform,
            operation,
            "a tensor escaped from `{name}`; return it from the closure instead"
        );
    }
}

impl PartialEq for Level {
    #[inline]
    fn eq(&self, other: &Level) -> bool {
        self.id() == other.id()
    }
}

/// Keeps a level live until it is dropped, by a panic too.
pub(crate) struct Scope(Level);

impl Scope {
    pub(crate) fn enter(name: &'static str) -> Scope {
        let level = Level(Some(Shared::new(Run { id: next_level_id(), name, live: AtomicBool::new(true) })));
        RUNNING.with_borrow_mut(|running| running.push(level.clone()));
        Scope(level)
    }

    pub(crate) fn level(&self) -> &Level {
        &self.0
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if let Some(run) = &self.0.0 {
            run.live.store(false, Relaxed);
        }
        RUNNING.with_borrow_mut(Vec::pop);
    }
}

/// The transformation that this thread entered last, if it is inside one.
pub(crate) fn innermost_level() -> Option<Level> {
    RUNNING.with_borrow(|running| running.last().cloned())
}

pub(crate) fn independent_batches() -> Vec<(Level, usize)> {
    BATCHES.with_borrow(Vec::clone)
}

/// Runs `f` with these as the [`independent_batches`].
pub(crate) fn with_batches<R>(batches: Vec<(Level, usize)>, f: impl FnOnce() -> R) -> R {
    let mut outer = BATCHES.replace(batches);
    let _restore = crate::defer::Defer(|| BATCHES.set(std::mem::take(&mut outer)));
    f()
}
