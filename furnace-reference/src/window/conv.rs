//! Convolution as matrix products. The windows' contents (patches) are gathered a cache-sized block at a time.

use std::ops::Range;

use furnace_core::Result;
use furnace_core::backend::{Call, Conv, ConvPart, RawTensor};
use smallvec::SmallVec;

use super::runs::{Rows, Slide, add_rows};
use super::winograd::{Winograd, is_moderate};
use super::{channels_last, channels_last_order, depthwise};
use crate::matmul::Epilogue;
use crate::matmul::{Packed, TILE_ROWS, Update, copy, copy_rows, multiply, multiply_panels, task_count};
use crate::matrix::{Mat, MatMut, blocks};
use crate::operand::Temp;
use crate::parallel;
use crate::simd::{Real, vectorized};
use crate::view::{Widened, widened, with_real};

/// The size of a block of patches, which shares the second-level cache with the kernel.
const PATCH_BYTES: usize = 96 << 10;

pub(crate) fn conv(op: &Conv, call: &mut Call) -> Result<()> {
    with_real!(call.tensor(0).dtype(), run(call, op))
}

fn run<T: Real>(call: &mut Call, op: &Conv) -> Result<()> {
    let (first, second) = (call.tensor(0), call.tensor(1));
    let [output] = call.outputs();
    let mut output = Widened::blank(output)?;
    convolve_then::<T>(op, first, second, output.get_mut(), None)?;
    output.finish();
    Ok(())
}

/// Says whether `epilogue` has had all of the result. If not, it has had none.
pub(crate) fn convolve_then<T: Real>(
    op: &Conv,
    first: RawTensor,
    second: RawTensor,
    out: &mut [T],
    epilogue: Option<Epilogue>,
) -> Result<bool> {
    let Some(sizes) = Sizes::of(op, first.layout().shape(), second.layout().shape()) else {
        out.fill(T::zero());
        return Ok(false);
    };
    let first = channels_last(first)?;
    let first = first.get::<T>();
    if let Some(winograd) = sizes.winograd(op).filter(|_| is_moderate(first)) {
        if op.solve_for == ConvPart::Kernel {
            let second = channels_last(second)?;
            if is_moderate::<T>(second.get()) {
                sizes.write_kernel(&winograd.kernel(first, second.get())?, out);
                return Ok(false);
            }
        } else if winograd.convolve(first, second, out, epilogue)? {
            return Ok(epilogue.is_some());
        }
    }
    match op.solve_for {
        ConvPart::Features if sizes.is_depthwise() => depthwise::features(&sizes, first, widened(second)?.get(), out),
        ConvPart::Image if sizes.is_depthwise() => depthwise::image(&sizes, first, widened(second)?.get(), out),
        ConvPart::Features if sizes.has_few_windows() => {
            sizes.features_of_few_windows(first, widened(second)?.get(), out)
        }
        ConvPart::Features => {
            return sizes.features(first, channels_last(second)?.get(), out, epilogue).map(|()| epilogue.is_some());
        }
        ConvPart::Image => sizes.image(first, channels_last(second)?.get(), out),
        _ => sizes.kernel(first, channels_last(second)?.get(), out),
    }?;
    Ok(false)
}

/// The order of dimensions that [`convolve_then`] copies the kernel into, unless it reads it as it is stored.
pub(crate) fn kernel_order(op: &Conv, first: &[usize], kernel: &[usize]) -> Option<Vec<usize>> {
    let sizes = Sizes::of(op, first, kernel).filter(|_| op.solve_for != ConvPart::Kernel)?;
    if let Some(winograd) = sizes.winograd(op) {
        return Some(winograd.kernel_order(kernel.len()).collect());
    }
    let is_as_stored = sizes.is_depthwise() || (op.solve_for == ConvPart::Features && sizes.has_few_windows());
    (!is_as_stored).then(|| channels_last_order(kernel.len()).collect())
}

/// The sizes of a convolution. Its kernel is held as `[groups, features, taps, channels]` unless a method says otherwise.
pub(super) struct Sizes<'a> {
    pub(super) slide: Slide<'a>,
    batch: usize,
    pub(super) groups: usize,
    /// In one group.
    channels: usize,
    /// In one group.
    features: usize,
}

