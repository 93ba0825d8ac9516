//! Page-locked host memory, which the device reads by itself, and the events that tell when it has.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};
use furnace_core::Result;

use super::{Context, Handle, Stream, call, check};

/// A point in a stream's work.
pub(crate) struct Event {
    context: &'static Context,
    handle: Handle<sys::CUevent_st>,
}

impl Event {
    pub(crate) fn new(context: &'static Context) -> Result<Event> {
        let (_current, mut handle) = (context.enter()?, null_mut());
        call!(cuEventCreate(&mut handle, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
        Ok(Event { context, handle: Handle(handle) })
    }

    /// Moves it to the end of the work that a stream has now.
    pub(crate) fn record(&mut self, stream: Stream) -> Result<()> {
        let _current = self.context.enter()?;
        call!(cuEventRecord(self.handle.0, stream.0))
    }

    /// Makes a stream's later work wait for it.
    pub(crate) fn hold_back(&self, stream: Stream) -> Result<()> {
        let _current = self.context.enter()?;
        call!(cuStreamWaitEvent(stream.0, self.handle.0, 0))
    }

    pub(crate) fn is_reached(&self) -> Result<bool> {
        let _current = self.context.enter()?;
        // SAFETY: the handle is live.
        match unsafe { sys::cuEventQuery(self.handle.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        }
    }

    pub(crate) fn wait(&self) -> Result<()> {
        let _current = self.context.enter()?;
        call!(cuEventSynchronize(self.handle.0))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // It fails only if the device has, which the next call reports.
        _ = self.context.enter().and_then(|_current| call!(cuEventDestroy_v2(self.handle.0)));
    }
}

/// A page-locked buffer that is filled from its start, and sent piece by piece.
///
/// The host only writes it, so starting again too early would send wrong bytes, but do the host no harm.
pub(crate) struct Pinned {
    context: &'static Context,
    start: Handle<u8>,
    bytes: usize,
    filled: usize,
}

impl Pinned {
    pub(crate) fn new(context: &'static Context, bytes: usize) -> Result<Pinned> {
        let (_current, mut start) = (context.enter()?, null_mut());
        call!(cuMemHostAlloc(&mut start, bytes, 0))?;
        Ok(Pinned { context, start: Handle(start.cast()), bytes, filled: 0 })
    }

    pub(crate) fn room(&self) -> usize {
        self.bytes - self.filled
    }

    /// Starts again. The device must have read all that was sent.
    pub(crate) fn clear(&mut self) {
        self.filled = 0;
    }

    /// Appends the bytes, and queues their copy to the device.
    pub(crate) fn send(&mut self, stream: Stream, to: u64, from: &[u8]) -> Result<()> {
        assert!(from.len() <= self.room(), "the bytes must fit");
        let (_current, place) = (self.context.enter()?, self.start.0.wrapping_add(self.filled));
        // SAFETY: the bytes fit in the allocation, to which no reference exists.
        unsafe { place.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        self.filled += from.len();
        call!(cuMemcpyHtoDAsync_v2(to, place.cast(), from.len(), stream.0))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // It fails only if the device has, which the next call reports.
        _ = self.context.enter().and_then(|_current| call!(cuMemFreeHost(self.start.0.cast())));
    }
}
