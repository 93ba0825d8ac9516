//! Convolutions and transposed convolutions.

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{ConvOptions, Int, Ints, PadMode, Tensor, Tree};

use super::parameter::{default_bound, per_dimension, switched, uniform};
use crate::Module;

/// Everything about a convolution but its tensors.
#[derive(Clone, Debug, PartialEq)]
struct Geometry {
    stride: Vec<usize>,
    padding: Vec<usize>,
    padding_same: bool,
    padding_mode: PadMode,
    output_padding: Vec<usize>,
    dilation: Vec<usize>,
    groups: usize,
}

impl Geometry {
    fn new(dims: usize) -> Geometry {
        Geometry {
            stride: vec![1; dims],
            padding: vec![0; dims],
            padding_same: false,
            padding_mode: PadMode::Zeros,
            output_padding: vec![0; dims],
            dilation: vec![1; dims],
            groups: 1,
        }
    }

    /// The input, padded here unless the padding is zeros, and the options that do the rest.
    #[track_caller]
    fn prepare(&self, layer: &str, x: &Tensor, weight: &Tensor) -> (Tensor, ConvOptions) {
        let unit_stride = self.stride.iter().all(|&stride| stride == 1);
        ensure!(!self.padding_same || unit_stride, Value, layer, "`padding_same` needs a stride of 1");
        let options = ConvOptions::new().stride(&self.stride).dilation(&self.dilation).groups(self.groups);
        if self.padding_mode == PadMode::Zeros {
            let options = options.padding(&self.padding).padding_same(self.padding_same);
            return (x.clone(), options.output_padding(&self.output_padding));
        }
        let sides = |dim: usize| {
            let reach = self.dilation[dim].saturating_mul(weight.size(dim + 2).saturating_sub(1));
            if self.padding_same { [reach / 2, reach - reach / 2] } else { [self.padding[dim]; 2] }
        };
        (x.pad_with((0..self.padding.len()).rev().flat_map(sides).collect::<Vec<_>>(), self.padding_mode), options)
    }
}

/// Draws a weight of this shape, and a bias. PyTorch takes the fan-in from the shape, whether transposed or not.
#[track_caller]
fn draw(shape: &[usize], outputs: usize) -> (Tensor, Tensor) {
    let bound = default_bound(shape[1..].iter().fold(1, |fan_in: usize, &size| fan_in.saturating_mul(size)));
    (uniform(shape, bound), uniform(&[outputs], bound))
}

