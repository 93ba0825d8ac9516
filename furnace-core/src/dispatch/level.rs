//! The identity and lifetime of running transformations.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::HeavyVertices;
use super::context::{LEVEL, Restore};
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
    /// The transformation that this one runs inside.
    outer: Option<Level>,
    /// For a `vmap` whose examples each get random draws of their own, their number.
    examples: OnceLock<usize>,
    heavy_vertices: HeavyVertices,
}

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// Takes an id. As ids only rise, they also tell what came before what.
pub(crate) fn next_level_id() -> u64 {
    NEXT_ID.fetch_add(1, Relaxed)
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

    /// `None` for the outermost level, whose graph lives as long as its tensors.
    pub(crate) fn heavy_vertices(&self) -> Option<&HeavyVertices> {
        Some(&self.0.as_ref()?.heavy_vertices)
    }

    /// Notes that this is a `vmap` whose examples each get random draws of their own.
    pub(crate) fn set_examples(&self, count: usize) {
        if let Some(run) = &self.0 {
            run.examples.get_or_init(|| count);
        }
    }

    pub(crate) fn examples(&self) -> Option<usize> {
        self.0.as_ref()?.examples.get().copied()
    }

    /// This level, and those that it runs inside.
    pub(crate) fn outwards(&self) -> impl Iterator<Item = &Level> {
        std::iter::successors(Some(self), |level| level.0.as_ref()?.outer.as_ref())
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
pub(crate) struct Scope {
    level: Level,
    _outer: Restore<Option<Level>>,
}

impl Scope {
    pub(crate) fn enter(name: &'static str) -> Scope {
        let level = Level(Some(Shared::new(Run {
            id: next_level_id(),
            name,
            live: AtomicBool::new(true),
            outer: innermost_level(),
            examples: OnceLock::new(),
            heavy_vertices: HeavyVertices::default(),
        })));
        Scope { _outer: LEVEL.set(Some(level.clone())), level }
    }

    pub(crate) fn level(&self) -> &Level {
        &self.level
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if let Some(run) = &self.level.0 {
            run.live.store(false, Relaxed);
        }
    }
}

/// The transformation that this thread entered last, if it is inside one.
pub(crate) fn innermost_level() -> Option<Level> {
    LEVEL.get()
}
