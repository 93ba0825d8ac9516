//! Distributions of shares that add up to 1.

use furnace_core::internal::numbers::operand;
use furnace_core::{DType, Ints, Operand, Tensor, Tree, stack, where_};

use super::checks::{Checks, constructors, is_positive};
use super::gamma::log_standard_gamma;
use super::interface::{distribution, of_numbers, of_vectors};
use super::parameter::{Parameter, parameters, vectors};
use super::precision::{exactly, in_f64, promoted, result_dtype, share_draws, widened};
use super::shares::{Shares, shares};
use super::support::{drawn_shape, expect_event, log_for_power};
use crate::float_limits::FloatLimits;
use furnace_core::internal::formulas::stirling::{Deviance, entropy_term, is_seen_moderate, lgamma_remainder};

/// The distribution of vectors of positive shares that add up to 1.
#[derive(Clone, Debug, Tree)]
pub struct Dirichlet {
    concentration: Tensor,
}

distribution!(Dirichlet, reparameterized, |this| of_vectors(&this.concentration));

constructors! { Dirichlet:
    /// Makes it from `[..batch, shares]`.
    new, new_ex = checked(concentration: &Tensor);
}

impl Dirichlet {
    #[track_caller]
    fn checked(checks: &mut Checks, concentration: &Tensor) -> Dirichlet {
        let concentration = vectors(checks.distribution, "concentration", concentration);
        let valid = is_positive(&concentration).all_dim(-1);
        let passed = checks.require(1, valid, "`concentration` must be positive and finite");
        Dirichlet { concentration: passed.or(&concentration, 1) }
    }

    /// The parameter `concentration`.
    pub fn concentration(&self) -> &Tensor {
        &self.concentration
    }

    /// Draws `[..shape, ..batch, shares]`, differentiably by the concentration.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        let ([a], dtype) = in_f64([&self.concentration]);
        share_draws(&draw(&a, shape), dtype)
    }

    /// The logarithm of the density at each vector. It is `-inf` unless the shares add up to 1, within rounding.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let size = self.concentration.size(-1);
        expect_event("Dirichlet", value, size);
        let tolerance = sum_tolerance(value.dtype(), size).max(sum_tolerance(self.concentration.dtype(), size));
        let ([a, x], dtype) = widened([&self.concentration, value]);
        let [exact_x] = exactly([&x]);
        let surplus = exact_x.sum_keepdim(-1) - 1;
        let outside = value.lt(0).any_keepdim(-1) | surplus.detach().abs().gt(tolerance);

        let x = x.masked_fill(&outside, 1);
        let log_x = log_for_power(&x, &(&a - 1));
        let log_prob = if is_seen_moderate(&a) {
            ((&a - 1) * log_x).sum_keepdim(-1) - log_normalizer(&a)
        } else {
            let [exact_a] = exactly([&a]);
            let total = exact_a.sum_keepdim(-1);
            let deviance = Deviance::new(&exact_a, &(exact_x * &total - &exact_a), a.dtype());
            let terms = share_term(&a, &total, &x, &log_x, deviance);
            // The second part is 0 on the simplex. Across it, it gives the derivatives of the textbook formula.
            let rest = lgamma_remainder(&total) + surplus.masked_fill(&outside, 0) * total;
            terms.sum_keepdim(-1) + rest.to(a.dtype())
        };
        log_prob.to(dtype).masked_fill(&outside, f64::NEG_INFINITY).squeeze(-1)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        let ([a], dtype) = widened([&self.concentration]);
        shares(&a).to(dtype)
    }

    /// The variance of each share.
    pub fn variance(&self) -> Tensor {
        let ([a], dtype) = widened([&self.concentration]);
        let shares = Shares::of(&a);
        (shares.values() * shares.complements() / (a.sum_keepdim(-1) + 1)).to(dtype)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let ([a], dtype) = widened([&self.concentration]);
        let total = a.to(DType::F64).sum_dim(-1);
        (entropy_term(&a, 1).sum_dim(-1) - entropy_term(&total, a.size(-1)).to(a.dtype())).to(dtype)
    }
}

#[track_caller]
fn draw(concentration: &Tensor, shape: impl Ints) -> Tensor {
    log_standard_gamma(concentration.expand(drawn_shape(shape, concentration))).softmax(-1)
}

/// The logarithm of the integral of the product of `x^(a - 1)` over the simplex. It keeps the last dimension.
fn log_normalizer(a: &Tensor) -> Tensor {
    a.lgamma().sum_keepdim(-1) - a.sum_keepdim(-1).lgamma()
}

/// How far from 1 the sum of `size` shares may be. Shares in `f64` have often come from `f32`, so they get its tolerance.
fn sum_tolerance(dtype: DType, size: usize) -> f64 {
    let FloatLimits { epsilon, smallest, .. } = FloatLimits::of(dtype);
    (1.5 * epsilon + size as f64 * smallest).max(32.0 * f64::from(f32::EPSILON))
}

