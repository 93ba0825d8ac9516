//! Sampling images at arbitrary points.

use super::interpolate::{KEYS_SHARP, keys_far, keys_near};
use super::shape::spliced;
use crate::args::{Ints, options, sizes};
use crate::error::ensure;
use crate::{DType, Tensor, stack, where_};

/// How [`Tensor::grid_sample_with`] reads between the pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SampleMode {
    /// Linearly along each dimension: PyTorch's `bilinear`.
    #[default]
    Linear,
    /// The nearest pixel.
    Nearest,
    /// By cubics through four pixels along each dimension: PyTorch's `bicubic`.
    Cubic,
}

/// What [`Tensor::grid_sample_with`] finds outside the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SamplePadding {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest pixel of the border.
    Border,
    /// The image, mirrored at its edges.
    Reflection,
}

options! {
    /// Options of [`Tensor::grid_sample_with`].
    GridSampleOptions {
        /// How to read between the pixels. The default is [`SampleMode::Linear`].
        mode: SampleMode = SampleMode::Linear, |mode: SampleMode| mode;
        /// What lies outside the image. The default is [`SamplePadding::Zeros`].
        padding_mode: SamplePadding = SamplePadding::Zeros, |padding: SamplePadding| padding;
        /// Whether -1 and 1 are the centres of the corner pixels, instead of their outer edges. The default is `false`.
        align_corners: bool = false, |align: bool| align;
    }
}

/// The pixels that each point reads, as tensors `[batch, taps, points]`.
struct Taps {
    /// It is 0 for a pixel outside the image.
    index: Tensor,
    weight: Tensor,
    is_inside: Tensor,
}

impl Taps {
    /// The taps along a dimension of this size, for coordinates `[batch, points]`.
    #[track_caller]
    fn along(coordinate: &Tensor, size: usize, options: &GridSampleOptions) -> Taps {
        let last = size as f64 - 1.0;
        let extent = if options.align_corners { last } else { size as f64 };
        let padded = |place: Tensor| match options.padding_mode {
            SamplePadding::Zeros => place,
            SamplePadding::Reflection if size > 1 => {
                let edge = (last - extent) / 2.0;
                (edge + extent - ((place - edge).remainder(2.0 * extent) - extent).abs()).clamp(0.0, last)
            }
            _ => place.clamp(0.0, last),
        };
        let place = (coordinate * extent + last) * 0.5;
        let (pixels, weight) = match options.mode {
            SampleMode::Nearest => (padded(place).round().unsqueeze(1), coordinate.ones_like().unsqueeze(1)),
            SampleMode::Linear => {
                let place = padded(place);
                let before = place.floor();
                let share = place - &before;
                (stack([&before, &(&before + 1)], 1), stack([1 - &share, share], 1))
            }
            SampleMode::Cubic => {
                let before = place.floor();
                let share = place - &before;
                let (near, far) = (|t: Tensor| keys_near(t, KEYS_SHARP), |t: Tensor| keys_far(t, KEYS_SHARP));
                let weights = [far(&share + 1), near(share.clone()), near(1 - &share), far(2 - &share)];
                (padded(before.unsqueeze(1) + before.like().arange(-1, 3, 1).unsqueeze(1)), stack(weights, 1))
            }
        };
        let is_inside = pixels.ge(0) & pixels.le(last);
        Taps { index: where_(&is_inside, pixels.detach(), 0).cast(DType::I64), weight, is_inside }
    }

    /// Every pair of one of these taps and one of the next dimension, which has this size.
    #[track_caller]
    fn crossed(self, inner: Taps, size: usize) -> Taps {
        Taps {
            index: ((self.index * size).unsqueeze(2) + inner.index.unsqueeze(1)).flatten(1, 2),
            weight: (self.weight.unsqueeze(2) * inner.weight.unsqueeze(1)).flatten(1, 2),
            is_inside: (self.is_inside.unsqueeze(2) & inner.is_inside.unsqueeze(1)).flatten(1, 2),
        }
    }
}

