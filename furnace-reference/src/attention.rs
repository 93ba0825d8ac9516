//! Attention, a block of queries and keys at a time, so that the full matrix of scores never exists.
//!
//! The forward pass keeps a running maximum and sum for each query, and rescales its output when a later block raises the
//! maximum. The backward pass computes each block's probabilities again, from the saved log-sum-exp. Where
//! that is too large to hold their total, as on a row that is masked with -1e9, it finds the maximum and the sum again first.

use std::ops::Range;

use furnace_core::Result;
use furnace_core::backend::{Attention, AttentionBackward, Call, Input, Output};

use crate::math::exp;
use crate::matmul::{PANEL_MULTIPLE, Packed, Update, copy, dot, multiply, multiply_panels, task_count};
use crate::matrix::{Mat, MatMut, blocks};
use crate::operand::{Operand, Temp};
use crate::parallel;
use crate::simd::{Real, Vector, vectorized};
use crate::view::{View, Widened, with_real};

const KEY_BLOCK: usize = 4 * PANEL_MULTIPLE;
const MAX_QUERY_BLOCK: usize = 96;
/// Rows of scores are padded to a multiple of this, which is whole vectors in every tier.
const PADDING: usize = 16;
/// The rounding of a larger log-sum-exp would show in the weights.
const LARGEST_LOGSUMEXP: f64 = 64.0;

pub(crate) fn forward(&Attention { scale, causal, group, .. }: &Attention, call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call, scale: f64, causal: bool, group: usize) -> Result<()> {
        let inputs = Inputs::<T>::new(call, 0, scale, causal, group)?;
        let [out, logsumexp] = call.outputs();
        inputs.forward_all(out, logsumexp.into_slice())
    }
    with_real!(call.tensor(0).dtype(), run(call, scale, causal, group))
}

/// Causal attention whose first query has this position, which lies between minus the queries and the keys.
pub(crate) fn forward_from<T: Real>(call: &mut Call, operands: [View; 3], scale: f64, position: i64) -> Result<()> {
    let group = operands[0].shape[1] / operands[1].shape[1];
    let inputs = Inputs::<T> { position, ..Inputs::of_views(operands, None, scale, true, group)? };
    let [out] = call.outputs();
    inputs.forward_all(out, &mut Temp::new(inputs.batch * inputs.heads * inputs.queries)?)
}

pub(crate) fn backward(
    &AttentionBackward { scale, causal, group, .. }: &AttentionBackward,
    call: &mut Call,
) -> Result<()> {
    fn run<T: Real>(call: &mut Call, scale: f64, causal: bool, group: usize) -> Result<()> {
        let inputs = Inputs::<T>::new(call, 1, scale, causal, group)?;
        let saved = [Operand::new(call.tensor(0))?, Operand::new(call.tensor(5))?, Operand::new(call.tensor(6))?];
        let [dquery, dkey, dvalue] = call.outputs();
        let (mut dquery, mut dkey, mut dvalue) =
            (Widened::blank(dquery)?, Widened::blank(dkey)?, Widened::blank(dvalue)?);
        let heads = (inputs.split_heads(dquery.get_mut(), inputs.queries, inputs.key_len))
            .zip(inputs.split_heads(dkey.get_mut(), inputs.keys, inputs.key_len))
            .zip(inputs.split_heads(dvalue.get_mut(), inputs.keys, inputs.value_len));
        inputs.share(heads.enumerate(), |(head, ((dquery, dkey), dvalue))| {
            inputs.backward(head, saved.each_ref().map(|saved| saved.matrix(head)), [dquery, dkey, dvalue])
        })?;
        [dquery, dkey, dvalue].into_iter().for_each(Widened::finish);
        Ok(())
    }
    with_real!(call.tensor(0).dtype(), run(call, scale, causal, group))
}

/// What both passes read.
struct Inputs<'a, T> {
    query: Operand<'a, T>,
    key: Operand<'a, T>,
    value: Operand<'a, T>,
    mask: Option<Operand<'a, T>>,
    scale: T,
    causal: bool,
    /// Under a causal mask, the last key that the first query sees.
    position: i64,
    /// The heads that share one of the key and the value.
    group: usize,
    batch: usize,
    heads: usize,
    queries: usize,
    keys: usize,
    key_len: usize,
    value_len: usize,
}

