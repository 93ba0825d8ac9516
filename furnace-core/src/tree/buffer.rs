//! State that a model updates while it runs.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::visit::{BufferWrites, Role};
use super::{Tree, Visitor, VisitorMut};
use crate::Tensor;
use crate::compile::trace::Trace;
use crate::dispatch::{Level, innermost_level, next_level_id};
use crate::lock;
use crate::transforms::replay;

/// A tensor that `forward` may replace through `&self`, such as a running mean. It is saved and moved, but not trained.
///
/// Writes made inside a transformation reach the caller's model, also through tree maps made there. A clone is independent.
///
/// ```
/// use furnace::{Buffer, grad, tensor};
///
/// let model = (tensor(3.0), Buffer::new(tensor(0)));
/// grad(|(w, calls)| { calls.set(calls.get() + 1); w.square() }, &model);
/// assert_eq!(model.1.get(), tensor(1));
/// ```
pub struct Buffer {
    cell: Arc<Cell>,
    /// The buffers that this one mirrors, each for as long as the transformation that made the mirror runs.
    originals: Vec<(Weak<Cell>, Level)>,
}

/// Where a buffer's value is. While a function is being compiled, one from outside it is read and written through the trace.
pub(crate) struct Cell {
    value: Mutex<Tensor>,
    /// When it was made, on the clock of level ids.
    born: u64,
}

impl Cell {
    fn lock(&self) -> MutexGuard<'_, Tensor> {
        lock(&self.value)
    }

    pub(crate) fn is_older_than(&self, level_id: u64) -> bool {
        self.born < level_id
    }

    fn capturing_trace(&self) -> Option<Arc<Trace>> {
        Trace::active().filter(|trace| self.is_older_than(trace.level.id()))
    }

    /// The value, past any replay.
    pub(crate) fn read_directly(self: &Arc<Self>) -> Tensor {
        let value = self.lock().clone();
        match self.capturing_trace() {
            Some(trace) if !value.is_number() => trace.exchange(self, &value, None),
            _ => value,
        }
    }

    /// Replaces the value, past any replay.
    pub(crate) fn write_directly(self: &Arc<Self>, value: Tensor) {
        let old = self.lock().clone();
        match self.capturing_trace() {
            Some(trace) => drop(trace.exchange(self, &old, Some(value))),
            None => *self.lock() = value,
        }
    }
}

impl Buffer {
    /// Makes a buffer that holds `value`.
    pub fn new(value: Tensor) -> Buffer {
        let born = next_level_id();
        Buffer { cell: Arc::new(Cell { value: Mutex::new(value), born }), originals: Vec::new() }
    }

    /// The present value.
    pub fn get(&self) -> Tensor {
        replay::read(&self.cell)
    }

    /// Replaces the value with `value`, detached, and converted to the buffer's dtype and device.
    ///
    /// # Panics
    /// Inside `vmap`, if the value differs by example.
    #[track_caller]
    pub fn set(&self, value: Tensor) {
        let value = value.detach();
        value.expect_unbatched(
            "Buffer::set",
            "but a buffer has one value; use the layer in evaluation mode, or outside `vmap`",
        );
        for target in self.live_originals().filter_map(|(original, _)| original.upgrade()).chain([self.cell.clone()]) {
            // A skeleton's cell has no value, and stays so.
            let old = replay::read(&target);
            if !old.is_number() {
                replay::write(&target, value.to(old.device()).cast(old.dtype()));
            }
        }
    }

    fn live_originals(&self) -> impl Iterator<Item = &(Weak<Cell>, Level)> {
        self.originals.iter().filter(|(original, level)| level.is_live() && original.strong_count() > 0)
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Buffer {
        Buffer::new(self.get())
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&self.get()).finish()
    }
}

impl Tree for Buffer {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.with_role(Role::Buffer, &self.get());
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        // Nothing else can reach a buffer that is borrowed mutably, so no replay or trace stands before it.
        let mut value = self.cell.lock().clone();
        visitor.with_role(Role::Buffer, &mut value);
        match visitor.buffers {
            BufferWrites::Own => *self.cell.lock() = value,
            BufferWrites::Unlinked => *self = Buffer::new(value),
            BufferWrites::PassedOn if value.is_same(&self.get()) => {}
            BufferWrites::PassedOn => self.set(value),
        }
    }

    fn mirror(&self) -> Buffer {
        let this = innermost_level().map(|level| (Arc::downgrade(&self.cell), level));
        Buffer { originals: self.live_originals().cloned().chain(this).collect(), ..self.clone() }
    }

    fn same_structure(&self, _: &Buffer) -> bool {
        true
    }
}
