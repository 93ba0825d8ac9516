//! Which pixel each tap of each window reads, described in runs so that kernels need no bounds logic of their own.

use std::ops::Range;

use furnace_core::backend::Window;

use crate::simd::{Real, vectorized};

/// A [`Window`], with its sizes multiplied out.
#[derive(Clone, Copy)]
pub(super) struct Slide<'a> {
    window: &'a Window,
    /// The pixels of one image.
    pub(super) pixels: usize,
    /// The windows over one image.
    pub(super) windows: usize,
    pub(super) taps: usize,
    /// The pixels from one window of a run to the next.
    pub(super) step: usize,
}

/// One tap of some windows that are neighbours along the last dimension.
pub(super) struct Run {
    pub(super) tap: usize,
    /// The windows, counted from the first that was asked for.
    pub(super) line: Range<usize>,
    /// Those for which the tap lies in the image. The others meet padding.
    pub(super) inside: Range<usize>,
    /// The pixel that the first of them reads, counted through the batch.
    pub(super) pixel: usize,
}

impl<'a> Slide<'a> {
    pub(super) fn new(window: &'a Window) -> Self {
        let [pixels, windows, taps] = [window.image, window.count, window.kernel].map(|sizes| sizes.iter().product());
        // A run cannot hold two windows that are further apart than the image is wide.
        Slide { window, pixels, windows, taps, step: window.stride[2].min(window.image[2]) }
    }

    /// Whether window `i` is simply pixel `i`.
    pub(super) fn is_pointwise(&self) -> bool {
        let window = self.window;
        self.taps == 1 && window.stride == [1; 3] && window.padding == [0; 3] && window.image == window.count
    }

    /// Where in the image a tap lies along one dimension, unless it is in the padding.
    #[inline(always)]
    fn place(&self, dim: usize, window: usize, tap: usize) -> Option<usize> {
        let Window { image, stride, padding, dilation, .. } = self.window;
        (window * stride[dim] + tap * dilation[dim]).checked_sub(padding[dim]).filter(|&at| at < image[dim])
    }

    /// Visits the windows of one image with a list of their pixels, which is built in `buffer`.
    #[inline(always)]
    pub(super) fn for_each_window(&self, buffer: &mut [usize], mut visit: impl FnMut(&[usize])) {
        let Window { image, count, kernel, stride, padding, dilation, .. } = *self.window;
        let places = |dim: usize, window: usize| (0..kernel[dim]).filter_map(move |tap| self.place(dim, window, tap));
        for line in 0..count[0] * count[1] {
            let (z, y, mut len, mut was_whole) = (line / count[1], line % count[1], 0, false);
            for x in 0..count[2] {
                let whole = x * stride[2] >= padding[2]
                    && x * stride[2] + (kernel[2] - 1) * dilation[2] < padding[2] + image[2];
                if whole && was_whole {
                    buffer[..len].iter_mut().for_each(|pixel| *pixel += stride[2]);
                } else {
                    len = 0;
                    for row in places(0, z).flat_map(|z| places(1, y).map(move |y| z * image[1] + y)) {
                        for x in places(2, x) {
                            buffer[len] = row * image[2] + x;
                            len += 1;
                        }
                    }
                }
                was_whole = whole;
                visit(&buffer[..len]);
            }
        }
    }

    /// Visits `windows`, which are counted through the batch. Each window meets its taps in row-major order.
    #[inline(always)]
    pub(super) fn for_each_run(&self, windows: Range<usize>, mut visit: impl FnMut(Run)) {
        let Window { image, count, kernel, stride, padding, dilation, .. } = *self.window;
        // The number of windows whose first tap lies before `limit`, in the padded image.
        let windows_before = |limit: usize| if stride[2] == 1 { limit } else { limit.div_ceil(stride[2]) };
        let mut next = windows.start;
        while next < windows.end {
            let (line_number, first) = (next / count[2], next % count[2]);
            let (plane, y) = (line_number / count[1], line_number % count[1]);
            let (batch, z) = (plane / count[0], plane % count[0]);
            let last = count[2].min(first + windows.end - next);
            let renumber = |x: usize| next - windows.start + x - first;
            let mut tap = 0;
            for tap_z in 0..kernel[0] {
                for tap_y in 0..kernel[1] {
                    let row = self
                        .place(0, z, tap_z)
                        .zip(self.place(1, y, tap_y))
                        .map(|(z, y)| (batch * image[0] + z) * image[1] + y);
                    for tap_x in 0..kernel[2] {
                        let offset = tap_x * dilation[2];
                        let start = windows_before(padding[2].saturating_sub(offset)).clamp(first, last);
                        let end = windows_before((padding[2] + image[2]).saturating_sub(offset)).clamp(start, last);
                        let (end, pixel) = match row {
                            Some(row) if start < end => (end, row * image[2] + start * stride[2] + offset - padding[2]),
                            _ => (start, 0),
                        };
                        visit(Run {
                            tap,
                            line: renumber(first)..renumber(last),
                            inside: renumber(start)..renumber(end),
                            pixel,
                        });
                        tap += 1;
                    }
                }
            }
            next += last - first;
        }
    }
}

/// Rows of a buffer: where the first starts, and the step to the next.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub(super) start: usize,
    pub(super) step: usize,
}

impl Rows {
    #[inline(always)]
    pub(super) fn get(self, row: usize, len: usize) -> Range<usize> {
        self.start + row * self.step..self.start + row * self.step + len
    }
}

impl Run {
    /// The run's windows, in a matrix of `width` columns.
    pub(super) fn window_rows(&self, width: usize) -> Rows {
        Rows { start: self.inside.start * width, step: width }
    }

    /// The run's pixels, in a matrix of `width` columns.
    pub(super) fn pixel_rows(&self, slide: &Slide, width: usize) -> Rows {
        Rows { start: self.pixel * width, step: slide.step * width }
    }
}

vectorized!(
    /// Adds `count` rows of `len` elements to as many others.
    pub(super) fn add_rows<T: Real>(target: &mut [T], to: Rows, source: &[T], from: Rows, count: usize, len: usize)
    where
        V: Vector<Elem = T>,
    {
        let whole = len / V::LANES * V::LANES;
        for row in 0..if whole > 0 { count } else { 0 } {
            let (target, source) = (&mut target[to.get(row, whole)], &source[from.get(row, whole)]);
            for (target, source) in target.chunks_exact_mut(V::LANES).zip(source.chunks_exact(V::LANES)) {
                (V::load(target) + V::load(source)).store(target);
            }
        }
        for col in whole..len {
            for row in 0..count {
                target[to.get(row, len).start + col] += source[from.get(row, len).start + col];
            }
        }
    }
);
