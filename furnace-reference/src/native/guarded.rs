//! Memory for tests, in which one byte too far is a crash.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut, Range};

use memmap2::MmapMut;

/// A multiple of the size of a page, on every system.
const GUARD: usize = 64 << 10;

pub(crate) struct Guarded {
    memory: MmapMut,
    bytes: Range<usize>,
}

impl Guarded {
    /// Zeros that end at a page that cannot be touched, or else begin right after one.
    pub(crate) fn new(len: usize, is_at_end: bool) -> Guarded {
        let room = len.next_multiple_of(GUARD);
        let mut memory = MmapMut::map_anon(room + 2 * GUARD).unwrap();
        let start = memory.as_mut_ptr();
        for guard in [0, GUARD + room] {
            // SAFETY: the pages are ours, and from here on only the bytes between them are borrowed.
            assert_eq!(unsafe { libc::mprotect(start.add(guard).cast(), GUARD, libc::PROT_NONE) }, 0);
        }
        let first = if is_at_end { GUARD + room - len } else { GUARD };
        Guarded { memory, bytes: first..first + len }
    }
}

impl Deref for Guarded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.bytes.clone()]
    }
}

impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.bytes.clone()]
    }
}
