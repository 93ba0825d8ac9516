//! Streams. Work stays in its queue for as long as it lawfully can.

use std::collections::VecDeque;
use std::time::Duration;

use super::capture::Capture;
use super::{Driver, Handle, Work, belongs, lock};
use crate::error::{Error, Result, fail};

/// A queue that grows past either bound is run.
const MOST_QUEUED: usize = 4096;
const MOST_STAGED_BYTES: usize = 64 << 20;

/// A point in a stream: the time at which this much of its work is done.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    stream: usize,
    work: u64,
}

pub(super) struct Stream {
    pub device: usize,
    /// Whether it is ordered with the default stream.
    is_blocking: bool,
    queue: VecDeque<Work>,
    done: u64,
    staged_bytes: usize,
    pub capture: Option<Capture>,
}

impl Stream {
    pub fn new(device: usize, is_blocking: bool) -> Self {
        Self { device, is_blocking, queue: VecDeque::new(), done: 0, staged_bytes: 0, capture: None }
    }
}

/// Runs the work up to these marks and reports any fault. While it waits for other ranks, the driver is not locked.
pub(crate) fn wait_for(marks: &[Mark]) -> Result {
    let mut pause = Duration::from_micros(50);
    loop {
        let mut driver = lock();
        let pending = marks.iter().filter(|&&mark| !driver.advance(mark)).count();
        if pending == 0 {
            return driver.report_fault();
        }
        drop(driver);
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(5));
    }
}

impl Driver {
    pub fn create_stream(&mut self, device: usize, is_blocking: bool) -> Handle {
        self.streams.push(Stream::new(device, is_blocking));
        self.stream_handles.add(self.streams.len() - 1)
    }

    /// Its work still runs, when the device is next waited for.
    pub fn destroy_stream(&mut self, handle: Handle) -> Result {
        let stream = *self.stream_handles.get(handle)?;
        self.streams[stream].capture = None;
        self.stream_handles.remove(handle)
    }

    /// The stream with this handle, which must belong to `device`.
    pub fn stream(&mut self, handle: Handle, device: usize) -> Result<usize> {
        let stream = match handle {
            0 | 1 => device,
            2 => fail!(NotSupported, "there is no default stream per thread"),
            _ => *self.stream_handles.get(handle)?,
        };
        belongs("stream", self.streams[stream].device, device)?;
        Ok(stream)
    }

    /// The point at which all the work given to the stream so far is done.
    pub fn end_of(&self, stream: usize) -> Mark {
        let Stream { done, queue, .. } = &self.streams[stream];
        Mark { stream, work: done + queue.len() as u64 }
    }

    pub fn ends_of_device(&self, device: usize) -> Vec<Mark> {
        (0..self.streams.len()).filter(|&it| self.streams[it].device == device).map(|it| self.end_of(it)).collect()
    }

    pub fn submit(&mut self, stream: usize, work: Work) -> Result {
        if let Some(capture) = &mut self.streams[stream].capture {
            return capture.record(work);
        }
        let Stream { device, is_blocking, .. } = self.streams[stream];
        if is_blocking {
            for other in (0..self.streams.len()).filter(|&other| other != stream && [other, stream].contains(&device)) {
                let (mark, other) = (self.end_of(other), &self.streams[other]);
                if other.device == device && other.is_blocking && !other.queue.is_empty() {
                    self.streams[stream].queue.push_back(Work::Wait(mark));
                }
            }
        }
        let Stream { queue, staged_bytes, .. } = &mut self.streams[stream];
        *staged_bytes += work.staged_bytes();
        queue.push_back(work);
        if queue.len() > MOST_QUEUED || *staged_bytes > MOST_STAGED_BYTES {
            self.advance(self.end_of(stream));
        }
        Ok(())
    }

    pub fn has_reached(&self, mark: Mark) -> bool {
        self.streams[mark.stream].done >= mark.work
    }

    /// Runs work up to the mark, and returns false if it has to wait for another rank first.
    pub fn advance(&mut self, mark: Mark) -> bool {
        while !self.has_reached(mark) {
            let stream = &mut self.streams[mark.stream];
            let (device, work) = (stream.device, stream.queue.pop_front().expect("a mark lies within its queue"));
            match if self.fault.is_none() { self.perform(&work, device) } else { Ok(true) } {
                Ok(true) => {}
                Ok(false) => {
                    self.streams[mark.stream].queue.push_front(work);
                    return false;
                }
                Err(error) => {
                    error.print(&format!("fault on device {device}"));
                    self.fault = Some(error.code);
                }
            }
            let stream = &mut self.streams[mark.stream];
            stream.done += 1;
            stream.staged_bytes -= work.staged_bytes();
        }
        true
    }

    pub fn report_fault(&mut self) -> Result {
        self.fault_is_reported = self.fault.is_some();
        self.fault.map_or(Ok(()), |code| Err(Error::quiet(code)))
    }
}
