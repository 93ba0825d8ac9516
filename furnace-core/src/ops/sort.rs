//! Sorting.

use crate::Tensor;
use crate::args::{Int, at_least};
use crate::backend::ArgSort;
use crate::dispatch::apply_one;
use crate::error::ensure;

impl Tensor {
    /// Sorts along a dimension, giving the values and their indices. The sort is stable, and NaN is the largest value.
    #[track_caller]
    pub fn sort(&self, dim: impl Int, descending: bool) -> (Tensor, Tensor) {
        let dim = self.axis("sort", dim);
        self.first_in_order("sort", self.shape()[dim], dim, descending)
    }

    /// Gives the indices of [`sort`](Self::sort).
    #[track_caller]
    pub fn argsort(&self, dim: impl Int, descending: bool) -> Tensor {
        let dim = self.axis("argsort", dim);
        self.order(self.shape()[dim], dim, descending)
    }

    /// Gives the `k` largest values along a dimension, largest first, and their indices.
    #[track_caller]
    pub fn topk(&self, k: impl Int, dim: impl Int) -> (Tensor, Tensor) {
        self.first_in_order("topk", at_least("topk", "count", 0, k), self.axis("topk", dim), true)
    }

    /// Gives the `k` smallest values along a dimension, smallest first, and their indices.
    #[track_caller]
    pub fn topk_smallest(&self, k: impl Int, dim: impl Int) -> (Tensor, Tensor) {
        self.first_in_order("topk", at_least("topk", "count", 0, k), self.axis("topk", dim), false)
    }

    #[track_caller]
    fn first_in_order(&self, operation: &str, count: usize, dim: usize, descending: bool) -> (Tensor, Tensor) {
        let shape = self.shape();
        ensure!(count <= shape[dim], Index, operation, "cannot take {count} from dimension {dim} of {shape:?}");
        let indices = self.order(count, dim, descending);
        (self.gather(dim, &indices), indices)
    }

    #[track_caller]
    pub(super) fn order(&self, count: usize, dim: usize, descending: bool) -> Tensor {
        apply_one(&ArgSort { descending, count }, [&self.detach().transpose(dim, -1)]).transpose(dim, -1)
    }
}
