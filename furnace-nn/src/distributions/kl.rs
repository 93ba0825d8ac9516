//! Kullback-Leibler divergences in closed form.
//!
//! They are written in ratios of scales and in standardised distances, which fit the dtype wherever the result does.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use furnace_core::internal::errors::ensure;
use furnace_core::internal::formulas::is_seen_within;
use furnace_core::{Tensor, where_};

use super::interface::of_vectors;
use super::precision::{ORDINARY, exactly, result_dtype, widened};
use super::support::{half_gap, tail_quotient};
use super::uniform::Interval;
use super::{
    Bernoulli, Beta, Categorical, Dirichlet, Exponential, Gamma, Laplace, LogNormal, MultivariateNormal, Normal,
    Poisson, Uniform, laplace, multivariate, normal,
};
use furnace_core::internal::formulas::stirling::{Deviance, is_seen_moderate, is_seen_small, remainder_above_tangent};

/// A distribution whose divergence from a `Q` is known in closed form. Implement it to extend [`kl_divergence`].
#[diagnostic::on_unimplemented(
    message = "the divergence of `{Self}` from `{Q}` has no closed form here",
    note = "estimate it as the mean of `p.log_prob(&x) - q.log_prob(&x)` over draws `x` from `p`"
)]
pub trait KlDivergence<Q> {
    /// `KL(self ‖ q)`
    fn kl_divergence(&self, q: &Q) -> Tensor;
}

/// Computes `KL(p ‖ q)`, the expectation under `p` of `ln(p / q)`, for each member of the broadcast batch.
#[track_caller]
pub fn kl_divergence<Q>(p: &impl KlDivergence<Q>, q: &Q) -> Tensor {
    p.kl_divergence(q)
}

