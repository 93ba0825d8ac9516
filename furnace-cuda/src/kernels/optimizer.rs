//! Optimizer updates, and the scaling of gradients: one launch for a parameter, or for many.

use furnace_core::backend::{Call, Input, Op};
use furnace_core::{DType, Result};

use super::map::{contiguous, copy};
use crate::driver::Grid;
use crate::launch::{Argument, Kernel, Parameter, arguments, kernels};
use crate::queue::Queue;
use crate::view::{Operand, View};

/// As many as fit a kernel's arguments.
const TOGETHER: usize = 30;
/// The elements that a thread should have, to make up for its block's wait for the constants.
const PER_THREAD: usize = 8;

arguments! {
    struct Update {
        /// The parameter and its moments. An address of 0 is a moment that is not there.
        state: [u64; 3],
        gradient: u64,
        count: u64,
        settings: [Operand; 6],
    }

    struct Updates<N> { updates: [Update; N] }
}

kernels! {
    "optimizer.cu";
    SGD: Updates<1> = "sgd<$0, $1>(a.updates[0])";
    ADAM: Updates<1> = "adam<$0, $1>(a.updates[0])";
    SCALE: Updates<1> = "scale<$0>(a.updates[0])";
    SCALE_TOGETHER: Updates<TOGETHER> = "scale<$0>(a.updates[blockIdx.y])";
    SGD_TOGETHER: Updates<TOGETHER> = "sgd<$0, $1>(a.updates[blockIdx.y])";
    ADAM_TOGETHER: Updates<TOGETHER> = "adam<$0, $1>(a.updates[blockIdx.y])";
}

fn dtype_of(call: &Call<'_>) -> DType {
    if let Op::Scale(op) = call.op() { op.dtype } else { call.tensor(1).dtype() }
}

/// Brings the state into the outputs, where the kernel updates it.
fn prepare(queue: &Queue, call: &mut Call<'_>) -> Result<Update> {
    // A gradient that is scaled stands in for the parameter too.
    let (moments, gradient, first_setting) = match call.op() {
        Op::Scale(_) => (0, 0, 1),
        Op::AdamStep(_) => (2, 1, 4),
        _ => (usize::from(matches!(call.input(2), Input::Tensor(_) | Input::Output(_))), 1, 3),
    };
    let outputs: smallvec::SmallVec<[View; 3]> = match moments {
        0 => super::outputs::<1>(queue, call)?.into_iter().collect(),
        1 => super::outputs::<2>(queue, call)?.into_iter().collect(),
        _ => super::outputs::<3>(queue, call)?.into(),
    };
    let mut update = Update { count: outputs[0].numel() as u64, ..Update::ZERO };
    for ((output, input), address) in outputs.iter().zip([0, 2, 3]).zip(&mut update.state) {
        copy(queue, output, &queue.input(call.input(input), output.dtype, &outputs)?)?;
        *address = output.address();
    }
    let dtype = outputs[0].dtype;
    update.gradient = contiguous(queue, &queue.input(call.input(gradient), dtype, &outputs)?, dtype)?.address();
    for (setting, input) in update.settings.iter_mut().zip(first_setting..call.input_count()) {
        *setting = contiguous(queue, &queue.input(call.input(input), DType::F64, &[])?, DType::F64)?.start;
    }
    Ok(update)
}

/// Runs up to `N` calls of one primitive and dtype.
fn launch<const N: usize>(
    queue: &Queue,
    [sgd, adam, scale]: [&'static Kernel<Updates<N>>; 3],
    calls: &mut [Call<'_>],
) -> Result<()> {
    let (kernel, flag) = match calls[0].op() {
        Op::SgdStep(op) => (sgd, op.nesterov),
        Op::AdamStep(op) => (adam, op.decoupled),
        Op::Scale(_) => (scale, false),
        other => return Err(crate::no_kernel(other)),
    };
    let (mut arguments, parameters) = (Updates::ZERO, [Parameter::Type(dtype_of(&calls[0])), Parameter::flag(flag)]);
    for (update, call) in arguments.updates.iter_mut().zip(&mut *calls) {
        *update = prepare(queue, call)?;
    }
    let largest = arguments.updates.iter().map(|update| update.count as usize).fold(0, usize::max);
    let grid = Grid { layers: calls.len() as u32, ..queue.grid(largest.div_ceil(PER_THREAD)) };
    // The blocks that a smaller parameter has no use for still take time to start.
    let blocks = if calls.len() > 1 { grid.blocks.min(queue.most_blocks() as u32 / 4) } else { grid.blocks };
    queue.launch(kernel, &parameters, Grid { blocks, ..grid }, &arguments)
}

pub(crate) fn update_all(queue: &Queue, calls: &mut [Call<'_>]) -> Result<()> {
    let alike = |a: &Call<'_>, b: &Call<'_>| a.op() == b.op() && dtype_of(a) == dtype_of(b);
    calls.chunk_by_mut(alike).flat_map(|calls| calls.chunks_mut(TOGETHER)).try_for_each(|calls| match calls.len() {
        1 => launch(queue, [&SGD, &ADAM, &SCALE], calls),
        _ => launch(queue, [&SGD_TOGETHER, &ADAM_TOGETHER, &SCALE_TOGETHER], calls),
    })
}
