//! Capturing a stream's work in a graph, and the calls that spoil a capture.

use std::thread::{self, ThreadId};

use super::{Driver, Graph, Work};
use crate::error::{Result, fail, require};

/// Whose unsafe calls, such as allocations, invalidate the capture.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CaptureMode {
    Global,
    ThreadLocal,
    Relaxed,
}

pub(super) struct Capture {
    mode: CaptureMode,
    thread: ThreadId,
    is_valid: bool,
    work: Vec<Work>,
}

impl Capture {
    pub fn record(&mut self, work: Work) -> Result {
        require!(self.is_valid, CaptureInvalidated, "an earlier call invalidated the capture");
        self.work.push(work);
        Ok(())
    }

    fn invalidate(&mut self, what: &str) -> Result {
        self.is_valid = false;
        fail!(CaptureUnsupported, "{what} is not allowed during a capture, and invalidates it")
    }
}

impl Driver {
    pub fn begin_capture(&mut self, stream: usize, mode: CaptureMode) -> Result {
        require!(stream >= self.devices.len(), CaptureUnsupported, "the default stream cannot be captured");
        let capture = &mut self.streams[stream].capture;
        require!(capture.is_none(), IllegalState, "the stream is being captured already");
        *capture = Some(Capture { mode, thread: thread::current().id(), is_valid: true, work: Vec::new() });
        Ok(())
    }

    pub fn end_capture(&mut self, stream: usize) -> Result<Graph> {
        let stream = &mut self.streams[stream];
        let Some(capture) = stream.capture.take() else { fail!(IllegalState, "the stream is not being captured") };
        let may_end = capture.mode == CaptureMode::Relaxed || capture.thread == thread::current().id();
        require!(may_end, CaptureWrongThread, "the capture began on another thread");
        require!(capture.is_valid, CaptureInvalidated, "an earlier call invalidated the capture");
        Ok(Graph { device: stream.device, work: capture.work.into() })
    }

    /// Whether the stream's capture is still valid, if it has one.
    pub fn capture_status(&self, stream: usize) -> Option<bool> {
        self.streams[stream].capture.as_ref().map(|capture| capture.is_valid)
    }

    /// For what cannot be done to a stream that is being captured.
    pub fn refuse_if_captured(&mut self, stream: usize, what: &str) -> Result {
        self.streams[stream].capture.as_mut().map_or(Ok(()), |capture| capture.invalidate(what))
    }

    pub fn refuse_if_device_is_captured(&mut self, device: usize, what: &str) -> Result {
        let streams = self.streams.iter_mut().filter(|stream| stream.device == device);
        streams.filter_map(|stream| stream.capture.as_mut()).try_for_each(|capture| capture.invalidate(what))
    }

    /// For the calls that a capture's mode forbids, whatever stream they concern.
    pub fn refuse_while_capturing(&mut self, what: &str) -> Result {
        let mut captures = self.streams.iter_mut().filter_map(|stream| stream.capture.as_mut());
        let forbidding = captures.find(|capture| match capture.mode {
            CaptureMode::Global => true,
            CaptureMode::ThreadLocal => capture.thread == thread::current().id(),
            CaptureMode::Relaxed => false,
        });
        forbidding.map_or(Ok(()), |capture| capture.invalidate(what))
    }
}
