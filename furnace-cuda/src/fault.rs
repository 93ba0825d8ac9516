//! Errors in the values of elements, such as an index out of range, which only a kernel can see.
//!
//! A trap would end all use of the device. So a kernel skips the element and leaves a note, which is read when the host next
//! waits for the device anyway. A *period* is a thread's work between two of its reads, and buffers are stamped with the period
//! that wrote them. A period *watches* a note of its own once it launches such a kernel, and also whatever is watched by the periods
//! whose buffers it uses. So the error follows the bad values, and spares threads that have nothing to do with them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use furnace_core::{Error, ErrorKind, Result};

use crate::driver::{Current, Stream};
use crate::launch::argument::arguments;
use crate::lock;
use crate::view::Operand;

const NAME_WORDS: usize = 4;
/// A note is a flag, the index, the size that it had to be below, and the operation's name.
const NOTE_BYTES: usize = 8 * (3 + NAME_WORDS);
/// In place of a size, this marks a division by zero.
const DIVISION: i64 = -1;
/// Notes are allocated and read this many at a time.
const PAGE_NOTES: usize = 64;

/// A *stamp* is the number of a period. What is left of a word holds a buffer's size, up to a terabyte.
pub(crate) const STAMP_BITS: u32 = 24;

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

struct Note {
    address: u64,
    /// Whether some thread has been given the error in it.
    is_reported: AtomicBool,
}

/// The notes that one period watches.
struct Watch {
    notes: Vec<Arc<Note>>,
    thread: Weak<()>,
}

/// A thread's present period on one device.
#[derive(Clone, Copy)]
struct Period {
    stamp: u64,
    is_watching: bool,
    own_note: Option<u64>,
}

#[derive(Default)]
struct Thread {
    /// By the devices' numbers.
    periods: Vec<Option<Period>>,
    alive: Arc<()>,
}

thread_local!(static THREAD: RefCell<Thread> = RefCell::default());

#[derive(Default)]
struct Registry {
    /// In pages that follow each other. One that no watch holds is free, and blank.
    notes: Vec<Arc<Note>>,
    /// By stamp. That of a thread which has ended stays as long as it has an error that nobody was given.
    watches: HashMap<u64, Watch>,
}

pub(crate) struct Faults {
    number: usize,
    next_stamp: AtomicU64,
    /// The number of watches. Most launches need look no further.
    watch_count: AtomicUsize,
    registry: Mutex<Registry>,
}

impl Registry {
    fn add_page(&mut self, current: Current, stream: Stream) -> Result<()> {
        let page = current.allocate(PAGE_NOTES * NOTE_BYTES)?;
        current.zero(stream, page, PAGE_NOTES * NOTE_BYTES)?;
        let note = |address| Arc::new(Note { address, is_reported: AtomicBool::new(false) });
        self.notes.extend((page..).step_by(NOTE_BYTES).take(PAGE_NOTES).map(note));
        Ok(())
    }

    fn free_note(&mut self, current: Current, stream: Stream) -> Result<Arc<Note>> {
        loop {
            match self.notes.iter().find(|note| Arc::strong_count(note) == 1) {
                Some(note) => return Ok(note.clone()),
                None => self.add_page(current, stream)?,
            }
        }
    }

    /// Waits for the device, and gives the errors in all notes, by their addresses.
    fn read(&self, current: Current, stream: Stream) -> Result<HashMap<u64, Error>> {
        let mut errors = HashMap::new();
        for page in self.notes.chunks(PAGE_NOTES) {
            let mut contents = [[0; NOTE_BYTES]; PAGE_NOTES];
            current.download(stream, contents.as_flattened_mut(), page[0].address)?;
            let written = page.iter().zip(&contents).filter(|(_, content)| content[0] != 0);
            errors.extend(written.map(|(note, content)| (note.address, error_of(content))));
        }
        Ok(errors)
    }
}

impl Faults {
    pub(crate) fn new(current: Current, stream: Stream) -> Result<Faults> {
        static DEVICES: AtomicUsize = AtomicUsize::new(0);
        let mut registry = Registry::default();
        registry.add_page(current, stream)?;
        Ok(Faults {
            number: DEVICES.fetch_add(1, Relaxed),
            next_stamp: AtomicU64::new(0),
            watch_count: AtomicUsize::new(0),
            registry: Mutex::new(registry),
        })
    }

    #[inline]
    fn period(&self) -> Period {
        let known = THREAD.try_with(|thread| thread.borrow().periods.get(self.number).copied().flatten());
        known.ok().flatten().unwrap_or_else(|| self.begin_period())
    }

