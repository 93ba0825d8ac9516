//! Errors in the values of elements, such as an index out of range, which only a kernel can see.
//!
//! A trap would end all use of the device. So a kernel skips the element and leaves a note, which is read when the host next
//! waits for the device anyway. Each thread has a note of its own, and *watches* it from such a launch until its next read.
//! A thread that uses a tensor which another wrote since its last read also watches what that one watches.
//! So the error follows the bad values, and spares threads that have nothing to do with them.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use furnace_core::{Error, ErrorKind, Result};

use crate::driver::{Current, Stream};
use crate::launch::arguments;
use crate::lock;
use crate::view::Operand;

const NAME_WORDS: usize = 4;
/// A note is a flag, the index, the size that it had to be below, and the operation's name.
const NOTE_BYTES: usize = 8 * (3 + NAME_WORDS);
/// In place of a size, this marks a division by zero.
const DIVISION: i64 = -1;
/// A set of seats is the bits of one word. Further threads share seats, and so may get each other's errors.
const SEATS: usize = u64::BITS as usize;

/// A *stamp* names a seat, and in its higher bits how often that has read its notes.
pub(crate) const STAMP_BITS: u32 = 20;

arguments! {
    /// What a kernel needs to leave a note. The note's address is a run-time number in a graph, which any thread may launch.
    pub(crate) struct Reporter { note: Operand, operation: [u64; NAME_WORDS] }
}

impl Reporter {
    pub(crate) fn new(note: Operand, operation: &str) -> Reporter {
        let mut bytes = operation.bytes();
        let operation = std::array::from_fn(|_| u64::from_le_bytes(std::array::from_fn(|_| bytes.next().unwrap_or(0))));
        Reporter { note, operation }
    }
}

static TAKEN: AtomicU64 = AtomicU64::new(0);

struct Seat(usize);

impl Seat {
    /// Seats are taken in turn, so that one is reused as late as possible.
    fn take() -> Seat {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let next = || NEXT.fetch_add(1, Relaxed) % SEATS;
        let is_won = |seat: &usize| TAKEN.fetch_or(1 << seat, Relaxed) >> seat & 1 == 0;
        Seat(std::iter::repeat_with(next).take(SEATS).find(is_won).unwrap_or_else(next))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        TAKEN.fetch_and(!(1 << self.0), Relaxed);
    }
}

/// The number of this thread's note.
#[inline]
fn seat() -> usize {
    thread_local!(static SEAT: Seat = Seat::take());
    // It fails only while the thread is ending.
    SEAT.try_with(|seat| seat.0).unwrap_or(0)
}

pub(crate) struct Faults {
    notes: u64,
    /// For each seat, the seats whose notes it watches.
    watched: [AtomicU64; SEATS],
    /// Each seat's present stamp.
    stamps: [AtomicU64; SEATS],
    /// For each seat, an error that another thread found in a note that it watches.
    waiting: Mutex<[Option<Error>; SEATS]>,
}

impl Faults {
    pub(crate) fn new(current: Current, stream: Stream) -> Result<Faults> {
        let notes = current.allocate(SEATS * NOTE_BYTES)?;
        current.zero(stream, notes, SEATS * NOTE_BYTES)?;
        Ok(Faults {
            notes,
            stamps: std::array::from_fn(|seat| AtomicU64::new(seat as u64)),
            watched: [const { AtomicU64::new(0) }; _],
            waiting: Mutex::new([const { None }; _]),
        })
    }

    /// The address of this thread's note, for a launch that may write it.
    pub(crate) fn watch_own(&self) -> u64 {
        let seat = seat();
        self.watched[seat].fetch_or(1 << seat, Relaxed);
        self.notes + (seat * NOTE_BYTES) as u64
    }

    /// The stamp of a buffer that this thread writes now.
    #[inline]
    pub(crate) fn stamp(&self) -> u64 {
        self.stamps[seat()].load(Relaxed)
    }

    /// Call this on using a buffer with that stamp.
    #[inline]
    pub(crate) fn watch_writer(&self, stamp: u64) {
        let writer = stamp as usize % SEATS;
        if self.stamps[writer].load(Relaxed) == stamp {
            self.watch_as(writer);
        }
    }

    #[inline]
    fn watch_as(&self, writer: usize) {
        let theirs = self.watched[writer].load(Relaxed);
        if theirs != 0 && writer != seat() {
            self.watched[seat()].fetch_or(theirs, Relaxed);
        }
    }

    pub(crate) fn watch_all(&self) {
        (0..SEATS).for_each(|writer| self.watch_as(writer));
    }

    /// Reads the notes that this thread watches, and stops watching them.
    pub(crate) fn check(&self, current: Current, stream: Stream) -> Result<()> {
        let (own, mut waiting) = (seat(), lock(&self.waiting));
        let watched = self.watched[own].load(Relaxed);
        if watched != 0 {
            let mut notes = [[0; NOTE_BYTES]; SEATS];
            current.download(stream, notes.as_flattened_mut(), self.notes)?;
            for (seat, note) in
                notes.iter().enumerate().filter(|&(seat, note)| watched >> seat & 1 == 1 && note[0] != 0)
            {
                current.zero(stream, self.notes + (seat * NOTE_BYTES) as u64, NOTE_BYTES)?;
                let watchers =
                    waiting.iter_mut().zip(&self.watched).filter(|(_, watched)| watched.load(Relaxed) >> seat & 1 == 1);
                watchers.for_each(|(error, _)| *error = Some(error_of(note)));
            }
            self.watched[own].store(0, Relaxed);
        }
        self.stamps[own].store((self.stamp() + SEATS as u64) % (1 << STAMP_BITS), Relaxed);
        waiting[own].take().map_or(Ok(()), Err)
    }
}

fn error_of(note: &[u8; NOTE_BYTES]) -> Error {
    const LATE: &str = "a GPU reports this at the next read, and FURNACE_CUDA_DEBUG=sync finds the line";
    let [index, size] = [1, 2].map(|word| i64::from_le_bytes(note.as_chunks().0[word]));
    let operation = String::from_utf8_lossy(&note[24..]);
    let operation = operation.trim_end_matches('\0');
    match size {
        DIVISION => Error::new(ErrorKind::Value, operation, format_args!("integer division by zero; {LATE}")),
        _ => Error::new(
            ErrorKind::Index,
            operation,
            format_args!("index {index} is out of range for size {size}; {LATE}"),
        ),
    }
}
