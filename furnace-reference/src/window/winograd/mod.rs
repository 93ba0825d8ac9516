//! Convolution with 3 × 3 taps by Winograd's method, which gets 2 × 2 results from 16 multiplications instead of 36.
//!
//! In another basis, a tile's convolution is an elementwise product. Summed over the channels, that is sixteen matrix products.

mod tiles;
mod transforms;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use furnace_core::Result;
use furnace_core::backend::{Conv, ConvPart, RawTensor};

use self::tiles::{Grid, Images, gather_pixels, gather_results, scatter_results};
use self::transforms::{both_ways, from_taps, to_taps};
use crate::matmul::{Epilogue, Panels, TILE_ROWS, Update, lanes_and_width, multiply, multiply_panels, task_count};
use crate::matrix::{Mat, MatMut, blocks};
use crate::operand::Temp;
use crate::parallel;
use crate::simd::{Real, vectorized};
use crate::view::{View, dense_strides};

/// The channels must be whole vectors in every tier. With fewer, the changes of basis would cost more than they save.
const CHANNEL_MULTIPLE: usize = 16;
/// With fewer tiles, changing the kernel's basis would.
const FEWEST_TILES: usize = 48;

/// A convolution from one batch of images to another.
pub(super) struct Winograd {
    batch: usize,
    input: Images,
    output: Images,
    grid: Grid,
    /// Whether it is the transpose of the user's, and so takes the taps in reverse and swaps the channels and the features.
    is_transposed: bool,
}

impl Winograd {
    /// It is `None` where the method does not apply, or would not pay.
    pub(super) fn new(op: &Conv, batch: usize, channels: usize, features: usize) -> Option<Winograd> {
        let window = &op.window;
        let applies = op.groups == 1
            && (window.kernel, window.image[0], window.count[0], window.padding[0]) == ([1, 3, 3], 1, 1, 0)
            && (1..3).all(|dim| window.stride[dim] == 1 && window.dilation[dim] == 1 && window.padding[dim] <= 2)
            && [channels, features].iter().all(|size| size.is_multiple_of(CHANNEL_MULTIPLE));
        if !applies {
            return None;
        }
        let images = |[_, height, width]: [usize; 3], channels| Images { height, width, channels, margin: [0; 2] };
        let (mut input, mut output) = (images(window.image, channels), images(window.count, features));
        let is_transposed = op.solve_for == ConvPart::Image;
        if is_transposed {
            std::mem::swap(&mut input, &mut output);
        }
        input.margin = [1, 2].map(|dim| if is_transposed { 2 - window.padding[dim] } else { window.padding[dim] });
        let grid = [output.height, output.width].map(|size| size.div_ceil(2));
        let winograd = Winograd { batch, input, output, grid, is_transposed };
        let has_little_waste = 3 * grid[0] * grid[1] <= output.height * output.width;
        (has_little_waste && winograd.tiles() >= FEWEST_TILES).then_some(winograd)
    }

    fn tiles(&self) -> usize {
        self.batch * self.grid[0] * self.grid[1]
    }

    /// How many tiles are transformed at once: at least `least`, and otherwise as many as fit in `bytes`.
    fn block_len<T>(&self, least: usize, bytes: usize) -> usize {
        let fitting = bytes / (16 * (self.input.channels + self.output.channels) * size_of::<T>());
        fitting.max(least).next_multiple_of(TILE_ROWS).min(self.tiles())
    }

