//! Copies between tensors whose innermost dimensions differ.

use furnace_core::Result;

use super::pack::full_width;
use super::walk::{Axes, MAX_AXES, Walk};
use crate::driver::Grid;
use crate::launch::{Parameter, THREADS, arguments, kernels};
use crate::queue::Queue;
use crate::view::View;

/// The squares along each side of a block's tile, as in `transpose.cu`.
const SQUARES: usize = 16;
/// With a shorter side, most of a tile's threads would be idle.
const SHORTEST_SIDE: usize = 16;

arguments! {
    /// Rows and columns are the source's, and the steps lead from one line of an operand to the next.
    struct Transposed {
        output: u64,
        source: u64,
        tiles: Axes<4>,
        rows: u64,
        columns: u64,
        source_step: u64,
        output_step: u64,
    }
}

kernels! {
    "transpose.cu";
    TRANSPOSE: Transposed = "transpose<$0, $1, $2>(a)";
}

/// Copies a tensor to one of its dtype, if that transposes large matrices. It says whether it has.
pub(super) fn try_copy(queue: &Queue, output: &View, source: &View) -> Result<bool> {
    let walk = Walk::new(&output.shape, [output, source], 0, |_| true);
    let (rows, [output_stride, source_step]) = walk.0[0];
    let Some(along_source) = walk.0.iter().rposition(|&(_, strides)| strides[1] == 1) else { return Ok(false) };
    let (columns, [output_step, _]) = walk.0[along_source];
    if output_stride != 1 || source_step <= 1 || rows.min(columns) < SHORTEST_SIDE || walk.0.len() > MAX_AXES {
        return Ok(false);
    }
    let width = full_width(output.dtype.size());
    let side = SQUARES * width;
    let mut tiles = Walk::single(rows.div_ceil(side), [0, 0, side, 0]);
    tiles.0.push((columns.div_ceil(side), [0, 0, 0, side]));
    for (axis, &(size, [in_output, in_source])) in walk.0.iter().enumerate().skip(1) {
        if axis != along_source {
            tiles.0.push((size, [in_output, in_source, 0, 0]));
        }
    }
    let arguments = Transposed {
        output: output.address(),
        source: source.address(),
        tiles: tiles.packed(),
        rows: rows as u64,
        columns: columns as u64,
        source_step: source_step as u64,
        output_step: output_step as u64,
    };
    let parameters = [queue.index_type(walk.largest()), Parameter::Number(width as u8), Parameter::Type(output.dtype)];
    let grid = Grid { blocks: tiles.count().min(queue.most_blocks()) as u32, layers: 1, threads: THREADS as u32 };
    queue.launch(&TRANSPOSE, &parameters, grid, &arguments).map(|()| true)
}
