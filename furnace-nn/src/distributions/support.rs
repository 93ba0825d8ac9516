//! Small steps that many distributions share.

use furnace_core::internal::arguments::sizes;
use furnace_core::internal::context::batches_of;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::formulas::is_seen_within;
use furnace_core::{Ints, Tensor, where_};

/// `ln(2π) / 2`
pub(super) use furnace_core::internal::formulas::stirling::HALF_LOG_TAU;

#[track_caller]
pub(super) fn expect_event(name: &str, value: &Tensor, size: usize) {
    let shape = value.shape();
    ensure!(
        shape.last() == Some(&size),
        Shape,
        name,
        "a value has {size} elements in its last dimension, but got {shape:?}"
    );
}

/// The shape of `shape` draws with this parameter.
#[track_caller]
pub(super) fn drawn_shape(shape: impl Ints, parameter: &Tensor) -> Vec<usize> {
    [&sizes("sample", shape)[..], parameter.shape()].concat()
}

/// Draws from the exponential distribution with rate 1.
#[track_caller]
pub(super) fn standard_exponential(like: &Tensor, shape: &[usize]) -> Tensor {
    let _batches = batches_of(&[like]);
    -(-like.like().rand(shape)).log1p()
}

/// `(x - loc) / 2`, which fits the dtype even where the two are at opposite ends of its range.
#[track_caller]
pub(super) fn half_gap(x: &Tensor, loc: &Tensor) -> Tensor {
    x * 0.5 - loc * 0.5
}

/// `gap / scale`, as the argument of a function that is constant far out in its tails.
///
/// There it has no derivative: the function's slope of 0 times the quotient's, which can be infinite, would be NaN.
#[track_caller]
pub(super) fn tail_quotient(gap: &Tensor, scale: &Tensor) -> Tensor {
    const FAR: f64 = 500.0;
    let quotient = gap / scale;
    if is_seen_within(&quotient, -FAR..=FAR) {
        return quotient;
    }
    let quotient = quotient.detach();
    let is_far = quotient.abs().gt(FAR);
    where_(&is_far, quotient, gap.masked_fill(&is_far, 0) / scale)
}

/// The logarithm, with a derivative of 0 at 0.
pub(super) fn log_or_impossible(p: &Tensor) -> Tensor {
    let impossible = p.eq(0);
    p.masked_fill(&impossible, 1).log().masked_fill(&impossible, f64::NEG_INFINITY)
}

/// `ln x`, to be multiplied by `exponent`. It is 0 where both are, so that 0 to the power 0 is 1.
#[track_caller]
pub(super) fn log_for_power(x: &Tensor, exponent: &Tensor) -> Tensor {
    x.masked_fill(&(x.eq(0) & exponent.eq(0)), 1).log()
}

/// `weight * x`, in which what has no weight adds nothing, even if it is not finite.
#[track_caller]
pub(super) fn weighted(weight: &Tensor, x: &Tensor) -> Tensor {
    weight * x.masked_fill(&(weight.eq(0) & !x.isfinite()), 0)
}

/// The probabilities of some outcomes, with their logarithms, which keep their digits where a probability is near 0 or 1.
pub(super) struct Outcomes {
    pub(super) probs: Tensor,
    pub(super) logs: Tensor,
}

impl Outcomes {
    /// What each adds to the entropy.
    pub(super) fn entropy_terms(&self) -> Tensor {
        -(&self.probs * self.logs.masked_fill(&self.probs.eq(0), 0))
    }

    /// What each adds to the divergence from a distribution in which their probabilities have the logarithms `other_logs`.
    #[track_caller]
    pub(super) fn divergence_terms(&self, other_logs: &Tensor) -> Tensor {
        let absent = self.probs.eq(0);
        &self.probs * (self.logs.masked_fill(&absent, 0) - other_logs.masked_fill(&absent, 0))
    }
}
