//! Sorting.

use furnace_core::{DType, Result};

use super::map::contiguous;
use crate::driver::Grid;
use crate::launch::{Parameter, THREADS, arguments, kernels};
use crate::queue::Queue;
use crate::view::View;

/// As in `sort.cu`.
const PER_THREAD: usize = 8;
const TILE: usize = THREADS * PER_THREAD;

arguments! {
    struct Sort {
        input: u64,
        output: u64,
        rows: u64,
        /// The elements or items in a row of each.
        input_length: u64,
        output_length: u64,
        /// The runs that it makes of each row, and the length of those that it starts from.
        runs: u64,
        run_length: u64,
        /// How many of the first items of a row are wanted.
        count: u64,
        is_last: u64,
    }
}

kernels! {
    "sort.cu";
    SORT_TILES: Sort = "sort_tiles<$0, $1, $2>(a)";
    MERGE_RUNS: Sort = "merge_runs<$0>(a)";
}

/// What is left of `length` items, once each run of `run_length` is cut to `count`.
fn kept_of(length: usize, run_length: usize, count: usize) -> usize {
    length / run_length * run_length.min(count) + (length % run_length).min(count)
}

/// Gives as many of the indices that sort each row of `x` as the rows of `order` hold.
pub(super) fn argsort(queue: &Queue, descending: bool, order: &View, x: &View) -> Result<()> {
    if order.numel() == 0 {
        return Ok(());
    }
    let last = |view: &View| view.shape.last().copied().unwrap_or(1);
    let (rows, count) = (x.numel() / last(x), last(order));
    let step = |input: u64, room: u64, length: usize, sorted_length: usize| Sort {
        input,
        output: if length <= sorted_length { order.address() } else { room },
        rows: rows as u64,
        input_length: length as u64,
        output_length: kept_of(length, sorted_length, count) as u64,
        runs: length.div_ceil(sorted_length) as u64,
        run_length: sorted_length as u64,
        count: count as u64,
        is_last: (length <= sorted_length).into(),
    };
    // Keys and positions have the type of an index.
    let key = queue.index_type(if x.dtype.size() == 8 { usize::MAX } else { x.numel() });
    let words = if matches!(key, Parameter::Index { wide: true }) { DType::I64 } else { DType::I32 };
    let items = if last(x) > TILE { kept_of(last(x), TILE, count) } else { 0 };
    let room = || queue.scratch(words, &[rows, items, 2]).map(|room| room.address());
    let (mut filled, mut free) = (room()?, room()?);

    let segment = last(x).next_power_of_two().clamp(PER_THREAD, TILE);
    let mut done = step(contiguous(queue, x, x.dtype)?.address(), filled, last(x), segment);
    let tiles = (rows * done.runs as usize).div_ceil(TILE / segment);
    let grid =
        |tiles: usize| Grid { blocks: tiles.min(queue.most_blocks()) as u32, layers: 1, threads: THREADS as u32 };
    queue.launch(&SORT_TILES, &[key, Parameter::Type(x.dtype), Parameter::flag(descending)], grid(tiles), &done)?;

    let mut run_length = segment.min(count);
    while done.is_last == 0 {
        let merger = step(filled, free, done.output_length as usize, 2 * run_length);
        done = Sort { run_length: run_length as u64, ..merger };
        run_length = (2 * run_length).min(count);
        let tiles = rows * done.runs as usize * run_length.div_ceil(TILE);
        queue.launch(&MERGE_RUNS, &[key], grid(tiles), &done)?;
        std::mem::swap(&mut filled, &mut free);
    }
    Ok(())
}
