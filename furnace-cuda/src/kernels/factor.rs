//! Solves, determinants and Cholesky factors of batches of small matrices, which would take longer to send to the host.

use furnace_core::backend::{Call, Op, Structure};
use furnace_core::{DType, Result};

use super::walk::{Axes, MAX_AXES, Walk};
use crate::driver::Grid;
use crate::launch::{Kernel, Parameter, arguments, kernels};
use crate::queue::Queue;
use crate::view::View;

/// As in `factor.cu`.
const LARGEST: usize = 32;
const WARPS: usize = 4;
/// A warp takes longer over a matrix than the host does, so it takes many matrices for the device to win.
const SMALLEST_BATCH: usize = 16;

arguments! {
    struct Factored {
        /// The matrices, and the right-hand sides of a solve.
        inputs: [u64; 2],
        batch: Axes<2>,
        /// Each input's strides from row to row and from column to column.
        steps: [[u64; 2]; 2],
        size: u64,
        columns: u64,
        outputs: [u64; 3],
        gave_up: u64,
    }
}

kernels! {
    "factor.cu";
    SOLVE: Factored = "solve<$0, $1, $2, $3>(a)";
    DETERMINANT: Factored = "determinant<$0>(a)";
    CHOLESKY: Factored = "cholesky<$0>(a)";
}

/// The kernel for a primitive, and its flags.
fn kernel_for(op: &Op) -> Option<(&'static Kernel<Factored>, [bool; 3])> {
    match op {
        Op::Solve(op) => match op.structure {
            Structure::General => Some((&SOLVE, [true, true, false])),
            Structure::Triangular { upper, unit, .. } => Some((&SOLVE, [!upper, upper, unit])),
            _ => None,
        },
        Op::Det(_) => Some((&DETERMINANT, [false; 3])),
        Op::Cholesky(_) => Some((&CHOLESKY, [false; 3])),
        _ => None,
    }
}

/// Runs a factorisation and waits for it. It gives false if the host must do it: for its kind or size, or for a bad pivot.
pub(crate) fn try_on_device(queue: &Queue, call: &mut Call<'_>) -> Result<bool> {
    let Some((kernel, flags)) = kernel_for(call.op()) else { return Ok(false) };
    let dtype = call.tensor(0).dtype();
    let (a, b) =
        (queue.input(call.input(0), dtype, &[])?, queue.input(call.input(call.input_count() - 1), dtype, &[])?);
    let (leading, size) = (a.rank() - 2, a.shape[a.rank() - 1]);
    let batch = in_order(&a, &b, leading);
    if !(1..=LARGEST).contains(&size) || batch.count() < SMALLEST_BATCH || batch.0.len() > MAX_AXES {
        return Ok(false);
    }
    let outputs = match call.op() {
        Op::Det(_) => super::outputs::<3>(queue, call)?.map(|output| output.address()),
        _ => [super::outputs::<1>(queue, call)?[0].address(); 3],
    };
    let (gave_up, mut flag) = (queue.scratch(DType::I32, &[1])?.address(), [0; 4]);
    let arguments = Factored {
        inputs: [a.address(), b.address()],
        batch: batch.packed(),
        steps: [&a, &b].map(|view| [leading, leading + 1].map(|dim| view.strides[dim] as u64)),
        size: size as u64,
        columns: b.shape[leading + 1] as u64,
        outputs,
        gave_up,
    };
    let [lower, upper, unit] = flags.map(Parameter::flag);
    let blocks = batch.count().div_ceil(WARPS).min(queue.most_blocks());
    let grid = Grid { blocks: blocks as u32, layers: 1, threads: 32 * WARPS as u32 };
    queue.current.zero(queue.stream, gave_up, flag.len())?;
    queue.launch(kernel, &[Parameter::Type(dtype), lower, upper, unit], grid, &arguments)?;
    queue.current.download(queue.stream, &mut flag, gave_up)?;
    Ok(flag == [0; 4])
}

/// The matrices of two batches, in the order of a contiguous one.
fn in_order(a: &View, b: &View, leading: usize) -> Walk<2> {
    let mut walk = Walk::single(1, [0; 2]);
    walk.0.extend((0..leading).rev().map(|dim| (a.shape[dim], [a.strides[dim], b.strides[dim]])));
    walk
}
