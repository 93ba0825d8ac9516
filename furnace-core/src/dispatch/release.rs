//! Freeing a graph: when its transformation is over, and without recursion.

use std::cell::{Cell, RefCell};
use std::mem::{self, ManuallyDrop};
use std::sync::{Mutex, PoisonError};

use super::Level;
use super::tape::{Step, Vertex};
use crate::lock;
use crate::memory::Shared;

/// A vertex that keeps this much alive is heavy.
pub(super) const HEAVY_BYTES: usize = 32 << 10;
/// Saving this much pays for looking at one entry of the list.
const BYTES_PER_LOOK: usize = 8 << 10;

/// The vertices of one running `grad` or `vjp` that keep much memory alive.
///
/// A tensor may outlive the transformation, as a metric does that the closure hands out. It then still points into the
/// graph. Releasing these vertices at the end leaves it less than [`HEAVY_BYTES`] of that.
#[derive(Default)]
pub(crate) struct HeavyVertices(Mutex<List>);

#[derive(Default)]
struct List {
    vertices: Vec<Shared<Vertex>>,
    bytes_since_sweep: usize,
}

thread_local! {
    /// An empty list with room, so that a steady training step allocates none.
    static SPARE: Cell<Vec<Shared<Vertex>>> = const { Cell::new(Vec::new()) };
}

impl HeavyVertices {
    #[cold]
    pub(super) fn add(&self, vertex: Shared<Vertex>, bytes: usize) {
        let list = &mut *lock(&self.0);
        if list.vertices.capacity() == 0 {
            list.vertices = SPARE.take();
        }
        list.bytes_since_sweep = list.bytes_since_sweep.saturating_add(bytes);
        if list.bytes_since_sweep / BYTES_PER_LOOK >= list.vertices.len() {
            // What only the list still has was never used. Going backwards frees a whole unused chain at once.
            list.vertices.reverse();
            list.vertices.retain(|vertex| !vertex.is_unique());
            list.vertices.reverse();
            list.bytes_since_sweep = 0;
        }
        list.vertices.push(vertex);
    }
}

/// Owns the graph of a level: no backward pass may run once this is dropped.
pub(crate) struct ReleaseOnDrop(pub(crate) Level);

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        let Some(heavy) = self.0.heavy_vertices() else { return };
        let mut vertices = mem::take(&mut lock(&heavy.0).vertices);
        while let Some(vertex) = vertices.pop() {
            if !vertex.is_unique() {
                *lock(&vertex.step) = None;
            }
        }
        if vertices.capacity() > 0 {
            // The thread may be ending.
            let _ = SPARE.try_with(|spare| spare.set(vertices));
        }
    }
}

/// Dropping a chain of vertices would recurse once for each. Past this depth, steps are set aside for the outermost drop.
const MAX_DROP_DEPTH: usize = 32;

thread_local! {
    static DROP_DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Without a destructor, so that it is still there when a tensor in another thread-local is dropped.
    static SET_ASIDE: RefCell<ManuallyDrop<Vec<Step>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

impl Drop for Vertex {
    fn drop(&mut self) {
        let step = self.step.get_mut().unwrap_or_else(PoisonError::into_inner);
        if step.is_none() {
            return;
        }
        let depth = DROP_DEPTH.get();
        if depth == MAX_DROP_DEPTH {
            return SET_ASIDE.with_borrow_mut(|steps| steps.extend(step.take()));
        }
        let _restore = crate::defer::set_for_now(&DROP_DEPTH, depth + 1);
        *step = None;
        while depth == 0
            && let steps = SET_ASIDE.with_borrow_mut(|steps| mem::take(&mut **steps))
            && !steps.is_empty()
        {
            drop(steps);
        }
    }
}