macro_rules! divergences {
    ($(|$p:ident: $from:ty, $q:ident: $to:ty| $formula:expr;)*) => {$(
        impl KlDivergence<$to> for $from {
            #[track_caller]
            fn kl_divergence(&self, $q: &$to) -> Tensor {
                let $p = self;
                $formula
            }
        }
    )*};
}
divergences! {
    |p: Normal, q: Normal| {
        let ([p_loc, p_scale, q_loc, q_scale], dtype) = widened([&p.loc, &p.scale, &q.loc, &q.scale]);
        (normal_by_means(&p_loc, &q_loc, &q_scale) + normal_by_scales(&p_scale, &q_scale)).to(dtype)
    };
    |p: LogNormal, q: LogNormal| kl_divergence(&p.logarithm(), &q.logarithm());
    |p: Laplace, q: Normal| {
        let ([p_loc, p_scale, q_loc, q_scale], dtype) = widened([&p.loc, &p.scale, &q.loc, &q.scale]);
        let spread = (&p_scale / &q_scale).square() - 0.5;
        let entropies = q_scale.log() - p_scale.log() + (normal::ENTROPY_OF_STANDARD - laplace::ENTROPY_OF_STANDARD);
        (normal_by_means(&p_loc, &q_loc, &q_scale) + spread + entropies).to(dtype)
    };
    |p: Uniform, q: Normal| {
        let ([low, high, loc, scale], dtype) = widened([&p.low, &p.high, &q.loc, &q.scale]);
        let spread = (half_gap(&high, &low) / &scale / 6f64.sqrt()).square() - 0.5;
        let entropies = scale.log() - Interval::new(&low, &high).log_width() + normal::ENTROPY_OF_STANDARD;
        (normal_by_means(&(low * 0.5 + high * 0.5), &loc, &scale) + spread + entropies).to(dtype)
    };
    |p: Laplace, q: Laplace| {
        let ([p_loc, p_scale, q_loc, q_scale], dtype) = widened([&p.loc, &p.scale, &q.loc, &q.scale]);
        let half_distance = half_gap(&p_loc, &q_loc).abs();
        let overlap = (tail_quotient(&half_distance, &p_scale) * -2).expm1() * (&p_scale / &q_scale);
        (half_distance / &q_scale * 2 + overlap + exponential_by_scales(&p_scale, &q_scale)).to(dtype)
    };
    |p: Normal, q: Laplace| {
        let ([p_loc, p_scale, q_loc, q_scale], dtype) = widened([&p.loc, &p.scale, &q.loc, &q.scale]);
        let half_gap = half_gap(&p_loc, &q_loc);
        let z = tail_quotient(&half_gap, &p_scale) * SQRT_2;
        // The mean distance from the centre of `q`, in its scale.
        let distance = (-z.square()).exp() * (&p_scale / &q_scale) * (FRAC_2_SQRT_PI / SQRT_2)
            + half_gap / &q_scale * z.erf() * 2;
        let entropies = q_scale.log() - p_scale.log() + (laplace::ENTROPY_OF_STANDARD - normal::ENTROPY_OF_STANDARD);
        (distance - 1 + entropies).to(dtype)
    };
    |p: Uniform, q: Uniform| {
        let ([p_low, p_high, q_low, q_high], dtype) = widened([&p.low, &p.high, &q.low, &q.high]);
        let covered = q_low.to(dtype).le(p_low.to(dtype)) & q_high.to(dtype).ge(p_high.to(dtype));
        let log_ratio = Interval::new(&q_low, &q_high).log_width() - Interval::new(&p_low, &p_high).log_width();
        where_(&covered, log_ratio, f64::INFINITY).to(dtype)
    };
    |p: Exponential, q: Exponential| {
        let ([p_rate, q_rate], dtype) = widened([&p.rate, &q.rate]);
        // A scale is the inverse of a rate.
        exponential_by_scales(&q_rate, &p_rate).to(dtype)
    };
    |p: Gamma, q: Gamma| {
        let ([a, p_rate, b, q_rate], dtype) = widened([&p.concentration, &p.rate, &q.concentration, &q.rate]);
        let ratio = &q_rate / &p_rate;
        if is_seen_moderate(&a) && is_seen_moderate(&b) && is_seen_within(&ratio, ORDINARY) {
            return (above_tangent(&b, &a) - b * ratio.log() + a * (ratio - 1)).to(dtype);
        }
        let log_ratio_of_means = a.log() - p_rate.log() - (b.log() - q_rate.log());
        let [exact_a, p_rate, exact_b, q_rate] = exactly([&a, &p_rate, &b, &q_rate]);
        let gap = q_rate / p_rate * exact_a - &exact_b;
        (gamma_by_means(&exact_b, &gap, &log_ratio_of_means) + remainder_above_tangent(&b, &a)).to(dtype)
    };
    |p: Exponential, q: Gamma| kl_divergence(&p.as_gamma(), q);
    |p: Gamma, q: Exponential| kl_divergence(p, &q.as_gamma());
    |p: Beta, q: Beta| {
        let dtype = p.dtype().promote(q.dtype());
        between_dirichlets(&p.concentration(dtype.accumulator()), &q.concentration(dtype.accumulator())).to(dtype)
    };
    |p: Dirichlet, q: Dirichlet| {
        expect_same_event(p.concentration(), q.concentration());
        let ([a, b], dtype) = widened([p.concentration(), q.concentration()]);
        between_dirichlets(&a, &b).to(dtype)
    };
    |p: Poisson, q: Poisson| {
        let ([p_rate, q_rate], dtype) = widened([&p.rate, &q.rate]);
        let absent = p_rate.eq(0);
        let log_ratio = q_rate.masked_fill(&absent, 1).log() - p_rate.masked_fill(&absent, 1).log();
        let direct = &q_rate - &p_rate - &p_rate * log_ratio;
        if is_seen_small(&p_rate) {
            return direct.to(dtype);
        }
        let [p_rate, q_rate] = exactly([&p_rate, &q_rate]);
        // A rate of 0 is near no other.
        let gap = (q_rate - &p_rate).masked_fill(&absent, -1);
        Deviance::new(&p_rate.masked_fill(&absent, 1), &gap, direct.dtype()).or(direct).to(dtype)
    };
    |p: Bernoulli, q: Bernoulli| {
        let dtype = result_dtype(&[p.0.given(), q.0.given()]);
        let [zero, one] = p.cast(dtype.accumulator()).outcomes();
        let [of_zero, of_one] = q.cast(dtype.accumulator()).log_chances();
        (zero.divergence_terms(&of_zero) + one.divergence_terms(&of_one)).to(dtype)
    };
    |p: Categorical, q: Categorical| {
        expect_same_event(p.0.given(), q.0.given());
        let dtype = result_dtype(&[p.0.given(), q.0.given()]);
        let q_logs = q.log_chances(dtype.accumulator());
        p.outcomes(dtype.accumulator()).divergence_terms(&q_logs).sum_dim(-1).to(dtype)
    };
    |p: MultivariateNormal, q: MultivariateNormal| {
        expect_same_event(p.loc(), q.loc());
        let ([p_loc, p_factor, q_loc, q_factor], dtype) = widened([p.loc(), p.scale_tril(), q.loc(), q.scale_tril()]);
        let by_means = multivariate::squared_lengths(&q_factor, &half_gap(&p_loc, &q_loc)) * 2;
        let by_scales = normal_by_scales(&p_factor.diagonal(0, -2, -1), &q_factor.diagonal(0, -2, -1)).sum_dim(-1);
        let by_correlations = multivariate::whitened(&q_factor, &p_factor).tril(-1).square().sum_dim([-2, -1]) * 0.5;
        (by_means + by_scales + by_correlations).to(dtype)
    };
}

