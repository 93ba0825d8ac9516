//! The caching allocator. The driver's own calls are slow, and freeing waits for the device.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use furnace_core::{Error, ErrorKind, Result};

use crate::fault::STAMP_BITS;
use crate::gpu::Gpu;
use crate::{lock, record};

const SMALLEST: usize = 512;
/// Sizes between two powers of two are rounded up to one of this many, which wastes at most an eighth.
const STEPS: usize = 8;
const CLASSES: usize = usize::BITS as usize * STEPS;

pub(crate) struct Allocator {
    /// The free blocks of each size. Each has a lock of its own, so that threads seldom meet.
    free: [Mutex<Vec<u64>>; CLASSES],
    /// The bytes that the driver has given us.
    reserved: AtomicUsize,
}

/// Device memory, which goes back to the cache when it is dropped. An empty one has the address 0.
pub(crate) struct Buffer {
    pub(crate) gpu: &'static Gpu,
    pub(crate) address: u64,
    /// The size, and in the low bits the stamp of its last writer. With a fourth word, a tensor's storage could not hold this
    /// without an allocation.
    bytes_and_stamp: AtomicU64,
}

impl Buffer {
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        (self.bytes_and_stamp.load(Ordering::Relaxed) >> STAMP_BITS) as usize
    }

    #[inline]
    pub(crate) fn stamp(&self) -> u64 {
        self.bytes_and_stamp.load(Ordering::Relaxed) % (1 << STAMP_BITS)
    }

    #[inline]
    pub(crate) fn set_writer(&self) {
        self.bytes_and_stamp.store((self.bytes() as u64) << STAMP_BITS | self.gpu.faults.stamp(), Ordering::Relaxed);
    }
}

/// The least class whose blocks hold `bytes`, which is at most `isize::MAX`.
fn class_of(bytes: usize) -> usize {
    let last = bytes.max(SMALLEST) - 1;
    let shift = (last.ilog2() - STEPS.ilog2()) as usize;
    shift * STEPS + (last >> shift) - STEPS
}

fn size_of_class(class: usize) -> usize {
    (STEPS + class % STEPS + 1) << (class / STEPS)
}

impl Allocator {
    pub(crate) fn new() -> Allocator {
        Allocator { free: [const { Mutex::new(Vec::new()) }; CLASSES], reserved: AtomicUsize::new(0) }
    }
}

impl Gpu {
    #[inline]
    pub(crate) fn allocate(&'static self, bytes: usize) -> Result<Buffer> {
        if bytes > self.context.total_bytes {
            return Err(self.out_of_memory(bytes));
        }
        let cached = if bytes == 0 { Some(0) } else { lock(&self.allocator.free[class_of(bytes)]).pop() };
        let address = cached.map_or_else(|| self.reserve(bytes), Ok)?;
        Ok(Buffer {
            gpu: self,
            address,
            bytes_and_stamp: AtomicU64::new((bytes as u64) << STAMP_BITS | self.faults.stamp()),
        })
    }

    #[cold]
    fn reserve(&self, bytes: usize) -> Result<u64> {
        let size = if self.settings.exact { bytes } else { size_of_class(class_of(bytes)) };
        let current = self.context.enter()?;
        let is_full =
            |outcome: &Result<u64>| outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory);
        let mut outcome = current.allocate(size);
        // Freeing would spoil a capture. That then fails instead, and its work is launched directly.
        if is_full(&outcome) && !record::is_recording() {
            self.empty_cache()?;
            outcome = current.allocate(size);
        }
        if is_full(&outcome) {
            return Err(self.out_of_memory(bytes));
        }
        outcome.inspect(|_| _ = self.allocator.reserved.fetch_add(size, Ordering::Relaxed))
    }

    /// Gives every cached block back to the driver.
    pub(crate) fn empty_cache(&self) -> Result<()> {
        for (class, free) in self.allocator.free.iter().enumerate() {
            let blocks = std::mem::take(&mut *lock(free));
            if !blocks.is_empty() {
                self.release(&blocks, size_of_class(class))?;
            }
        }
        Ok(())
    }

    fn release(&self, blocks: &[u64], size: usize) -> Result<()> {
        let (_no_capture, current) = (lock(&self.capture_stream), self.context.enter()?);
        current.wait(self.stream)?;
        self.allocator.reserved.fetch_sub(blocks.len() * size, Ordering::Relaxed);
        blocks.iter().try_for_each(|&address| current.free(address))
    }

    #[cold]
    fn out_of_memory(&self, bytes: usize) -> Error {
        let (held, total) = (self.allocator.reserved.load(Ordering::Relaxed), self.context.total_bytes);
        let problem = format!(
            "out of memory on {}: cannot get {bytes} bytes, with {held} of its {total} in use here; use smaller tensors or batches",
            self.name
        );
        Error::new(ErrorKind::OutOfMemory, "allocate", problem)
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.bytes() == 0 {
        } else if self.gpu.settings.exact {
            // This fails only if the device has, which the next call reports.
            _ = self.gpu.release(&[self.address], self.bytes());
        } else {
            lock(&self.gpu.allocator.free[class_of(self.bytes())]).push(self.address);
        }
    }
}
