//! Copies from the host, which return at once and overlap the device's work.
//!
//! The device cannot read ordinary memory by itself, so the bytes go through page-locked *parcels*. A large upload crosses the bus
//! on a second stream. It cannot go straight to its tensor, whose memory kernels in the main stream's queue may still be using.
//! So it lands in memory of the parcel's, and the main stream moves it from there, which is a hundred times as fast.

use std::collections::VecDeque;
use std::sync::Mutex;

use furnace_core::{ErrorKind, Result};

use crate::allocator::Buffer;
use crate::driver::Stream;
use crate::driver::pinned::{Event, Pinned};
use crate::gpu::Gpu;
use crate::lock;

const PARCEL_BYTES: usize = 4 << 20;
/// The host waits when this many are under way.
const MOST_PARCELS: usize = 64;
/// Up to this size, an upload takes the bus less time than a second stream would save.
const LARGEST_SMALL: usize = 64 << 10;

struct Parcel {
    host: Pinned,
    landing: Option<Buffer>,
    /// Where the main stream is done with it.
    delivered: Event,
}

pub(crate) struct Uploader {
    stream: Stream,
    /// The oldest is first.
    sent: Mutex<VecDeque<Parcel>>,
    /// The one that small uploads share until it is full.
    shared: Mutex<Option<Parcel>>,
}

impl Uploader {
    pub(crate) fn new(stream: Stream) -> Uploader {
        Uploader { stream, sent: Mutex::default(), shared: Mutex::default() }
    }
}

impl Gpu {
    /// Queues a copy on the main stream. The bytes have been read when it returns.
    pub(crate) fn upload(&'static self, to: u64, bytes: &[u8]) -> Result<()> {
        match bytes.len() {
            0 => Ok(()),
            1..=LARGEST_SMALL => self.upload_small(to, bytes),
            _ => {
                let places = (to..).step_by(PARCEL_BYTES);
                places.zip(bytes.chunks(PARCEL_BYTES)).try_for_each(|(to, piece)| self.upload_piece(to, piece))
            }
        }
    }

    /// Frees the parcels that have been sent.
    pub(crate) fn release_parcels(&self) -> Result<()> {
        let sent = std::mem::take(&mut *lock(&self.uploader.sent));
        for Parcel { host, landing, delivered } in sent {
            delivered.wait()?;
            drop(landing);
            let _no_capture = lock(&self.capture_stream);
            drop(host);
        }
        Ok(())
    }

    fn upload_small(&'static self, to: u64, bytes: &[u8]) -> Result<()> {
        let mut shared = lock(&self.uploader.shared);
        if let Some(full) = shared.take_if(|parcel| parcel.host.room() < bytes.len()) {
            self.see_off(full)?;
        }
        let parcel = match &mut *shared {
            Some(parcel) => parcel,
            none => none.insert(self.empty_parcel()?),
        };
        parcel.host.send(self.stream, to, bytes)
    }

    fn upload_piece(&'static self, to: u64, bytes: &[u8]) -> Result<()> {
        let (mut parcel, second) = (self.empty_parcel()?, self.uploader.stream);
        if parcel.landing.is_none() {
            parcel.landing = match self.allocate(PARCEL_BYTES) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => None,
                landing => Some(landing?),
            };
            parcel.delivered.record(self.stream)?;
            parcel.delivered.hold_back(second)?;
        }
        match &parcel.landing {
            Some(landing) => {
                parcel.host.send(second, landing.address, bytes)?;
                parcel.delivered.record(second)?;
                parcel.delivered.hold_back(self.stream)?;
                self.context.enter()?.copy(self.stream, to, landing.address, bytes.len())?;
            }
            None => parcel.host.send(self.stream, to, bytes)?,
        }
        self.see_off(parcel)
    }

    fn empty_parcel(&'static self) -> Result<Parcel> {
        let mut sent = lock(&self.uploader.sent);
        let is_delivered = sent.front().map_or(Ok(false), |oldest| oldest.delivered.is_reached())?;
        let oldest = if is_delivered || sent.len() >= MOST_PARCELS { sent.pop_front() } else { None };
        drop(sent);
        let Some(mut parcel) = oldest else {
            let host = Pinned::new(&self.context, PARCEL_BYTES)?;
            return Ok(Parcel { host, landing: None, delivered: Event::new(&self.context)? });
        };
        if !is_delivered {
            parcel.delivered.wait()?;
        }
        parcel.host.clear();
        Ok(parcel)
    }

    fn see_off(&self, mut parcel: Parcel) -> Result<()> {
        parcel.delivered.record(self.stream)?;
        lock(&self.uploader.sent).push_back(parcel);
        Ok(())
    }
}
