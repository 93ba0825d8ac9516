//! Dropout.

use furnace_core::{Mode, Tensor, Tree};

use super::parameter::probability;
use crate::Module;

macro_rules! dropouts {
    ($($name:ident $apply:ident $what:literal;)*) => {$(
        #[doc = concat!("In training, zeroes ", $what, " at random and scales up the rest. In evaluation it does nothing.")]
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            #[tree(static)]
            pub(super) p: f64,
            mode: Mode,
        }

        impl $name {
            /// Makes a layer that is training, and drops with probability `p`.
            #[track_caller]
            pub fn new(p: f64) -> Self {
                Self { p: probability(stringify!($name), p), mode: Mode::default() }
            }
        }

        impl Module for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                if self.mode.is_training() { x.$apply(self.p) } else { x.clone() }
            }
        }
    )*};
}
dropouts! {
    Dropout dropout "elements";
    Dropout2d dropout2d "channels of `[batch, channels, height, width]`";
    Dropout3d dropout3d "channels of `[batch, channels, depth, height, width]`";
}

impl Dropout {
    /// The probability that applies in the present mode.
    pub(super) fn active_probability(&self) -> f64 {
        if self.mode.is_training() { self.p } else { 0.0 }
    }
}
