//! Layer and RMS normalisation.

use furnace_core::{Result, Scalar};

use super::map::{contiguous, copy};
use super::reduce::{self, LONGEST_RUN, NORM_GRADIENTS};
use super::rows::{RowLaunch, Rows};
use super::sweep::Sweep;
use super::walk::MAX_AXES;
use crate::launch::{Parameter, kernels};
use crate::queue::Queue;
use crate::view::{Operand, View, bits_of};

/// The backward pass keeps two sums for each of a thread's columns.
const COLUMNS_PER_THREAD: usize = 16;
/// Each of its blocks leaves a row of sums, so there are no more blocks than keep memory busy.
const BLOCKS_PER_MULTIPROCESSOR: usize = 2;

kernels! {
    "functions.cu", "rows.cu", "layer_norm.cu";
    LAYER_NORM: Rows<6> = "layer_norm<Row<$0, $1, $2, $3, Rows6>, $4, $5>(a)";
    LAYER_NORM_BACKWARD: Rows<6> = "layer_norm_backward<Row<$0, $1, $2, $3, Rows6>, $4, $5>(a)";
}

/// A tensor with too many dimensions for a kernel as a matrix, with its last dimension as the rows.
fn rows(queue: &Queue, view: &View) -> Result<View> {
    if view.rank() <= MAX_AXES {
        return Ok(view.clone());
    }
    let (last, leading) = view.shape.split_last().expect("it has dimensions");
    Ok(contiguous(queue, view, view.dtype)?.reshape(&[leading.iter().product(), *last]))
}

pub(super) fn forward(
    queue: &Queue,
    eps: f64,
    center: bool,
    [y, mean, rstd]: [&View; 3],
    [x, weight, bias]: [&View; 3],
) -> Result<()> {
    if x.numel() == 0 {
        let nan = View::number(Operand::number(bits_of(Scalar::Float(f64::NAN), mean.dtype)), mean.dtype);
        return copy(queue, mean, &nan).and_then(|()| copy(queue, rstd, &nan));
    }
    let (y, x, mean, rstd) = (rows(queue, y)?, rows(queue, x)?, rows(queue, mean)?, rows(queue, rstd)?);
    let mut launch = RowLaunch::new(queue, y.rank() - 1, [&y, &x, weight, bias, &mean, &rstd], 4);
    launch.arguments.eps = eps;
    launch.run(queue, &LAYER_NORM, center)
}

pub(super) fn backward(
    queue: &Queue,
    center: bool,
    [dx, dweight, dbias]: [&View; 3],
    [dy, x, weight, mean, rstd]: [&View; 5],
) -> Result<()> {
    if x.numel() == 0 {
        let zero = View::zero(x.dtype);
        return copy(queue, dweight, &zero).and_then(|()| copy(queue, dbias, &zero));
    }
    let (dx, dy, x, mean, rstd) =
        (rows(queue, dx)?, rows(queue, dy)?, rows(queue, x)?, rows(queue, mean)?, rows(queue, rstd)?);
    let (last, length, dtype) = (dx.rank() - 1, dweight.numel(), Parameter::Type(x.dtype));
    let mut launch = RowLaunch::holding(queue, last, [&dx, &dy, &x, weight, &mean, &rstd], 4, COLUMNS_PER_THREAD);
    let mut columns = Sweep::new(queue, !(1 << last), [dweight, &dy, &x, &mean, &rstd], 1..3);
    columns.arguments.second_output = dbias.address();
    let parameters = [dtype, dtype, Parameter::flag(false)];
    if !launch.is_held {
        launch.run(queue, &LAYER_NORM_BACKWARD, center)?;
        return reduce::run(queue, &NORM_GRADIENTS, &parameters, columns);
    }
    let teams = launch.grid.threads as usize / launch.arguments.team.size();
    let for_accuracy = mean.numel().div_ceil(teams * LONGEST_RUN);
    let busy = BLOCKS_PER_MULTIPROCESSOR * queue.gpu.context.multiprocessors;
    let blocks = (launch.grid.blocks as usize).min(busy).max(for_accuracy);
    let parts = queue.scratch(mean.dtype, &[blocks, length, 2])?.address();
    (launch.grid.blocks, launch.arguments.parts) = (blocks as u32, parts);
    launch.run(queue, &LAYER_NORM_BACKWARD, center)?;
    columns.set_vector_of_results(length, launch.width);
    reduce::join_parts(queue, &NORM_GRADIENTS, &parameters, columns, parts, blocks)
}