impl<'a, T: Real> Inputs<'a, T> {
    fn new(call: &Call<'a>, first: usize, scale: f64, causal: bool, group: usize) -> Result<Self> {
        let view = |position| View::from(call.tensor(first + position));
        let mask = matches!(call.input(first + 3), Input::Tensor(_)).then(|| view(3));
        Self::of_views([0, 1, 2].map(view), mask, scale, causal, group)
    }

    fn of_views(views: [View<'a>; 3], mask: Option<View<'a>>, scale: f64, causal: bool, group: usize) -> Result<Self> {
        let operand = |position: usize| Operand::<T>::of_view(views[position]);
        let (query, key, value) = (operand(0)?, operand(1)?, operand(2)?);
        let mask = mask.map(Operand::of_view).transpose()?;
        let (&[batch, heads, queries, key_len], &[_, _, keys, value_len]) = (query.shape, value.shape) else {
            unreachable!("attention's inputs have four dimensions")
        };
        Ok(Inputs {
            query,
            key,
            value,
            mask,
            scale: T::of(scale),
            causal,
            position: 0,
            group,
            batch,
            heads,
            queries,
            keys,
            key_len,
            value_len,
        })
    }

    fn task_count(&self) -> usize {
        // The softmax costs about as much as 32 more terms in each score.
        task_count(self.batch * self.heads, self.queries, self.key_len + self.value_len + 32, self.keys)
    }

    fn share<Item: Send>(
        &self,
        mut items: impl Iterator<Item = Item>,
        f: impl Fn(Item) -> Result<()> + Sync,
    ) -> Result<()> {
        if self.task_count() == 1 { items.try_for_each(f) } else { parallel::try_for_each_item(items, f) }
    }

    /// Each head's matrix in an output that lies in memory as `[batch, rows, heads, cols]`.
    fn split_heads<'o>(&self, mut out: &'o mut [T], rows: usize, cols: usize) -> impl Iterator<Item = MatMut<'o, T>> {
        let heads = self.heads;
        (0..self.batch).flat_map(move |_| {
            let example = out.split_off_mut(..rows * heads * cols).expect("the output holds the batch");
            MatMut::new(example, rows, heads * cols).col_parts(heads)
        })
    }

    /// Small blocks skip more of what a causal mask hides, and large ones read the keys less often.
    fn query_block(&self) -> usize {
        if self.causal && self.queries <= 256 { 32 } else { MAX_QUERY_BLOCK }
    }

    /// The blocks of keys that some of `queries` can see.
    fn key_blocks(&self, queries: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<T> {
        let end = self.seen_by(queries.end).next_multiple_of(PADDING);
        blocks(if self.causal { self.keys.min(end) } else { self.keys }, KEY_BLOCK)
    }

    /// How many keys a causal mask lets the first `queries` see, if there are that many.
    fn seen_by(&self, queries: usize) -> usize {
        (queries as i64 + self.position).max(0) as usize
    }

    /// How many of `keys`, from the first on, a query sees.
    fn visible(&self, query: usize, keys: &Range<usize>) -> usize {
        if self.causal { self.seen_by(query + 1).clamp(keys.start, keys.end) - keys.start } else { keys.len() }
    }

    fn factor<'m>(&self, matrix: Mat<'m, T>) -> Result<Factor<'m, T>> {
        let reused = self.queries > self.query_block() && matrix.rows() > 0 && matrix.cols() > 0;
        Ok(Factor { matrix, packed: reused.then(|| Packed::new(matrix)).transpose()? })
    }

    fn score_buffer(&self) -> Result<Temp<T>> {
        Temp::new(self.query_block().min(self.queries) * score_stride(self.keys.min(KEY_BLOCK)))
    }

    /// Copies a block of queries to `buffer`, multiplied by the scale.
    fn scaled_queries<'b>(&self, head: usize, rows: Range<usize>, buffer: &'b mut [T]) -> Mat<'b, T> {
        let count = rows.len();
        copy(MatMut::new(buffer, count, self.key_len), self.query.matrix(head).block(rows, ..));
        scale_row(&mut buffer[..count * self.key_len], self.scale);
        Mat::new(buffer, count, self.key_len)
    }

    /// Writes the scores of a block to `buffer`, with the mask added.
    fn scores<'b>(&self, block: &Block, query: Mat<T>, key_t: &Factor<T>, buffer: &'b mut [T]) -> MatMut<'b, T> {
        let mut padded = MatMut::new(buffer, query.rows(), score_stride(block.keys.len()));
        let (mut scores, mut update) = (padded.block(.., ..block.keys.len()), Update::Set);
        if let Some(mask) = &self.mask {
            copy(scores.reborrow(), mask.matrix(block.head).block(block.queries.clone(), block.keys.clone()));
            update = Update::Add;
        }
        key_t.multiply(scores, query, 0..self.key_len, block.keys.clone(), update);
        padded
    }

    fn forward_all(&self, out: Output, logsumexp: &mut [T]) -> Result<()> {
        let (mut out, queries) = (Widened::blank(out)?, self.queries);
        // With too few heads to occupy the threads, each is cut between two of its query blocks.
        let per_task = queries.div_ceil(self.task_count().div_ceil(self.batch * self.heads));
        let per_task = per_task.next_multiple_of(self.query_block());
        let heads = self.split_heads(out.get_mut(), queries, self.value_len).zip(logsumexp.chunks_mut(queries));
        let parts = heads.enumerate().flat_map(|(head, (out, logsumexp))| {
            let parts = out.row_blocks(per_task).zip(logsumexp.chunks_mut(per_task)).enumerate();
            parts.map(move |(part, (out, logsumexp))| (head, part * per_task, out, logsumexp))
        });
        self.share(parts, |(head, first, out, logsumexp)| self.forward(head, first, out, logsumexp))?;
        out.finish();
        Ok(())
    }

    /// Computes the rows of one head's output that belong to the queries from `first` on.
    fn forward(&self, head: usize, first: usize, mut out: MatMut<T>, logsumexp: &mut [T]) -> Result<()> {
        let (key_t, value) =
            (self.factor(self.key.matrix(head / self.group).t())?, self.factor(self.value.matrix(head / self.group))?);
        let (mut query_buffer, mut score_buffer) =
            (Temp::new(self.query_block() * self.key_len)?, self.score_buffer()?);
        for rows in blocks(out.rows(), self.query_block()) {
            let (queries, mut out) = (first + rows.start..first + rows.end, out.block(rows.clone(), ..));
            let query = self.scaled_queries(head, queries.clone(), &mut query_buffer);
            let mut running = [Running::start(); MAX_QUERY_BLOCK];
            for keys in self.key_blocks(&queries) {
                let block = Block { head, queries: queries.clone(), keys: keys.clone() };
                let mut weights = self.scores(&block, query, &key_t, &mut score_buffer);
                exponentiate_running(self, &block, &mut weights, &mut running, &mut out);
                let (weights, update) = (weights.view().block(.., ..keys.len()), Update::Set.after(keys.start));
                value.multiply(out.reborrow(), weights, keys, 0..self.value_len, update);
            }
            for (row, (logsumexp, Running { max, sum })) in logsumexp[rows].iter_mut().zip(running).enumerate() {
                if sum.is_zero() {
                    out.row(row).fill(T::zero());
                    *logsumexp = T::zero();
                } else {
                    scale_row(out.row(row), sum.recip());
                    *logsumexp = max + sum.ln();
                }
            }
        }
        Ok(())
    }

    /// For a block of queries, what turns scores into probabilities: `exp(score - max) / sum`.
    fn totals(
        &self,
        head: usize,
        queries: &Range<usize>,
        query: Mat<T>,
        key_t: &Factor<T>,
        logsumexp: Mat<T>,
        score_buffer: &mut [T],
    ) -> [Running<T>; MAX_QUERY_BLOCK] {
        let mut totals = [Running::start(); MAX_QUERY_BLOCK];
        if queries.clone().all(|query| logsumexp.at(query, 0).abs() <= T::of(LARGEST_LOGSUMEXP)) {
            for (total, query) in totals.iter_mut().zip(queries.clone()) {
                *total = Running { max: logsumexp.at(query, 0), sum: T::one() };
            }
            return totals;
        }
        for keys in self.key_blocks(queries) {
            let block = Block { head, queries: queries.clone(), keys };
            let mut scores = self.scores(&block, query, key_t, score_buffer);
            exponentiate_running(self, &block, &mut scores, &mut totals, &mut MatMut::new(&mut [], queries.len(), 0));
        }
        // A query that sees no key has scores of -inf, which give probabilities of 0.
        totals.map(|total| if total.sum.is_zero() { Running { max: T::zero(), sum: T::one() } } else { total })
    }

    fn backward(&self, head: usize, [dout, out, logsumexp]: [Mat<T>; 3], mut gradients: [MatMut<T>; 3]) -> Result<()> {
        gradients.iter_mut().for_each(|gradient| gradient.fill(T::zero()));
        let [mut dquery, mut dkey, mut dvalue] = gradients;
        let (key, value) = (self.key.matrix(head / self.group), self.value.matrix(head / self.group));
        let (key_t, key, value_t) = (self.factor(key.t())?, self.factor(key)?, self.factor(value.t())?);
        let (mut score_buffer, mut dscore_buffer) = (self.score_buffer()?, self.score_buffer()?);
        let mut query_buffer = Temp::new(self.query_block() * self.key_len)?;
        let mut output_buffer = Temp::new(2 * self.query_block() * self.value_len)?;
        for queries in blocks(self.queries, self.query_block()) {
            let count = queries.len();
            let query = self.scaled_queries(head, queries.clone(), &mut query_buffer);
            let (mut dout_rows, mut out_rows) =
                MatMut::new(&mut output_buffer, 2 * count, self.value_len).split_rows(count);
            copy(dout_rows.reborrow(), dout.block(queries.clone(), ..));
            copy(out_rows.reborrow(), out.block(queries.clone(), ..));
            let (dout, mut means) = (dout_rows.view(), [T::zero(); MAX_QUERY_BLOCK]);
            dot_each_row(&mut means[..count], dout, out_rows.view());

            let totals = self.totals(head, &queries, query, &key_t, logsumexp, &mut score_buffer);

            let mut dquery = dquery.block(queries.clone(), ..);
            for keys in self.key_blocks(&queries) {
                let block = Block { head, queries: queries.clone(), keys: keys.clone() };
                let mut weights = self.scores(&block, query, &key_t, &mut score_buffer);
                let mut dscores = MatMut::new(&mut dscore_buffer, count, weights.cols());
                value_t.multiply(dscores.block(.., ..keys.len()), dout, 0..self.value_len, keys.clone(), Update::Set);
                softmax_backward(self, &block, &mut weights, &mut dscores, &totals, &means);
                let (weights, dscores) =
                    (weights.view().block(.., ..keys.len()), dscores.view().block(.., ..keys.len()));
                multiply(dvalue.block(keys.clone(), ..), weights.t(), dout, Update::Add);
                multiply(dkey.block(keys.clone(), ..), dscores.t(), query, Update::Add);
                key.multiply(dquery.reborrow(), dscores, keys, 0..self.key_len, Update::Add);
            }
            (0..count).for_each(|row| scale_row(dquery.row(row), self.scale));
        }
        Ok(())
    }
}

