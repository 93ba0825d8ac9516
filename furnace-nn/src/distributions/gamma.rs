//! The gamma distribution.

use furnace_core::internal::numbers::operand;
use furnace_core::{Ints, Operand, Tensor, Tree, custom_jvp, where_};

use super::checks::{Checks, constructors};
use super::interface::{distribution, of_numbers};
use super::parameter::{Parameter, parameters};
use super::precision::{exactly, in_f64, positive_draws, widened};
use super::support::{drawn_shape, log_for_power, standard_exponential};
use furnace_core::internal::formulas::incomplete_gamma::{log_quantile_slope, regularized_lower};
use furnace_core::internal::formulas::stirling::{Deviance, entropy_term, is_seen_small};

/// The distribution with a density proportional to `x^(concentration - 1) exp(-rate x)`.
#[derive(Clone, Debug, Tree)]
pub struct Gamma {
    pub(super) concentration: Parameter,
    pub(super) rate: Parameter,
}

distribution!(Gamma, reparameterized, |this| of_numbers(&this.rate));

constructors! { Gamma:
    /// Makes it from the shape and the inverse of the scale.
    new, new_ex = checked(concentration: impl Operand, rate: impl Operand);
}

impl Gamma {
    #[track_caller]
    fn checked(checks: &mut Checks, concentration: impl Operand, rate: impl Operand) -> Gamma {
        let [concentration, rate] = parameters(checks.distribution, [operand(concentration), operand(rate)]);
        let concentration = checks.positive(1, "concentration", concentration);
        Gamma { concentration, rate: checks.positive(2, "rate", rate) }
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
        let ([a, rate], dtype) = in_f64([&self.concentration, &self.rate]);
        let logs = log_standard_gamma(a.expand(drawn_shape(shape, &a)));
        positive_draws(&(logs - rate.log()).exp(), dtype)
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let outside = value.lt(0) | value.isinf();
        let ([a, rate, x], dtype) = widened([&self.concentration, &self.rate, &value.masked_fill(&outside, 1)]);
        let exponent = &a - 1;
        let log_x = log_for_power(&x, &exponent);
        let mut log_prob = exponent * &log_x - &x * &rate + (rate.log() * &a - a.lgamma());
        if !is_seen_small(&a) {
            let [exact_a, rate, x] = exactly([&a, &rate, &x]);
            let deviance = Deviance::new(&exact_a, &(x * rate - &exact_a), a.dtype());
            log_prob = deviance.gamma_log_density(&a, &log_x, log_prob);
        }
        log_prob.to(dtype).masked_fill(&outside, f64::NEG_INFINITY)
    }

    /// The probability of a draw that is at most each value. It is good to nine digits.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        let ([a, rate, x], dtype) = in_f64([&self.concentration, &self.rate, value]);
        let below = x.le(0);
        let above = (x.detach() * rate.detach()).eq(f64::INFINITY);
        let x = x.masked_fill(&(&below | &above), 1);
        // The product can underflow, and a small concentration has much of its mass there.
        let mass = regularized_lower(&a, &(&x * &rate), &(x.log() + rate.log()));
        mass.masked_fill(&below, 0).masked_fill(&above, 1).to(dtype)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        let ([a, rate], dtype) = widened([&self.concentration, &self.rate]);
        (a / rate).to(dtype)
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        let ([a, rate], dtype) = widened([&self.concentration, &self.rate]);
        (a / &rate / rate).to(dtype)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let ([a, rate], dtype) = widened([&self.concentration, &self.rate]);
        (entropy_term(&a, 1) - rate.log()).to(dtype)
    }
}

/// Each proposal is accepted with a probability above 0.95, so all fail for fewer than one draw in 10¹⁰, which then gets
/// a value near the mode. A fixed number lets the sampler run inside `vmap` and `compile`.
const PROPOSALS: usize = 8;

/// The logarithm of one draw with rate 1 for each concentration, in `f64`. A small concentration's draws would underflow.
pub(super) fn log_standard_gamma(concentration: Tensor) -> Tensor {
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
    let spread = centre.rsqrt() / 3;
    let mut chosen = centre.zeros_like();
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
