//! Arranges teams: the threads of a block that share the work on one result.

use crate::driver::Grid;
use crate::launch::{THREADS, Team};
use crate::queue::Queue;

/// The least that a thread should have to do, for combining its result with others' to pay.
const PER_MEMBER: usize = 4;

impl Team {
    /// Teams for `count` results of `length` elements each, and their grid.
    ///
    /// Neighbouring threads should read neighbouring memory. So they are one team if a result's elements lie `together`,
    /// and otherwise each belongs to another.
    pub(super) fn arrange(queue: &Queue, count: usize, length: usize, together: bool) -> (Team, Grid) {
        Team::sharing(queue, count, length, PER_MEMBER, together)
    }

    /// The same, for threads that should each have `per_member` elements.
    pub(super) fn sharing(
        queue: &Queue,
        count: usize,
        length: usize,
        per_member: usize,
        together: bool,
    ) -> (Team, Grid) {
        let useful = length.div_ceil(per_member).next_power_of_two();
        let size = match together {
            true => useful.max(length.next_power_of_two().min(32)).min(THREADS),
            false => useful.min(THREADS / count.next_power_of_two().min(32)),
        };
        Team::of_size(queue, count, size, together)
    }

    /// `size` is a power of two.
    pub(crate) fn of_size(queue: &Queue, count: usize, size: usize, together: bool) -> (Team, Grid) {
        let threads = (count.next_power_of_two().min(THREADS) * size).clamp(32, THREADS);
        let team = Team { first_bit: if together { 0 } else { (threads / size).ilog2() }, bits: size.ilog2() };
        let blocks = count.div_ceil(threads / size).min(queue.most_blocks());
        (team, Grid { blocks: blocks as u32, layers: 1, threads: threads as u32 })
    }

    pub(super) fn size(self) -> usize {
        1 << self.bits
    }
}
