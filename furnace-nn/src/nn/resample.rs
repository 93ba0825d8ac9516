//! Layers that resize images, or rearrange their pixels.

use furnace_core::internal::arguments::at_least;
use furnace_core::{FoldOptions, Int, Ints, Resize, Tensor, Tree};

use super::parameter::per_dimension;
use crate::Module;

/// Resizes `[batch, channels, ..]` by [`Tensor::interpolate`].
#[derive(Clone, Debug, Tree)]
pub struct Upsample {
    #[tree(static)]
    resize: Resize,
}

impl Upsample {
    /// Makes a layer such as `Upsample::new(Resize::scale(2.0).linear())`.
    pub fn new(resize: Resize) -> Upsample {
        Upsample { resize }
    }
}

impl Module for Upsample {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.interpolate(self.resize.clone())
    }
}

macro_rules! shuffles {
    ($($name:ident $method:ident;)*) => {$(
        #[doc = concat!("Applies [`Tensor::", stringify!($method), "`].")]
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            #[tree(static)]
            factor: usize,
        }

        impl $name {
            /// Makes a layer that changes the height and the width by this factor.
            #[track_caller]
            pub fn new(factor: impl Int) -> Self {
                Self { factor: at_least(stringify!($name), "factor", 1, factor) }
            }
        }

        impl Module for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                x.$method(self.factor)
            }
        }
    )*};
}
shuffles! {
    PixelShuffle pixel_shuffle;
    PixelUnshuffle pixel_unshuffle;
}

macro_rules! patch_layers {
    ($($doc:literal $name:ident $method:ident($($size:ident $role:literal),*);)*) => {$(
        #[doc = $doc]
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            $(#[tree(static)] $size: Vec<usize>,)*
            #[tree(static)]
            options: FoldOptions,
        }

        impl $name {
            /// Makes a layer. Each size is one number, or one for each spatial dimension.
            #[track_caller]
            pub fn new($($size: impl Ints),*) -> Self {
                Self { $($size: per_dimension(stringify!($name), $role, 1, 2, $size),)* options: FoldOptions::new() }
            }

            /// Sets the step between patches. The default is 1.
            #[must_use]
            pub fn stride(self, stride: impl Ints) -> Self {
                Self { options: self.options.stride(stride), ..self }
            }

            /// Sets the padding on each side. The default is 0.
            #[must_use]
            pub fn padding(self, padding: impl Ints) -> Self {
                Self { options: self.options.padding(padding), ..self }
            }

            /// Sets the step between a patch's elements. The default is 1.
            #[must_use]
            pub fn dilation(self, dilation: impl Ints) -> Self {
                Self { options: self.options.dilation(dilation), ..self }
            }
        }

        impl Module for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                x.$method($(&self.$size,)* self.options.clone())
            }
        }
    )*};
}
patch_layers! {
    "Gives the patches of images as columns, by [`Tensor::unfold2d`]." Unfold unfold2d_with(kernel_size "kernel size");
    "Adds columns up into images, by [`Tensor::fold2d`]." Fold fold2d_with(output_size "output size", kernel_size "kernel size");
}
