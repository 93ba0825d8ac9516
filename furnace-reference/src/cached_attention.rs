//! Attention over the filled part of a cache.
//!
//! Many queries take the way of all attention. With few, the time goes on reading the cache. So the heads that share keys read
//! them together and in their own dtype, and threads take parts of the keys, whose results are merged in order.

use std::ops::Range;

use furnace_core::backend::{CachedAttention, Call};
use furnace_core::{DType, Result};
use half::{bf16, f16};

use crate::math::exp;
use crate::matmul::task_count;
use crate::matrix::{Mat, MatMut};
use crate::narrow::stream::{Stored, combine_rows, dot_rows};
use crate::operand::{Operand, Temp};
use crate::simd::vectorized;
use crate::view::{View, Widened, number, widened, with_real};
use crate::{attention, parallel};

const FEW_QUERIES: usize = 4;
/// The keys in a part. It is whole vectors in every tier.
const PART: usize = 128;

pub(crate) fn attend(&CachedAttention { scale, .. }: &CachedAttention, call: &mut Call) -> Result<()> {
    let [query, key, value] = [0, 1, 2].map(|input| View::from(call.tensor(input)));
    let (queries, capacity) = (query.shape[2] as i64, key.shape[2] as i64);
    let position = number(call.input(3)).to::<i64>().clamp(-queries, capacity);
    let keys = (position + queries).clamp(1, capacity) as usize;
    let filled = |whole: View| [whole.shape[0], whole.shape[1], keys, whole.shape[3]];
    let (key_shape, value_shape) = (filled(key), filled(value));
    let operands = [query, View { shape: &key_shape, ..key }, View { shape: &value_shape, ..value }];
    let is_streamed = query.shape[2] <= FEW_QUERIES && key.strides[3] == 1 && value.strides[3] == 1;
    match key.dtype {
        DType::F32 if is_streamed => few_queries::<f32>(call, operands, scale as f32, position),
        DType::F16 if is_streamed => few_queries::<f16>(call, operands, scale as f32, position),
        DType::BF16 if is_streamed => few_queries::<bf16>(call, operands, scale as f32, position),
        _ => {
            use attention::forward_from;
            with_real!(query.dtype, forward_from(call, operands, scale, position))
        }
    }
}

fn few_queries<W: Stored>(call: &mut Call, [query, key, value]: [View; 3], scale: f32, position: i64) -> Result<()> {
    let (&[batch, heads, queries, key_len], &[_, shared, keys, value_len]) = (query.shape, value.shape) else {
        unreachable!("attention's inputs have four dimensions")
    };
    let (query, key, value) = (widened(call.tensor(0))?, Operand::<W>::of_view(key)?, Operand::<W>::of_view(value)?);
    // A group is the queries of all the heads that share keys. For each part, each has its output, its maximum and its sum.
    let (rows, parts, width) = (heads / shared * queries, keys.div_ceil(PART), value_len + 2);
    let mut partial = Temp::<f32>::new(batch * shared * parts * rows * width)?;
    let tasks = task_count(batch * shared, rows, key_len + value_len, keys);
    let per_task = (batch * shared * parts).div_ceil(tasks);
    let partial = &mut partial[..batch * shared * parts * rows * width];
    parallel::try_for_each_item(partial.chunks_mut(per_task * rows * width).enumerate(), |(task, partial)| {
        let mut scores = Temp::new(rows * PART)?;
        for (index, partial) in (task * per_task..).zip(partial.chunks_mut(rows * width)) {
            let (group, first) = (index / parts, index % parts * PART);
            let part = first..keys.min(first + PART);
            let (mut scores, mut partial) = (MatMut::new(&mut scores, rows, PART), MatMut::new(partial, rows, width));
            let query = Mat::new(&query.get()[group * rows * key_len..], rows, key_len);
            dot_rows(scores.block(.., ..part.len()), query, key.matrix(group).block(part.clone(), ..));
            for row in 0..rows {
                let visible = visible(position + (row % queries) as i64, &part);
                partial.row(row)[value_len..].copy_from_slice(&exponentiate(scores.row(row), visible, scale));
            }
            let weights = scores.view().block(.., ..part.len());
            combine_rows(partial.block(.., ..value_len), weights, value.matrix(group).block(part, ..));
        }
        Ok(())
    })?;

    let [out] = call.outputs();
    let mut out = Widened::blank(out)?;
    // The output lies in memory as `[batch, queries, heads, value_len]`.
    for (index, out) in out.get_mut::<f32>().chunks_mut(value_len).enumerate() {
        let (head, query) = (index / (queries * heads) * heads + index % heads, index / heads % queries);
        let (group, row) = ((head * queries + query) / rows, (head * queries + query) % rows);
        merge(out, Mat::strided(partial, (group * parts * rows + row) * width, [parts, width], [rows * width, 1]));
    }
    out.finish();
    Ok(())
}

/// How many of `keys`, from the first on, the query at this position sees.
fn visible(position: i64, keys: &Range<usize>) -> usize {
    (position + 1 - keys.start as i64).clamp(0, keys.len() as i64) as usize
}

vectorized!(
    /// Replaces the visible scores by `exp(scale * score - max)`, and the others by 0. It gives that maximum, and their sum.
    fn exponentiate(scores: &mut [f32], visible: usize, scale: f32) -> [f32; 2]
    where
        V: Vector<Elem = f32>,
    {
        scores[..visible].iter_mut().for_each(|score| *score *= scale);
        scores[visible..].fill(f32::NEG_INFINITY);
        let mut max = V::splat(f32::NEG_INFINITY);
        for scores in scores.chunks_exact(V::LANES) {
            // This order passes over a NaN, which then spoils the sum instead.
            max = V::load(scores).max(max);
        }
        let (max, mut sum) = (max.largest(), V::zero());
        let shift = V::splat(if max == f32::NEG_INFINITY { 0.0 } else { max });
        for scores in scores.chunks_exact_mut(V::LANES) {
            let weights = exp(V::load(scores) - shift);
            weights.store(scores);
            sum += weights;
        }
        [max, sum.sum()]
    }
);

/// Joins one query's results for all parts. If it sees no key, it gets zeros.
fn merge(out: &mut [f32], parts: Mat<f32>) {
    let len = out.len();
    let max = (0..parts.rows()).map(|part| parts.at(part, len)).fold(f32::MIN, f32::max);
    let mut total = 0.0;
    out.fill(0.0);
    for part in (0..parts.rows()).map(|part| parts.row(part)) {
        let share = (part[len] - max).exp();
        total += share * part[len + 1];
        out.iter_mut().zip(part).for_each(|(out, value)| *out += share * value);
    }
    let factor = if total == 0.0 { 0.0 } else { total.recip() };
    out.iter_mut().for_each(|out| *out *= factor);
}