/// The log density at a share `x` of the gamma distribution with concentration `a`, and the total concentration as its rate.
///
/// A Dirichlet's log density is the sum of these, plus [`lgamma_remainder`] of the total.
#[track_caller]
fn share_term(a: &Tensor, total: &Tensor, x: &Tensor, log_x: &Tensor, deviance: Deviance) -> Tensor {
    let textbook = (a - 1) * log_x - x * total.to(a.dtype()) + (a * total.log().to(a.dtype()) - a.lgamma());
    deviance.gamma_log_density(a, log_x, textbook)
}

/// The distribution with a density proportional to `x^(concentration1 - 1) (1 - x)^(concentration0 - 1)`.
#[derive(Clone, Debug, Tree)]
pub struct Beta {
    concentration1: Parameter,
    concentration0: Parameter,
}

distribution!(Beta, reparameterized, |this| of_numbers(&this.concentration1));

constructors! { Beta:
    /// Makes it from the parameters often called alpha and beta.
    new, new_ex = checked(concentration1: impl Operand, concentration0: impl Operand);
}

impl Beta {
    #[track_caller]
    fn checked(checks: &mut Checks, concentration1: impl Operand, concentration0: impl Operand) -> Beta {
        let [a, b] = parameters(checks.distribution, [operand(concentration1), operand(concentration0)]);
        let concentration1 = checks.positive(1, "concentration1", a);
        Beta { concentration1, concentration0: checks.positive(2, "concentration0", b) }
    }

    /// The parameter `concentration1`.
    pub fn concentration1(&self) -> &Tensor {
        &self.concentration1
    }

    /// The parameter `concentration0`.
    pub fn concentration0(&self) -> &Tensor {
        &self.concentration0
    }

    /// Draws `[..shape, ..batch]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        share_draws(&draw(&self.concentration(DType::F64), shape).select(-1, 0), self.dtype())
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let outside = value.lt(0) | value.gt(1);
        let value = promoted(value, &self.concentration1).masked_fill(&outside, 0.5);
        let ([a, b, x], dtype) = widened([&self.concentration1, &self.concentration0, &value]);
        // `1 - x` has lost the digits of a small `x`, so neither its logarithm nor the gap is made from it alone.
        let log_x = log_for_power(&x, &(&a - 1));
        let log_complement = (-x.masked_fill(&(x.eq(1) & b.eq(1)), 0)).log1p();
        let log_prob = if is_seen_moderate(&a) && is_seen_moderate(&b) {
            (&a - 1) * log_x + (&b - 1) * log_complement - log_beta(&a, &b)
        } else {
            let [exact_a, exact_b, exact_x] = exactly([&a, &b, &x]);
            let gap = &exact_b * &exact_x - (1 - exact_x) * &exact_a;
            let total = &exact_a + &exact_b;
            let first = share_term(&a, &total, &x, &log_x, Deviance::new(&exact_a, &gap, a.dtype()));
            let second = share_term(&b, &total, &(1 - &x), &log_complement, Deviance::new(&exact_b, &-gap, a.dtype()));
            first + second + lgamma_remainder(&total).to(a.dtype())
        };
        log_prob.to(dtype).masked_fill(&outside, f64::NEG_INFINITY)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        let ([a, b], dtype) = widened([&self.concentration1, &self.concentration0]);
        let [mean, complement] = two_shares(&a, &b);
        // The derivatives of the greater share would cancel.
        where_(&a.gt(&b), 1 - complement, mean).to(dtype)
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        let ([a, b], dtype) = widened([&self.concentration1, &self.concentration0]);
        let [mean, complement] = two_shares(&a, &b);
        (mean * complement / (a + b + 1)).to(dtype)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let ([a, b], dtype) = widened([&self.concentration1, &self.concentration0]);
        if is_seen_moderate(&a) && is_seen_moderate(&b) {
            let total = &a + &b;
            let by_digammas = (&total - 2) * total.digamma() - (&a - 1) * a.digamma() - (&b - 1) * b.digamma();
            return (log_beta(&a, &b) + by_digammas).to(dtype);
        }
        let total = a.to(DType::F64) + b.to(DType::F64);
        (entropy_term(&a, 1) + entropy_term(&b, 1) - entropy_term(&total, 2).to(a.dtype())).to(dtype)
    }

    pub(super) fn dtype(&self) -> DType {
        result_dtype(&[&self.concentration1])
    }

    /// The parameters as those of a Dirichlet distribution, in `dtype`.
    pub(super) fn concentration(&self, dtype: DType) -> Tensor {
        stack([self.concentration1.cast(dtype), self.concentration0.cast(dtype)], -1)
    }
}

/// [`log_normalizer`] for two shares.
fn log_beta(a: &Tensor, b: &Tensor) -> Tensor {
    a.lgamma() + b.lgamma() - (a + b).lgamma()
}

/// `a / (a + b)` and `b / (a + b)`. Halving keeps the sum from overflowing.
fn two_shares(a: &Tensor, b: &Tensor) -> [Tensor; 2] {
    let halves = [a * 0.5, b * 0.5];
    let total = &halves[0] + &halves[1];
    halves.map(|half| half / &total)
}
