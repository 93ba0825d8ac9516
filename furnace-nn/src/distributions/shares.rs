//! Weights as shares of their total, along the last dimension.
//!
//! The total of `[1, 1e-10]` rounds to 1 in `f32`, and that of `[3e38, 3e38]` overflows. So each weight is measured against
//! the largest, the *leader*, and the total is kept as `1 + rest`. The leader's share then has the logarithm `-log1p(rest)`,
//! and its derivatives do not cancel either.

use furnace_core::internal::broadcast_shapes;
use furnace_core::{DType, Tensor};

use super::interface::of_vectors;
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
    fn new(ratios: &Tensor, leader: Tensor) -> Shares {
        let others = ratios.scatter(-1, &leader, 0);
        Shares { rest: others.sum_keepdim(-1), others, leader }
    }

    pub(super) fn of(weights: &Tensor) -> Shares {
        let (largest, leader) = weights.max_keepdim(-1);
        Shares::new(&(weights / largest), leader)
    }

    pub(super) fn values(&self) -> Tensor {
        self.others.scatter(-1, &self.leader, 1) / (&self.rest + 1)
    }

    /// 1 minus each share.
    pub(super) fn complements(&self) -> Tensor {
        (&self.rest - &self.others + 1).scatter(-1, &self.leader, &self.rest) / (&self.rest + 1)
    }
}

/// Shares, with what their logarithms need.
pub(super) struct LogShares {
    shares: Shares,
    /// The logarithm of each weight over the leader's. The leader's own is 0, and is set to that before use, since its two
    /// parts would cancel in a derivative.
    log_ratios: Tensor,
}

impl LogShares {
    pub(super) fn of(weights: &Tensor) -> LogShares {
        let (largest, leader) = weights.max_keepdim(-1);
        let log_ratios = log_or_impossible(weights) - largest.log();
        LogShares { shares: Shares::new(&(weights / largest), leader), log_ratios }
    }

    pub(super) fn from_logits(logits: &Tensor) -> LogShares {
        let (largest, leader) = logits.max_keepdim(-1);
        let log_ratios = logits - largest;
        LogShares { shares: Shares::new(&log_ratios.exp(), leader), log_ratios }
    }

    pub(super) fn logs(&self) -> Tensor {
        self.log_ratios.scatter(-1, &self.shares.leader, 0) - self.shares.rest.log1p()
    }

    /// The logarithm of each row's share at `index`, which broadcasts with the rows.
    #[track_caller]
    pub(super) fn logs_at(&self, index: &Tensor) -> Tensor {
        let picked = look_up(&self.log_ratios, index);
        let is_leader = self.shares.leader.squeeze(-1).eq(index.to(DType::I64));
        picked.masked_fill(&is_leader, 0) - self.shares.rest.squeeze(-1).log1p()
    }

    pub(super) fn outcomes(&self) -> Outcomes {
        Outcomes { probs: self.shares.values(), logs: self.logs() }
    }
}

/// Picks from each row of `table` at `index`, which broadcasts with the rows.
///
/// Broadcasting the table would make its gradient hold a whole row for each index. So the dimensions along which one row
/// serves several indices are moved last and joined, and each row is read once, at all its indices.
#[track_caller]
fn look_up(table: &Tensor, index: &Tensor) -> Tensor {
    let (batch, classes) = (of_vectors(table).0, table.size(-1));
    let shape = broadcast_shapes("Categorical", index.shape(), batch);
    let new_dims = shape.len() - batch.len();
    let has_own_rows = |dim: &usize| *dim >= new_dims && batch[dim - new_dims] != 1;
    let (own, shared): (Vec<usize>, Vec<usize>) = (0..shape.len()).partition(has_own_rows);
    let count = |dims: &[usize]| dims.iter().map(|&dim| shape[dim]).product::<usize>();
    let order = [&own[..], &shared[..]].concat();

    let index = index.expand(&shape[..]).permute(&order);
    let rows = table.reshape([count(&own), classes]);
    let picked = rows.gather(1, &index.reshape([count(&own), count(&shared)]));
    picked.reshape(index.shape()).movedim((0..order.len()).collect::<Vec<_>>(), &order)
}
