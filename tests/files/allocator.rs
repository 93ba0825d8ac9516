//! The system's allocator, which notes what each thread asks for and can be told to run out.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy)]
pub struct Usage {
    pub requests: usize,
    pub largest: usize,
    bytes_left: usize,
}

const PLENTY: usize = usize::MAX / 2;

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { requests: 0, largest: 0, bytes_left: PLENTY }) };
}

/// Runs `work`, and says what it asked for.
pub fn watch<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    with_only(PLENTY, work)
}

/// Runs `work` with only so many bytes to spare.
pub fn with_only<T>(bytes: usize, work: impl FnOnce() -> T) -> (T, Usage) {
    USAGE.set(Usage { requests: 0, largest: 0, bytes_left: bytes });
    let result = work();
    (result, USAGE.replace(Usage { bytes_left: PLENTY, ..USAGE.get() }))
}

struct Watching;

// SAFETY: every request that is granted goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Usage { requests, largest, bytes_left } = USAGE.get();
        let left = bytes_left.checked_sub(layout.size());
        let bytes_left = left.unwrap_or(bytes_left);
        USAGE.set(Usage { requests: requests + 1, largest: largest.max(layout.size()), bytes_left });
        // SAFETY: the caller's promises are the ones that this needs.
        left.map_or(std::ptr::null_mut(), |_| unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        USAGE.set(Usage { bytes_left: USAGE.get().bytes_left + layout.size(), ..USAGE.get() });
        // SAFETY: the block came from `alloc` above.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watching = Watching;