    /// Computes the output, unless the kernel has extreme values. The input must have none.
    pub(super) fn convolve<T: Real>(
        &self,
        input: &[T],
        kernel: RawTensor,
        out: &mut [T],
        epilogue: Option<Epilogue>,
    ) -> Result<bool> {
        let Some(weights) = self.transformed_kernel::<T>(kernel)? else { return Ok(false) };
        let (channels, features, [down, across]) = (self.input.channels, self.output.channels, self.grid);
        let weights = Panels::packed(&weights, 16 * channels, features);
        let (block_len, lines) = (self.block_len::<T>(24, 144 << 10), self.batch * down);
        // Where a line of tiles begins in the output.
        let start_of =
            |line: usize| (line / down * self.output.height + 2 * (line % down)) * self.output.width * features;
        let tasks = task_count(16, self.tiles(), channels, features);
        let lines_per_task = lines.div_ceil(tasks).min((4 * block_len).div_ceil(across));
        let mut rest = out;
        let parts = blocks(lines, lines_per_task).map(|lines| {
            let out = rest.split_off_mut(..start_of(lines.end) - start_of(lines.start));
            (out.expect("the output holds all lines"), lines)
        });
        let run_part = |(out, lines): (&mut [T], Range<usize>)| {
            let (mut pixels, mut products) = (Planes::new(block_len, channels)?, Planes::new(block_len, features)?);
            let count = lines.len() * across;
            for block in blocks(count, count.div_ceil(count.div_ceil(block_len))) {
                let tiles = lines.start * across + block.start..lines.start * across + block.end;
                gather_pixels((input, self.input, self.grid), tiles.clone(), pixels.all_mut());
                for plane in 0..16 {
                    let weights = weights.block(plane * channels..(plane + 1) * channels, 0..features);
                    multiply_panels(
                        products.one_mut(plane, tiles.len()),
                        pixels.one(plane, tiles.len()),
                        weights,
                        Update::Set,
                    );
                }
                scatter_results(out, start_of(lines.start), self.output, self.grid, tiles, products.all_mut().view());
            }
            epilogue.map_or(Ok(()), |epilogue| epilogue(bytemuck::cast_slice_mut(out)))
        };
        parallel::try_for_each_item(parts, run_part).map(|()| true)
    }

    /// The taps come first, then the channels that are read, then those that are written.
    pub(super) fn kernel_order(&self, ndim: usize) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (2..ndim).chain(if self.is_transposed { [0, 1] } else { [1, 0] })
    }

    /// The sixteen matrices `[channels, features]`, one below another, in panels.
    fn transformed_kernel<T: Real>(&self, kernel: RawTensor) -> Result<Option<Temp<T>>> {
        let view = View::from(kernel);
        let order = self.kernel_order(view.shape.len());
        let taps = view.arranged(view.dtype.accumulator(), &dense_strides(view.shape, order))?;
        let (channels, features, (_, width)) = (self.input.channels, self.output.channels, lanes_and_width(T::zero()));
        if !is_moderate::<T>(taps.get()) {
            return Ok(None);
        }
        let taps = Mat::new(taps.get(), 9 * channels, features);
        let mut panels = Temp::new(16 * channels * features.next_multiple_of(width))?;
        parallel::for_each_chunk(&mut panels, 16 * channels * width, |panel, target| {
            let taps = taps.block(.., panel * width..features.min((panel + 1) * width));
            transform_taps(MatMut::new(target, 16 * channels, width), taps, self.is_transposed);
        });
        Ok(Some(panels))
    }

    /// Computes the kernel's gradient, as `[taps, channels, features]`. The parts of its sums depend on the sizes alone.
    pub(super) fn kernel<T: Real>(&self, image: &[T], features: &[T]) -> Result<Temp<T>> {
        let (size, tiles) = (self.input.channels * self.output.channels, self.tiles());
        // A large kernel has one part, and the threads share each of its blocks instead.
        let parts = if size > 1 << 13 { 1 } else { ((tiles * size) >> 18).clamp(1, 16) };
        let block_len = self.block_len::<T>(if parts == 1 { 192 } else { 48 }, 256 << 10);
        let part_len = tiles.div_ceil(parts).max(block_len);
        let mut sums = Temp::new(tiles.div_ceil(part_len) * 16 * size)?;
        let parts = sums.chunks_mut(16 * size).zip(blocks(tiles, part_len));
        parallel::try_for_each_item(parts, |(sums, part)| self.sum_products(image, features, part, block_len, sums))?;
        let mut taps = Temp::new(9 * size)?;
        add_up_taps(MatMut::new(&mut taps, 9, size), Mat::new(&sums, sums.len() / size, size));
        Ok(taps)
    }

    fn sum_products<T: Real>(
        &self,
        image: &[T],
        features: &[T],
        part: Range<usize>,
        block_len: usize,
        sums: &mut [T],
    ) -> Result<()> {
        const TILES_PER_TASK: usize = 24;
        let (input, output) = (self.input, self.output);
        let (mut pixels, mut results) =
            (Planes::new(block_len, input.channels)?, Planes::new(block_len, output.channels)?);
        for block in blocks(part.len(), part.len().div_ceil(part.len().div_ceil(block_len))) {
            let (first, count) = (part.start + block.start, block.len());
            let rooms = pixels.all_mut().col_blocks(TILES_PER_TASK * input.channels);
            let rooms = rooms.zip(results.all_mut().col_blocks(TILES_PER_TASK * output.channels));
            parallel::for_each_item(rooms.zip(blocks(count, TILES_PER_TASK)), |((pixels, results), tiles)| {
                let tiles = first + tiles.start..first + tiles.end;
                gather_pixels((image, input, self.grid), tiles.clone(), pixels);
                gather_results((features, output, self.grid), tiles, results);
            });
            parallel::for_each_chunk(sums, input.channels * output.channels, |plane, sums| {
                let sums = MatMut::new(sums, input.channels, output.channels);
                multiply(sums, pixels.one(plane, count).t(), results.one(plane, count), Update::Set.after(block.start));
            });
        }
        Ok(())
    }
}

