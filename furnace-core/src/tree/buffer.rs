//! State that a model updates while it runs.

use std::fmt;
use std::sync::{Arc, Weak};

use super::visit::{BufferWrites, Role};
use super::{Tree, Visitor, VisitorMut};
use crate::Tensor;
use crate::dispatch::cell::Cell;
use crate::dispatch::{Level, Parts, innermost_level};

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
    /// For a complex value, the buffer of its imaginary part. A cell holds only real tensors.
    imag: Option<Box<Buffer>>,
}

impl Buffer {
    /// Makes a buffer that holds `value`.
    pub fn new(value: Tensor) -> Buffer {
        match value.parts() {
            Some(parts) => {
                Buffer { imag: Some(Box::new(Buffer::new(parts.imag.clone()))), ..Buffer::new(parts.real.clone()) }
            }
            None => Buffer { cell: Cell::new(value), originals: Vec::new(), imag: None },
        }
    }

    /// The present value.
    pub fn get(&self) -> Tensor {
        match &self.imag {
            Some(imag) => Tensor::complex(self.cell.get(), imag.get()),
            None => self.cell.get(),
        }
    }

    /// Replaces the value with `value`, detached, and converted to the buffer's dtype and device.
    ///
    /// # Panics
    /// Inside `vmap`, if the value differs by example.
    #[track_caller]
    pub fn set(&self, value: Tensor) {
        let Some(imag) = &self.imag else { return self.set_real(&value) };
        let parts = Parts::of(&value);
        self.set_real(&parts.real);
        imag.set_real(&parts.imag);
    }

    #[track_caller]
    fn set_real(&self, value: &Tensor) {
        let value = value.detach();
        for target in self.live_originals().filter_map(|(original, _)| original.upgrade()).chain([self.cell.clone()]) {
            // A skeleton's cell has no value, and stays so.
            let old = target.get();
            if !old.is_number() {
                write_cell(&target, value.to(old.device()).cast(old.dtype()));
            }
        }
    }

    /// The value. Nothing else can reach a buffer that is borrowed mutably, so no layer stands before it.
    fn own_value(&mut self) -> Tensor {
        let real = self.cell.own_value().clone();
        match &mut self.imag {
            Some(imag) => Tensor::complex(real, imag.own_value()),
            None => real,
        }
    }

    /// Takes what a visitor has left in the place of the value.
    fn store(&mut self, value: Tensor, writes: BufferWrites) {
        let real = match (&mut self.imag, value.parts()) {
            (Some(imag), Some(parts)) if !matches!(writes, BufferWrites::Unlinked) => {
                imag.store(parts.imag.clone(), writes);
                parts.real.clone()
            }
            (None, None) if !matches!(writes, BufferWrites::Unlinked) => value,
            _ => return *self = Buffer::new(value),
        };
        match writes {
            BufferWrites::PassedOn if real.is_same(&self.cell.get()) => {}
            BufferWrites::PassedOn => self.set_real(&real),
            BufferWrites::Own | BufferWrites::Unlinked => *self.cell.own_value() = real,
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
        let mut value = self.own_value();
        visitor.with_role(Role::Buffer, &mut value);
        self.store(value, visitor.buffers);
    }

    fn mirror(&self) -> Buffer {
        let this = innermost_level().map(|level| (Arc::downgrade(&self.cell), level));
        let originals = self.live_originals().cloned().chain(this).collect();
        Buffer { cell: Cell::new(self.cell.get()), originals, imag: self.imag.mirror() }
    }

    fn same_structure(&self, other: &Buffer) -> bool {
        self.imag.is_some() == other.imag.is_some()
    }
}
