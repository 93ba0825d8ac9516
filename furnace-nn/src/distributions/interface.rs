//! What all distributions can do.

use furnace_core::{Ints, Tensor};

/// A distribution. Its methods are also inherent ones, so this is needed only in generic code.
pub trait Distribution {
    /// Draws `[..shape, ..batch, ..event]`, with no derivative.
    fn sample(&self, shape: impl Ints) -> Tensor;

    /// The logarithm of the density, or of the probability, of each value.
    fn log_prob(&self, value: &Tensor) -> Tensor;
}

/// A distribution whose draws can be differentiated by its parameters.
pub trait Reparameterized: Distribution {
    /// Draws `[..shape, ..batch, ..event]`, so that the derivative of a mean of draws estimates that of the expectation.
    fn rsample(&self, shape: impl Ints) -> Tensor;
}

/// Implements the traits by the inherent methods, and gives a type with `rsample` its `sample`.
macro_rules! distribution {
    ($name:ident) => {
        impl super::Distribution for $name {
            #[track_caller]
            fn sample(&self, shape: impl furnace_core::Ints) -> Tensor {
                $name::sample(self, shape)
            }

            #[track_caller]
            fn log_prob(&self, value: &Tensor) -> Tensor {
                $name::log_prob(self, value)
            }
        }
    };
    ($name:ident, reparameterized) => {
        super::interface::distribution!($name);

        impl $name {
            /// Draws as [`rsample`](Self::rsample) does, but with no derivative.
            #[track_caller]
            pub fn sample(&self, shape: impl furnace_core::Ints) -> Tensor {
                furnace_core::Tree::detach(self).rsample(shape)
            }
        }

        impl super::Reparameterized for $name {
            #[track_caller]
            fn rsample(&self, shape: impl furnace_core::Ints) -> Tensor {
                $name::rsample(self, shape)
            }
        }
    };
}
pub(super) use distribution;

/// Declares a reparameterized distribution that has a `loc` and a `scale`, with its constructor.
macro_rules! location_scale {
    ($(#[doc = $doc:literal])+ $name:ident, $(#[doc = $new_doc:literal])+ new) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug, furnace_core::Tree)]
        pub struct $name {
            loc: Tensor,
            scale: Tensor,
        }

        super::interface::distribution!($name, reparameterized);

        impl $name {
            $(#[doc = $new_doc])+
            #[track_caller]
            pub fn new(loc: impl furnace_core::Operand, scale: impl furnace_core::Operand) -> $name {
                use furnace_core::internal::operand;
                let [loc, scale] = super::support::parameters(stringify!($name), [operand(loc), operand(scale)]);
                super::support::expect_finite(stringify!($name), "loc", &loc);
                super::support::expect_positive(stringify!($name), "scale", &scale);
                $name { loc, scale }
            }

            /// The parameter `loc`.
            pub fn loc(&self) -> &Tensor {
                &self.loc
            }

            /// The parameter `scale`.
            pub fn scale(&self) -> &Tensor {
                &self.scale
            }
        }
    };
}
pub(super) use location_scale;
