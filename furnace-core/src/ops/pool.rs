//! Pooling.

use smallvec::smallvec;

use super::shape::spliced;
use super::window::{LIMIT, Spatial};
use crate::args::{Int, IntList, Ints, options};
use crate::backend::{Gather, Matmul, MaxPool, SumPool, Window};
use crate::dispatch::{Arg, apply, apply_one, is_tracing, unpack};
use crate::error::ensure;
use crate::primitives::index::Put;
use crate::{DType, Tensor};

/// Up to this many windows along a dimension, a product with a matrix of weights does not waste much work on its zeros.
const FEW_WINDOWS: usize = 32;

options! {
    /// Options of pooling. Sizes are one number, or one for each spatial dimension.
    PoolOptions {
        /// The step between windows. The default is the kernel size.
        stride: Option<IntList> = None, |stride: impl Ints| Some(stride.to_list());
        /// The padding on each side, at most half the kernel size. The default is 0.
        padding: IntList = smallvec![0], |padding: impl Ints| padding.to_list();
        /// For maxima, the step between a window's elements. The default is 1.
        dilation: IntList = smallvec![1], |dilation: impl Ints| dilation.to_list();
        /// Whether a last window that only partly fits is kept. The default is `false`.
        ceil_mode: bool = false, |ceil: bool| ceil;
        /// For averages, whether padding counts in the divisor. The default is `true`.
        count_include_pad: bool = true, |include: bool| include;
        /// For averages, a divisor to use instead of the window's size.
        divisor_override: Option<i64> = None, |divisor: impl Int| Some(divisor.to_i64());
    }
}

impl Spatial {
    #[track_caller]
    fn pool_window(self, x: &Tensor, kernel: &[i64], options: &PoolOptions) -> Window {
        let (stride, kernel) =
            (self.each("stride", 1, options.stride.as_deref().unwrap_or(kernel)), self.each("kernel size", 1, kernel));
        let (padding, dilation) =
            (self.each("padding", 0, &options.padding), self.each("dilation", 1, &options.dilation));
        ensure!(
            (0..3).all(|dim| padding[dim] <= kernel[dim] / 2),
            Value,
            self.name,
            "the padding must be at most half the kernel size"
        );
        let taps = kernel.iter().fold(1, |taps: usize, &size| taps.saturating_mul(size));
        ensure!(taps <= LIMIT, Value, self.name, "the kernel has more than {LIMIT} elements");
        let mut window = Window { image: self.sizes(x), count: [1; 3], kernel, stride, padding, dilation };
        self.count(&mut window, padding, options.ceil_mode);
        window
    }

    #[track_caller]
    pub(super) fn max_pool(self, input: &Tensor, kernel: &[i64], options: &PoolOptions) -> (Tensor, Tensor) {
        let x = self.batched(input);
        if x.dtype() == DType::I64 {
            let exact = x.ge(-(1i64 << 53)) & x.le(1i64 << 53);
            exact.expect_all(self.name, "integers are pooled as `f64`, so they must lie within ±2⁵³");
        }
        let wide = if x.is_floating_point() { x } else { x.cast(DType::F64) };
        let [values, indices] =
            unpack(apply(&MaxPool { window: self.pool_window(&wide, kernel, options) }, &mut [Arg::Kept(&wide)]));
        (self.like_input(&values.cast(input.dtype()), input), self.like_input(&indices, input))
    }

    #[track_caller]
    fn avg_pool(self, input: &Tensor, kernel: &[i64], options: &PoolOptions) -> Tensor {
        let x = self.batched(input).widened();
        let window = self.pool_window(&x, kernel, options);
        ensure!(window.dilation == [1; 3], Value, self.name, "an average has no dilation");
        ensure!(options.divisor_override != Some(0), Value, self.name, "the divisor must not be 0");
        // How many places of window `at` count, along one dimension.
        let places = |dim: usize, at: usize| {
            let (start, padding, image) = (at * window.stride[dim], window.padding[dim], window.image[dim]);
            let (low, high) =
                if options.count_include_pad { (0, image + 2 * padding) } else { (padding, image + padding) };
            (start + window.kernel[dim]).min(high) - start.max(low)
        };
        let whole =
            (0..3).all(|dim| [0, window.count[dim] - 1].iter().all(|&at| places(dim, at) == window.kernel[dim]));
        let divisor = match options.divisor_override {
            Some(divisor) => Tensor::number(divisor),
            None if whole => Tensor::number(window.kernel.iter().map(|&size| size as f64).product::<f64>()),
            None => x.like().from_fn(&window.count[3 - self.dims..], |index| {
                index.iter().zip(3 - self.dims..).map(|(&at, dim)| places(dim, at) as f64).product::<f64>()
            }),
        };
        let means = apply_one(&SumPool { window, transposed: false }, [&x]) / divisor;
        self.like_input(&means.cast(input.dtype().or_float()), input)
    }

    #[track_caller]
    fn max_unpool(self, input: &Tensor, indices: &Tensor, output_size: &[i64]) -> Tensor {
        let (x, sizes) = (self.batched(input), self.each("output size", 1, output_size));
        let indices =
            self.batched(&indices.expect_shape(self.name, "tensor of indices", input.shape()).as_indices(self.name));
        let shape = spliced(x.shape(), 2..x.ndim(), &sizes[3 - self.dims..]);
        crate::backend::Layout::check_shape(&shape);
        let put = Put { scatter: Gather::new(self.name, 2).scatter(false), shape };
        self.like_input(&apply_one(&put, [&Tensor::number(0), &indices.flatten(2, -1), &x.flatten(2, -1)]), input)
    }

