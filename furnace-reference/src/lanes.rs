//! Large batches of tiny matrices, with one matrix in each lane.
//!
//! A block of matrices is turned into one row of lanes for each element. Every step of the usual algorithm is then a short loop over
//! such rows, which the compiler vectorises.

use furnace_core::Result;

use crate::operand::{Operand, Temp};
use crate::parallel;
use crate::simd::Real;

/// The matrices in a block.
pub(crate) const WIDTH: usize = 64;

/// With fewer matrices than this, most of a block would be wasted.
pub(crate) const LEAST_BATCH: usize = 32;

const BLOCKS_PER_TASK: usize = 16;

/// One element of each matrix of a block.
pub(crate) type Lanes<T> = [T; WIDTH];

/// Reads `count` matrices from number `first` on into rows of `stride` elements. The other lanes repeat the last matrix.
pub(crate) fn load<T: Real>(block: &mut [Lanes<T>], stride: usize, source: &Operand<T>, first: usize, count: usize) {
    let (data, dims) = (source.data(), source.shape.len() - 2);
    let starts: [usize; WIDTH] = match source.merged_stride(0..dims) {
        Some(step) => std::array::from_fn(|lane| (first + lane.min(count - 1)) * step),
        None => std::array::from_fn(|lane| source.start_of(first + lane.min(count - 1), dims)),
    };
    for row in 0..source.shape[dims] {
        for (col, lanes) in block[row * stride..][..source.shape[dims + 1]].iter_mut().enumerate() {
            let data = &data[row * source.strides[dims] + col * source.strides[dims + 1]..];
            lanes.iter_mut().zip(&starts).for_each(|(lane, &start)| *lane = data[start]);
        }
    }
}

/// Writes as many row-major matrices as `out` has room for.
pub(crate) fn store<T: Real>(out: &mut [T], block: &[Lanes<T>]) {
    for (lane, matrix) in (0..WIDTH).zip(out.chunks_exact_mut(block.len())) {
        matrix.iter_mut().zip(block).for_each(|(element, lanes)| *element = lanes[lane]);
    }
}

/// Fills a block of results. It gets scratch memory, and the number of the block's first matrix.
pub(crate) type Fill<'a, T> = &'a (dyn Fn(&mut [T], &mut [Lanes<T>], usize) + Sync);

/// Shares blocks of results, of `size` elements each, among the threads.
pub(crate) fn for_each_block<T: Real>(out: &mut [T], size: usize, scratch_len: usize, fill: Fill<T>) -> Result<()> {
    parallel::try_for_each_item(out.chunks_mut(BLOCKS_PER_TASK * WIDTH * size).enumerate(), |(task, out)| {
        let mut scratch = Temp::new(scratch_len)?;
        for (block, out) in (task * BLOCKS_PER_TASK..).zip(out.chunks_mut(WIDTH * size)) {
            fill(out, &mut scratch, block * WIDTH);
        }
        Ok(())
    })
}
