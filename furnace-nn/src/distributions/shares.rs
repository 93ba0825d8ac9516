//! Weights as shares of their total, along the last dimension.
//!
//! The total of `[1, 1e-10]` rounds to 1 in `f32`, and that of `[3e38, 3e38]` overflows. So each weight is measured against
//! the largest, the *leader*, and the total is kept as `1 + rest`. The leader's share then has the logarithm `-log1p(rest)`,
//! and its derivatives do not cancel either.

use furnace_core::Tensor;
use furnace_core::internal::formulas::is_seen_within;

use super::precision::ORDINARY;
use super::support::{Outcomes, log_or_impossible};

pub(super) struct Shares {
    /// The index of each row's leader.
    leader: Tensor,
    /// Each weight over the leader's, but 0 for the leader itself.
    others: Tensor,
    /// The sum of `others`.
    rest: Tensor,
}

impl Shares {
    pub(super) fn of(weights: &Tensor) -> Shares {
        let (largest, leader) = weights.max_keepdim(-1);
        let others = (weights / largest).scatter(-1, &leader, 0);
        Shares { rest: others.sum_keepdim(-1), others, leader }
    }

    pub(super) fn values(&self) -> Tensor {
        self.others.scatter(-1, &self.leader, 1) / (&self.rest + 1)
    }

    /// 1 minus each share.
    pub(super) fn complements(&self) -> Tensor {
        (&self.rest - &self.others + 1).scatter(-1, &self.leader, &self.rest) / (&self.rest + 1)
    }
}

/// The shares by a plain division, if all are seen to be far enough from 0 and from 1 for that.
fn plain_shares(weights: &Tensor) -> Option<Tensor> {
    let shares = weights / weights.sum_keepdim(-1);
    is_seen_within(&shares, *ORDINARY.start()..=0.99).then_some(shares)
}

pub(super) fn shares(weights: &Tensor) -> Tensor {
    plain_shares(weights).unwrap_or_else(|| Shares::of(weights).values())
}

/// The shares, with their logarithms.
pub(super) fn outcomes(weights: &Tensor) -> Outcomes {
    if let Some(probs) = plain_shares(weights) {
        return Outcomes { logs: probs.log(), probs };
    }
    let shares = Shares::of(weights);
    // The leader's own ratio is set, since its two parts would cancel in a derivative.
    let log_ratios = log_or_impossible(weights) - weights.gather(-1, &shares.leader).log();
    Outcomes { probs: shares.values(), logs: log_ratios.scatter(-1, &shares.leader, 0) - shares.rest.log1p() }
}
