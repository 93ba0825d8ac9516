//! Finds accesses to the same bytes that nothing orders, whatever order they happened to run in.
//!
//! A clock ticks at the start of each launch and block, and at each barrier. Blocks run one after another, so the
//! time and the thread of an earlier access are enough to tell whether it is ordered before the present one.

use std::ops::Range;

use crate::error::{Result, fail};
use crate::ptx::WARP_SIZE;

const THREAD_BITS: u32 = 10;

/// The time of an access, and below it the thread within its block. Zero stands for none.
type Stamp = u64;

fn thread_of(stamp: Stamp) -> usize {
    (stamp & ((1 << THREAD_BITS) - 1)) as usize
}

#[derive(Clone, Copy, Default)]
pub(super) struct Clock {
    pub now: u64,
    /// Everything before this is complete.
    pub launch_start: u64,
    pub block_start: u64,
    pub last_barrier: u64,
}

impl Clock {
    pub fn tick(&mut self) -> u64 {
        self.now += 1;
        self.now
    }
}

/// When a thread last passed a `__syncwarp`, and with which lanes.
#[derive(Clone, Copy, Default)]
pub(super) struct WarpSync {
    pub time: u64,
    pub members: u32,
}

/// The thread that makes an access.
pub(super) struct Accessor {
    pub clock: Clock,
    pub thread: usize,
    pub warp_sync: WarpSync,
}

impl Accessor {
    #[inline]
    fn follows(&self, earlier: Stamp) -> bool {
        let (time, thread) = (earlier >> THREAD_BITS, thread_of(earlier));
        if time < self.clock.block_start {
            return time < self.clock.launch_start;
        }
        let WarpSync { time: synced, members } = self.warp_sync;
        time < self.clock.last_barrier
            || thread == self.thread
            || self.shares_warp(earlier) && time < synced && members >> (thread % WARP_SIZE) & 1 == 1
    }

    fn shares_warp(&self, stamp: Stamp) -> bool {
        thread_of(stamp) / WARP_SIZE == self.thread / WARP_SIZE
    }

    #[inline]
    fn must_follow(&self, earlier: Stamp, did: &str, offset: usize) -> Result {
        if self.follows(earlier) {
            return Ok(());
        }
        let other = thread_of(earlier);
        if earlier >> THREAD_BITS < self.clock.block_start {
            fail!(LaunchFailed, "race at offset {offset}: thread {other} of another block {did} it in this launch");
        }
        fail!(LaunchFailed, "race at offset {offset}: thread {other} {did} it, with no barrier since")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
    /// Races only with plain writes, since a compare-and-swap loop rightly starts with a plain read.
    Atomic,
}

/// The last writer and two readers of each piece of a region.
#[derive(Default)]
pub(crate) struct History {
    /// Plain arrays, so that the system hands out zeroed pages only as they are touched.
    pieces: Vec<[Stamp; 3]>,
    /// A piece is `1 << shift` bytes: the smallest element accessed so far.
    shift: u32,
}

impl History {
    /// Records an access to elements of `element` bytes, in a region of `length` bytes.
    #[inline]
    pub(super) fn record(
        &mut self,
        by: &Accessor,
        how: Access,
        span: Range<usize>,
        element: usize,
        length: usize,
    ) -> Result {
        if self.pieces.is_empty() || element < 1 << self.shift {
            self.refine(element, length);
        }
        let stamp = by.clock.now << THREAD_BITS | by.thread as u64;
        for [writer, first, second] in &mut self.pieces[span.start >> self.shift..span.end >> self.shift] {
            by.must_follow(*writer, "wrote", span.start)?;
            if how == Access::Write {
                by.must_follow(*first, "read", span.start)?;
                by.must_follow(*second, "read", span.start)?;
                *writer = stamp;
            } else if by.follows(*first) {
                *first = stamp;
            } else if by.follows(*second) || !by.shares_warp(*first) {
                // A reader from another warp is the better witness: no `__syncwarp` can order both.
                *second = stamp;
            }
        }
        Ok(())
    }

    #[cold]
    fn refine(&mut self, element: usize, length: usize) {
        self.pieces = if self.pieces.is_empty() {
            vec![[0; 3]; length.div_ceil(element)]
        } else {
            self.pieces.iter().flat_map(|&piece| std::iter::repeat_n(piece, (1 << self.shift) / element)).collect()
        };
        self.shift = element.ilog2();
    }
}