    #[cold]
    fn begin_period(&self) -> Period {
        let stamp = self.next_stamp.fetch_add(1, Relaxed) % (1 << STAMP_BITS);
        let period = Period { stamp, is_watching: false, own_note: None };
        self.set_period(period);
        period
    }

    fn set_period(&self, period: Period) {
        // It fails only while the thread is ending. Each launch then has a period of its own.
        _ = THREAD.try_with(|thread| {
            let periods = &mut thread.borrow_mut().periods;
            periods.resize(periods.len().max(self.number + 1), None);
            periods[self.number] = Some(period);
        });
    }

    /// Adds to the notes that this thread watches.
    fn watch(&self, registry: &mut Registry, notes: Vec<Arc<Note>>) {
        if notes.is_empty() {
            return;
        }
        let period = Period { is_watching: true, ..self.period() };
        self.set_period(period);
        let thread = THREAD.try_with(|thread| Arc::downgrade(&thread.borrow().alive)).unwrap_or_default();
        let watch = registry.watches.entry(period.stamp).or_insert(Watch { notes: Vec::new(), thread });
        for note in notes {
            if !watch.notes.iter().any(|known| Arc::ptr_eq(known, &note)) {
                watch.notes.push(note);
            }
        }
        self.watch_count.store(registry.watches.len(), Relaxed);
    }

    /// The address of this thread's note, for a launch that may write it.
    pub(crate) fn watch_own(&self, current: Current, stream: Stream) -> Result<u64> {
        if let Some(address) = self.period().own_note {
            return Ok(address);
        }
        let mut registry = lock(&self.registry);
        let note = registry.free_note(current, stream)?;
        let address = note.address;
        self.watch(&mut registry, vec![note]);
        self.set_period(Period { own_note: Some(address), ..self.period() });
        Ok(address)
    }

    /// The stamp of a buffer that this thread writes now.
    #[inline]
    pub(crate) fn stamp(&self) -> u64 {
        self.period().stamp
    }

    /// Call this on using a buffer with that stamp.
    #[inline]
    pub(crate) fn watch_writer(&self, stamp: u64) {
        let watches = self.watch_count.load(Relaxed);
        if watches > 0 {
            let period = self.period();
            if stamp != period.stamp && watches > usize::from(period.is_watching) {
                self.watch_as(stamp);
            }
        }
    }

    #[cold]
    fn watch_as(&self, stamp: u64) {
        let mut registry = lock(&self.registry);
        let theirs = registry.watches.get(&stamp).map_or(Vec::new(), |watch| watch.notes.clone());
        self.watch(&mut registry, theirs);
    }

    /// Watches every note whose error, if it has one, nobody has been given.
    pub(crate) fn watch_all(&self) {
        let mut registry = lock(&self.registry);
        let is_open = |note: &&Arc<Note>| Arc::strong_count(note) > 1 && !note.is_reported.load(Relaxed);
        let open = registry.notes.iter().filter(is_open).cloned().collect();
        self.watch(&mut registry, open);
    }

    /// Reads the notes that this thread watches, and ends its period.
    pub(crate) fn check(&self, current: Current, stream: Stream) -> Result<()> {
        let period = self.period();
        let outcome = if period.is_watching { self.settle(period.stamp, current, stream) } else { Ok(()) };
        self.begin_period();
        outcome
    }

    fn settle(&self, stamp: u64, current: Current, stream: Stream) -> Result<()> {
        let mut registry = lock(&self.registry);
        // A thread that ends after this line may have launched a kernel after the read.
        let has_ended = |(&stamp, watch): (&u64, &Watch)| (watch.thread.strong_count() == 0).then_some(stamp);
        let ended: Vec<u64> = registry.watches.iter().filter_map(has_ended).collect();
        let errors = registry.read(current, stream)?;

        let mut outcome = Ok(());
        for note in registry.watches.remove(&stamp).into_iter().flat_map(|watch| watch.notes) {
            if let Some(error) = errors.get(&note.address) {
                note.is_reported.store(true, Relaxed);
                outcome = outcome.and(Err(error.clone()));
            }
        }
        let is_news = |note: &Arc<Note>| errors.contains_key(&note.address) && !note.is_reported.load(Relaxed);
        for stamp in ended {
            if registry.watches.get(&stamp).is_some_and(|watch| !watch.notes.iter().any(is_news)) {
                registry.watches.remove(&stamp);
            }
        }
        self.watch_count.store(registry.watches.len(), Relaxed);
        let is_spent = |note: &&Arc<Note>| Arc::strong_count(note) == 1 && errors.contains_key(&note.address);
        for note in registry.notes.iter().filter(is_spent) {
            current.zero(stream, note.address, NOTE_BYTES)?;
            note.is_reported.store(false, Relaxed);
        }
        outcome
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
