//! Convolution with one channel and one feature in each group. Its products are elementwise, along the channels.

use std::ops::Range;

use furnace_core::Result;

use super::conv::Sizes;
use super::runs::{Rows, Run};
use crate::matmul::{copy, dot};
use crate::matrix::{Mat, MatMut};
use crate::operand::Temp;
use crate::parallel;
use crate::simd::{Real, vectorized};

pub(super) fn features<T: Real>(sizes: &Sizes, image: &[T], kernel: &[T], out: &mut [T]) -> Result<()> {
    let (kernel, width, per_task) = (by_taps(sizes, kernel)?, sizes.groups, sizes.windows_per_task());
    parallel::for_each_chunk(out, per_task * width, |task, out| {
        sizes.slide.for_each_run(task * per_task..task * per_task + out.len() / width, |run| {
            if run.tap == 0 {
                out[run.line.start * width..run.line.end * width].fill(T::zero());
            }
            let factors = [(image, run.pixel_rows(&sizes.slide, width)), (&kernel, tap_row(&run, width))];
            add_products(out, run.window_rows(width), factors, run.inside.len(), width);
        });
    });
    Ok(())
}

pub(super) fn image<T: Real>(sizes: &Sizes, features: &[T], kernel: &[T], out: &mut [T]) -> Result<()> {
    let (kernel, width, per_task, slide) =
        (by_taps(sizes, kernel)?, sizes.groups, sizes.images_per_task(), &sizes.slide);
    parallel::for_each_chunk(out, per_task * slide.pixels * width, |task, images| {
        for (index, image) in (task * per_task..).zip(images.chunks_mut(slide.pixels * width)) {
            let features = &features[index * slide.windows * width..];
            image.fill(T::zero());
            slide.for_each_run(0..slide.windows, |run| {
                let factors = [(features, run.window_rows(width)), (&kernel, tap_row(&run, width))];
                add_products(image, run.pixel_rows(slide, width), factors, run.inside.len(), width);
            });
        }
    });
    Ok(())
}

/// Writes the part of the kernel's gradient that comes from `windows`, as `[taps, channels]`.
pub(super) fn kernel<T: Real>(sizes: &Sizes, image: &[T], features: &[T], windows: Range<usize>, sum: &mut [T]) {
    let (width, features) = (sizes.groups, &features[windows.start * sizes.groups..]);
    sum.fill(T::zero());
    sizes.slide.for_each_run(windows, |run| {
        let factors = [(features, run.window_rows(width)), (image, run.pixel_rows(&sizes.slide, width))];
        add_products(sum, tap_row(&run, width), factors, run.inside.len(), width);
    });
}

/// Turns a kernel `[channels, taps]` into `[taps, channels]`.
fn by_taps<T: Real>(sizes: &Sizes, kernel: &[T]) -> Result<Temp<T>> {
    let (taps, channels) = (sizes.slide.taps, sizes.groups);
    let mut transposed = Temp::new(taps * channels)?;
    copy(MatMut::new(&mut transposed, taps, channels), Mat::new(kernel, channels, taps).t());
    Ok(transposed)
}

/// The kernel's row for this run's tap, repeated for each of its windows.
fn tap_row(run: &Run, width: usize) -> Rows {
    Rows { start: run.tap * width, step: 0 }
}

vectorized!(
    /// Adds the products of `count` pairs of rows, of `len` elements, to the rows of `target`.
    fn add_products<T: Real>(target: &mut [T], to: Rows, factors: [(&[T], Rows); 2], count: usize, len: usize)
    where
        V: Vector<Elem = T>,
    {
        let [(a, a_rows), (b, b_rows)] = factors;
        // A single channel makes the rows single elements, and neighbouring ones can then fill the vectors.
        if len == 1 && count > 0 && a_rows.step == 1 {
            let a = &a[a_rows.get(0, count)];
            if (to.step, b_rows.step) == (1, 0) {
                let weight = b[b_rows.start];
                return target[to.get(0, count)].iter_mut().zip(a).for_each(|(sum, &a)| *sum += a * weight);
            } else if (to.step, b_rows.step) == (0, 1) {
                return target[to.start] += dot::<V>(a, &b[b_rows.get(0, count)]);
            }
        }
        let whole = len / V::LANES * V::LANES;
        for row in 0..if whole > 0 { count } else { 0 } {
            let pairs =
                a[a_rows.get(row, whole)].chunks_exact(V::LANES).zip(b[b_rows.get(row, whole)].chunks_exact(V::LANES));
            for (sum, (a, b)) in target[to.get(row, whole)].chunks_exact_mut(V::LANES).zip(pairs) {
                V::load(a).mul_add(V::load(b), V::load(sum)).store(sum);
            }
        }
        for col in whole..len {
            for row in 0..count {
                let at = |rows: Rows| rows.get(row, len).start + col;
                target[at(to)] += a[at(a_rows)] * b[at(b_rows)];
            }
        }
    }
);
