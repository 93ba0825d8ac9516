//! Max pooling and window sums, and their transposes.
//!
//! Channels do not mix, so a contiguous image is pooled a few planes at a time, as the channels of a small channels-last one.

use bytemuck::Pod;
use furnace_core::backend::{Call, Layout, Output, RawTensor, SumPool, Window};
use furnace_core::{Error, ErrorKind, Result};

use super::channels_last;
use super::runs::{Slide, add_rows};
use crate::matmul::copy;
use crate::matrix::{Mat, MatMut};
use crate::operand::Temp;
use crate::parallel;
use crate::simd::{Real, vectorized};
use crate::view::{Buffer, Widened, widened, with_real};

/// The planes of a contiguous image that are pooled together.
const PLANES: usize = 16;
/// The elements read and written by a task that is worth handing to another thread.
const TASK_SIZE: usize = 1 << 15;

pub(crate) fn max_pool(window: &Window, call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call, slide: &Slide) -> Result<()> {
        let image = call.tensor(0);
        let [maxima, indices] = call.outputs();
        pool::<T>(image, maxima, indices.into_slice(), &|image, width, maxima, indices| {
            let mut pixels = Temp::new(slide.taps.min(slide.pixels))?;
            find_maxima(slide, image, width, maxima, indices, &mut pixels);
            Ok(())
        })
    }
    // The kernel carries an index in a lane as wide as an `f32`.
    let slide = Slide::new(window);
    if u32::try_from(slide.pixels).is_err() {
        let problem =
            format_args!("a channel of {} elements is past the limit of 2^32; pool it in parts", slide.pixels);
        return Err(Error::new(ErrorKind::Shape, "max_pool", problem));
    }
    with_real!(call.tensor(0).dtype(), run(call, &slide))
}

vectorized!(
    fn find_maxima<T: Real>(
        slide: &Slide,
        image: &[T],
        width: usize,
        maxima: &mut [T],
        indices: &mut [i64],
        pixels: &mut [usize],
    ) where
        V: Vector<Elem = T>,
    {
        let mut outputs = maxima.chunks_exact_mut(width).zip(indices.chunks_exact_mut(width));
        slide.for_each_window(
            pixels,
            #[inline(always)]
            |pixels| {
                let (maxima, indices) = outputs.next().expect("each window has a row");
                for (channel, (maxima, indices)) in
                    (0..).step_by(V::LANES).zip(maxima.chunks_mut(V::LANES).zip(indices.chunks_mut(V::LANES)))
                {
                    let (mut best, mut best_pixel) =
                        (V::of(f64::NEG_INFINITY), V::with_bits(*pixels.first().unwrap_or(&0) as u64));
                    for &pixel in pixels {
                        // Lanes past the last channel read the next pixel's, and are dropped.
                        let value = V::load_or(&image[pixel * width + channel..], T::zero());
                        let wins = !(value.le(best) | best.is_nan());
                        best = V::select(wins, value, best);
                        best_pixel = V::select(wins, V::with_bits(pixel as u64), best_pixel);
                    }
                    let lanes = [best_pixel.to_array()];
                    let index = |lane: usize| match T::IS_DOUBLE {
                        true => bytemuck::cast_slice::<_, i64>(&lanes)[lane],
                        false => i64::from(bytemuck::cast_slice::<_, u32>(&lanes)[lane]),
                    };
                    if maxima.len() == V::LANES {
                        best.store(maxima);
                        indices[..V::LANES].iter_mut().enumerate().for_each(|(lane, slot)| *slot = index(lane));
                    } else {
                        for (lane, (maximum, slot)) in maxima.iter_mut().zip(indices).enumerate() {
                            (*maximum, *slot) = (best.to_array().as_ref()[lane], index(lane));
                        }
                    }
                }
            },
        );
    }
);

