//! An LSTM over a whole sequence.
//!
//! Examples never meet, so each thread takes some through all the steps and waits for nobody. The weight is packed once.
//!
//! What is kept of each gate is not its value but the exponential that gives it, because a saturated value has lost its slope.

use std::ops::Range;

use furnace_core::Result;
use furnace_core::backend::{Call, Lstm, LstmBackward};

use crate::math::{exp, tanh, tanh_growth};
use crate::matmul::{Packed, Update, copy, multiply_panels, task_count};
use crate::matrix::{Mat, MatMut, blocks};
use crate::operand::Operand;
use crate::parallel;
use crate::simd::{Pair, Real, Vector, for_each_span, vectorized};
use crate::view::{widened, with_real};

/// The sizes of a call, and how its examples are shared out.
#[derive(Clone, Copy)]
struct Sequence {
    time: usize,
    batch: usize,
    size: usize,
    reverse: bool,
    per_task: usize,
}

impl Sequence {
    fn new(projected: &[usize], reverse: bool) -> Sequence {
        let (time, batch, size) = (projected[0], projected[1], projected[2] / 4);
        // More tasks than threads would only read the weight more often, unless a step's gates would outgrow the cache.
        let tasks = task_count(time, batch, size, 4 * size).min(parallel::free_threads());
        Sequence { time, batch, size, reverse, per_task: batch.div_ceil(tasks).min(48) }
    }

    /// The position in the sequence of the step that is taken after `taken` others.
    fn step(self, taken: usize) -> usize {
        if self.reverse { self.time - 1 - taken } else { taken }
    }

    /// Each task's part of `[time, batch, width]`, as a matrix with a row for each step.
    fn parts<T: Real>(self, values: &mut [T], width: usize) -> impl Iterator<Item = MatMut<'_, T>> {
        MatMut::new(values, self.time, self.batch * width).col_blocks(self.per_task * width)
    }

    /// Some examples at one step of `[time, batch, width]`.
    fn at<'a, T>(self, values: &'a [T], width: usize, time: usize, examples: &Range<usize>) -> &'a [T] {
        &values[(time * self.batch + examples.start) * width..][..examples.len() * width]
    }
}

pub(crate) fn forward(op: &Lstm, call: &mut Call<'_>) -> Result<()> {
    with_real!(call.tensor(0).dtype(), run_forward(op, call))
}

pub(crate) fn backward(op: &LstmBackward, call: &mut Call<'_>) -> Result<()> {
    with_real!(call.tensor(0).dtype(), run_backward(op, call))
}

fn run_forward<T: Real>(op: &Lstm, call: &mut Call<'_>) -> Result<()> {
    let sequence @ Sequence { time, batch, size, per_task, .. } =
        Sequence::new(call.tensor(0).layout().shape(), op.reverse);
    let (projected, first_hidden, first_cell) =
        (widened(call.tensor(0))?, widened(call.tensor(2))?, widened(call.tensor(3))?);
    let weight = Packed::new(Operand::<T>::new(call.tensor(1))?.matrix(0).t())?;
    let [hiddens, cells, kept] = call.outputs().map(|output| output.into_slice::<T>());
    cells.copy_from_slice(&first_cell.get()[..batch * size]);
    let outputs =
        sequence.parts(hiddens, size).zip(cells.chunks_mut(per_task * size)).zip(sequence.parts(kept, 5 * size));
    parallel::for_each_item(outputs.zip(blocks(batch, per_task)), |(((mut hiddens, cells), mut kept), examples)| {
        let rows = examples.len();
        for taken in 0..time {
            let now = sequence.step(taken);
            let before = match taken {
                0 => sequence.at(first_hidden.get(), size, 0, &examples),
                _ => hiddens.row(sequence.step(taken - 1)),
            };
            let mut gates = MatMut::new(kept.row(now), rows, 5 * size);
            multiply_panels(gates.block(.., ..4 * size), Mat::new(before, rows, size), weight.panels(), Update::Set);
            advance(
                size,
                sequence.at(projected.get(), 4 * size, now, &examples),
                kept.row(now),
                cells,
                hiddens.row(now),
            );
        }
    });
    Ok(())
}

/// An activation and its derivative.
struct Gate<V> {
    value: V,
    slope: V,
}

impl<V: Vector> Gate<V> {
    /// From `exp(-x)`.
    #[inline(always)]
    fn sigmoid(decay: V) -> Self {
        let value = V::of(1.0) / (V::of(1.0) + decay);
        // The minimum gives 1 where an infinity meets 0.
        Gate { value, slope: value * (decay * value).min(V::of(1.0)) }
    }

    /// From [`tanh_growth`].
    #[inline(always)]
    fn tanh(growth: V) -> Self {
        let share = V::of(1.0) / (growth.abs() + V::of(2.0));
        Gate { value: growth * share, slope: share * share.mul_add(V::of(-4.0), V::of(4.0)) }
    }
}

/// The `N` equal parts of a row.
#[inline(always)]
fn split<T, const N: usize>(row: &mut [T]) -> [&mut [T]; N] {
    let mut parts = row.chunks_exact_mut(row.len() / N);
    std::array::from_fn(|_| parts.next().expect("the row has that many parts"))
}

