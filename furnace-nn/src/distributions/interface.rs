//! What all distributions can do.

use furnace_core::Tensor;

/// A distribution. Ours have `sample` and `log_prob` as inherent methods too, which take a shape in any form.
pub trait Distribution {
    /// The shape of the independent draws in one sample.
    fn batch_shape(&self) -> Vec<usize>;

    /// The shape of one value.
    fn event_shape(&self) -> Vec<usize>;

    /// Draws `[..shape, ..batch, ..event]`, with no derivative.
    fn sample(&self, shape: &[usize]) -> Tensor;

    /// The logarithm of the density, or of the probability, of each value.
    fn log_prob(&self, value: &Tensor) -> Tensor;
}

/// A distribution whose draws can be differentiated by its parameters.
pub trait Reparameterized: Distribution {
    /// Draws `[..shape, ..batch, ..event]`, so that the derivative of a mean of draws estimates that of the expectation.
    fn rsample(&self, shape: &[usize]) -> Tensor;
}

macro_rules! forward_distribution {
    ($($pointer:ty),*) => {$(
        impl<D: Distribution + ?Sized> Distribution for $pointer {
            fn batch_shape(&self) -> Vec<usize> {
                D::batch_shape(self)
            }

            fn event_shape(&self) -> Vec<usize> {
                D::event_shape(self)
            }

            #[track_caller]
            fn sample(&self, shape: &[usize]) -> Tensor {
                D::sample(self, shape)
            }

            #[track_caller]
            fn log_prob(&self, value: &Tensor) -> Tensor {
                D::log_prob(self, value)
            }
        }

        impl<D: Reparameterized + ?Sized> Reparameterized for $pointer {
            #[track_caller]
            fn rsample(&self, shape: &[usize]) -> Tensor {
                D::rsample(self, shape)
            }
        }
    )*};
}
forward_distribution!(&D, Box<D>);

/// The batch and event shapes of a distribution of numbers.
pub(super) fn of_numbers(parameter: &Tensor) -> (&[usize], &[usize]) {
    (parameter.shape(), &[])
}

/// The batch and event shapes of a distribution of vectors.
pub(super) fn of_vectors(parameter: &Tensor) -> (&[usize], &[usize]) {
    parameter.shape().split_at(parameter.ndim() - 1)
}

/// Implements the traits by the inherent methods, and gives a type with `rsample` its `sample`. The closure gives the batch
/// and event shapes.
macro_rules! distribution {
    ($name:ident, |$this:ident| $shapes:expr) => {
        impl super::Distribution for $name {
            fn batch_shape(&self) -> Vec<usize> {
                let $this = self;
                $shapes.0.to_vec()
            }

            fn event_shape(&self) -> Vec<usize> {
                let $this = self;
                $shapes.1.to_vec()
            }

            #[track_caller]
            fn sample(&self, shape: &[usize]) -> Tensor {
                $name::sample(self, shape)
            }

            #[track_caller]
            fn log_prob(&self, value: &Tensor) -> Tensor {
                $name::log_prob(self, value)
            }
        }
    };
    ($name:ident, reparameterized, |$this:ident| $shapes:expr) => {
        super::interface::distribution!($name, |$this| $shapes);

        impl $name {
            /// Draws as [`rsample`](Self::rsample) does, but with no derivative.
            #[track_caller]
            pub fn sample(&self, shape: impl furnace_core::Ints) -> Tensor {
                furnace_core::Tree::detach(self).rsample(shape)
            }
        }

        impl super::Reparameterized for $name {
            #[track_caller]
            fn rsample(&self, shape: &[usize]) -> Tensor {
                $name::rsample(self, shape)
            }
        }
    };
}
pub(super) use distribution;

/// Declares a reparameterized distribution that has a `loc` and a `scale`, with its constructors.
macro_rules! location_scale {
    ($(#[doc = $doc:literal])+ $name:ident, $(#[doc = $new_doc:literal])+ new) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug, furnace_core::Tree)]
        pub struct $name {
            pub(super) loc: super::parameter::Parameter,
            pub(super) scale: super::parameter::Parameter,
        }

        super::interface::distribution!($name, reparameterized, |this| super::interface::of_numbers(&this.loc));

        super::checks::constructors! { $name:
            $(#[doc = $new_doc])+
            new, new_ex = checked(loc: impl furnace_core::Operand, scale: impl furnace_core::Operand);
        }

        impl $name {
            #[track_caller]
            fn checked(
                checks: &mut super::checks::Checks,
                loc: impl furnace_core::Operand,
                scale: impl furnace_core::Operand,
            ) -> $name {
                use furnace_core::internal::numbers::{operand};
                let [loc, scale] = super::parameter::parameters(checks.distribution, [operand(loc), operand(scale)]);
                $name { loc: checks.finite(1, "loc", loc), scale: checks.positive(2, "scale", scale) }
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
