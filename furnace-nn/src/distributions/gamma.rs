//! The gamma distribution, and the exponential one.

use furnace_core::internal::operand;
use furnace_core::{DType, Ints, Operand, Tensor, Tree, custom_jvp, where_};

use super::incomplete_gamma::{log_quantile_slope, regularized_lower};
use super::interface::{distribution, of_numbers};
use super::support::{drawn_shape, expect_positive, guarded, narrowed, parameters, standard_exponential};

/// The distribution of the wait for an event that comes at a steady rate.
#[derive(Clone, Debug, Tree)]
pub struct Exponential {
    rate: Tensor,
}

distribution!(Exponential, reparameterized, |this| of_numbers(&this.rate));

impl Exponential {
    /// Makes it from the inverse of its mean.
    #[track_caller]
    pub fn new(rate: impl Operand) -> Exponential {
        let [rate] = parameters("Exponential", [operand(rate)]);
        expect_positive("Exponential", "rate", &rate);
        Exponential { rate }
    }

    /// The parameter `rate`.
    pub fn rate(&self) -> &Tensor {
        &self.rate
    }

    /// Draws `[..shape, ..batch]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        standard_exponential(&self.rate, &drawn_shape(shape, &self.rate)) / &self.rate
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        (self.rate.log() - &self.rate * value).masked_fill(&value.lt(0), f64::NEG_INFINITY)
    }

    /// The probability of a draw that is at most each value.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        guarded(value, &value.lt(0), 0.0, 0.0, |x| -(-x * &self.rate).expm1())
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        self.rate.reciprocal()
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        self.mean().square()
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        1 - self.rate.log()
    }

    pub(super) fn as_gamma(&self) -> Gamma {
        Gamma { concentration: self.rate.ones_like(), rate: self.rate.clone() }
    }
}

/// The distribution with a density proportional to `x^(concentration - 1) exp(-rate x)`.
#[derive(Clone, Debug, Tree)]
pub struct Gamma {
    concentration: Tensor,
    rate: Tensor,
}

distribution!(Gamma, reparameterized, |this| of_numbers(&this.rate));

impl Gamma {
    /// Makes it from the shape and the inverse of the scale.
    #[track_caller]
    pub fn new(concentration: impl Operand, rate: impl Operand) -> Gamma {
        let [concentration, rate] = parameters("Gamma", [operand(concentration), operand(rate)]);
        expect_positive("Gamma", "concentration", &concentration);
        expect_positive("Gamma", "rate", &rate);
        Gamma { concentration, rate }
    }

    /// The parameter `concentration`.
    pub fn concentration(&self) -> &Tensor {
        &self.concentration
    }

    /// The parameter `rate`.
    pub fn rate(&self) -> &Tensor {
        &self.rate
    }

    /// Draws `[..shape, ..batch]`, differentiably by the parameters: each draw moves so as to keep its quantile.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        let logs = log_standard_gamma(&self.concentration.expand(drawn_shape(shape, &self.rate)));
        narrowed(&(logs.exp() / &self.rate), self.rate.dtype(), false)
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let (a, rate) = (&self.concentration, &self.rate);
        guarded(value, &(value.lt(0) | value.isinf()), 1.0, f64::NEG_INFINITY, |x| {
            (a - 1).xlogy(x) - rate * x + (a * rate.log() - a.lgamma())
        })
    }

    /// The probability of a draw that is at most each value. It is good to nine digits for concentrations up to 100,000.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        let x = value * &self.rate;
        regularized_lower(&self.concentration.to(DType::F64), &x.to(DType::F64)).to(x.dtype())
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        &self.concentration / &self.rate
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        self.mean() / &self.rate
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let a = &self.concentration;
        a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()
    }
}

/// Each proposal is accepted with a probability above 0.95, so all fail for fewer than one draw in 10¹⁰, which then gets
/// a value near the mode. A fixed number lets the sampler run inside `vmap` and `compile`.
const PROPOSALS: usize = 8;

/// The logarithm, in `f64`, of one draw with rate 1 for each concentration. Small concentrations would underflow without it.
pub(super) fn log_standard_gamma(concentration: &Tensor) -> Tensor {
    let concentration = concentration.to(DType::F64);
    let logs = marsaglia_tsang(&concentration.detach());
    // The implicit derivative of Figurnov, Mohamed and Mnih (2018).
    custom_jvp(
        |(_, logs): &(Tensor, Tensor)| logs.clone(),
        |(concentration, _), logs, (change, _)| change * log_quantile_slope(concentration, logs),
        &(concentration, logs),
    )
}

fn marsaglia_tsang(concentration: &Tensor) -> Tensor {
    // The method needs a concentration of at least 1, and `Gamma(a)` is `Gamma(a + 1) * Uniform^(1 / a)`.
    let is_small = concentration.lt(1);
    let centre = where_(&is_small, concentration + 1, concentration) - 1.0 / 3.0;
    let (spread, mut chosen) = ((9 * &centre).rsqrt(), centre.zeros_like());
    for _ in 0..PROPOSALS {
        let normal = centre.randn_like();
        // A proposal that is not positive gets a ratio of `-inf`.
        let log_factor = 3 * (&normal * &spread).clamp_min(-1).log1p();
        let log_ratio = 0.5 * normal.square() + &centre * (&log_factor - log_factor.expm1());
        chosen = where_(&centre.rand_like().log().lt(log_ratio), log_factor, chosen);
    }
    let shrink = standard_exponential(&centre, centre.shape()) / concentration;
    centre.log() + chosen - where_(&is_small, shrink, 0)
}
