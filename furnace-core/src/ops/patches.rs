//! Cutting images into patches, adding patches up into images, and the maxima of patches that adapt to the image.

use smallvec::smallvec;

use super::shape::spliced;
use super::window::Spatial;
use crate::args::{IntList, Ints, options};
use crate::backend::Window;
use crate::dispatch::Arg;
use crate::error::ensure;
use crate::layout::Span;
use crate::primitives::view::{View, Write, whole};
use crate::{PoolOptions, Tensor};

options! {
    /// Options of [`Tensor::unfold2d_with`] and [`Tensor::fold2d_with`]. Sizes are one number, or one for each spatial dimension.
    FoldOptions {
        /// The step between patches. The default is 1.
        stride: IntList = smallvec![1], |stride: impl Ints| stride.to_list();
        /// The zeros added on each side. The default is 0.
        padding: IntList = smallvec![0], |padding: impl Ints| padding.to_list();
        /// The step between a patch's elements. The default is 1.
        dilation: IntList = smallvec![1], |dilation: impl Ints| dilation.to_list();
    }
}

impl Spatial {
    #[track_caller]
    fn patches(self, image: [usize; 3], kernel: &[i64], options: &FoldOptions) -> Window {
        let mut window = Window {
            image,
            count: [1; 3],
            kernel: self.each("kernel size", 1, kernel),
            stride: self.each("stride", 1, &options.stride),
            padding: self.each("padding", 0, &options.padding),
            dilation: self.each("dilation", 1, &options.dilation),
        };
        let padding = window.padding;
        self.count(&mut window, padding, false);
        window
    }

    /// The largest element of each window, and its row-major index in its channel.
    #[track_caller]
    fn adaptive_max_pool(self, input: &Tensor, output_size: &[i64]) -> (Tensor, Tensor) {
        let (x, counts) = (self.batched(input), self.each("output size", 0, output_size));
        let (sizes, counts) = (&x.shape()[2..], &counts[3 - self.dims..]);
        ensure!(!sizes.contains(&0), Shape, self.name, "the image {:?} is empty", input.shape());
        if x.is_floating_point() && sizes.iter().zip(counts).all(|(size, &count)| size.is_multiple_of(count)) {
            let kernel: IntList = sizes.iter().zip(counts).map(|(size, count)| (size / count) as i64).collect();
            return self.max_pool(input, &kernel, &PoolOptions::new());
        }
        // With the channels last, each step below works on long rows.
        let mut largest = x.detach().flatten(0, 1).movedim(0, -1).contiguous();
        let mut index = None;
        // The last dimension goes first, so that the first of equal elements in row-major order wins.
        for (dim, (&size, &count)) in sizes.iter().zip(counts).enumerate().rev() {
            let at = x.device().indices(count);
            let start = (&at * size).floor_divide(count.max(1));
            let last = ((at + 1) * size - 1).floor_divide(count.max(1));
            // A short window reads its last element more than once.
            let places = (x.device().indices(size.div_ceil(count.max(1)) + 1).unsqueeze(1) + &start).minimum(last);
            let offset;
            (largest, offset) = largest.take_slices(self.name, dim, &places).max_dim(dim);
            let place = offset + start.with_ones_at(1, self.dims - dim);
            let stride: usize = sizes[dim + 1..].iter().product();
            index = Some(index.map_or(place.clone(), |inner: Tensor| inner.gather(dim, &place) + &place * stride));
        }
        let shape = spliced(x.shape(), 2..x.ndim(), counts);
        let index = index.expect("there is a spatial dimension").movedim(-1, 0).reshaped(&shape);
        let values = x.flatten(2, -1).gather(2, &index.flatten(2, -1)).reshaped(&shape);
        (self.like_input(&values, input), self.like_input(&index, input))
    }
}

impl Window {
    /// The amounts that pad the last two dimensions, times `sign`.
    fn margins(&self, sign: i64) -> [i64; 4] {
        [2, 2, 1, 1].map(|dim| sign * self.padding[dim] as i64)
    }
}

impl Tensor {
    /// Gives the patches of `[batch, channels, height, width]` as the columns of `[batch, channels * kernel elements, patches]`.
    ///
    /// It is `torch.nn.functional.unfold`. The batch dimension may be left out.
    #[track_caller]
    pub fn unfold2d(&self, kernel_size: impl Ints) -> Tensor {
        self.unfold2d_with(kernel_size, FoldOptions::new())
    }

