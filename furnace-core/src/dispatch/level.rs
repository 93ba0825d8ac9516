//! The identity and lifetime of running transformations.

use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::Tensor;
use crate::defer::Defer;
use crate::error::ensure;
use crate::memory::Shared;
use crate::tape::HeavyVertices;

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
        let level = Level(Some(Shared::new(Run {
            id: next_level_id(),
            name,
            live: AtomicBool::new(true),
            outer: innermost_level(),
            examples: OnceLock::new(),
            heavy_vertices: HeavyVertices::default(),
        })));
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
    let _restore = Defer(|| BATCHES.set(std::mem::take(&mut outer)));
    f()
}

/// Call this before drawing random numbers for some tensors, and keep the result meanwhile. If they belong to a `vmap` that
/// another thread runs, each of its examples then gets draws of its own here too.
pub fn batches_of(tensors: &[&Tensor]) -> Option<impl Drop + use<>> {
    let is_foreign = |level: &&Level| level.is_live() && !RUNNING.with_borrow(|running| running.contains(level));
    let levels = tensors.iter().flat_map(|tensor| tensor.layers()).map(|tracked| &tracked.level);
    let mut foreign = Vec::new();
    for mut level in levels.filter(is_foreign) {
        while let Some(run) = &level.0 {
            foreign.extend(run.examples.get().map(|&count| (level.clone(), count)));
            level = run.outer.as_ref().unwrap_or(const { &Level::OUTERMOST });
        }
    }
    if foreign.is_empty() {
        return None;
    }
    let mut batches = [independent_batches(), foreign].concat();
    batches.sort_by_key(|(level, _)| level.id());
    batches.dedup();
    let mut outer = BATCHES.replace(batches);
    Some(Defer(move || BATCHES.set(std::mem::take(&mut outer))))
}
