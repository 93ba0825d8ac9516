//! Softmax, its logarithm, and their gradients.

use furnace_core::Result;
use furnace_core::backend::{Call, Softmax, SoftmaxBackward};

use crate::math::{exp, log1p};
use crate::parallel;
use crate::reduce::Around;
use crate::simd::{Mask, Real, Vector, for_each_span, sum_spans, vectorized};
use crate::view::{Dims, Scratch, View, dense_strides, with_real};

pub(crate) fn forward(op: &Softmax, call: &mut Call<'_>) -> Result<()> {
    fn run<T: Real>(op: &Softmax, call: &mut Call<'_>) -> Result<()> {
        along(op.dim, call, &|y, [x, _], len, inner| match inner {
            1 => forward_rows::<T>(y, x, len, op.log),
            _ => forward_columns::<T>(y, x, len, inner, op.log),
        })
    }
    with_real!(call.tensor(0).dtype(), run(op, call))
}

pub(crate) fn backward(op: &SoftmaxBackward, call: &mut Call<'_>) -> Result<()> {
    fn run<T: Real>(op: &SoftmaxBackward, call: &mut Call<'_>) -> Result<()> {
        along(op.dim, call, &|dx, [dy, y], len, inner| match inner {
            1 => backward_rows::<T>(dx, dy, y, len, op.log),
            _ => backward_columns::<T>(dx, dy, y, len, inner, op.log),
        })
    }
    with_real!(call.tensor(0).dtype(), run(op, call))
}

/// Takes some `[len, inner]` slabs of the output, the inputs from the same place on, `len` and `inner`.
type Kernel<'a, T> = &'a (dyn Fn(&mut [T], [&[T]; 2], usize, usize) + Sync);

/// Runs a kernel on one or two inputs. `dim` is moved innermost, unless it is short and what follows it fills vectors.
fn along<T: Real>(dim: usize, call: &mut Call<'_>, kernel: Kernel<'_, T>) -> Result<()> {
    let View { dtype, shape, .. } = call.tensor(0).into();
    let (wide, Around { len, mut inner, .. }) = (dtype.accumulator(), Around::dim(shape, dim));
    let mut order: Dims = (0..shape.len()).collect();
    if inner > 1 && (len > 32 || inner < 8) {
        order[dim..].rotate_left(1);
        inner = 1;
    }
    let strides = dense_strides(shape, order.into_iter());
    let arranged = |position| View::from(call.tensor(position)).arranged(wide, &strides);
    let (first, second) = (arranged(0)?, if call.input_count() == 2 { Some(arranged(1)?) } else { None });
    let inputs = [first.get::<T>(), second.as_ref().unwrap_or(&first).get()];

    let per_task = 4096usize.next_multiple_of(len * inner);
    let run = |target: &mut [T]| {
        parallel::for_each_chunk(target, per_task, |task, slabs| {
            kernel(slabs, inputs.map(|input| &input[task * per_task..]), len, inner);
        });
    };
    let [output] = call.outputs();
    let layout = output.layout();
    if wide == dtype && layout.strides() == &strides[..] {
        run(output.into_slice());
        return Ok(());
    }
    let mut result = Scratch::of::<T>(layout.numel())?;
    run(result.get_mut());
    View { dtype: wide, bytes: result.get(), shape, strides: &strides }.write(
        output.into_slice(),
        dtype,
        layout.strides(),
    )
}

/// The weight of a score less the largest, as two terms: the weight unless it is the largest's, and 1 if it is.
///
/// The logarithm of their total is accurate only if that 1 is never added to a tiny rest.
#[inline(always)]
fn rest_and_peak<V: Vector>(shifted: V) -> [V; 2] {
    let is_peak = shifted.eq(V::zero());
    [V::select(is_peak, V::zero(), exp(shifted)), V::select(is_peak, V::of(1.0), V::zero())]
}

/// The output above which a class is so likely that the usual formula for its gradient cancels. Since the gradients add up to
/// 0, it then gets minus the sum of the others'.
fn confident_above<T: Real>(log: bool) -> T {
    T::of(if log { 0.75f64.ln() } else { 0.75 })
}

vectorized!(
    fn forward_rows<T: Real>(y: &mut [T], x: &[T], len: usize, log: bool)
    where
        V: Vector<Elem = T>,
    {
        // Each stage waits for the one before. Taking it for several short rows at once keeps the processor busy.
        let group = if len < 256 { V::LANES } else { 1 };
        for (y, x) in y.chunks_mut(group * len).zip(x.chunks(group * len)) {
            let (mut peaks, mut sums) = (V::zero().to_array(), V::of(1.0).to_array());
            for (peak, x) in peaks.as_mut().iter_mut().zip(x.chunks(len)) {
                // A NaN may be missed here, but it reaches the sum.
                let mut largest = V::of(f64::NEG_INFINITY);
                for_each_span::<V>(
                    len,
                    #[inline(always)]
                    |span| largest = largest.max(span.load_or(x, T::neg_infinity())),
                );
                *peak = largest.largest();
            }
            for (((sum, &peak), y), x) in
                sums.as_mut().iter_mut().zip(peaks.as_ref()).zip(y.chunks_mut(len)).zip(x.chunks(len))
            {
                if log {
                    let [rest, peaks] = sum_spans(
                        len,
                        #[inline(always)]
                        |span| rest_and_peak(span.load_or::<V>(x, peak) - V::splat(peak)),
                    );
                    *sum = rest + (peaks - T::one());
                } else {
                    [*sum] = sum_spans(
                        len,
                        #[inline(always)]
                        |span| {
                            let weight = exp(span.load_or::<V>(x, peak) - V::splat(peak));
                            span.store(weight, y);
                            [weight]
                        },
                    );
                }
            }
            let totals = if log { log1p(V::from_array(sums)) } else { V::of(1.0) / V::from_array(sums) }.to_array();
            for (((&total, &peak), y), x) in
                totals.as_ref().iter().zip(peaks.as_ref()).zip(y.chunks_mut(len)).zip(x.chunks(len))
            {
                let (total, peak) = (V::splat(total), V::splat(peak));
                if log {
                    for_each_span::<V>(
                        len,
                        #[inline(always)]
                        |span| span.store(span.load::<V>(x) - peak - total, y),
                    );
                } else {
                    for_each_span::<V>(
                        len,
                        #[inline(always)]
                        |span| span.store(span.load::<V>(y) * total, y),
                    );
                }
            }
        }
    }
);

