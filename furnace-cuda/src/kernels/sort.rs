//! Sorting.

use furnace_core::{DType, Result};

use super::map::{contiguous, copy};
use crate::launch::{Argument, Parameter, arguments, kernels};
use crate::queue::Queue;
use crate::view::View;

/// As in `sort.cu`: two items for each thread of a block.
const TILE: u64 = 512;

arguments! {
    struct Sort {
        values: u64,
        length: u64,
        items: u64,
        /// The number of items in all rows, and in each.
        count: u64,
        padded: u64,
        padded_bits: u64,
        first_run: u64,
        last_run: u64,
        distance: u64,
    }
}

kernels! {
    "sort.cu";
    MAKE_ITEMS: Sort = "make_items<$0, $1>(a)";
    SORT_ACROSS_TILES: Sort = "sort_across_tiles(a)";
    SORT_WITHIN_TILES: Sort = "sort_within_tiles(a)";
}

/// Gives as many of the indices that sort each row of `x` as the rows of `order` hold.
pub(super) fn argsort(queue: &Queue, descending: bool, order: &View, x: &View) -> Result<()> {
    let last = |view: &View| view.shape.last().copied().unwrap_or(1);
    let (length, rows, padded) = (last(x), x.numel() / last(x), last(x).next_power_of_two());
    let items = queue.scratch(DType::I64, &[rows, padded, 2])?;
    let all = Sort {
        values: contiguous(queue, x, x.dtype)?.address(),
        length: length as u64,
        items: items.address(),
        count: (rows * padded) as u64,
        padded: padded as u64,
        padded_bits: padded.ilog2().into(),
        ..Sort::ZERO
    };
    queue.launch(
        &MAKE_ITEMS,
        &[Parameter::Type(x.dtype), Parameter::flag(descending)],
        queue.grid(rows * padded),
        &all,
    )?;
    let pairs = queue.grid(rows * padded / 2);
    queue.launch(&SORT_WITHIN_TILES, &[], pairs, &Sort { first_run: 2, last_run: all.padded.min(TILE), ..all })?;
    for bits in TILE.ilog2() + 1..=padded.ilog2() {
        let merge = Sort { first_run: 1 << bits, last_run: 1 << bits, ..all };
        for distance in (TILE.ilog2()..bits).rev() {
            queue.launch(&SORT_ACROSS_TILES, &[], pairs, &Sort { distance: 1 << distance, ..merge })?;
        }
        queue.launch(&SORT_WITHIN_TILES, &[], pairs, &merge)?;
    }
    copy(queue, &order.reshape(&[rows, last(order), 1]), &items.narrow(1, 0, last(order)).narrow(2, 1, 1))
}
