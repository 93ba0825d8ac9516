//! Memory of the host that the driver was given.
#![allow(unsafe_code)]

/// Bytes of the host that a queued copy will read or write.
#[derive(Clone)]
pub(crate) struct HostBytes {
    address: usize,
    size: usize,
}

impl HostBytes {
    /// # Safety
    /// The bytes must stay valid, and be left alone, whenever a copy of them is pending.
    pub unsafe fn new(start: *const u8, size: usize) -> Self {
        Self { address: start.expose_provenance(), size }
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    pub fn read(&self, into: &mut [u8]) {
        // SAFETY: the bytes are valid, as was promised to `new`, and no more are copied than either side has.
        unsafe { self.start().copy_to_nonoverlapping(into.as_mut_ptr(), self.size.min(into.len())) }
    }

    pub fn write(&self, from: &[u8]) {
        // SAFETY: as in `read`.
        unsafe { self.start().copy_from_nonoverlapping(from.as_ptr(), self.size.min(from.len())) }
    }
}
