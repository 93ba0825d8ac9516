//! State that a model updates while it runs.

use std::fmt;
use std::sync::{Arc, Weak};

use super::visit::{BufferWrites, Role};
use super::{Tree, Visitor, VisitorMut};
use crate::Tensor;
use crate::dispatch::cell::Cell;
use crate::dispatch::{Level, innermost_level};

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

impl Buffer {
    /// Makes a buffer that holds `value`.
    pub fn new(value: Tensor) -> Buffer {
        Buffer { cell: Cell::new(value), originals: Vec::new() }
    }

    /// The present value.
    pub fn get(&self) -> Tensor {
        self.cell.get()
    }

    /// Replaces the value with `value`, detached, and converted to the buffer's dtype and device.
    ///
    /// # Panics
    /// Inside `vmap`, if the value differs by example.
    #[track_caller]
    pub fn set(&self, value: Tensor) {
        let value = value.detach();
        for target in self.live_originals().filter_map(|(original, _)| original.upgrade()).chain([self.cell.clone()]) {
            // A skeleton's cell has no value, and stays so.
            let old = target.get();
            if !old.is_number() {
                write_cell(&target, value.to(old.device()).cast(old.dtype()));
            }
        }
    }

    fn live_originals(&self) -> impl Iterator<Item = &(Weak<Cell>, Level)> {
        self.originals.iter().filter(|(original, level)| level.is_live() && original.strong_count() > 0)
    }
}

/// Writes the cell of a buffer or of a generator, which has one value and no derivative.
#[track_caller]
pub(crate) fn write_cell(cell: &Arc<Cell>, value: Tensor) {
    value.expect_unbatched(
        "Buffer::set",
        "but a buffer has one value; use the layer in evaluation mode, or outside `vmap`",
    );
    cell.set(if value.tracked().is_some() { value.detach() } else { value });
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
        // Nothing else can reach a buffer that is borrowed mutably, so no layer stands before it.
        let mut value = self.cell.own_value().clone();
        visitor.with_role(Role::Buffer, &mut value);
        match visitor.buffers {
            BufferWrites::Own => *self.cell.own_value() = value,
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
