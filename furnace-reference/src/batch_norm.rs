//! Batch normalisation.
//!
//! Both directions are two steps: some sums for each channel, and then an affine map with coefficients for each channel.

use furnace_core::Result;
use furnace_core::backend::{BatchNorm, BatchNormBackward, Call, Outcome, RawTensor};

use crate::layer_norm::is_moderate;
use crate::parallel;
use crate::reduce::{Around, sum_middle};
use crate::simd::{Real, Span, Vector, for_each_span, sum_spans, vectorized};
use crate::view::{Buffer, Scratch, View, Widened, vector_or_number, widened, with_real};

const TASK_ELEMENTS: usize = 16384;

pub(crate) fn forward(op: &BatchNorm, call: &mut Call<'_>) -> Result<Outcome> {
    with_real!(call.tensor(0).dtype(), run_forward(op, call))
}

pub(crate) fn backward(op: &BatchNormBackward, call: &mut Call<'_>) -> Result<Outcome> {
    with_real!(call.tensor(0).dtype(), run_backward(op, call))
}

fn run_forward<T: Real>(op: &BatchNorm, call: &mut Call<'_>) -> Result<Outcome> {
    let x = call.tensor(0);
    let (batch, dtype) = (Batch::of(x), x.dtype().accumulator());
    let weight = vector_or_number(call.input(1), batch.channels, dtype)?;
    let bias = vector_or_number(call.input(2), batch.channels, dtype)?;
    let x = in_memory_order(x)?;
    let [y, mean, variance] = call.outputs();
    let (x, mean, variance) = (x.get::<T>(), mean.into_slice::<T>(), variance.into_slice::<T>());

    let mut scale = Scratch::of::<T>(batch.channels)?;
    let scale = scale.get_mut::<T>();
    // The first pass finds a centre. The second measures from it, which keeps the variance free of cancellation.
    scale.fill(T::zero());
    batch.sums(None, x, scale, [mean, variance])?;
    mean.iter_mut().for_each(|mean| *mean /= batch.count());
    batch.sums(None, x, mean, [scale, variance])?;
    for channel in 0..batch.channels {
        let drift = scale[channel] / batch.count();
        mean[channel] += drift;
        variance[channel] = (variance[channel] / batch.count() - drift * drift).abs();
        scale[channel] = weight.get::<T>()[channel] / (variance[channel] + T::of(op.eps)).sqrt();
    }
    if !variance.iter().all(|&variance| is_moderate(variance + T::of(op.eps))) {
        return Ok(Outcome::Unsupported);
    }
    let mut y = Widened::blank(y)?;
    batch.affine(y.get_mut(), x, [mean, scale, bias.get()], None);
    y.finish();
    Ok(Outcome::Done)
}

fn run_backward<T: Real>(op: &BatchNormBackward, call: &mut Call<'_>) -> Result<Outcome> {
    let x = call.tensor(1);
    let (batch, dtype) = (Batch::of(x), x.dtype().accumulator());
    let (dy, x) = (in_memory_order(call.tensor(0))?, in_memory_order(x)?);
    let weight = vector_or_number(call.input(2), batch.channels, dtype)?;
    let (mean, variance) = (widened(call.tensor(3))?, widened(call.tensor(4))?);
    if !variance.get::<T>().iter().all(|&variance| is_moderate(variance + T::of(op.eps))) {
        return Ok(Outcome::Unsupported);
    }
    let [dx, dweight, dbias] = call.outputs();
    let mut outputs = [Widened::blank(dx)?, Widened::blank(dweight)?, Widened::blank(dbias)?];
    let [dx, dweight, dbias] = outputs.each_mut().map(Widened::get_mut::<T>);
    batch.sums(Some(dy.get()), x.get(), mean.get(), [dbias, dweight])?;

    let mut coefficients = Scratch::of::<T>(3 * batch.channels)?;
    let (gain, rest) = coefficients.get_mut::<T>().split_at_mut(batch.channels);
    let (scale, shift) = rest.split_at_mut(batch.channels);
    for channel in 0..batch.channels {
        let rstd = (variance.get::<T>()[channel] + T::of(op.eps)).sqrt().recip();
        dweight[channel] *= rstd;
        gain[channel] = weight.get::<T>()[channel] * rstd;
        scale[channel] = -gain[channel] * rstd * dweight[channel] / batch.count();
        shift[channel] = -gain[channel] * dbias[channel] / batch.count();
    }
    batch.affine(dx, x.get(), [mean.get(), scale, shift], Some((dy.get(), gain)));
    outputs.into_iter().for_each(Widened::finish);
    Ok(Outcome::Done)
}