pub(crate) fn max_pool_backward(window: &Window, call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call, slide: &Slide) -> Result<()> {
        let (values, indices) = (call.tensor(0), call.tensor(1));
        let [out] = call.outputs();
        // A plane of a contiguous tensor is an image with one channel.
        let width = if is_channels_last(out.layout()) { out.layout().shape()[1] } else { 1 };
        let (values, indices) = (arranged_as(out.layout(), values)?, arranged_as(out.layout(), indices)?);
        let (values, indices, mut out) = (values.get::<T>(), indices.get::<i64>(), Widened::blank(out)?);
        let (image_len, pooled_len) = (slide.pixels * width, slide.windows * width);
        let per_task = TASK_SIZE.div_ceil(image_len + pooled_len);
        parallel::for_each_chunk(out.get_mut::<T>(), per_task * image_len, |task, images| {
            for (index, image) in (task * per_task..).zip(images.chunks_mut(image_len)) {
                image.fill(T::zero());
                let pooled = index * pooled_len..(index + 1) * pooled_len;
                for (values, pixels) in
                    values[pooled.clone()].chunks_exact(width).zip(indices[pooled].chunks_exact(width))
                {
                    for (channel, (&value, &pixel)) in values.iter().zip(pixels).enumerate() {
                        image[pixel as usize * width + channel] += value;
                    }
                }
            }
        });
        out.finish();
        Ok(())
    }
    with_real!(call.tensor(0).dtype(), run(call, &Slide::new(window)))
}

pub(crate) fn sum_pool(op: &SumPool, call: &mut Call) -> Result<()> {
    fn run<T: Real>(call: &mut Call, slide: &Slide, transposed: bool) -> Result<()> {
        let input = call.tensor(0);
        let [out] = call.outputs();
        pool::<T>(input, out, &mut [], &|input, width, out, _| {
            out.fill(T::zero());
            slide.for_each_run(0..slide.windows, |run| {
                let (windows, pixels) = (run.window_rows(width), run.pixel_rows(slide, width));
                let (to, from) = if transposed { (pixels, windows) } else { (windows, pixels) };
                add_rows(out, to, input, from, run.inside.len(), width);
            });
            Ok(())
        })
    }
    with_real!(call.tensor(0).dtype(), run(call, &Slide::new(&op.window), op.transposed))
}

fn is_channels_last(output: &Layout) -> bool {
    !output.is_contiguous() || output.shape()[2..].iter().all(|&size| size == 1)
}

fn arranged_as<'a>(output: &Layout, input: RawTensor<'a>) -> Result<Buffer<'a>> {
    if is_channels_last(output) { channels_last(input) } else { widened(input) }
}

/// Pools one channels-last image of the given width, into values and, if there is room for them, indices.
type Kernel<'a, T> = &'a (dyn Fn(&[T], usize, &mut [T], &mut [i64]) -> Result<()> + Sync);

fn pool<T: Real>(input: RawTensor, output: Output, indices: &mut [i64], kernel: Kernel<T>) -> Result<()> {
    let (shape, channels_last) = (input.layout().shape(), is_channels_last(output.layout()));
    let (input, mut output) = (arranged_as(output.layout(), input)?, Widened::blank(output)?);
    let (input, values) = (input.get::<T>(), output.get_mut::<T>());
    let (planes, in_len) = (shape[0] * shape[1], shape[2..].iter().product::<usize>());
    let (out_len, index_len) = (values.len() / planes, indices.len() / planes);
    let width = if channels_last { shape[1] } else { PLANES };
    let per_task = TASK_SIZE.div_ceil(width * (in_len + out_len)) * width;
    let index_chunks = indices.chunks_mut(per_task * out_len).chain(std::iter::repeat_with(Default::default));
    let tasks = values.chunks_mut(per_task * out_len).zip(index_chunks).enumerate();
    parallel::try_for_each_item(tasks, |(task, (values, indices))| {
        for (first, values) in (0..).step_by(width).zip(values.chunks_mut(width * out_len)) {
            let width = values.len() / out_len;
            let input = &input[(task * per_task + first) * in_len..][..width * in_len];
            let indices = &mut indices[first * index_len..][..width * index_len];
            if channels_last || width == 1 {
                kernel(input, width, values, indices)?;
                continue;
            }
            let mut image = Temp::new(input.len())?;
            let (mut pooled, mut pooled_indices) = (Temp::new(values.len())?, Temp::new(indices.len())?);
            transpose(&mut image, input, width, in_len);
            kernel(&image, width, &mut pooled, &mut pooled_indices)?;
            transpose(values, &pooled, out_len, width);
            transpose(indices, &pooled_indices, index_len, width);
        }
        Ok(())
    })?;
    output.finish();
    Ok(())
}

fn transpose<T: Pod>(target: &mut [T], source: &[T], rows: usize, cols: usize) {
    copy(MatMut::new(target, cols, rows), Mat::new(source, rows, cols).t());
}