    #[track_caller]
    fn adaptive_avg_pool(self, input: &Tensor, output_size: &[i64]) -> Tensor {
        let (mut x, counts) = (self.batched(input).widened(), self.each("output size", 0, output_size));
        let (sizes, counts) = (&input.shape()[input.ndim() - self.dims..], &counts[3 - self.dims..]);
        ensure!(!sizes.contains(&0), Shape, self.name, "the image {:?} is empty", input.shape());
        if counts.iter().all(|&count| count == 1) {
            return input.mean_keepdim((input.ndim() - self.dims..input.ndim()).collect::<Vec<_>>());
        } else if sizes.iter().zip(counts).all(|(size, &count)| size.is_multiple_of(count)) {
            let kernel: IntList = sizes.iter().zip(counts).map(|(size, count)| (size / count) as i64).collect();
            return self.avg_pool(input, &kernel, &PoolOptions::new());
        }
        // A matrix of weights is fastest. But its zeros would spread a NaN or an infinity, also in a derivative.
        let is_finite = x.is_plain() && !is_tracing() && x.sum().is_seen_to(f64::is_finite);
        for (dim, (&size, &count)) in (2..).zip(sizes.iter().zip(counts)) {
            let window = |at: usize| at * size / count..((at + 1) * size).div_ceil(count);
            if is_finite && count <= FEW_WINDOWS && 8 * count * size <= x.numel() {
                let weight = |at: &[usize]| f64::from(window(at[0]).contains(&at[1])) / window(at[0]).len() as f64;
                let weights = x.like().from_fn([count, size], weight);
                let product = |a: &Tensor, b: &Tensor| Matmul { tf32: false }.broadcasting(a, b);
                x = match dim + 1 == x.ndim() {
                    true => product(&x, &weights.t()),
                    false => product(&weights, &x.transpose(dim, -2)).transpose(dim, -2),
                };
                continue;
            }
            // Windows differ in length, so each is read at the greatest length and its excess is masked.
            let (longest, device) = (size.div_ceil(count.max(1)) + 1, x.device().without_dtype());
            let places = device.from_fn([count, longest], |at| (window(at[0]).start + at[1]).min(size - 1) as i64);
            let is_excess = device.from_fn([count, longest], |at| at[1] >= window(at[0]).len());
            let lengths = device.from_fn([count, 1], |at| window(at[0]).len() as i64);
            let align = |table: Tensor| table.with_ones_at(2, x.ndim() - dim - 1);
            let windows = x.take_slices(self.name, dim, &places).masked_fill(&align(is_excess), 0);
            x = (windows.sum_keepdim(dim + 1) / align(lengths)).squeeze(dim + 1);
        }
        self.like_input(&x.cast(input.dtype().or_float()), input)
    }
}

macro_rules! pools {
    ($($dims:literal $image:literal: $max:ident $max_with:ident $max_indices:ident $unpool:ident $avg:ident $avg_with:ident $adaptive:ident;)*) => {
        impl Tensor {$(
            #[doc = concat!("Gives the largest element of each window of `", $image, "`. The batch dimension may be left out.")]
            #[track_caller]
            pub fn $max(&self, kernel_size: impl Ints) -> Tensor {
                self.$max_with(kernel_size, PoolOptions::new())
            }

            #[doc = concat!("[`", stringify!($max), "`](Self::", stringify!($max), ") with options.")]
            #[track_caller]
            pub fn $max_with(&self, kernel_size: impl Ints, options: PoolOptions) -> Tensor {
                self.$max_indices(kernel_size, options).0
            }

            /// Gives the largest element of each window, and its row-major index in its channel.
            #[track_caller]
            pub fn $max_indices(&self, kernel_size: impl Ints, options: PoolOptions) -> (Tensor, Tensor) {
                Spatial { name: stringify!($max), dims: $dims }.max_pool(self, &kernel_size.to_list(), &options)
            }

            /// Puts pooled maxima back at their indices, in zeros with the spatial sizes `output_size`.
            #[track_caller]
            pub fn $unpool(&self, indices: &Tensor, output_size: impl Ints) -> Tensor {
                Spatial { name: stringify!($unpool), dims: $dims }.max_unpool(self, indices, &output_size.to_list())
            }

            #[doc = concat!("Gives the mean of each window of `", $image, "`. The batch dimension may be left out.")]
            #[track_caller]
            pub fn $avg(&self, kernel_size: impl Ints) -> Tensor {
                self.$avg_with(kernel_size, PoolOptions::new())
            }

            #[doc = concat!("[`", stringify!($avg), "`](Self::", stringify!($avg), ") with options.")]
            #[track_caller]
            pub fn $avg_with(&self, kernel_size: impl Ints, options: PoolOptions) -> Tensor {
                Spatial { name: stringify!($avg), dims: $dims }.avg_pool(self, &kernel_size.to_list(), &options)
            }

            /// Averages over windows chosen so that the result has the spatial sizes `output_size`.
            #[track_caller]
            pub fn $adaptive(&self, output_size: impl Ints) -> Tensor {
                Spatial { name: stringify!($adaptive), dims: $dims }.adaptive_avg_pool(self, &output_size.to_list())
            }
        )*}
    };
}
pools! {
    1 "[batch, channels, length]":
        max_pool1d max_pool1d_with max_pool1d_with_indices max_unpool1d avg_pool1d avg_pool1d_with adaptive_avg_pool1d;
    2 "[batch, channels, height, width]":
        max_pool2d max_pool2d_with max_pool2d_with_indices max_unpool2d avg_pool2d avg_pool2d_with adaptive_avg_pool2d;
    3 "[batch, channels, depth, height, width]":
        max_pool3d max_pool3d_with max_pool3d_with_indices max_unpool3d avg_pool3d avg_pool3d_with adaptive_avg_pool3d;
}
