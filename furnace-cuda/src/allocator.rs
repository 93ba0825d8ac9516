//! The caching allocator. The driver's own calls are slow, and freeing waits for the device.

mod heap;
mod pool;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use furnace_core::memory::Stats;
use furnace_core::{Error, ErrorKind, Result};
use heap::Span;
use pool::{Class, Pool};

use crate::fault::STAMP_BITS;
use crate::gpu::Gpu;
use crate::{lock, record};

pub(crate) struct Allocator(Mutex<Pool>);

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

impl Allocator {
    pub(crate) fn new() -> Allocator {
        Allocator(Mutex::new(Pool::new()))
    }

    pub(crate) fn stats(&self) -> Stats {
        lock(&self.0).stats
    }

    pub(crate) fn reset_peak(&self) {
        let stats = &mut lock(&self.0).stats;
        stats.peak_bytes = stats.used_bytes;
    }
}

fn is_full<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
}

impl Gpu {
    #[inline]
    pub(crate) fn allocate(&'static self, bytes: usize) -> Result<Buffer> {
        if bytes > self.context.total_bytes {
            return Err(self.out_of_memory(bytes));
        }
        let cached = if bytes == 0 { Some(0) } else { lock(&self.allocator.0).take(Class::of(bytes)) };
        let address = cached.map_or_else(|| self.reserve(bytes), Ok)?;
        Ok(Buffer {
            gpu: self,
            address,
            bytes_and_stamp: AtomicU64::new((bytes as u64) << STAMP_BITS | self.faults.stamp()),
        })
    }

    #[cold]
    fn reserve(&self, bytes: usize) -> Result<u64> {
        let outcome = if self.settings.exact { self.reserve_exactly(bytes) } else { self.grow(Class::of(bytes)) };
        if is_full(&outcome) { Err(self.out_of_memory(bytes)) } else { outcome }
    }

    fn reserve_exactly(&self, bytes: usize) -> Result<u64> {
        let address = self.with_room(|| self.context.enter()?.allocate(bytes))?;
        let mut pool = lock(&self.allocator.0);
        pool.stats.system_allocations += 1;
        pool.count_use(bytes);
        Ok(address)
    }

    /// Takes a block from a new segment, which on a nearly full device holds only that.
    fn grow(&self, class: Class) -> Result<u64> {
        let segment_of = |bytes| Ok(Span { address: self.context.enter()?.allocate(bytes)?, bytes });
        let mut segment = self.with_room(|| segment_of(class.segment_bytes()));
        if is_full(&segment) {
            segment = segment_of(class.bytes());
        }
        Ok(lock(&self.allocator.0).take_with_segment(class, segment?))
    }

    /// Makes a call for which the driver needs device memory. If there is none, it empties the cache and calls once more.
    pub(crate) fn with_room<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        let outcome = call();
        // Freeing would spoil a capture. That then fails instead, and its work is launched directly.
        if !is_full(&outcome) || record::is_recording() {
            return outcome;
        }
        self.empty_cache()?;
        call()
    }

    /// Gives the driver back each segment that no tensor uses.
    pub(crate) fn empty_cache(&self) -> Result<()> {
        self.release_parcels()?;
        let idle = lock(&self.allocator.0).take_idle_segments();
        if idle.is_empty() { Ok(()) } else { self.release(&idle) }
    }

    fn release(&self, segments: &[Span]) -> Result<()> {
        let (_no_capture, current) = (lock(&self.capture_stream), self.context.enter()?);
        current.wait(self.stream)?;
        segments.iter().try_for_each(|segment| current.free(segment.address))
    }

    #[cold]
    fn out_of_memory(&self, bytes: usize) -> Error {
        let (Stats { used_bytes, cached_bytes, .. }, total) = (self.allocator.stats(), self.context.total_bytes);
        let problem = format!(
            "out of memory on {}: cannot get {bytes} bytes, with {used_bytes} of its {total} in use here and {cached_bytes} free in pieces; use smaller tensors or batches",
            self.name
        );
        Error::new(ErrorKind::OutOfMemory, "allocate", problem)
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        let (gpu, address, bytes) = (self.gpu, self.address, self.bytes());
        if bytes == 0 {
        } else if gpu.settings.exact {
            lock(&gpu.allocator.0).stats.used_bytes -= bytes;
            // This fails only if the device has, which the next call reports.
            _ = gpu.release(&[Span { address, bytes }]);
        } else {
            lock(&gpu.allocator.0).give(Class::of(bytes), address);
        }
    }
}
