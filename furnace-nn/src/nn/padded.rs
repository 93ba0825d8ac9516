//! Recurrent layers on a batch of sequences that are padded to one length.

use furnace_core::internal::errors::{ensure, expect_all};
use furnace_core::{DType, Tensor, cat, where_};

use super::cell::{Recurrence, Weights};

/// Added to a gate, this opens or shuts it exactly. Every float type holds it.
const SATURATION: f64 = 3e4;

/// The lengths of the sequences in a tensor `[time, batch, features]`, whose batch may be left out.
pub(super) struct Lengths {
    /// `[time, batch, 1]`
    is_padding: Tensor,
    /// The order of the steps, `[time, batch, 1]`, that turns each sequence round and leaves its padding at the end.
    reversed: Tensor,
    /// The last step of each sequence, `[1, batch, 1]`.
    last: Tensor,
}

impl Lengths {
    #[track_caller]
    pub(super) fn new(layer: &str, lengths: &Tensor, x: &Tensor) -> Lengths {
        let (time, batch) = (x.size(0), &x.shape()[1..x.ndim() - 1]);
        let (shape, dtype) = (lengths.shape(), lengths.dtype());
        ensure!(
            shape == batch,
            Shape,
            layer,
            "the lengths have shape {shape:?}; give one for each sequence, as {batch:?}"
        );
        ensure!(dtype.is_integer(), DType, layer, "the lengths must be integers, but are {dtype}");
        let lengths = lengths.to(DType::I64).unsqueeze(0).unsqueeze(-1);
        let requirement = format!("each length must lie between 1 and {time}, the number of time steps");
        expect_all(&(lengths.ge(1) & lengths.le(time)), layer, &requirement);

        let mut along_time = vec![1; x.ndim()];
        along_time[0] = time;
        let steps = x.device().with_dtype(DType::I64).arange(0, time as i64, 1).reshape(along_time);
        let (is_padding, last) = (steps.ge(&lengths), lengths - 1);
        Lengths { reversed: where_(&is_padding, &steps, &last - &steps), is_padding, last }
    }

    /// Runs a cell over each sequence, and leaves in `state` what that was at the sequence's end. Padding gives zeros.
    ///
    /// `sweep` runs a cell forwards over all steps. So it is given one more input feature, which marks the padding, with weights
    /// that stop the cell there.
    #[track_caller]
    pub(super) fn sweep(
        &self,
        recurrence: Recurrence,
        x: &Tensor,
        state: &mut [Tensor],
        cell: &Weights,
        reverse: bool,
        sweep: impl FnOnce(&Tensor, &mut [Tensor], &Weights) -> Tensor,
    ) -> Tensor {
        let in_order = |x: Tensor| if reverse { x.take_along_dim(&self.reversed, 0) } else { x };
        let x = in_order(x.masked_fill(&self.is_padding, 0));
        let marked = cat([&x, &self.is_padding.to(x.dtype())], -1);
        let weight_ih = cat([cell.weight_ih, &stopping_weights(recurrence, cell.weight_ih)], 1);
        let hiddens = sweep(&marked, state, &Weights { weight_ih: &weight_ih, ..*cell });
        state[0] = hiddens.take_along_dim(&self.last, 0).squeeze(0);
        in_order(hiddens.masked_fill(&self.is_padding, 0))
    }
}

/// One more column for a cell's input weight, with which a feature of 1 keeps an LSTM's cell as it is, and any state finite.
fn stopping_weights(recurrence: Recurrence, weight_ih: &Tensor) -> Tensor {
    let by_gate: &[f64] = match recurrence {
        // The input gate shuts, and the forget gate opens.
        Recurrence::Lstm => &[-SATURATION, SATURATION, 0.0, 0.0],
        Recurrence::Gru => &[0.0; 3],
        Recurrence::Plain(_) => &[-SATURATION],
    };
    let hidden = weight_ih.size(0) / by_gate.len();
    weight_ih.like().from_fn([weight_ih.size(0), 1], |at| by_gate[(at[0] / hidden.max(1)).min(by_gate.len() - 1)])
}