/// What the distance between the means adds to a divergence from a normal distribution with `loc` and `scale`.
#[track_caller]
fn normal_by_means(mean: &Tensor, loc: &Tensor, scale: &Tensor) -> Tensor {
    (half_gap(mean, loc) / scale).square() * 2
}

/// The divergence of two normal distributions that differ only in their scales: `(r² - 1) / 2 - ln r`, for `r = p / q`.
#[track_caller]
fn normal_by_scales(p: &Tensor, q: &Tensor) -> Tensor {
    let (excess, log_ratio) = compare_scales(p, q);
    (&excess - log_ratio) + &excess * 0.5 * excess
}

/// The same for two exponential distributions: `r - 1 - ln r`.
#[track_caller]
fn exponential_by_scales(p: &Tensor, q: &Tensor) -> Tensor {
    let (excess, log_ratio) = compare_scales(p, q);
    excess - log_ratio
}

/// `p / q - 1` and `ln(p / q)`, accurately where the two are close, and also where their ratio underflows.
#[track_caller]
fn compare_scales(p: &Tensor, q: &Tensor) -> (Tensor, Tensor) {
    let ratio = p / q;
    if is_seen_within(&ratio, ORDINARY) {
        // Both come from one rounded ratio, so its error cancels where they do.
        return (&ratio - 1, ratio.log());
    }
    let excess = (p - q) / q;
    let is_far = excess.detach().abs().gt(0.5);
    let log_ratio = where_(&is_far, p.log() - q.log(), excess.masked_fill(&is_far, 0).log1p());
    (excess, log_ratio)
}

/// What the ratio `r` of the means adds to a divergence from a gamma distribution with concentration `b`: `b (r - 1 - ln r)`.
///
/// `b` and `gap = b (r - 1)` are in `f64`. The result has the dtype of `log_ratio`.
#[track_caller]
fn gamma_by_means(b: &Tensor, gap: &Tensor, log_ratio: &Tensor) -> Tensor {
    let dtype = log_ratio.dtype();
    Deviance::new(b, gap, dtype).or(gap.to(dtype) - b.to(dtype) * log_ratio)
}

/// The divergence of the Dirichlet distribution with concentration `a` from that with `b`.
#[track_caller]
fn between_dirichlets(a: &Tensor, b: &Tensor) -> Tensor {
    // The textbook formula subtracts terms that grow with the totals, so it takes those in `f64`.
    if is_seen_moderate(a) && is_seen_moderate(b) {
        let of_shares = above_tangent(b, a).sum_dim(-1);
        let [a_total, b_total] = exactly([a, b]).map(|x| x.sum_dim(-1));
        return of_shares - above_tangent(&b_total, &a_total).to(a.dtype());
    }
    between_any_dirichlets(a, b)
}

/// How far `lgamma` at `b` lies above its tangent at `a`.
#[track_caller]
fn above_tangent(b: &Tensor, a: &Tensor) -> Tensor {
    (a - b) * a.digamma() + (b.lgamma() - a.lgamma())
}

#[track_caller]
fn between_any_dirichlets(narrow_a: &Tensor, narrow_b: &Tensor) -> Tensor {
    let [a, b] = &exactly([narrow_a, narrow_b]);
    let a_total = a.sum_keepdim(-1);
    let b_total = b.sum_keepdim(-1);
    // Where the means are equal, so are these two products. Dividing by a power of 2 is exact, and keeps them from overflowing.
    let unit = a_total.detach().log2().floor().exp2();
    let scaled_total = &a_total / &unit;
    let gap = (a * (&b_total / unit) - b * &scaled_total) / scaled_total;

    let working = narrow_a.dtype();
    let log_ratio = narrow_a.log() - narrow_b.log() + (b_total.log() - a_total.log()).to(working);
    let by_means = gamma_by_means(b, &gap, &log_ratio).sum_dim(-1);

    // The remainder of the largest share can nearly cancel that of the total, so those two are taken in `f64`.
    let remainders = remainder_above_tangent(narrow_b, narrow_a);
    let leader = a.argmax_keepdim(-1).expand([of_vectors(&remainders).0, &[1]].concat());
    let [a_leader, b_leader] = [a, b].map(|x| x.expand_as(&remainders).gather(-1, &leader));
    let of_leader = remainder_above_tangent(&b_leader, &a_leader) - remainder_above_tangent(&b_total, &a_total);
    by_means + remainders.scatter(-1, &leader, of_leader.to(working)).sum_dim(-1)
}

#[track_caller]
fn expect_same_event(p: &Tensor, q: &Tensor) {
    let (p, q) = (p.size(-1), q.size(-1));
    ensure!(p == q, Shape, "kl_divergence", "the last dimensions of the two distributions, {p} and {q}, differ");
}
