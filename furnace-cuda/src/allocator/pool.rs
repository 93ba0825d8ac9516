//! The memory that the driver has given us, and which of it is free.
//!
//! A dropped block waits in a list for its size, since a training step asks for the same sizes again and again. Only when a
//! request finds nothing do those go back to their heap, where they merge.

use furnace_core::memory::Stats;

use super::heap::{Heap, Span};

/// Every block starts at a multiple of this, which is more than cuBLAS and cuDNN ask for.
const SMALLEST: usize = 512;
/// Sizes between two powers of two are rounded up to one of this many, which wastes at most an eighth.
const STEPS: usize = 8;
const CLASSES: usize = usize::BITS as usize * STEPS;

/// The driver rounds each allocation up to a multiple of this.
const PAGE: usize = 2 << 20;
/// Blocks up to this size have a heap of their own, so that one which lives long does not hold a large segment.
const LARGEST_SMALL: usize = PAGE / 2;
const LEAST_LARGE_SEGMENT: usize = 10 * PAGE;

/// A block size.
#[derive(Clone, Copy)]
pub(super) struct Class(usize);

impl Class {
    /// The least class whose blocks hold `bytes`, which is from 1 to `isize::MAX`.
    #[inline]
    pub(super) fn of(bytes: usize) -> Class {
        let last = bytes.next_multiple_of(SMALLEST) - 1;
        let shift = (last.ilog2() - STEPS.ilog2()) as usize;
        Class(shift * STEPS + (last >> shift) - STEPS)
    }

    #[inline]
    pub(super) fn bytes(self) -> usize {
        (STEPS + self.0 % STEPS + 1) << (self.0 / STEPS)
    }

    /// How much to ask the driver for, when there is no room for such a block.
    pub(super) fn segment_bytes(self) -> usize {
        match self.bytes() {
            ..=LARGEST_SMALL => PAGE,
            bytes if bytes < LEAST_LARGE_SEGMENT / 2 => LEAST_LARGE_SEGMENT,
            bytes => bytes.next_multiple_of(PAGE),
        }
    }

    fn heap(self) -> usize {
        usize::from(self.bytes() > LARGEST_SMALL)
    }
}

pub(super) struct Pool {
    waiting: [Vec<u64>; CLASSES],
    heaps: [Heap; 2],
    pub(super) stats: Stats,
}

impl Pool {
    pub(super) fn new() -> Pool {
        Pool { waiting: [const { Vec::new() }; CLASSES], heaps: Default::default(), stats: Stats::default() }
    }

    #[inline]
    pub(super) fn take(&mut self, class: Class) -> Option<u64> {
        let address = self.waiting[class.0].pop().or_else(|| self.cut(class))?;
        self.stats.hits += 1;
        self.stats.cached_bytes -= class.bytes();
        self.count_use(class.bytes());
        Some(address)
    }

    #[cold]
    fn cut(&mut self, class: Class) -> Option<u64> {
        self.heaps[class.heap()].take(class.bytes()).or_else(|| {
            self.merge_waiting();
            self.heaps[class.heap()].take(class.bytes())
        })
    }

    #[inline]
    pub(super) fn give(&mut self, class: Class, address: u64) {
        self.waiting[class.0].push(address);
        self.stats.used_bytes -= class.bytes();
        self.stats.cached_bytes += class.bytes();
    }

    /// Adds a segment that holds a block of the class, and takes such a block.
    pub(super) fn take_with_segment(&mut self, class: Class, segment: Span) -> u64 {
        self.stats.system_allocations += 1;
        self.stats.cached_bytes += segment.bytes - class.bytes();
        self.count_use(class.bytes());
        let heap = &mut self.heaps[class.heap()];
        heap.add_segment(segment);
        heap.take(class.bytes()).expect("the new segment holds the block")
    }

    #[inline]
    pub(super) fn count_use(&mut self, bytes: usize) {
        self.stats.used_bytes += bytes;
        self.stats.peak_bytes = self.stats.peak_bytes.max(self.stats.used_bytes);
    }

    pub(super) fn take_idle_segments(&mut self) -> Vec<Span> {
        self.merge_waiting();
        let idle: Vec<Span> = self.heaps.iter_mut().flat_map(Heap::take_idle_segments).collect();
        self.stats.cached_bytes -= idle.iter().map(|segment| segment.bytes).sum::<usize>();
        idle
    }

    fn merge_waiting(&mut self) {
        for (class, blocks) in (0..).map(Class).zip(&mut self.waiting) {
            for address in blocks.drain(..) {
                self.heaps[class.heap()].give(Span { address, bytes: class.bytes() });
            }
        }
    }
}
