//! The rectifier with a learned slope.

use furnace_core::internal::arguments::at_least;
use furnace_core::{Int, Tensor, Tree};
use furnace_device::full;

use crate::Module;

/// Gives `x` where it is positive and `weight * x` elsewhere, with one weight, or one for each channel of `[batch, channels, ..]`.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct PRelu {
    /// `[num_parameters]`
    pub weight: Tensor,
}

impl PRelu {
    /// Makes a layer whose slopes are 0.25.
    #[track_caller]
    pub fn new(num_parameters: impl Int) -> PRelu {
        PRelu { weight: full([at_least("PRelu", "number of parameters", 1, num_parameters)], 0.25) }
    }

    /// Sets every slope.
    #[must_use]
    pub fn init(self, slope: f64) -> PRelu {
        PRelu { weight: self.weight.full_like(slope) }
    }
}

impl Module for PRelu {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.prelu(&self.weight)
    }
}