    /// [`unfold2d`](Self::unfold2d) with options.
    #[track_caller]
    pub fn unfold2d_with(&self, kernel_size: impl Ints, options: FoldOptions) -> Tensor {
        let spatial = Spatial { name: "unfold2d", dims: 2 };
        let x = spatial.batched(self);
        let window = spatial.patches(spatial.sizes(&x), &kernel_size.to_list(), &options);
        let rows = x.pad(window.margins(1), 0).unfold(2, window.extent(1), window.stride[1]);
        let patches = rows.unfold(3, window.extent(2), window.stride[2]).undilate(&window.dilation[1..]);
        let shape = [x.size(0), x.size(1) * window.kernel[1] * window.kernel[2], window.count[1] * window.count[2]];
        patches.permute([0, 1, 4, 5, 2, 3]).reshaped(&shape[4 - self.ndim()..])
    }

    /// Adds columns, such as [`unfold2d`](Self::unfold2d) gives, to their places in images of the size `output_size`.
    ///
    /// It is `torch.nn.functional.fold`. The batch dimension may be left out.
    #[track_caller]
    pub fn fold2d(&self, output_size: impl Ints, kernel_size: impl Ints) -> Tensor {
        self.fold2d_with(output_size, kernel_size, FoldOptions::new())
    }

    /// [`fold2d`](Self::fold2d) with options.
    #[track_caller]
    pub fn fold2d_with(&self, output_size: impl Ints, kernel_size: impl Ints, options: FoldOptions) -> Tensor {
        let (name, spatial) = ("fold2d", Spatial { name: "fold2d", dims: 2 });
        let x = self.expect_rank(name, 2..=3, "[batch, channels * kernel elements, patches]").widened();
        let x = x.with_ones_at(0, 3 - self.ndim());
        let window =
            spatial.patches(spatial.each("output size", 1, &output_size.to_list()), &kernel_size.to_list(), &options);
        let (taps, patches) = (window.kernel[1] * window.kernel[2], window.count[1].saturating_mul(window.count[2]));
        ensure!(
            x.size(1) > 0 && x.size(1).is_multiple_of(taps) && x.size(2) == patches,
            Shape,
            name,
            "{:?} does not fit; give it a multiple of the kernel's {taps} elements as rows, and {patches} patches as columns",
            self.shape()
        );
        let (batch, channels) = (x.size(0), x.size(1) / taps);
        let x = x.reshaped(&[batch, channels, taps, window.count[1], window.count[2]]);
        let padded = |dim: usize| window.image[dim] + 2 * window.padding[dim];
        let mut images = x.like().zeros([batch, channels, padded(1), padded(2)]);
        for tap in 0..taps {
            let mut spans = whole(images.shape());
            for (dim, offset) in [(1, tap / window.kernel[2]), (2, tap % window.kernel[2])] {
                spans[dim + 1] =
                    Span { start: offset * window.dilation[dim], len: window.count[dim], step: window.stride[dim] };
            }
            let write = Write { view: View::Slice(spans), shape: images.shape().into(), add: true };
            images = write.apply(Arg::Spare(&mut images), &x.select(2, tap));
        }
        let images = images.pad(window.margins(-1), 0);
        images.reshaped(&images.shape()[3 - self.ndim()..]).cast(self.dtype().or_float())
    }
}

macro_rules! adaptive_max_pools {
    ($($dims:literal: $name:ident $with_indices:ident;)*) => {
        impl Tensor {$(
            /// Gives the largest element of each window, which are chosen so that the result has the spatial sizes `output_size`.
            #[track_caller]
            pub fn $name(&self, output_size: impl Ints) -> Tensor {
                self.$with_indices(output_size).0
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), and each maximum's row-major index in its channel.")]
            #[track_caller]
            pub fn $with_indices(&self, output_size: impl Ints) -> (Tensor, Tensor) {
                Spatial { name: stringify!($name), dims: $dims }.adaptive_max_pool(self, &output_size.to_list())
            }
        )*}
    };
}
adaptive_max_pools! {
    1: adaptive_max_pool1d adaptive_max_pool1d_with_indices;
    2: adaptive_max_pool2d adaptive_max_pool2d_with_indices;
    3: adaptive_max_pool3d adaptive_max_pool3d_with_indices;
}
