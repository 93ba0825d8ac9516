//! Mirroring.

use furnace_core::{Tensor, Tree, where_};

use super::{chance, image_size, probability};
use crate::Module;

macro_rules! flips {
    ($($(#[doc = $doc:literal])+ $name:ident $dim:literal;)*) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            #[tree(static)]
            p: f64,
        }

        impl $name {
            /// Makes the augmentation.
            pub fn new() -> Self {
                Self { p: 0.5 }
            }

            /// Sets the probability. The default is 0.5.
            #[must_use]
            #[track_caller]
            pub fn p(self, p: f64) -> Self {
                Self { p: probability(stringify!($name), p) }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }

        impl Module for $name {
            #[track_caller]
            fn forward(&self, image: &Tensor) -> Tensor {
                image_size(stringify!($name), image);
                where_(&chance(image, self.p), image.flip($dim), image)
            }
        }
    )*};
}
flips! {
    /// Swaps left and right, at random.
    RandomHorizontalFlip -1;
    /// Swaps top and bottom, at random.
    RandomVerticalFlip -2;
}