fn in_memory_order(tensor: RawTensor<'_>) -> Result<Buffer<'_>> {
    View::from(tensor).arranged(tensor.dtype().accumulator(), tensor.layout().strides())
}

/// Elements in memory order, as `[samples, channels, plane]`. With channels last, each pixel is a sample.
#[derive(Clone, Copy)]
struct Batch {
    samples: usize,
    channels: usize,
    plane: usize,
}

impl Batch {
    fn of(x: RawTensor<'_>) -> Self {
        let Around { outer, len: channels, inner } = Around::dim(x.layout().shape(), 1);
        if x.layout().is_contiguous() && inner > 0 {
            Self { samples: outer, channels, plane: inner }
        } else {
            Self { samples: outer * inner, channels, plane: 1 }
        }
    }

    fn count<T: Real>(self) -> T {
        T::of((self.samples * self.plane) as f64)
    }

    /// For each channel, the sums of `a` and of `a (x - centre)`, where `a` is `dy`, or else `x - centre`.
    fn sums<T: Real>(self, dy: Option<&[T]>, x: &[T], centre: &[T], totals: [&mut [T]; 2]) -> Result<()> {
        // A share is one plane, or one channel of a block of samples.
        let (block, per_task) = match self.plane {
            1 => (TASK_ELEMENTS.div_ceil(self.channels).clamp(8, 256), self.channels),
            plane => (1, TASK_ELEMENTS.div_ceil(plane)),
        };
        let (blocks, task_len) = (self.samples.div_ceil(block), per_task * block * self.plane);
        let mut shares = Scratch::of::<T>(2 * blocks * self.channels)?;
        let (plain, weighted) = shares.get_mut::<T>().split_at_mut(blocks * self.channels);
        let tasks = plain.chunks_mut(per_task).zip(weighted.chunks_mut(per_task)).zip(x.chunks(task_len));
        parallel::for_each_item(tasks.enumerate(), |(task, ((plain, weighted), x))| {
            let dy = dy.map(|dy| &dy[task * task_len..]);
            sum_shares(self, task * per_task, [plain, weighted], dy, x, centre);
        });
        for (shares, total) in [plain, weighted].into_iter().zip(totals) {
            sum_middle(shares, Around { outer: 1, len: blocks, inner: self.channels }, total)?;
        }
        Ok(())
    }

    /// `(x - centre) * scale + shift`, plus `dy * gain` if given.
    fn affine<T: Real>(self, target: &mut [T], x: &[T], coefficients: [&[T]; 3], gradient: Option<(&[T], &[T])>) {
        let per_task = TASK_ELEMENTS.next_multiple_of(if self.plane == 1 { self.channels } else { self.plane });
        parallel::for_each_chunk(target, per_task, |task, target| {
            let at = task * per_task;
            affine_part(
                self,
                at / self.plane,
                target,
                &x[at..],
                coefficients,
                gradient.map(|(dy, gain)| (&dy[at..], gain)),
            );
        });
    }
}

#[inline(always)]
fn terms<V: Vector>(span: Span, dy: Option<&[V::Elem]>, x: &[V::Elem], centre: V) -> [V; 2] {
    let deviation = span.load::<V>(x) - centre;
    let factor = if let Some(dy) = dy { span.load(dy) } else { deviation };
    [factor, factor * deviation]
}

vectorized!(
    fn sum_shares<T: Real>(
        batch: Batch,
        first_plane: usize,
        shares: [&mut [T]; 2],
        dy: Option<&[T]>,
        x: &[T],
        centre: &[T],
    ) where
        V: Vector<Elem = T>,
    {
        let ([plain, weighted], Batch { channels, plane, .. }) = (shares, batch);
        if plane > 1 {
            for (index, x) in x.chunks(plane).enumerate() {
                let (dy, centre) =
                    (dy.map(|dy| &dy[index * plane..]), V::splat(centre[(first_plane + index) % channels]));
                [plain[index], weighted[index]] = sum_spans(
                    plane,
                    #[inline(always)]
                    |span| terms(span, dy, x, centre),
                );
            }
            return;
        }
        for_each_span::<V>(
            channels,
            #[inline(always)]
            |span| {
                let (centre, mut sums) = (span.load::<V>(centre), [V::zero(); 2]);
                for (index, x) in x.chunks(channels).enumerate() {
                    let terms = terms(span, dy.map(|dy| &dy[index * channels..]), x, centre);
                    sums = [sums[0] + terms[0], sums[1] + terms[1]];
                }
                span.store(sums[0], plain);
                span.store(sums[1], weighted);
            },
        );
    }
);

vectorized!(
    fn affine_part<T: Real>(
        batch: Batch,
        first_plane: usize,
        target: &mut [T],
        x: &[T],
        coefficients: [&[T]; 3],
        gradient: Option<(&[T], &[T])>,
    ) where
        V: Vector<Elem = T>,
    {
        let ([centre, scale, shift], Batch { channels, plane, .. }) = (coefficients, batch);
        if plane > 1 {
            for (index, (target, x)) in target.chunks_mut(plane).zip(x.chunks(plane)).enumerate() {
                let channel = (first_plane + index) % channels;
                let (centre, scale, shift) =
                    (V::splat(centre[channel]), V::splat(scale[channel]), V::splat(shift[channel]));
                let gradient = gradient.map(|(dy, gain)| (&dy[index * plane..], gain[channel]));
                for_each_span::<V>(
                    plane,
                    #[inline(always)]
                    |span| {
                        let shift = if let Some((dy, gain)) = gradient {
                            V::splat(gain).mul_add(span.load(dy), shift)
                        } else {
                            shift
                        };
                        span.store((span.load::<V>(x) - centre).mul_add(scale, shift), target);
                    },
                );
            }
            return;
        }
        for (index, (target, x)) in target.chunks_mut(channels).zip(x.chunks(channels)).enumerate() {
            let gradient = gradient.map(|(dy, gain)| (&dy[index * channels..], gain));
            for_each_span::<V>(
                channels,
                #[inline(always)]
                |span| {
                    let shift = span.load::<V>(shift);
                    let shift = if let Some((dy, gain)) = gradient {
                        span.load::<V>(gain).mul_add(span.load(dy), shift)
                    } else {
                        shift
                    };
                    span.store((span.load::<V>(x) - span.load(centre)).mul_add(span.load(scale), shift), target);
                },
            );
        }
    }
);