impl Sizes<'_> {
    /// From the shapes of the operands, unless one is empty.
    fn of<'a>(op: &'a Conv, first: &[usize], second: &[usize]) -> Option<Sizes<'a>> {
        let (channels, features) = match op.solve_for {
            ConvPart::Features => (first[1], second[0]),
            ConvPart::Image => (second[1] * op.groups, first[1]),
            _ => (first[1], second[1]),
        };
        let (slide, groups) = (Slide::new(&op.window), op.groups);
        let sizes = Sizes { slide, batch: first[0], groups, channels: channels / groups, features: features / groups };
        (!first.contains(&0) && !second.contains(&0)).then_some(sizes)
    }

    fn winograd(&self, op: &Conv) -> Option<Winograd> {
        Winograd::new(op, self.batch, self.image_width(), self.feature_width())
    }

    fn has_few_windows(&self) -> bool {
        self.all_windows() < self.features && self.slide.taps > 1
    }

    fn is_depthwise(&self) -> bool {
        self.channels == 1 && self.features == 1
    }

    fn all_windows(&self) -> usize {
        self.batch * self.slide.windows
    }

    fn patch_len(&self) -> usize {
        self.slide.taps * self.channels
    }

    fn feature_width(&self) -> usize {
        self.groups * self.features
    }

    fn image_width(&self) -> usize {
        self.groups * self.channels
    }

    fn features_of(&self, group: usize) -> Range<usize> {
        group * self.features..(group + 1) * self.features
    }

    fn task_count(&self) -> usize {
        task_count(self.groups, self.all_windows(), self.patch_len(), self.features)
    }

    pub(super) fn windows_per_task(&self) -> usize {
        self.all_windows().div_ceil(self.task_count())
    }

    pub(super) fn images_per_task(&self) -> usize {
        self.batch.div_ceil(self.task_count())
    }

    /// The number of patches in a block: at least `least`, so that long patches still make efficient products.
    fn block_len<T>(&self, least: usize) -> usize {
        let fitting = PATCH_BYTES / size_of::<T>() / self.patch_len().max(self.features);
        (fitting.clamp(least, 384) / TILE_ROWS * TILE_ROWS).min(self.all_windows())
    }

    /// One group's patches of `windows`, as rows. They are gathered into `buffer` unless the image holds them as they are.
    fn patches<'a, T: Real>(
        &self,
        image: &'a [T],
        group: usize,
        windows: Range<usize>,
        buffer: &'a mut [T],
    ) -> Mat<'a, T> {
        let (channels, width, count) = (self.channels, self.image_width(), windows.len());
        if self.slide.is_pointwise() {
            return Mat::strided(image, windows.start * width + group * channels, [count, channels], [width, 1]);
        }
        gather_patches(self, &image[group * channels..], windows, MatMut::new(buffer, count, self.patch_len()));
        Mat::new(buffer, count, self.patch_len())
    }

    fn pack_groups<T: Real>(&self, kernel: &[T], transposed: bool) -> Result<SmallVec<[Packed<T>; 2]>> {
        let groups = kernel.chunks(self.features * self.patch_len()).take(self.groups);
        let matrices = groups.map(|group| Mat::new(group, self.features, self.patch_len()));
        matrices.map(|matrix| Packed::new(if transposed { matrix.t() } else { matrix })).collect()
    }

    fn features<T: Real>(&self, image: &[T], kernel: &[T], out: &mut [T], epilogue: Option<Epilogue>) -> Result<()> {
        let (kernels, block_len, per_task) =
            (self.pack_groups(kernel, true)?, self.block_len::<T>(48), self.windows_per_task());
        let width = self.feature_width();
        parallel::try_for_each_item(out.chunks_mut(per_task * width).zip((0..).step_by(per_task)), |(out, first)| {
            let mut buffer = Temp::new(block_len * self.patch_len())?;
            for rows in blocks(out.len() / width, block_len) {
                let block = &mut out[rows.start * width..rows.end * width];
                for (group, kernel) in kernels.iter().enumerate() {
                    let patches = self.patches(image, group, first + rows.start..first + rows.end, &mut buffer);
                    let mut block = MatMut::new(block, rows.len(), width);
                    multiply_panels(block.block(.., self.features_of(group)), patches, kernel.panels(), Update::Set);
                }
                epilogue.map_or(Ok(()), |epilogue| epilogue(bytemuck::cast_slice_mut(block)))?;
            }
            Ok(())
        })
    }

    /// Takes the kernel as it is stored, `[groups, features, channels, taps]`, and reorders the smaller patches to match.
    fn features_of_few_windows<T: Real>(&self, image: &[T], kernel: &[T], out: &mut [T]) -> Result<()> {
        let (windows, len, taps) = (self.all_windows(), self.patch_len(), self.slide.taps);
        let mut out = MatMut::new(out, windows, self.feature_width());
        let (mut reordered, per_task) = (Temp::new(windows * len)?, self.block_len::<T>(TILE_ROWS));
        for group in 0..self.groups {
            parallel::try_for_each_item(
                reordered.chunks_mut(per_task * len).zip(blocks(windows, per_task)),
                |(targets, rows)| {
                    let mut buffer = Temp::new(per_task * len)?;
                    let patches = self.patches(image, group, rows, &mut buffer);
                    for (row, target) in targets.chunks_mut(len).enumerate() {
                        copy(
                            MatMut::new(target, self.channels, taps),
                            Mat::new(patches.row(row), taps, self.channels).t(),
                        );
                    }
                    Ok(())
                },
            )?;
            let kernel = Mat::new(kernel, self.feature_width(), len).block(self.features_of(group), ..);
            multiply(
                out.block(.., self.features_of(group)),
                Mat::new(&reordered, windows, len),
                kernel.t(),
                Update::Set,
            );
        }
        Ok(())
    }

    /// Computes the gradient of each patch, and adds it to the pixels that the patch came from.
    fn image<T: Real>(&self, features: &[T], kernel: &[T], out: &mut [T]) -> Result<()> {
        let (kernels, block_len, per_task) =
            (self.pack_groups(kernel, false)?, self.block_len::<T>(48), self.images_per_task());
        let (slide, len, width) = (&self.slide, self.patch_len(), self.image_width());
        let features = Mat::new(features, self.all_windows(), self.feature_width());
        let tasks =
            out.chunks_mut(per_task * slide.pixels * width).zip(blocks(self.all_windows(), per_task * slide.windows));
        parallel::try_for_each_item(tasks, |(images, windows)| {
            let (features, mut patches) = (features.block(windows, ..), Temp::new(block_len * len)?);
            // Blocks start afresh in each run of whole images, so that no sum depends on where the tasks were cut.
            let images_per_run = (block_len / slide.windows).max(1);
            let runs = blocks(features.rows(), images_per_run * slide.windows);
            for (images, run) in images.chunks_mut(images_per_run * slide.pixels * width).zip(runs) {
                images.fill(T::zero());
                for rows in blocks(run.len(), run.len().div_ceil(run.len().div_ceil(block_len))) {
                    for (group, kernel) in kernels.iter().enumerate() {
                        let features =
                            features.block(run.start + rows.start..run.start + rows.end, self.features_of(group));
                        multiply_panels(
                            MatMut::new(&mut patches, rows.len(), len),
                            features,
                            kernel.panels(),
                            Update::Set,
                        );
                        slide.for_each_run(rows.clone(), |run| {
                            let (to, from) = (run.pixel_rows(slide, width), run.window_rows(len));
                            let to = Rows { start: to.start + group * self.channels, ..to };
                            let from = Rows { start: from.start + run.tap * self.channels, ..from };
                            add_rows(images, to, &patches, from, run.inside.len(), self.channels);
                        });
                    }
                }
            }
            Ok(())
        })
    }

    /// Sums over parts of the batch separately, and then adds the parts in order.
    fn kernel<T: Real>(&self, image: &[T], features: &[T], out: &mut [T]) -> Result<()> {
        let (len, block_len, windows) = (self.patch_len(), self.block_len::<T>(144), self.all_windows());
        // The parts must depend on the sizes alone. A large kernel has one, and each of its products is shared instead.
        let parts = if out.len() > 1 << 18 { 1 } else { (windows.saturating_mul(out.len()) >> 20).clamp(1, 16) };
        let part_len = windows.div_ceil(parts).max(block_len);
        let mut sums = Temp::new(windows.div_ceil(part_len) * out.len())?;
        parallel::try_for_each_item(sums.chunks_mut(out.len()).zip(blocks(windows, part_len)), |(sum, part)| {
            if self.is_depthwise() {
                depthwise::kernel(self, image, features, part, sum);
                return Ok(());
            }
            let (mut sum, mut buffer) = (MatMut::new(sum, len, self.feature_width()), Temp::new(block_len * len)?);
            for rows in blocks(part.len(), block_len) {
                let (update, rows) = (Update::Set.after(rows.start), part.start + rows.start..part.start + rows.end);
                for group in 0..self.groups {
                    let features =
                        Mat::new(features, windows, self.feature_width()).block(rows.clone(), self.features_of(group));
                    let patches = self.patches(image, group, rows.clone(), &mut buffer);
                    multiply(sum.block(.., self.features_of(group)), patches.t(), features, update);
                }
            }
            Ok(())
        })?;

        let (total, rest) = sums.split_at_mut(out.len());
        let (to, from) = (Rows { start: 0, step: 0 }, Rows { start: 0, step: out.len() });
        add_rows(total, to, rest, from, rest.len() / out.len(), out.len());
        self.write_kernel(total, out);
        Ok(())
    }

    /// Copies from `[taps, channels, features]` to `[features, channels, taps]`.
    fn write_kernel<T: Real>(&self, total: &[T], out: &mut [T]) {
        let (taps, width) = (self.slide.taps, self.feature_width());
        let mut out = MatMut::new(out, width, self.patch_len());
        for channel in 0..self.channels {
            let source = Mat::strided(total, channel * width, [taps, width], [self.channels * width, 1]);
            copy(out.block(.., channel * taps..(channel + 1) * taps), source.t());
        }
    }
}

vectorized!(
    /// `image` starts at the first channel of a group.
    fn gather_patches<T: Real>(sizes: &Sizes, image: &[T], windows: Range<usize>, patches: MatMut<T>) {
        let (mut patches, channels, width) = (patches, sizes.channels, sizes.image_width());
        sizes.slide.for_each_run(
            windows,
            #[inline(always)]
            |run| {
                let mut tap = patches.block(.., run.tap * channels..(run.tap + 1) * channels);
                let pixels = run.pixel_rows(&sizes.slide, width);
                let source = Mat::strided(image, pixels.start, [run.inside.len(), channels], [pixels.step, 1]);
                copy_rows(&mut tap.block(run.inside.clone(), ..), source);
                if run.inside != run.line {
                    tap.block(run.line.start..run.inside.start, ..).fill(T::zero());
                    tap.block(run.inside.end..run.line.end, ..).fill(T::zero());
                }
            },
        );
    }
);
