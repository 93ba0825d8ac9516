//! Pooling.

use furnace_core::internal::arguments::int;
use furnace_core::{Int, Ints, PoolOptions, Tensor, Tree};

use super::parameter::{per_dimension, setters};
use crate::Module;

/// Declares a layer that slides a window, with the options that maxima and averages share.
macro_rules! pool {
    ($name:ident, $dims:literal, $doc:expr, { $($field:ident: $type:ty = $default:expr),* }) => {
        #[doc = $doc]
        ///
        /// The batch dimension may be left out. Each size is one number, or one for each spatial dimension.
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            #[tree(static)]
            kernel_size: Vec<usize>,
            #[tree(static)]
            stride: Vec<usize>,
            #[tree(static)]
            padding: Vec<usize>,
            #[tree(static)]
            ceil_mode: bool,
            $(#[tree(static)] $field: $type,)*
        }

        impl $name {
            /// Makes a layer whose windows do not overlap.
            #[track_caller]
            pub fn new(kernel_size: impl Ints) -> Self {
                let kernel_size = per_dimension(stringify!($name), "kernel size", 1, $dims, kernel_size);
                Self { stride: kernel_size.clone(), kernel_size, padding: vec![0; $dims], ceil_mode: false, $($field: $default,)* }
            }

            /// Sets the step between windows. The default is the kernel size.
            #[must_use]
            #[track_caller]
            pub fn stride(self, stride: impl Ints) -> Self {
                Self { stride: per_dimension(stringify!($name), "stride", 1, $dims, stride), ..self }
            }

            /// Sets the padding on each side, at most half the kernel size. The default is 0.
            #[must_use]
            #[track_caller]
            pub fn padding(self, padding: impl Ints) -> Self {
                Self { padding: per_dimension(stringify!($name), "padding", 0, $dims, padding), ..self }
            }

            setters! {
                /// Sets whether a last window that only partly fits is kept. The default is `false`.
                ceil_mode: bool;
            }

            fn options(&self) -> PoolOptions {
                PoolOptions::new().stride(&self.stride).padding(&self.padding).ceil_mode(self.ceil_mode)
            }
        }
    };
}

macro_rules! pools {
    ($($dims:literal $layout:literal: $max:ident $max_pool:ident, $avg:ident $avg_pool:ident;)*) => {$(
        pool!($max, $dims, concat!("Takes the maximum of each window of `", $layout, "`."), { dilation: Vec<usize> = vec![1; $dims] });

        impl $max {
            /// Sets the step between a window's elements. The default is 1.
            #[must_use]
            #[track_caller]
            pub fn dilation(self, dilation: impl Ints) -> Self {
                Self { dilation: per_dimension(stringify!($max), "dilation", 1, $dims, dilation), ..self }
            }
        }

        impl Module for $max {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                x.$max_pool(&self.kernel_size, self.options().dilation(&self.dilation))
            }
        }

        pool!($avg, $dims, concat!("Takes the mean of each window of `", $layout, "`."), {
            count_include_pad: bool = true, divisor_override: Option<i64> = None
        });

        impl $avg {
            setters! {
                /// Sets whether padding counts in the divisor. The default is `true`.
                count_include_pad: bool;
            }

            /// Sets a divisor to use instead of the window's size.
            #[must_use]
            pub fn divisor_override(self, divisor: impl Int) -> Self {
                Self { divisor_override: Some(int(divisor)), ..self }
            }
        }

        impl Module for $avg {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                let options = self.options().count_include_pad(self.count_include_pad);
                x.$avg_pool(&self.kernel_size, self.divisor_override.into_iter().fold(options, PoolOptions::divisor_override))
            }
        }
    )*};
}
pools! {
    1 "[batch, channels, length]":
        MaxPool1d max_pool1d_with, AvgPool1d avg_pool1d_with;
    2 "[batch, channels, height, width]":
        MaxPool2d max_pool2d_with, AvgPool2d avg_pool2d_with;
    3 "[batch, channels, depth, height, width]":
        MaxPool3d max_pool3d_with, AvgPool3d avg_pool3d_with;
}

macro_rules! adaptive_pools {
    ($($dims:literal $verb:literal $adaptive:ident $adaptive_pool:ident;)*) => {$(
        #[doc = concat!($verb, " of windows that give `[batch, channels, ..]` the same spatial sizes, whatever the input's.")]
        #[derive(Clone, Debug, Tree)]
        pub struct $adaptive {
            #[tree(static)]
            output_size: Vec<usize>,
        }

        impl $adaptive {
            /// Makes a layer from one size, or one for each spatial dimension.
            #[track_caller]
            pub fn new(output_size: impl Ints) -> Self {
                Self { output_size: per_dimension(stringify!($adaptive), "output size", 0, $dims, output_size) }
            }
        }

        impl Module for $adaptive {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                x.$adaptive_pool(&self.output_size)
            }
        }
    )*};
}
adaptive_pools! {
    1 "Takes the means" AdaptiveAvgPool1d adaptive_avg_pool1d;
    2 "Takes the means" AdaptiveAvgPool2d adaptive_avg_pool2d;
    3 "Takes the means" AdaptiveAvgPool3d adaptive_avg_pool3d;
    1 "Takes the maxima" AdaptiveMaxPool1d adaptive_max_pool1d;
    2 "Takes the maxima" AdaptiveMaxPool2d adaptive_max_pool2d;
    3 "Takes the maxima" AdaptiveMaxPool3d adaptive_max_pool3d;
}
