//! An LSTM over a sequence. Each step is one product and one kernel for its gates.

use furnace_core::Result;

use super::map::{contiguous, copy};
use super::matmul::{Blend, multiply};
use crate::launch::{Argument, Parameter, arguments, kernels};
use crate::queue::Queue;
use crate::view::View;

arguments! {
    /// The addresses are those of one step's contiguous matrices.
    struct Gates {
        /// The batch times the size.
        units: u64,
        size: u64,
        projected: u64,
        recurrent: u64,
        hidden: u64,
        /// It is updated in place.
        cell: u64,
        kept: u64,
        cell_before: u64,
        cell_before_step: u64,
    }
}

kernels! {
    "functions.cu", "lstm.cu";
    LSTM_GATES: Gates = "lstm_gates<$0>(a)";
    LSTM_GATES_BACKWARD: Gates = "lstm_gates_backward<$0>(a)";
}

/// The steps in the order that the forward pass takes them.
fn steps(count: usize, reverse: bool) -> Vec<usize> {
    if reverse { (0..count).rev().collect() } else { (0..count).collect() }
}

/// One step's matrix of a contiguous sequence.
fn at(sequence: &View, time: usize) -> View {
    sequence.narrow(0, time, 1).reshape(&sequence.shape[1..])
}

fn sizes(state: &View) -> Gates {
    Gates { units: state.numel() as u64, size: state.shape[1] as u64, ..Gates::ZERO }
}

pub(super) fn forward(
    queue: &Queue,
    reverse: bool,
    [hiddens, last_cell, kept]: [&View; 3],
    [projected, weight, hidden, cell]: [&View; 4],
) -> Result<()> {
    let dtype = hiddens.dtype;
    let (projected, recurrent) = (contiguous(queue, projected, dtype)?, queue.scratch(dtype, &projected.shape[1..])?);
    let (weight, mut hidden) = (contiguous(queue, weight, dtype)?.transposed(), hidden.clone());
    copy(queue, last_cell, cell)?;
    for time in steps(hiddens.shape[0], reverse) {
        multiply(queue, &recurrent, &hidden, &weight, Blend::REPLACE)?;
        hidden = at(hiddens, time);
        let arguments = Gates {
            projected: at(&projected, time).address(),
            recurrent: recurrent.address(),
            hidden: hidden.address(),
            cell: last_cell.address(),
            kept: at(kept, time).address(),
            ..sizes(last_cell)
        };
        queue.launch(&LSTM_GATES, &[Parameter::Type(dtype)], queue.grid(hidden.numel()), &arguments)?;
    }
    Ok(())
}

pub(super) fn backward(
    queue: &Queue,
    reverse: bool,
    [dprojected, dhidden, dcell]: [&View; 3],
    [dhiddens, dlast_cell, weight, cell, kept]: [&View; 5],
) -> Result<()> {
    let (dtype, size) = (dcell.dtype, dcell.shape[1]);
    let packed = |view: &View| contiguous(queue, view, dtype);
    let (dhiddens, weight, cell, kept) = (packed(dhiddens)?, packed(weight)?, packed(cell)?, packed(kept)?);
    copy(queue, dcell, dlast_cell)?;
    copy(queue, dhidden, &View::zero(dtype))?;
    let mut remaining = steps(kept.shape[0], reverse);
    while let Some(time) = remaining.pop() {
        let cell_before = remaining.last().map_or(cell.clone(), |&before| at(&kept, before).narrow(1, 4 * size, size));
        let arguments = Gates {
            projected: at(dprojected, time).address(),
            recurrent: dhidden.address(),
            hidden: at(&dhiddens, time).address(),
            cell: dcell.address(),
            kept: at(&kept, time).address(),
            cell_before: cell_before.address(),
            cell_before_step: cell_before.strides[0] as u64,
            ..sizes(dcell)
        };
        queue.launch(&LSTM_GATES_BACKWARD, &[Parameter::Type(dtype)], queue.grid(dcell.numel()), &arguments)?;
        multiply(queue, dhidden, &at(dprojected, time), &weight, Blend::REPLACE)?;
    }
    Ok(())
}
