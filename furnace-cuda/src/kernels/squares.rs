//! The sum of the squares of many tensors, as for the norm of all gradients.

use furnace_core::backend::ReduceKind;
use furnace_core::{DType, Result};

use super::map::contiguous;
use super::reduce::reduce;
use crate::driver::Grid;
use crate::launch::{Argument, Parameter, THREADS, arguments, kernels};
use crate::queue::Queue;
use crate::view::View;

/// As many as fit a kernel's arguments.
const TOGETHER: usize = 240;

arguments! {
    struct Squares { starts: [u64; TOGETHER], counts: [u64; TOGETHER], tensors: u64, parts: u64 }
}

kernels! {
    "squares.cu";
    SUM_OF_SQUARES: Squares = "sum_of_squares<$0>(a)";
}

pub(super) fn sum_of_squares(queue: &Queue, total: &View, tensors: &[View]) -> Result<()> {
    let elements = tensors.iter().fold(0, |elements, tensor| tensor.numel().saturating_add(elements));
    let blocks = elements.div_ceil(16 * THREADS).min(queue.most_blocks() / 4);
    let grid = Grid { blocks: blocks as u32, layers: 1, threads: THREADS as u32 };
    let parts = queue.scratch(DType::F64, &[tensors.len().div_ceil(TOGETHER), blocks])?;
    for (launch, tensors) in tensors.chunks(TOGETHER).enumerate() {
        let mut arguments =
            Squares { tensors: tensors.len() as u64, parts: parts.narrow(0, launch, 1).address(), ..Squares::ZERO };
        for (at, tensor) in tensors.iter().enumerate() {
            // The order of the elements makes no difference, so a transposed tensor needs no copy.
            let mut order: Vec<usize> = (0..tensor.rank()).collect();
            order.sort_by_key(|&dim| std::cmp::Reverse(tensor.strides[dim]));
            arguments.starts[at] = contiguous(queue, &tensor.permute(&order), tensor.dtype)?.address();
            arguments.counts[at] = tensor.numel() as u64;
        }
        queue.launch(&SUM_OF_SQUARES, &[Parameter::Type(tensors[0].dtype)], grid, &arguments)?;
    }
    reduce(queue, ReduceKind::Sum, 0b11, total, &parts)
}