/// The place of a block of scores.
struct Block {
    head: usize,
    queries: Range<usize>,
    keys: Range<usize>,
}

/// A query's largest score so far, and its sum of `exp(score - max)`.
#[derive(Clone, Copy)]
struct Running<T> {
    max: T,
    sum: T,
}

impl<T: Real> Running<T> {
    fn start() -> Self {
        Running { max: T::neg_infinity(), sum: T::zero() }
    }
}

/// The keys or values of one head, as the right operand of products. They are packed if several blocks of queries read them.
struct Factor<'a, T> {
    matrix: Mat<'a, T>,
    packed: Option<Packed<T>>,
}

impl<T: Real> Factor<'_, T> {
    fn multiply(&self, out: MatMut<T>, a: Mat<T>, rows: Range<usize>, cols: Range<usize>, update: Update) {
        match &self.packed {
            Some(packed) => multiply_panels(out, a, packed.panels().block(rows, cols), update),
            None => multiply(out, a, self.matrix.block(rows, cols), update),
        }
    }
}

/// An odd number of cache lines, so that a column of scores spreads over the cache's sets.
fn score_stride(keys: usize) -> usize {
    (keys.div_ceil(PADDING) | 1) * PADDING
}

#[inline(always)]
fn scale_row<T: Real>(row: &mut [T], factor: T) {
    row.iter_mut().for_each(|x| *x *= factor);
}

