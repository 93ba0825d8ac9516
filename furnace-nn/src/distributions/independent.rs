//! Taking a batch of draws as one value.

use furnace_core::internal::arguments::{at_least, sizes};
use furnace_core::internal::errors::ensure;
use furnace_core::{Int, Ints, Tensor, Tree};

use super::{Distribution, Reparameterized};

/// Another distribution, with its last batch dimensions counted as part of each value.
///
/// ```
/// use furnace::distributions::{Independent, Normal};
/// use furnace::prelude::*;
///
/// let policy = Independent::new(Normal::new(zeros([5, 3]), 1.0), 1);
/// let actions = policy.sample([]);
/// assert_eq!(policy.log_prob(&actions), policy.base_dist().log_prob(&actions).sum_dim(1));
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Independent<D> {
    base_dist: D,
    #[tree(static)]
    joined: usize,
}

impl<D: Distribution> Independent<D> {
    /// Makes it from a distribution, and the number of its batch dimensions to join.
    #[track_caller]
    pub fn new(base_dist: D, reinterpreted_batch_ndims: impl Int) -> Self {
        let joined = at_least("Independent", "number of dimensions", 0, reinterpreted_batch_ndims);
        let batch = base_dist.batch_shape();
        ensure!(joined <= batch.len(), Shape, "Independent", "the batch {batch:?} has fewer than {joined} dimensions");
        Independent { base_dist, joined }
    }

    /// The distribution that this was made from.
    pub fn base_dist(&self) -> &D {
        &self.base_dist
    }

    /// Draws `[..shape, ..batch, ..event]`, with no derivative.
    #[track_caller]
    pub fn sample(&self, shape: impl Ints) -> Tensor {
        self.base_dist.sample(&sizes("sample", shape))
    }

    /// Draws `[..shape, ..batch, ..event]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor
    where
        D: Reparameterized,
    {
        self.base_dist.rsample(&sizes("sample", shape))
    }

    /// The sum of the base distribution's `log_prob` over the joined dimensions.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        let each = self.base_dist.log_prob(value);
        if self.joined == 0 { each } else { each.flatten(each.ndim() - self.joined, -1).sum_dim(-1) }
    }
}

impl<D: Distribution> Distribution for Independent<D> {
    fn batch_shape(&self) -> Vec<usize> {
        let mut batch = self.base_dist.batch_shape();
        batch.truncate(batch.len() - self.joined);
        batch
    }

    fn event_shape(&self) -> Vec<usize> {
        let batch = self.base_dist.batch_shape();
        [&batch[batch.len() - self.joined..], &self.base_dist.event_shape()].concat()
    }

    #[track_caller]
    fn sample(&self, shape: &[usize]) -> Tensor {
        Independent::sample(self, shape)
    }

    #[track_caller]
    fn log_prob(&self, value: &Tensor) -> Tensor {
        Independent::log_prob(self, value)
    }
}

impl<D: Reparameterized> Reparameterized for Independent<D> {
    #[track_caller]
    fn rsample(&self, shape: &[usize]) -> Tensor {
        Independent::rsample(self, shape)
    }
}