vectorized!(
    fn backward_rows<T: Real>(dx: &mut [T], dy: &[T], y: &[T], len: usize, log: bool)
    where
        V: Vector<Elem = T>,
    {
        let confident = confident_above::<T>(log);
        for ((dx, dy), y) in dx.chunks_mut(len).zip(dy.chunks(len)).zip(y.chunks(len)) {
            let mut largest = V::splat(confident);
            if log {
                let [sum] = sum_spans(
                    len,
                    #[inline(always)]
                    |span| [span.load::<V>(dy)],
                );
                for_each_span::<V>(
                    len,
                    #[inline(always)]
                    |span| {
                        let y = span.load_or::<V>(y, confident);
                        largest = y.max(largest);
                        span.store(exp(y).mul_add(V::splat(-sum), span.load(dy)), dx);
                    },
                );
            } else {
                let [sum] = sum_spans(
                    len,
                    #[inline(always)]
                    |span| [span.load::<V>(dy) * span.load(y)],
                );
                for_each_span::<V>(
                    len,
                    #[inline(always)]
                    |span| {
                        let y = span.load::<V>(y);
                        largest = y.max(largest);
                        span.store(y * (span.load::<V>(dy) - V::splat(sum)), dx);
                    },
                );
            }
            if largest.gt(V::splat(confident)).any() {
                let [others] = sum_spans(
                    len,
                    #[inline(always)]
                    |span| [V::select(span.load::<V>(y).gt(V::splat(confident)), V::zero(), span.load(dx))],
                );
                for_each_span::<V>(
                    len,
                    #[inline(always)]
                    |span| {
                        let is_confident = span.load::<V>(y).gt(V::splat(confident));
                        span.store(V::select(is_confident, V::splat(-others), span.load(dx)), dx);
                    },
                );
            }
        }
    }
);

vectorized!(
    fn forward_columns<T: Real>(y: &mut [T], x: &[T], len: usize, inner: usize, log: bool)
    where
        V: Vector<Elem = T>,
    {
        for (y, x) in y.chunks_mut(len * inner).zip(x.chunks(len * inner)) {
            for_each_span::<V>(
                inner,
                #[inline(always)]
                |span| {
                    let (mut peak, mut rest, mut more_peaks) = (V::of(f64::NEG_INFINITY), V::zero(), V::of(-1.0));
                    for row in 0..len {
                        peak = peak.max(span.load(&x[row * inner..]));
                    }
                    for row in 0..len {
                        let shifted = span.load::<V>(&x[row * inner..]) - peak;
                        let [weight, is_peak] = rest_and_peak(shifted);
                        span.store(if log { shifted } else { weight + is_peak }, &mut y[row * inner..]);
                        rest += weight;
                        more_peaks += is_peak;
                    }
                    rest += more_peaks;
                    let total = if log { log1p(rest) } else { V::of(1.0) / (V::of(1.0) + rest) };
                    for row in 0..len {
                        let value = span.load::<V>(&y[row * inner..]);
                        span.store(if log { value - total } else { value * total }, &mut y[row * inner..]);
                    }
                },
            );
        }
    }
);

vectorized!(
    fn backward_columns<T: Real>(dx: &mut [T], dy: &[T], y: &[T], len: usize, inner: usize, log: bool)
    where
        V: Vector<Elem = T>,
    {
        for ((dx, dy), y) in dx.chunks_mut(len * inner).zip(dy.chunks(len * inner)).zip(y.chunks(len * inner)) {
            for_each_span::<V>(
                inner,
                #[inline(always)]
                |span| {
                    let mut sum = V::zero();
                    for row in 0..len {
                        let dy = span.load::<V>(&dy[row * inner..]);
                        sum += if log { dy } else { dy * span.load(&y[row * inner..]) };
                    }
                    let (confident, mut others) = (V::splat(confident_above(log)), V::zero());
                    for row in 0..len {
                        let (dy, y) = (span.load::<V>(&dy[row * inner..]), span.load::<V>(&y[row * inner..]));
                        let gradient = if log { exp(y).mul_add(-sum, dy) } else { y * (dy - sum) };
                        others += V::select(y.gt(confident), V::zero(), gradient);
                        span.store(gradient, &mut dx[row * inner..]);
                    }
                    for row in 0..len {
                        let is_confident = span.load::<V>(&y[row * inner..]).gt(confident);
                        let gradient = V::select(is_confident, -others, span.load(&dx[row * inner..]));
                        span.store(gradient, &mut dx[row * inner..]);
                    }
                },
            );
        }
    }
);
