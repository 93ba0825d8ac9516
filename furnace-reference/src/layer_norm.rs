//! Layer and RMS normalisation, a row at a time.

use furnace_core::Result;
use furnace_core::backend::{Call, LayerNorm, LayerNormBackward, Outcome};

use crate::parallel;
use crate::reduce::{Around, sum_middle};
use crate::simd::{Real, for_each_span, sum_spans, vectorized};
use crate::view::{Scratch, Widened, vector_or_number, widened, with_real};

const TASK_ELEMENTS: usize = 8192;

/// Whether a variance is one that the kernels' squares and powers can take. They leave the others to the definition, which scales.
pub(crate) fn is_moderate<T: Real>(variance: T) -> bool {
    (T::min_positive_value().sqrt()..T::max_value().sqrt()).contains(&variance)
}

pub(crate) fn forward(op: &LayerNorm, call: &mut Call<'_>) -> Result<Outcome> {
    with_real!(call.tensor(0).dtype(), run_forward(op, call))
}

pub(crate) fn backward(op: &LayerNormBackward, call: &mut Call<'_>) -> Result<()> {
    with_real!(call.tensor(0).dtype(), run_backward(op, call))
}

fn run_forward<T: Real>(op: &LayerNorm, call: &mut Call<'_>) -> Result<Outcome> {
    let x = call.tensor(0);
    let (len, dtype) = (x.layout().shape().last().copied().unwrap_or(1), x.dtype().accumulator());
    let (weight, bias) = (vector_or_number(call.input(1), len, dtype)?, vector_or_number(call.input(2), len, dtype)?);
    let x = widened(x)?;
    let [y, mean, rstd] = call.outputs();
    let (mut y, mean, rstd) = (Widened::blank(y)?, mean.into_slice::<T>(), rstd.into_slice::<T>());
    if len == 0 {
        mean.fill(if op.center { T::nan() } else { T::zero() });
        rstd.fill(T::nan());
        return Ok(Outcome::Done);
    }
    let rows = TASK_ELEMENTS.div_ceil(len);
    let tasks = y.get_mut().chunks_mut(rows * len).zip(x.get().chunks(rows * len));
    parallel::for_each_item(tasks.zip(mean.chunks_mut(rows).zip(rstd.chunks_mut(rows))), |((y, x), (mean, rstd))| {
        forward_rows(op, [y, mean, rstd], [x, weight.get(), bias.get()]);
    });
    y.finish();
    // The range is its own reciprocal, or nearly.
    Ok(if rstd.iter().all(|&rstd| is_moderate(rstd * rstd)) { Outcome::Done } else { Outcome::Unsupported })
}

vectorized!(
    fn forward_rows<T: Real>(op: &LayerNorm, outputs: [&mut [T]; 3], inputs: [&[T]; 3])
    where
        V: Vector<Elem = T>,
    {
        let ([y, means, rstds], [x, weight, bias]) = (outputs, inputs);
        let (len, count) = (weight.len(), T::of(weight.len() as f64));
        // Each stage waits for the one before, so it is taken for all rows before the next.
        for (mean, x) in means.iter_mut().zip(x.chunks(len)) {
            let [sum] = if op.center {
                sum_spans(
                    len,
                    #[inline(always)]
                    |span| [span.load::<V>(x)],
                )
            } else {
                [T::zero()]
            };
            *mean = sum / count;
        }
        for ((rstd, &mean), x) in rstds.iter_mut().zip(&*means).zip(x.chunks(len)) {
            let [squares] = sum_spans(
                len,
                #[inline(always)]
                |span| {
                    let deviation = span.load::<V>(x) - V::splat(mean);
                    [deviation * deviation]
                },
            );
            *rstd = (squares / count + T::of(op.eps)).sqrt().recip();
        }
        for (((y, x), &mean), &rstd) in y.chunks_mut(len).zip(x.chunks(len)).zip(&*means).zip(&*rstds) {
            for_each_span::<V>(
                len,
                #[inline(always)]
                |span| {
                    let normal = (span.load::<V>(x) - V::splat(mean)) * V::splat(rstd);
                    span.store(normal.mul_add(span.load(weight), span.load(bias)), y);
                },
            );
        }
    }
);

fn run_backward<T: Real>(op: &LayerNormBackward, call: &mut Call<'_>) -> Result<()> {
    let x = call.tensor(1);
    let (len, dtype) = (x.layout().shape().last().copied().unwrap_or(1), x.dtype().accumulator());
    let (dy, x, weight) = (widened(call.tensor(0))?, widened(x)?, vector_or_number(call.input(2), len, dtype)?);
    let (mean, rstd) = (widened(call.tensor(3))?, widened(call.tensor(4))?);
    let [dx, dweight, dbias] = call.outputs();
    let mut dx = Widened::blank(dx)?;

    // Each task sums its own rows' shares of the parameters' gradients.
    let rows = TASK_ELEMENTS.div_ceil(len).clamp(8, 256);
    let tasks = mean.get::<T>().len().div_ceil(rows);
    let mut shares = Scratch::of::<T>(2 * tasks * len)?;
    let (weight_shares, bias_shares) = shares.get_mut::<T>().split_at_mut(tasks * len);
    let outputs =
        dx.get_mut().chunks_mut(rows * len).zip(weight_shares.chunks_mut(len).zip(bias_shares.chunks_mut(len)));
    parallel::for_each_item(outputs.enumerate(), |(task, (dx, (dweight, dbias)))| {
        let (row, at) = (task * rows, task * rows * len);
        let inputs = [&dy.get()[at..], &x.get()[at..], weight.get(), &mean.get()[row..], &rstd.get()[row..]];
        backward_rows(op.center, [dx, dweight, dbias], inputs);
    });
    for (shares, output) in [(weight_shares, dweight), (bias_shares, dbias)] {
        let mut output = Widened::blank(output)?;
        sum_middle(shares, Around { outer: 1, len: tasks, inner: len }, output.get_mut())?;
        output.finish();
    }
    dx.finish();
    Ok(())
}

vectorized!(
    fn backward_rows<T: Real>(center: bool, outputs: [&mut [T]; 3], inputs: [&[T]; 5])
    where
        V: Vector<Elem = T>,
    {
        let ([dx, dweight, dbias], [dy, x, weight, means, rstds]) = (outputs, inputs);
        let (len, count) = (weight.len(), T::of(weight.len() as f64));
        dweight.fill(T::zero());
        dbias.fill(T::zero());
        for (row, ((dx, dy), x)) in dx.chunks_mut(len).zip(dy.chunks(len)).zip(x.chunks(len)).enumerate() {
            let (mean, rstd) = (V::splat(means[row]), V::splat(rstds[row]));
            let [sum, aligned] = sum_spans(
                len,
                #[inline(always)]
                |span| {
                    let (dy, normal) = (span.load::<V>(dy), (span.load::<V>(x) - mean) * rstd);
                    span.store(dy.mul_add(normal, span.load(dweight)), dweight);
                    span.store(dy + span.load(dbias), dbias);
                    let dnormal = dy * span.load(weight);
                    [dnormal, dnormal * normal]
                },
            );
            // Normalising removes a shift and a scaling, so the gradient loses its parts in those directions.
            let (shift, scaling) = (V::splat(if center { sum / count } else { T::zero() }), V::splat(aligned / count));
            for_each_span::<V>(
                len,
                #[inline(always)]
                |span| {
                    let (dnormal, normal) = (span.load::<V>(dy) * span.load(weight), (span.load::<V>(x) - mean) * rstd);
                    span.store((dnormal - normal.mul_add(scaling, shift)) * rstd, dx);
                },
            );
        }
    }
);
