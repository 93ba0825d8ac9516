//! The Poisson distribution.

use furnace_core::internal::{expect_all, fail, operand};
use furnace_core::{Generator, Ints, Operand, Tensor, Tree};
use rand_distr::Distribution as _;

use super::interface::{distribution, of_numbers};
use super::support::{drawn_shape, guarded, parameters};

/// The distribution of the number of events that come at a steady rate. Counts are floats.
#[derive(Clone, Debug, Tree)]
pub struct Poisson {
    rate: Tensor,
}

distribution!(Poisson, |this| of_numbers(&this.rate));

impl Poisson {
    /// Makes it from its mean.
    #[track_caller]
    pub fn new(rate: impl Operand) -> Poisson {
        let [rate] = parameters("Poisson", [operand(rate)]);
        expect_all(&(rate.ge(0) & rate.isfinite()), "Poisson", "`rate` must be finite and not negative");
        Poisson { rate }
    }

    /// The parameter `rate`.
    pub fn rate(&self) -> &Tensor {
        &self.rate
    }

    /// Draws `[..shape, ..batch]`. It reads the rates on the host, so it does not run inside `vmap` or `compile`.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints) -> Tensor {
        let (shape, mut generator) = (drawn_shape(shape, &self.rate), Generator::split());
        let mut counts: Vec<f64> = self.rate.detach().expand(&shape).to_vec();
        for count in counts.iter_mut().filter(|rate| **rate > 0.0) {
            match rand_distr::Poisson::new(*count) {
                Ok(poisson) => *count = poisson.sample(&mut generator),
                Err(problem) => fail!(Value, "Poisson", "cannot draw with a rate of {count}: {problem}"),
            }
        }
        self.rate.device().from_slice(&counts, shape).to(self.rate.dtype())
    }

    /// The logarithm of the probability of each count.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let value = value.to(value.dtype().promote(self.rate.dtype()));
        guarded(&value, &(value.lt(0) | value.floor().lt(&value)), 0.0, f64::NEG_INFINITY, |k| {
            k.xlogy(&self.rate) - &self.rate - (k + 1).lgamma()
        })
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.rate.clone()
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        self.rate.clone()
    }
}
