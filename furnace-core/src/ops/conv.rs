//! Convolution and its transpose.

use smallvec::smallvec;

use super::window::Spatial;
use crate::Tensor;
use crate::args::{Int, IntList, Ints, at_least, options};
use crate::backend::{Conv, ConvPart, Window};
use crate::dispatch::apply_one;
use crate::error::ensure;

options! {
    /// Options of convolutions and transposed convolutions. Sizes are one number, or one for each spatial dimension.
    ConvOptions {
        /// The step between windows. The default is 1.
        stride: IntList = smallvec![1], |stride: impl Ints| stride.to_list();
        /// The zeros added on each side. The default is 0.
        padding: IntList = smallvec![0], |padding: impl Ints| padding.to_list();
        /// Whether to pad so that the output has the input's size, instead of by `padding`. The stride must be 1.
        padding_same: bool = false, |same: bool| same;
        /// The step between a kernel's taps. The default is 1.
        dilation: IntList = smallvec![1], |dilation: impl Ints| dilation.to_list();
        /// The number of independent groups of channels. The default is 1.
        groups: i64 = 1, |groups: impl Int| groups.to_i64();
        /// For a transposed convolution, what is added to the end of each output dimension. The default is 0.
        output_padding: IntList = smallvec![0], |padding: impl Ints| padding.to_list();
    }
}

impl Spatial {
    #[track_caller]
    fn convolve(
        self,
        solve_for: ConvPart,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
    ) -> Tensor {
        let (name, x, transposed) = (self.name, self.batched(input), solve_for == ConvPart::Image);
        let (shape, kernel) = (input.shape(), weight.shape());
        let rank = self.dims + 2;
        let usable = kernel.len() == rank && !kernel[2..].contains(&0);
        ensure!(usable, Shape, name, "the weight {kernel:?} needs {rank} dimensions, and a kernel that is not empty");
        let groups = at_least(name, "number of groups", 1, options.groups);
        ensure!(
            kernel[0].is_multiple_of(groups),
            Shape,
            name,
            "{groups} groups do not divide the weight {kernel:?} in dimension 0"
        );
        let grouped = kernel[1].saturating_mul(groups);
        let (channels, features) = if transposed { (kernel[0], grouped) } else { (grouped, kernel[0]) };
        ensure!(
            x.shape()[1] == channels,
            Shape,
            name,
            "the input {shape:?} has {} channels, but the weight {kernel:?} in {groups} groups takes {channels}",
            x.shape()[1]
        );
        let window = self.conv_window(transposed, self.sizes(&x), self.sizes(weight), options);
        let (x, weight, bias) = (x.autocast_low(), weight.autocast_low(), bias.map(Tensor::autocast_low));
        let dtype = x.dtype().promote(weight.dtype()).or_float();
        // A bias is added before 16-bit results are rounded, unless the user has chosen speed.
        let inner = if bias.is_some() && crate::autocast::active().is_none() { dtype.accumulator() } else { dtype };
        let conv = Conv { solve_for, window, groups, tf32: crate::autocast::is_tf32_allowed(inner) };
        let mut output = apply_one(&conv, [&x.cast(inner), &weight.cast(inner)]);
        if let Some(bias) = bias {
            output += bias.expect_shape(name, "bias", &[features]).with_ones_at(1, self.dims);
        }
        self.like_input(&output.cast(dtype), input)
    }

    #[track_caller]
    fn conv_window(self, transposed: bool, sizes: [usize; 3], kernel: [usize; 3], options: &ConvOptions) -> Window {
        let (name, stride, dilation) =
            (self.name, self.each("stride", 1, &options.stride), self.each("dilation", 1, &options.dilation));
        let (padding, extra) =
            (self.each("padding", 0, &options.padding), self.each("output padding", 0, &options.output_padding));
        let mut window = Window { image: sizes, count: sizes, kernel, stride, padding, dilation };
        ensure!(transposed || extra == [0; 3], Value, name, "only a transposed convolution has output padding");
        if options.padding_same {
            ensure!(
                !transposed && stride == [1; 3],
                Value,
                name,
                "`padding_same` needs a plain convolution with a stride of 1"
            );
            window.padding = std::array::from_fn(|dim| (window.extent(dim) - 1) / 2);
        } else if !transposed {
            self.count(&mut window, padding, false);
        } else {
            for dim in 0..3 {
                let fits = extra[dim] < stride[dim].max(dilation[dim]);
                ensure!(fits, Value, name, "the output padding must be less than the stride or the dilation");
                let full = sizes[dim].saturating_sub(1).saturating_mul(stride[dim]).saturating_add(window.extent(dim));
                window.image[dim] = full.saturating_add(extra[dim]).saturating_sub(2 * padding[dim]);
                ensure!(
                    window.image[dim] > 0 && sizes[dim] > 0,
                    Shape,
                    name,
                    "the output would be empty; use less padding"
                );
            }
        }
        window
    }
}

macro_rules! convolutions {
    ($($name:ident $with:ident $dims:literal $part:ident $doc:literal;)*) => {
        impl Tensor {$(
            #[doc = $doc]
            ///
            /// The batch dimension may be left out, and the bias may be `None`. The result lies in memory with its channels
            /// innermost, which only [`strides`](Self::strides) shows.
            #[track_caller]
            pub fn $name<'a>(&self, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Tensor {
                self.$with(weight, bias, ConvOptions::new())
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") with options.")]
            #[track_caller]
            pub fn $with<'a>(&self, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>, options: ConvOptions) -> Tensor {
                Spatial { name: stringify!($name), dims: $dims }.convolve(ConvPart::$part, self, weight, bias.into(), &options)
            }
        )*}
    };
}
convolutions! {
    conv1d conv1d_with 1 Features "Convolves `[batch, in, length]` with a weight `[out, in / groups, kernel]`.";
    conv2d conv2d_with 2 Features "Convolves `[batch, in, height, width]` with a weight `[out, in / groups, kh, kw]`.";
    conv3d conv3d_with 3 Features "Convolves `[batch, in, depth, height, width]` with a weight `[out, in / groups, kd, kh, kw]`.";
    conv_transpose1d conv_transpose1d_with 1 Image "Applies the transpose of `conv1d`, with a weight `[in, out / groups, kernel]`.";
    conv_transpose2d conv_transpose2d_with 2 Image "Applies the transpose of `conv2d`, with a weight `[in, out / groups, kh, kw]`.";
    conv_transpose3d conv_transpose3d_with 3 Image "Applies the transpose of `conv3d`, with a weight `[in, out / groups, kd, kh, kw]`.";
}
