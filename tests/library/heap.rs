//! A global allocator that counts.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct Counting;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static USED: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        PEAK.fetch_max(USED.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        USED.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(dead_code, reason = "each benchmark reads one field")]
pub struct Usage {
    /// Growing a block counts as one.
    pub allocations: usize,
    /// Above what was in use before.
    pub peak_bytes: usize,
}

/// What all threads take from the heap while `f` runs.
pub fn usage(f: impl FnOnce()) -> Usage {
    let (allocations, used) = (ALLOCATIONS.load(Relaxed), USED.load(Relaxed));
    PEAK.store(used, Relaxed);
    f();
    Usage { allocations: ALLOCATIONS.load(Relaxed) - allocations, peak_bytes: PEAK.load(Relaxed) - used }
}