/// Splits a row of scores after the last vector that holds a visible one, and hides the rest of that vector.
#[inline(always)]
fn split_visible<V: Vector>(row: &mut [V::Elem], visible: usize) -> (&mut [V::Elem], &mut [V::Elem]) {
    let (seen, hidden) = row.split_at_mut(visible.next_multiple_of(V::LANES));
    if visible < seen.len() {
        let last = &mut seen[visible / V::LANES * V::LANES..];
        V::select(V::first_lanes(visible % V::LANES), V::load(last), V::of(f64::NEG_INFINITY)).store(last);
    }
    (seen, hidden)
}

vectorized!(
    /// Replaces scores by `exp(score - max)`, and rescales what earlier blocks left in `running` and `out` to the new maximum.
    fn exponentiate_running<T: Real>(
        inputs: &Inputs<T>,
        block: &Block,
        scores: &mut MatMut<T>,
        running: &mut [Running<T>],
        out: &mut MatMut<T>,
    ) where
        V: Vector<Elem = T>,
    {
        for (row, (query, running)) in block.queries.clone().zip(running).enumerate() {
            let (seen, hidden) = split_visible::<V>(scores.row(row), inputs.visible(query, &block.keys));
            hidden.fill(T::zero());
            let mut max = V::splat(running.max);
            for scores in seen.chunks_exact(V::LANES) {
                // This order passes over a NaN, which then spoils the sum instead.
                max = V::load(scores).max(max);
            }
            let max = max.largest();
            let shift = if max == T::neg_infinity() { T::zero() } else { max };
            let mut sum = V::zero();
            for scores in seen.chunks_exact_mut(V::LANES) {
                let weights = exp(V::load(scores) - V::splat(shift));
                weights.store(scores);
                sum += weights;
            }
            if block.keys.start > 0 && max > running.max {
                let shrink = (running.max - max).exp();
                running.sum *= shrink;
                scale_row(out.row(row), shrink);
            }
            *running = Running { max, sum: running.sum + sum.sum() };
        }
    }
);

