//! State that a model updates while it runs.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::visit::Role;
use super::{Tree, Visitor, VisitorMut};
use crate::Tensor;
use crate::dispatch::{Level, innermost_level};
use crate::transforms::replay::is_replaying;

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
    value: Arc<Mutex<Tensor>>,
    /// The buffers that this one mirrors, each for as long as the transformation that made the mirror runs.
    originals: Vec<(Weak<Mutex<Tensor>>, Level)>,
}

fn lock(value: &Mutex<Tensor>) -> MutexGuard<'_, Tensor> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Buffer {
    /// Makes a buffer that holds `value`.
    pub fn new(value: Tensor) -> Buffer {
        Buffer { value: Arc::new(Mutex::new(value)), originals: Vec::new() }
    }

    /// The present value.
    pub fn get(&self) -> Tensor {
        lock(&self.value).clone()
    }

    /// Replaces the value with `value`, detached, and converted to the buffer's dtype and device.
    ///
    /// # Panics
    /// Inside `vmap`, if the value differs by example.
    #[track_caller]
    pub fn set(&self, value: Tensor) {
        if is_replaying() {
            return;
        }
        let value = value.detach();
        value.expect_unbatched(
            "Buffer::set",
            "but a buffer has one value; use the layer in evaluation mode, or outside `vmap`",
        );
        for target in self.live_originals().filter_map(|(original, _)| original.upgrade()).chain([self.value.clone()]) {
            let old = lock(&target).clone();
            let converted = value.to(old.device()).cast(old.dtype());
            *lock(&target) = converted;
        }
    }

    fn live_originals(&self) -> impl Iterator<Item = &(Weak<Mutex<Tensor>>, Level)> {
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
        let mut value = self.get();
        visitor.with_role(Role::Buffer, &mut value);
        *lock(&self.value) = value;
    }

    fn mirror(&self) -> Buffer {
        let this = innermost_level().map(|level| (Arc::downgrade(&self.value), level));
        Buffer { originals: self.live_originals().cloned().chain(this).collect(), ..self.clone() }
    }

    fn same_structure(&self, _: &Buffer) -> bool {
        true
    }
}