/// Sixteen matrices `[tiles, channels]`.
struct Planes<T> {
    buffer: Temp<T>,
    channels: usize,
    stride: usize,
}

impl<T: Real> Planes<T> {
    fn new(tiles: usize, channels: usize) -> Result<Self> {
        // An odd number of cache lines keeps the planes from competing for the same sets of the cache.
        let line = 64 / size_of::<T>();
        let stride = ((tiles * channels / line) | 1) * line;
        Ok(Planes { buffer: Temp::new(16 * stride)?, channels, stride })
    }

    fn all_mut(&mut self) -> MatMut<'_, T> {
        MatMut::new(&mut self.buffer, 16, self.stride)
    }

    fn one(&self, plane: usize, tiles: usize) -> Mat<'_, T> {
        Mat::new(&self.buffer[plane * self.stride..], tiles, self.channels)
    }

    fn one_mut(&mut self, plane: usize, tiles: usize) -> MatMut<'_, T> {
        MatMut::new(&mut self.buffer[plane * self.stride..], tiles, self.channels)
    }
}

/// Whether no sum or product of such values can overflow. The method would turn an infinity into NaN.
pub(super) fn is_moderate<T: Real>(values: &[T]) -> bool {
    const PER_TASK: usize = 1 << 15;
    vectorized!(
        fn all_below<T: Real>(values: &[T], limit: T) -> bool {
            values.iter().fold(true, |all, value| all & (value.abs() < limit))
        }
    );
    let is_moderate = AtomicBool::new(true);
    parallel::for_each(values.len().div_ceil(PER_TASK), |task| {
        let part = &values[task * PER_TASK..values.len().min((task + 1) * PER_TASK)];
        is_moderate.fetch_and(all_below(part, T::of(1e12)), Relaxed);
    });
    is_moderate.into_inner()
}

vectorized!(
    /// From nine matrices, one below another, to sixteen.
    fn transform_taps<T: Real>(planes: MatMut<T>, taps: Mat<T>, is_reversed: bool)
    where
        V: Vector<Elem = T>,
    {
        let (mut planes, rows) = (planes, taps.rows() / 9);
        for row in 0..rows {
            for col in (0..taps.cols()).step_by(V::LANES) {
                both_ways(
                    from_taps,
                    #[inline(always)]
                    |tap| V::load(&taps.row(if is_reversed { 8 - tap } else { tap } * rows + row)[col..]),
                    #[inline(always)]
                    |plane, value: V| value.store(&mut planes.row(plane * rows + row)[col..]),
                );
            }
        }
    }
);

vectorized!(
    /// `sums` has sixteen rows for each part.
    fn add_up_taps<T: Real>(taps: MatMut<T>, sums: Mat<T>)
    where
        V: Vector<Elem = T>,
    {
        let mut taps = taps;
        for col in (0..sums.cols()).step_by(V::LANES) {
            both_ways(
                to_taps,
                #[inline(always)]
                |plane| {
                    let mut total = V::zero();
                    for row in (plane..sums.rows()).step_by(16) {
                        total += V::load(&sums.row(row)[col..]);
                    }
                    total
                },
                #[inline(always)]
                |tap, value: V| value.store(&mut taps.row(tap)[col..]),
            );
        }
    }
);
