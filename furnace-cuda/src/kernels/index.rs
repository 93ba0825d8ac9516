//! Gather and scatter.

use furnace_core::backend::{Gather, Scatter};
use furnace_core::{DType, Result};

use super::map::{copy, with_atomics, with_few_axes};
use super::pack::{PACK_BYTES, WORTH_PACKING, full_width, width_dividing};
use super::walk::{Axes, Walk};
use crate::fault::Reporter;
use crate::launch::{Parameter, arguments, kernels};
use crate::queue::Queue;
use crate::view::{Operand, View};

arguments! {
    struct Indexed {
        operands: [Operand; 4],
        walk: Axes<4>,
        /// The size and stride of the dimension that the index points along.
        size: u64,
        stride: u64,
        /// Laid out as the output, or 0 if no two indices can meet.
        last_writers: u64,
        reporter: Reporter,
    }
}

kernels! {
    "index.cu";
    GATHER: Indexed = "gather<$0, $1, $2>(a)";
    SCATTER_ADD: Indexed = "scatter_add<$0, $1, $2>(a)";
    FIND_LAST_WRITERS: Indexed = "find_last_writers<$0>(a)";
    SCATTER: Indexed = "scatter<$0, $1>(a)";
}

/// The arguments, walk and index type for moving elements between `own`, of the index's shape, and `table`.
fn plan(
    queue: &Queue,
    dim: usize,
    [own, index, table]: [&View; 3],
    reporter: Reporter,
) -> Result<(Indexed, Walk<4>, Parameter)> {
    let (own, index, table) = (with_few_axes(queue, own)?, with_few_axes(queue, index)?, with_few_axes(queue, table)?);
    let views = [&own, &index, &table.narrow(dim, 0, 1), &View::coordinate(&index.shape, &[(dim, 1)])];
    let walk = Walk::new(&index.shape, views, 0, |_| true);
    let (operands, size, stride) = (views.map(|view| view.start), table.shape[dim] as u64, table.strides[dim] as u64);
    let arguments = Indexed { operands, walk: walk.packed(), size, stride, last_writers: 0, reporter };
    let index_type = queue.index_type(walk.largest().max(table.extent()));
    Ok((arguments, walk, index_type))
}

/// How many neighbours a thread can take at once. They must share an index, as those in a row of an embedding do.
fn pack_width(arguments: &Indexed, walk: &Walk<4>, element_size: usize) -> usize {
    let (size, steps) = walk.0[0];
    let is_aligned = [0, 2].iter().all(|&k| arguments.operands[k].value.is_multiple_of(PACK_BYTES as u64));
    if steps != [1, 0, 1, 0] || !is_aligned || walk.count() < WORTH_PACKING {
        return 1;
    }
    let multiples = walk.0[1..].iter().fold(size, |all, (_, strides)| all | strides[0] | strides[2]);
    width_dividing(multiples | arguments.stride as usize, full_width(element_size))
}

pub(super) fn gather(queue: &Queue, op: &Gather, picked: &View, x: &View, index: &View) -> Result<()> {
    queue.reporting(op.caller, |reporter| {
        let (mut arguments, mut walk, index_type) = plan(queue, op.dim, [picked, index, x], reporter)?;
        let width = pack_width(&arguments, &walk, x.dtype.size());
        walk.take_in_packs(width);
        arguments.walk = walk.packed();
        let parameters = [index_type, Parameter::Number(width as u8), Parameter::Type(x.as_bits().dtype)];
        queue.launch(&GATHER, &parameters, queue.grid(walk.count()), &arguments)
    })
}

pub(super) fn scatter(queue: &Queue, op: &Scatter, output: &View, [base, index, source]: [&View; 3]) -> Result<()> {
    copy(queue, output, base)?;
    queue.reporting(op.caller, |reporter| {
        if op.add {
            return with_atomics(queue, output, |sums| {
                let (arguments, walk, index_type) = plan(queue, op.dim, [source, index, sums], reporter)?;
                queue.launch(
                    &SCATTER_ADD,
                    &[index_type, Parameter::Type(sums.dtype), Parameter::Type(source.dtype)],
                    queue.grid(walk.count()),
                    &arguments,
                )
            });
        }
        let (mut arguments, walk, index_type) = plan(queue, op.dim, [source, index, output], reporter)?;
        if index.shape[op.dim] > 1 {
            let dtype = if matches!(index_type, Parameter::Index { wide: true }) { DType::I64 } else { DType::I32 };
            arguments.last_writers = queue.scratch(dtype, &output.shape)?.address();
            queue.current.zero(queue.stream, arguments.last_writers, output.numel() * dtype.size())?;
            queue.launch(&FIND_LAST_WRITERS, &[index_type], queue.grid(walk.count()), &arguments)?;
        }
        queue.launch(
            &SCATTER,
            &[index_type, Parameter::Type(output.as_bits().dtype)],
            queue.grid(walk.count()),
            &arguments,
        )
    })
}
