//! The buffer behind a tensor.
#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::NonNull;
use std::{fmt, slice};

use bytemuck::Pod;

use super::block::{ALIGN, Block, Class};
use super::pool;
use super::shared::Owners;
use crate::{Error, ErrorKind, Result};

/// Lies in the first line of a block; a host buffer's bytes follow it.
struct Header {
    owners: Owners,
    class: Class,
    /// 0 for a foreign buffer.
    host_bytes: usize,
    foreign: Option<Foreign>,
}

/// A value of up to three words lies in the header itself, so that a device's tensor needs no allocation on the host.
type Foreign = smallbox::SmallBox<dyn Any + Send + Sync, [usize; 3]>;

/// A shared buffer: pooled host memory, or a value of a backend's own that stands for memory on its device.
pub struct Storage(NonNull<Header>);

// SAFETY: the header is `Send + Sync`, and the bytes are written only through a sole owner.
unsafe impl Send for Storage {}
// SAFETY: as for `Send`.
unsafe impl Sync for Storage {}

impl Storage {
    /// Takes host memory, aligned to 64 bytes, from the pool. It holds whatever its last user left there.
    #[inline]
    pub fn host(bytes: usize) -> Result<Storage> {
        Self::new(bytes, None)
    }

    /// Wraps a backend's own buffer, which is dropped with the last tensor that uses it.
    pub fn foreign(buffer: impl Any + Send + Sync) -> Result<Storage> {
        Self::new(0, Some(smallbox::smallbox!(buffer)))
    }

    #[inline]
    fn new(host_bytes: usize, foreign: Option<Foreign>) -> Result<Storage> {
        const { assert!(size_of::<Header>() <= ALIGN) };
        let class = Class::for_buffer(host_bytes);
        let header = pool::take(class).ok_or_else(|| out_of_memory(host_bytes))?.into_raw().cast::<Header>();
        // SAFETY: the block is ours, and its first line has room for the header.
        unsafe { header.write(Header { owners: Owners::one(), class, host_bytes, foreign }) };
        Ok(Storage(header))
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the block lives as long as it has an owner.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn host_parts<T: Pod>(&self) -> (*mut T, usize) {
        const { assert!(align_of::<T>() <= ALIGN && size_of::<T>() > 0) };
        (self.0.as_ptr().wrapping_byte_add(ALIGN).cast(), self.header().host_bytes / size_of::<T>())
    }

    /// The host memory as elements. A foreign buffer has none.
    #[inline]
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        let (start, len) = self.host_parts();
        // SAFETY: the bytes are aligned and in the block. They were zeroed when it came from the system, and only
        // `Pod` values have been written since. Writing needs `&mut` of a sole owner, so nobody writes now.
        unsafe { slice::from_raw_parts(start, len) }
    }

    /// The host memory as elements to write, if nothing else shares this buffer.
    #[inline]
    pub fn as_mut_slice<T: Pod>(&mut self) -> Option<&mut [T]> {
        let (start, len) = self.host_parts();
        // SAFETY: as in `as_slice`, and there is no other owner to read them.
        self.is_unique().then(|| unsafe { slice::from_raw_parts_mut(start, len) })
    }

    /// The value that [`Storage::foreign`] was given, if it is a `T`.
    #[inline]
    pub fn as_foreign<T: Any>(&self) -> Option<&T> {
        self.header().foreign.as_ref()?.downcast_ref()
    }

    #[inline]
    pub(crate) fn is_host(&self) -> bool {
        self.header().foreign.is_none()
    }

    /// A number that no other live buffer has.
    pub(crate) fn address(&self) -> usize {
        self.0.addr().get()
    }

    #[inline]
    pub(crate) fn is_unique(&self) -> bool {
        self.header().owners.is_one()
    }
}

#[cold]
fn out_of_memory(bytes: usize) -> Error {
    let used = pool::stats().used_bytes;
    let problem =
        format!("out of memory: cannot get {bytes} bytes, with {used} in use; use smaller tensors or batches");
    Error::new(ErrorKind::OutOfMemory, "allocate", problem)
}

impl Clone for Storage {
    #[inline]
    fn clone(&self) -> Self {
        self.header().owners.add();
        Self(self.0)
    }
}

impl Drop for Storage {
    #[inline]
    fn drop(&mut self) {
        if self.header().owners.remove() {
            let class = self.header().class;
            // SAFETY: that was the last owner, and the header records the block's class.
            unsafe {
                self.0.drop_in_place();
                pool::give(Block::from_raw(self.0.cast(), class));
            }
        }
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.header() {
            Header { foreign: None, host_bytes, .. } => write!(f, "Storage({host_bytes} host bytes)"),
            _ => f.write_str("Storage(foreign)"),
        }
    }
}