vectorized!(
    /// Finishes one step. `kept` comes with the hidden tensor's share of the gates.
    fn advance<T: Real>(size: usize, projected: &[T], kept: &mut [T], cells: &mut [T], hiddens: &mut [T])
    where
        V: Vector<Elem = T>,
    {
        let rows = kept.chunks_exact_mut(5 * size).zip(projected.chunks_exact(4 * size));
        for ((kept, projected), (cells, hiddens)) in
            rows.zip(cells.chunks_exact_mut(size).zip(hiddens.chunks_exact_mut(size)))
        {
            for (gate, (values, projected)) in kept.chunks_exact_mut(size).zip(projected.chunks_exact(size)).enumerate()
            {
                for_each_span::<Pair<V>>(
                    size,
                    #[inline(always)]
                    |span| {
                        let sum = span.load::<Pair<V>>(values) + span.load(projected);
                        span.store(if gate == 2 { tanh_growth(sum) } else { exp(-sum) }, values);
                    },
                );
            }
            let [input, forget, candidate, output, kept_cells] = split(kept);
            for_each_span::<Pair<V>>(
                size,
                #[inline(always)]
                |span| {
                    let input = Gate::<Pair<V>>::sigmoid(span.load(input)).value;
                    let forget = Gate::<Pair<V>>::sigmoid(span.load(forget)).value;
                    let output = Gate::<Pair<V>>::sigmoid(span.load(output)).value;
                    let cell = forget * span.load(cells) + input * Gate::tanh(span.load(candidate)).value;
                    span.store(cell, cells);
                    span.store(cell, kept_cells);
                    span.store(output * tanh(cell), hiddens);
                },
            );
        }
    }
);

fn run_backward<T: Real>(op: &LstmBackward, call: &mut Call<'_>) -> Result<()> {
    let sequence @ Sequence { time, batch, size, per_task, .. } =
        Sequence::new(call.tensor(2).layout().shape(), op.reverse);
    let (doutputs, dlast_cell) = (widened(call.tensor(0))?, Operand::<T>::new(call.tensor(1))?);
    let (first_cell, kept) = (widened(call.tensor(5))?, widened(call.tensor(6))?);
    let weight = Packed::new(Operand::<T>::new(call.tensor(3))?.matrix(0))?;
    let [dgates, dhiddens, dcells] = call.outputs().map(|output| output.into_slice::<T>());
    dhiddens.fill(T::zero());
    copy(MatMut::new(dcells, batch, size), dlast_cell.matrix(0));
    let states = dhiddens.chunks_mut(per_task * size).zip(dcells.chunks_mut(per_task * size));
    let tasks = sequence.parts(dgates, 4 * size).zip(states).zip(blocks(batch, per_task));
    parallel::for_each_item(tasks, |((mut dgates, (dhiddens, dcells)), examples)| {
        let rows = examples.len();
        let kept_at =
            |taken| Mat::new(sequence.at(kept.get(), 5 * size, sequence.step(taken), &examples), rows, 5 * size);
        for taken in (0..time).rev() {
            let now = sequence.step(taken);
            let cells_before = match taken {
                0 => Mat::new(sequence.at(first_cell.get(), size, 0, &examples), rows, size),
                _ => kept_at(taken - 1).block(.., 4 * size..),
            };
            let arriving = [sequence.at(doutputs.get(), size, now, &examples), dhiddens];
            retreat(kept_at(taken), cells_before, arriving, dcells, dgates.row(now));
            multiply_panels(
                MatMut::new(dhiddens, rows, size),
                Mat::new(dgates.row(now), rows, 4 * size),
                weight.panels(),
                Update::Set,
            );
        }
    });
    Ok(())
}

vectorized!(
    /// Takes one step back. The hidden tensor's cotangent is the sum of the two that are `arriving`.
    fn retreat<T: Real>(kept: Mat<T>, cells_before: Mat<T>, arriving: [&[T]; 2], dcells: &mut [T], dgates: &mut [T])
    where
        V: Vector<Elem = T>,
    {
        let size = cells_before.cols();
        for (row, (dcells, dgates)) in dcells.chunks_exact_mut(size).zip(dgates.chunks_exact_mut(4 * size)).enumerate()
        {
            let (kept, before, [dinput, dforget, dcandidate, doutput]) =
                (kept.row(row), cells_before.row(row), split(dgates));
            for_each_span::<V>(
                size,
                #[inline(always)]
                |span| {
                    let input = Gate::<V>::sigmoid(span.load(kept));
                    let forget = Gate::<V>::sigmoid(span.load(&kept[size..]));
                    let candidate = Gate::<V>::tanh(span.load(&kept[2 * size..]));
                    let output = Gate::<V>::sigmoid(span.load(&kept[3 * size..]));
                    let squashed = Gate::<V>::tanh(tanh_growth(span.load(&kept[4 * size..])));
                    let dhidden = span.load::<V>(&arriving[0][row * size..]) + span.load(&arriving[1][row * size..]);
                    let dcell = (dhidden * output.value).mul_add(squashed.slope, span.load(dcells));
                    span.store(dcell * candidate.value * input.slope, dinput);
                    span.store(dcell * span.load(before) * forget.slope, dforget);
                    span.store(dcell * input.value * candidate.slope, dcandidate);
                    span.store(dhidden * squashed.value * output.slope, doutput);
                    span.store(dcell * forget.value, dcells);
                },
            );
        }
    }
);
