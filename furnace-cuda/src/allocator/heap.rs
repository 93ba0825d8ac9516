//! Cutting blocks from segments, and merging them again. This is bookkeeping only, and never calls the driver.

use std::collections::{BTreeMap, BTreeSet};

/// A range of device memory.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) address: u64,
    pub(super) bytes: usize,
}

impl Span {
    fn end(self) -> u64 {
        self.address + self.bytes as u64
    }
}

#[derive(Default)]
pub(super) struct Heap {
    /// The size of each allocation of the driver's, by its address.
    segments: BTreeMap<u64, usize>,
    /// The size of each free span, by its address. Two never touch within a segment.
    free: BTreeMap<u64, usize>,
    /// The same spans, in order of size.
    by_size: BTreeSet<(usize, u64)>,
}

impl Heap {
    pub(super) fn add_segment(&mut self, segment: Span) {
        self.segments.insert(segment.address, segment.bytes);
        self.insert(segment);
    }

    /// Cuts a block from the smallest free span that holds it.
    pub(super) fn take(&mut self, bytes: usize) -> Option<u64> {
        let &(size, address) = self.by_size.range((bytes, 0)..).next()?;
        self.remove(Span { address, bytes: size });
        if size > bytes {
            self.insert(Span { address: address + bytes as u64, bytes: size - bytes });
        }
        Some(address)
    }

    /// Frees a block, and merges it with its free neighbours. Two segments may touch, but must be given back apart.
    pub(super) fn give(&mut self, mut span: Span) {
        if let Some(&bytes) = self.free.get(&span.end())
            && !self.segments.contains_key(&span.end())
        {
            self.remove(Span { address: span.end(), bytes });
            span.bytes += bytes;
        }
        let before = self.free.range(..span.address).next_back().map(|(&address, &bytes)| Span { address, bytes });
        if let Some(before) = before.filter(|before| before.end() == span.address)
            && !self.segments.contains_key(&span.address)
        {
            self.remove(before);
            span = Span { address: before.address, bytes: before.bytes + span.bytes };
        }
        self.insert(span);
    }

    /// Forgets the segments of which no part is in use, and lists them.
    pub(super) fn take_idle_segments(&mut self) -> Vec<Span> {
        let is_idle = |(address, bytes): &(&u64, &usize)| self.free.get(address) == Some(bytes);
        let idle: Vec<Span> =
            self.segments.iter().filter(is_idle).map(|(&address, &bytes)| Span { address, bytes }).collect();
        for &segment in &idle {
            self.segments.remove(&segment.address);
            self.remove(segment);
        }
        idle
    }

    fn insert(&mut self, span: Span) {
        self.free.insert(span.address, span.bytes);
        self.by_size.insert((span.bytes, span.address));
    }

    fn remove(&mut self, span: Span) {
        self.free.remove(&span.address);
        self.by_size.remove(&(span.bytes, span.address));
    }
}