macro_rules! convolution {
    ($name:ident, $dims:literal, $apply:ident, $transposed:literal, $doc:literal, $layout:literal) => {
        #[doc = $doc]
        ///
        /// The batch dimension may be left out. Each size is one number, or one for each spatial dimension.
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            #[doc = $layout]
            pub weight: Tensor,
            /// `[out_channels]`
            pub bias: Option<Tensor>,
            #[tree(static)]
            geometry: Geometry,
        }

        impl $name {
            const NAME: &str = stringify!($name);

            /// Makes a layer with a stride of 1 and no padding.
            #[track_caller]
            pub fn new(in_channels: impl Int, out_channels: impl Int, kernel_size: impl Ints) -> Self {
                let inputs = at_least(Self::NAME, "number of input channels", 0, in_channels);
                let outputs = at_least(Self::NAME, "number of output channels", 0, out_channels);
                let channels = if $transposed { [inputs, outputs] } else { [outputs, inputs] };
                let kernel = per_dimension(Self::NAME, "kernel size", 1, $dims, kernel_size);
                let (weight, bias) = draw(&[&channels[..], &kernel].concat(), outputs);
                Self { weight, bias: Some(bias), geometry: Geometry::new($dims) }
            }

            /// Sets the step between windows. The default is 1.
            #[must_use]
            #[track_caller]
            pub fn stride(mut self, stride: impl Ints) -> Self {
                self.geometry.stride = per_dimension(Self::NAME, "stride", 1, $dims, stride);
                self
            }

            /// Sets the padding on each side. The default is 0.
            #[must_use]
            #[track_caller]
            pub fn padding(mut self, padding: impl Ints) -> Self {
                self.geometry.padding = per_dimension(Self::NAME, "padding", 0, $dims, padding);
                self
            }

            /// Sets the step between a kernel's taps. The default is 1.
            #[must_use]
            #[track_caller]
            pub fn dilation(mut self, dilation: impl Ints) -> Self {
                self.geometry.dilation = per_dimension(Self::NAME, "dilation", 1, $dims, dilation);
                self
            }

            /// Sets the number of independent groups of channels. The default is 1.
            #[must_use]
            #[track_caller]
            pub fn groups(mut self, groups: impl Int) -> Self {
                let (groups, mut shape) =
                    (at_least(Self::NAME, "number of groups", 1, groups), self.weight.shape().to_vec());
                for channels in [shape[0], shape[1] * self.geometry.groups] {
                    ensure!(
                        channels.is_multiple_of(groups),
                        Value,
                        Self::NAME,
                        "{groups} groups do not divide {channels} channels"
                    );
                }
                shape[1] = shape[1] * self.geometry.groups / groups;
                let (weight, bias) = draw(&shape, self.out_channels());
                self.geometry.groups = groups;
                Self { weight, bias: self.bias.and(Some(bias)), ..self }
            }

            /// Sets whether the layer has a bias. The default is `true`.
            #[must_use]
            pub fn bias(self, bias: bool) -> Self {
                let outputs = self.out_channels();
                Self { bias: switched(self.bias, bias, || self.weight.like().zeros(outputs)), ..self }
            }

            fn out_channels(&self) -> usize {
                if $transposed { self.weight.size(1) * self.geometry.groups } else { self.weight.size(0) }
            }
        }

        impl Module for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                let (x, options) = self.geometry.prepare(Self::NAME, x, &self.weight);
                x.$apply(&self.weight, self.bias.as_ref(), options)
            }
        }
    };
}

macro_rules! plain {
    ($($name:ident $dims:literal $apply:ident $doc:literal;)*) => {$(
        convolution!($name, $dims, $apply, false, $doc, "`[out_channels, in_channels / groups, ..kernel_size]`");

        impl $name {
            /// Sets whether to pad so that the output has the input's size, instead of by `padding`. The stride must be 1.
            #[must_use]
            pub fn padding_same(mut self, same: bool) -> Self {
                self.geometry.padding_same = same;
                self
            }

            /// Sets what the padding holds. The default is zeros.
            #[must_use]
            pub fn padding_mode(mut self, mode: PadMode) -> Self {
                self.geometry.padding_mode = mode;
                self
            }
        }
    )*};
}
plain! {
    Conv1d 1 conv1d_with "A convolution of `[batch, channels, length]`.";
    Conv2d 2 conv2d_with "A convolution of `[batch, channels, height, width]`.";
    Conv3d 3 conv3d_with "A convolution of `[batch, channels, depth, height, width]`.";
}

macro_rules! transposed {
    ($($name:ident $dims:literal $apply:ident $doc:literal;)*) => {$(
        convolution!($name, $dims, $apply, true, $doc, "`[in_channels, out_channels / groups, ..kernel_size]`");

        impl $name {
            /// Sets what is added to the end of each output dimension. The default is 0.
            #[must_use]
            #[track_caller]
            pub fn output_padding(mut self, padding: impl Ints) -> Self {
                self.geometry.output_padding = per_dimension(Self::NAME, "output padding", 0, $dims, padding);
                self
            }
        }
    )*};
}
transposed! {
    ConvTranspose1d 1 conv_transpose1d_with "A transposed convolution of `[batch, channels, length]`.";
    ConvTranspose2d 2 conv_transpose2d_with "A transposed convolution of `[batch, channels, height, width]`.";
    ConvTranspose3d 3 conv_transpose3d_with "A transposed convolution of `[batch, channels, depth, height, width]`.";
}
