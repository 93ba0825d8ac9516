//! Handles to the places where tensors live.

use std::fmt;

use super::Backend;
use crate::DType;
use crate::error::OrRaise;

/// A small handle to a backend, with the constructors that make tensors there.
///
/// A handle may also carry a dtype for the tensors that it makes. Two handles are equal if they name one device,
/// whatever their dtypes.
///
/// ```
/// use furnace::{DType, cpu};
///
/// let x = cpu().with_dtype(DType::F64).zeros([3]);
/// assert_eq!((x.dtype(), x.device()), (DType::F64, cpu()));
/// ```
#[derive(Clone, Copy)]
pub struct Device {
    /// Doubly indirect, which keeps the handle thin and gives even a zero-sized backend an address of its own.
    backend: &'static &'static dyn Backend,
    dtype: Option<DType>,
}

impl Device {
    /// Makes a new device from a backend, which then lives as long as the program. Do it once, and copy the handle.
    pub fn new(backend: impl Backend) -> Device {
        let backend: &'static dyn Backend = Box::leak(Box::new(backend));
        let backend = &*Box::leak(Box::new(backend));
        // The list keeps them reachable, so that a leak checker can tell them from real leaks.
        static ALL: std::sync::Mutex<Vec<&'static &'static dyn Backend>> = std::sync::Mutex::new(Vec::new());
        crate::lock(&ALL).push(backend);
        Device { backend, dtype: None }
    }

    /// A handle to the same device whose constructors give `dtype`.
    #[inline]
    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Device {
        Device { dtype: Some(dtype), ..*self }
    }

    /// The dtype set by [`with_dtype`](Self::with_dtype). Without one, floats are `f32` and integers `i64`.
    #[inline]
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// The name, such as `cpu`.
    pub fn name(&self) -> &'static str {
        self.backend().name()
    }

    /// The backend behind this handle.
    #[inline]
    pub fn backend(&self) -> &'static dyn Backend {
        *self.backend
    }

    /// Waits until all work given to the device is done.
    #[track_caller]
    pub fn synchronize(&self) {
        self.backend().synchronize().or_raise();
    }

    /// Gives back the memory that dropped tensors have left for reuse, so that other programs can have it.
    #[track_caller]
    pub fn empty_cache(&self) {
        self.backend().empty_cache().or_raise();
    }

    /// The memory that this device's tensors use, that is kept for reuse, and the peak since [`empty_cache`](Self::empty_cache).
    ///
    /// ```
    /// let device = furnace::cpu();
    /// let _held = device.rand([1 << 20]);
    /// assert!(device.memory_stats().used_bytes >= 4 << 20);
    /// ```
    pub fn memory_stats(&self) -> crate::memory::Stats {
        self.backend().memory_stats()
    }

    /// A pointer that only the handles of this device have.
    pub(crate) fn address(&self) -> *const () {
        std::ptr::from_ref(self.backend).cast()
    }

    #[inline]
    pub(crate) fn without_dtype(&self) -> Device {
        Device { dtype: None, ..*self }
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Device) -> bool {
        std::ptr::eq(self.backend, other.backend)
    }
}

impl Eq for Device {}

impl std::hash::Hash for Device {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.backend, state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            Some(dtype) => write!(f, "{self} ({dtype})"),
            None => write!(f, "{self}"),
        }
    }
}