impl Tensor {
    /// Reads images `[batch, channels, height, width]` at the points of a grid `[batch, rows, columns, 2]`, and volumes likewise.
    ///
    /// A point is `(x, y)` or `(x, y, z)`, where `x` runs along the last dimension, from -1 to 1.
    ///
    /// ```
    /// use furnace::tensor;
    ///
    /// let image = tensor([[[[1.0, 2.0], [3.0, 4.0]]]]);
    /// assert_eq!(image.grid_sample(&tensor([[[[0.0, 0.0], [0.5, -0.5]]]])), tensor([[[[2.5, 2.0]]]]));
    /// ```
    #[track_caller]
    pub fn grid_sample(&self, grid: &Tensor) -> Tensor {
        self.grid_sample_with(grid, GridSampleOptions::new())
    }

    /// [`grid_sample`](Self::grid_sample) with options.
    #[track_caller]
    pub fn grid_sample_with(&self, grid: &Tensor, options: GridSampleOptions) -> Tensor {
        let (name, theirs) = ("grid_sample", grid.shape());
        let ours = self.expect_rank(name, 4..=5, "[batch, channels, ..] with two or three more dimensions").shape();
        let (batch, channels, image, dims) = (ours[0], ours[1], &ours[2..], ours.len() - 2);
        let fits = theirs.len() == ours.len() && theirs[0] == batch && theirs[dims + 1] == dims;
        ensure!(
            fits,
            Shape,
            name,
            "the grid {theirs:?} does not fit {ours:?}; give it the shape [{batch}, .., {dims}]"
        );
        ensure!(!image.contains(&0), Shape, name, "the image {ours:?} is empty");
        let dtype = self.dtype().promote(grid.dtype()).or_float();
        let points = grid.cast(dtype.accumulator()).flatten(1, dims);

        let along = |dim: usize| Taps::along(&points.select(2, dims - 1 - dim), image[dim], &options);
        let mut taps = along(0);
        for (dim, &size) in image.iter().enumerate().skip(1) {
            taps = taps.crossed(along(dim), size);
        }
        // A tap outside reads a pixel of zeros that is added for it. A weight of 0 would let a NaN through.
        let pixels = self.cast(dtype.accumulator()).flatten(2, -1).pad([0, 1], 0);
        let index = where_(&taps.is_inside, taps.index, pixels.size(2) - 1);
        let mut sum = None;
        for (index, weight) in index.split(1, 1).iter().zip(taps.weight.split(1, 1)) {
            let term = pixels.gather(2, &index.broadcast(&[batch, channels, points.size(1)])) * weight;
            sum = Some(match sum {
                Some(sum) => term + sum,
                None => term,
            });
        }
        let sum: Tensor = sum.expect("there is a tap");
        sum.reshaped(&spliced(ours, 2..ours.len(), &theirs[1..=dims])).cast(dtype)
    }

    /// Makes the grid for [`grid_sample`](Self::grid_sample) from affine maps `[batch, 2, 3]`, or `[batch, 3, 4]` for volumes.
    ///
    /// `size` is the shape `[batch, channels, ..]` that the sampled images are to have.
    #[track_caller]
    pub fn affine_grid(&self, size: impl Ints, align_corners: bool) -> Tensor {
        let (name, size) = ("affine_grid", sizes("affine_grid", size));
        ensure!(matches!(size.len(), 4 | 5), Shape, name, "needs the shape of images or volumes, but got {size:?}");
        let (batch, dims) = (size[0], size.len() - 2);
        self.expect_float(name).expect_shape(name, "tensor of maps", &[batch, dims, dims + 1]).in_wide_floats(|maps| {
            let column = |number: usize| maps.select(2, number).with_ones_at(1, dims);
            let mut grid = column(dims);
            for (dim, &count) in size[2..].iter().enumerate() {
                let reach = if align_corners && count > 1 { 1.0 } else { 1.0 - 1.0 / count.max(1) as f64 };
                let centres = maps.like().linspace(-reach, reach, count).with_ones_at(1, dims - dim);
                grid = &grid + centres * column(dims - 1 - dim);
            }
            grid
        })
    }
}