vectorized!(
    /// Replaces scores by probabilities, and the probabilities' gradient by the scores' gradient.
    ///
    /// `means` holds each query's mean of that first gradient, weighted by the probabilities.
    fn softmax_backward<T: Real>(
        inputs: &Inputs<T>,
        block: &Block,
        scores: &mut MatMut<T>,
        gradient: &mut MatMut<T>,
        totals: &[Running<T>],
        means: &[T],
    ) where
        V: Vector<Elem = T>,
    {
        for (row, (query, &mean)) in block.queries.clone().zip(means).enumerate() {
            let (seen, hidden) = split_visible::<V>(scores.row(row), inputs.visible(query, &block.keys));
            let (gradient, hidden_gradient) = gradient.row(row).split_at_mut(seen.len());
            hidden.fill(T::zero());
            hidden_gradient.fill(T::zero());
            let Running { max, sum } = totals[row];
            let (shift, scale) = (V::splat(max), V::splat(sum.recip()));
            for (scores, gradient) in seen.chunks_exact_mut(V::LANES).zip(gradient.chunks_exact_mut(V::LANES)) {
                let weights = exp(V::load(scores) - shift) * scale;
                weights.store(scores);
                (weights * (V::load(gradient) - V::splat(mean))).store(gradient);
            }
        }
    }
);

vectorized!(
    fn dot_each_row<T: Real>(dots: &mut [T], a: Mat<T>, b: Mat<T>)
    where
        V: Vector<Elem = T>,
    {
        for (row, slot) in dots.iter_mut().enumerate() {
            *slot = dot::<V>(a.row(row), b.row(row));
        }
    }
);
