//! Errors in the values of elements, such as an index out of range, which only a kernel can see.
//!
//! A trap would end all use of the device. So a kernel skips the element and leaves a note, which is read when the host next
//! waits for the device anyway. Nothing says whose launch left it, so every thread that may be the cause gets the error.

use std::cell::RefCell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use furnace_core::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use crate::driver::{Current, Stream};
use crate::launch::arguments;
use crate::lock;

const NAME_WORDS: usize = 4;
/// The note is a flag, the index, the size that it had to be below, and the operation's name.
const NOTE_BYTES: usize = 8 * (3 + NAME_WORDS);
/// In place of a size, this marks a division by zero.
const DIVISION: i64 = -1;

arguments! {
    /// What a kernel needs to leave a note.
    pub(crate) struct Reporter { note: u64, operation: [u64; NAME_WORDS] }
}

pub(crate) struct Faults {
    note: u64,
    /// Whether a kernel that can leave a note has been launched since it was read.
    unread: AtomicBool,
    /// How many notes have been found, and the error of the last.
    found: AtomicU64,
    last: Mutex<Option<Error>>,
}

thread_local! {
    /// For each note that this thread's launches may have written, how many had been found there before them.
    static SUSPECT: RefCell<SmallVec<[(u64, u64); 8]>> = RefCell::default();
}

impl Faults {
    pub(crate) fn new(current: Current, stream: Stream) -> Result<Faults> {
        let note = current.allocate(NOTE_BYTES)?;
        current.zero(stream, note, NOTE_BYTES)?;
        Ok(Faults { note, unread: AtomicBool::new(false), found: AtomicU64::new(0), last: Mutex::new(None) })
    }

    pub(crate) fn reporter(&self, operation: &str) -> Reporter {
        let mut bytes = operation.bytes();
        let operation = std::array::from_fn(|_| u64::from_le_bytes(std::array::from_fn(|_| bytes.next().unwrap_or(0))));
        Reporter { note: self.note, operation }
    }

    /// Makes a launch that may leave a note.
    pub(crate) fn watch(&self, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        SUSPECT.with_borrow_mut(|suspect| {
            if suspect.iter().all(|&(note, _)| note != self.note) {
                suspect.push((self.note, self.found.load(Ordering::SeqCst)));
            }
        });
        let outcome = launch();
        self.unread.store(true, Ordering::SeqCst);
        outcome
    }

    pub(crate) fn check(&self, current: Current, stream: Stream) -> Result<()> {
        let own = SUSPECT.with_borrow_mut(|suspect| {
            Some(suspect.swap_remove(suspect.iter().position(|&(note, _)| note == self.note)?).1)
        });
        let mut last = lock(&self.last);
        let found_before = own.unwrap_or(self.found.load(Ordering::SeqCst));
        if self.unread.swap(false, Ordering::SeqCst) {
            let mut note = [0; NOTE_BYTES];
            current.download(stream, &mut note, self.note)?;
            if note[0] != 0 {
                current.zero(stream, self.note, NOTE_BYTES)?;
                *last = Some(error_of(&note));
                self.found.fetch_add(1, Ordering::SeqCst);
            }
        }
        last.clone().filter(|_| self.found.load(Ordering::SeqCst) > found_before).map_or(Ok(()), Err)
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
