//! Kullback-Leibler divergences in closed form.

use furnace_core::internal::ensure;
use furnace_core::{Tensor, where_};

use super::support::{HALF_LOG_TAU, log_or_impossible, weighted};
use super::{
    Bernoulli, Beta, Categorical, Dirichlet, Exponential, Gamma, Laplace, LogNormal, MultivariateNormal, Normal,
    Poisson, Uniform,
};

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
    |p: Normal, q: Normal| from_normal(p.loc(), &p.variance(), &p.entropy(), q);
    |p: Laplace, q: Normal| from_normal(p.loc(), &p.variance(), &p.entropy(), q);
    |p: Uniform, q: Normal| from_normal(&p.mean(), &p.variance(), &p.entropy(), q);
    |p: LogNormal, q: LogNormal| kl_divergence(&p.logarithm(), &q.logarithm());
    |p: Laplace, q: Laplace| {
        let gap = (p.loc() - q.loc()).abs();
        from_laplace(p.scale() * (-&gap / p.scale()).exp() + gap, &p.entropy(), q)
    };
    |p: Normal, q: Laplace| {
        let gap = p.loc() - q.loc();
        let z = &gap / p.scale() * std::f64::consts::FRAC_1_SQRT_2;
        from_laplace(2 * p.scale() * (-z.square() - HALF_LOG_TAU).exp() + gap * z.erf(), &p.entropy(), q)
    };
    |p: Uniform, q: Uniform| {
        where_(&(q.low().le(p.low()) & q.high().ge(p.high())), q.entropy() - p.entropy(), f64::INFINITY)
    };
    |p: Gamma, q: Gamma| {
        let ([a, b], ratio) = ([p, q].map(Gamma::concentration), q.rate() / p.rate());
        (a - b) * a.digamma() + (b.lgamma() - a.lgamma()) - b * ratio.log() + a * (ratio - 1)
    };
    |p: Exponential, q: Exponential| {
        let ratio = q.rate() / p.rate();
        &ratio - 1 - ratio.log()
    };
    |p: Exponential, q: Gamma| kl_divergence(&p.as_gamma(), q);
    |p: Gamma, q: Exponential| kl_divergence(p, &q.as_gamma());
    |p: Beta, q: Beta| kl_divergence(&p.as_dirichlet(), &q.as_dirichlet());
    |p: Dirichlet, q: Dirichlet| {
        expect_same_event(p.concentration(), q.concentration());
        ((p.concentration() - q.concentration()) * p.mean_log()).sum_dim(-1) + (q.log_normalizer() - p.log_normalizer())
    };
    |p: Poisson, q: Poisson| {
        relative_entropy(p.rate(), &log_or_impossible(p.rate()), &log_or_impossible(q.rate())) + (q.rate() - p.rate())
    };
    |p: Bernoulli, q: Bernoulli| {
        let (p, q) = (p.outcomes(), q.outcomes());
        relative_entropy(&p[0].0, &p[0].1, &q[0].1) + relative_entropy(&p[1].0, &p[1].1, &q[1].1)
    };
    |p: Categorical, q: Categorical| {
        let (log_p, log_q) = (p.logits(), q.logits());
        expect_same_event(&log_p, &log_q);
        relative_entropy(&p.probs(), &log_p, &log_q).sum_dim(-1)
    };
    |p: MultivariateNormal, q: MultivariateNormal| {
        expect_same_event(p.loc(), q.loc());
        let spread = q.whitened_square(p.scale_tril()) + q.whitened_square(&(p.loc() - q.loc()).unsqueeze(-1));
        0.5 * (spread - p.loc().size(-1)) + (q.log_volume() - p.log_volume())
    };
}

/// The divergence from a normal distribution depends only on these three figures.
#[track_caller]
fn from_normal(mean: &Tensor, variance: &Tensor, entropy: &Tensor, q: &Normal) -> Tensor {
    0.5 * ((variance + (mean - q.loc()).square()) / q.variance() - 1) + (q.entropy() - entropy)
}

/// That from a Laplace distribution depends only on the mean distance from its centre, and the entropy.
#[track_caller]
fn from_laplace(distance: Tensor, entropy: &Tensor, q: &Laplace) -> Tensor {
    distance / q.scale() - 1 + (q.entropy() - entropy)
}

fn relative_entropy(p: &Tensor, log_p: &Tensor, log_q: &Tensor) -> Tensor {
    weighted(p, log_p) - weighted(p, log_q)
}

#[track_caller]
fn expect_same_event(p: &Tensor, q: &Tensor) {
    let (p, q) = (p.size(-1), q.size(-1));
    ensure!(p == q, Shape, "kl_divergence", "the last dimensions of the two distributions, {p} and {q}, differ");
}
