//! Attention as a softmax between two of cuBLAS's products, a block of queries at a time. It serves every dtype and GPU.

use furnace_core::Result;

use super::Inputs;
use crate::kernels::lines::{self, Lines};
use crate::kernels::map::{contiguous, copy};
use crate::kernels::matmul::{Blend, multiply};
use crate::kernels::softmax;
use crate::launch::kernels;
use crate::queue::Queue;
use crate::view::View;

/// Attention holds about this many scores at once, however long the sequences are.
const SCORES_AT_ONCE: usize = 1 << 26;

kernels! {
    "../lines.cu", "dropout.cu", "plain.cu";
    DROP_WEIGHTS: Lines<3> = "drop_weights<$0, $1>(a)";
    ATTENTION_WEIGHTS: Lines<4> = "attention_weights<$0, $1, $2>(a)";
}

/// The operands of attention, contiguous and in the accumulator dtype.
pub(super) struct Plain<'a> {
    queue: &'a Queue,
    scale: f64,
    causal: bool,
    query: View,
    key: View,
    value: View,
    mask: View,
    dropout: Option<(f64, View)>,
    /// Room for the weights of one block of queries.
    weights: View,
}

impl<'a> Plain<'a> {
    pub(super) fn new(queue: &'a Queue, inputs: &Inputs) -> Result<Self> {
        let Inputs { query, key, value, mask, scale, causal, dropout } = *inputs;
        let dtype = query.dtype.accumulator();
        let for_each_head = |shared: &View| {
            let mut repeated = shared.clone();
            repeated.shape.insert(2, inputs.group());
            repeated.strides.insert(2, 0);
            contiguous(queue, &repeated, dtype)
                .map(|all| all.reshape(&[&query.shape[..2], &shared.shape[2..]].concat()))
        };
        let (&[batch, heads, queries, _], keys) = (&query.shape[..], key.shape[2]) else {
            unreachable!("a query has four dimensions")
        };
        let block = (SCORES_AT_ONCE / (batch * heads * keys).max(1)).clamp(1, queries.max(1));
        let mask = if mask.dtype == dtype { mask.clone() } else { widened_once(queue, mask)? };
        let weights = queue.scratch(dtype, &[batch, heads, block, keys])?;
        Ok(Plain {
            queue,
            scale,
            causal,
            query: contiguous(queue, query, dtype)?,
            key: for_each_head(key)?,
            value: for_each_head(value)?,
            mask,
            dropout: dropout.map(|(probability, seeds)| (probability, seeds.clone())),
            weights,
        })
    }

    /// Calls `f` with each block's weights, and a function that cuts its queries out of a tensor.
    fn for_each_block(
        &self,
        logsumexp: &View,
        mut f: impl FnMut(&View, &dyn Fn(&View) -> View) -> Result<()>,
    ) -> Result<()> {
        let (queries, block) = (self.query.shape[2], self.weights.shape[2]);
        let numbers = View::coordinate(&logsumexp.shape, &[(2, 1)]);
        for first in (0..queries).step_by(block) {
            let rows = |view: &View| view.narrow(2, first, block.min(queries - first));
            let weights = self.weights.narrow(2, 0, block.min(queries - first));
            multiply(self.queue, &weights, &rows(&self.query), &self.key.transposed(), Blend::REPLACE)?;
            let operands = [&weights, &rows(&self.mask), &rows(logsumexp), &rows(&numbers)];
            lines::launch(self.queue, &ATTENTION_WEIGHTS, self.causal, self.scale, 3, operands)?;
            f(&weights, &rows)?;
        }
        Ok(())
    }

    /// One block's weights, or their gradient, after any dropout. They may be written to `room`.
    fn dropped<'v>(&self, weights: &'v View, room: &'v View, rows: &dyn Fn(&View) -> View) -> Result<&'v View> {
        let Some((probability, seeds)) = &self.dropout else { return Ok(weights) };
        lines::launch(self.queue, &DROP_WEIGHTS, false, *probability, 3, [room, weights, &rows(seeds)]).map(|()| room)
    }

    fn scratch_like(&self, view: &View) -> Result<View> {
        self.queue.scratch(self.query.dtype, &view.shape)
    }

    pub(super) fn forward(&self, output: &View, logsumexp: &View) -> Result<()> {
        if self.key.shape[2] == 0 {
            copy(self.queue, logsumexp, &View::zero(logsumexp.dtype))?;
        }
        let wide = self.scratch_like(output)?;
        self.for_each_block(logsumexp, |weights, rows| {
            multiply(self.queue, &rows(&wide), self.dropped(weights, weights, rows)?, &self.value, Blend::REPLACE)
        })?;
        copy(self.queue, output, &wide)
    }

    pub(super) fn backward(&self, gradients: [&View; 3], doutput: &View, logsumexp: &View) -> Result<()> {
        let (queue, doutput) = (self.queue, contiguous(self.queue, doutput, self.query.dtype)?);
        let (dquery, dkey, dvalue) =
            (self.scratch_like(&self.query)?, self.scratch_like(&self.key)?, self.scratch_like(&self.value)?);
        let (room, mut add) = (self.scratch_like(&self.weights)?, false);
        self.for_each_block(&self.scratch_like(logsumexp)?, |weights, rows| {
            let (dscores, scale) = (room.narrow(2, 0, weights.shape[2]), self.scale);
            let kept = self.dropped(weights, &dscores, rows)?;
            multiply(queue, &dvalue, &kept.transposed(), &rows(&doutput), Blend { add, ..Blend::REPLACE })?;
            multiply(queue, &dscores, &rows(&doutput), &self.value.transposed(), Blend::REPLACE)?;
            self.dropped(&dscores, &dscores, rows)?;
            softmax::backward(queue, 3, false, &dscores, &dscores, weights)?;
            multiply(queue, &rows(&dquery), &dscores, &self.key, Blend { scale, ..Blend::REPLACE })?;
            multiply(
                queue,
                &dkey,
                &dscores.transposed(),
                &rows(&self.query),
                Blend { scale, add: std::mem::replace(&mut add, true), tf32: false },
            )
        })?;
        let no_queries = !add;
        gradients.into_iter().zip([dquery, dkey, dvalue]).try_for_each(|(gradient, wide)| {
            copy(queue, gradient, &if no_queries { View::zero(gradient.dtype) } else { wide })
        })
    }
}

/// A view in the accumulator dtype, which repeats where the original does.
fn widened_once(queue: &Queue, view: &View) -> Result<View> {
    let mut distinct = view.clone();
    (0..view.rank()).filter(|&dim| view.strides[dim] == 0).for_each(|dim| distinct.shape[dim] = view.shape[dim].min(1));
    let mut wide = contiguous(queue, &distinct, view.dtype.accumulator())?;
    wide.strides = (0..view.rank()).map(|dim| wide.broadcast_stride(view.rank(), dim)).collect();
    Ok(View { shape: view.shape.clone(), ..wide })
}
