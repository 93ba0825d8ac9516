//! Updating the few places that an index names, each once, though the index may name it many times.
//!
//! No shape depends on the values, so this works inside `vmap` and `compile`.

use super::shape::spliced;
use crate::backend::Gather;
use crate::dispatch::apply_one;
use crate::layout::Dims;
use crate::primitives::index::Put;
use crate::{DType, Tensor, cat, where_};

/// An index whose entries are in range, sorted along the dimension that it indexes, so that equal ones form runs.
///
/// Where it has a size of 1 in another dimension, it is broadcast to the tensors that it is used with.
pub(crate) struct Runs {
    gather: Gather,
    /// The positions in the original index, in sorted order.
    order: Tensor,
    sorted: Tensor,
    /// For each sorted entry, the number of its run.
    run: Tensor,
    /// For each sorted entry, whether it ends its run.
    is_last: Tensor,
}

impl Runs {
    #[track_caller]
    pub(crate) fn new(caller: &'static str, dim: usize, index: &Tensor) -> Runs {
        let gather = Gather { in_range: true, ..Gather::new(caller, dim) };
        let order = index.argsort(dim, false);
        let sorted = apply_one(&gather, [index, &order]);
        let past_the_end = sorted.like().full(&spliced(sorted.shape(), dim..dim + 1, &[1])[..], -1);
        let next = cat([&sorted, &past_the_end], dim).narrow(dim, 1, sorted.size(dim));
        let is_last = sorted.ne(next);
        let ends = is_last.cast(DType::I64);
        Runs { gather, order, sorted, run: ends.cumsum(dim) - ends, is_last }
    }

    pub(crate) fn sorted(&self) -> &Tensor {
        &self.sorted
    }

    pub(crate) fn is_last(&self) -> &Tensor {
        &self.is_last
    }

    /// For each entry of the sorted index, the number of its run, with the shape of `values`.
    pub(crate) fn numbers(&self, values: &Tensor) -> Tensor {
        self.run.broadcast(values.shape())
    }

    /// Values that go with the original index, in sorted order.
    #[track_caller]
    pub(crate) fn sort(&self, values: &Tensor) -> Tensor {
        self.take(values, &self.order)
    }

    /// The sum over each run of values that go with the original index. The places after the last run hold zeros.
    #[track_caller]
    pub(crate) fn sums(&self, values: &Tensor) -> Tensor {
        self.add_up(&self.sort(values))
    }

    /// As [`sums`](Self::sums), for values that are in sorted order.
    #[track_caller]
    pub(crate) fn add_up(&self, sorted_values: &Tensor) -> Tensor {
        let put = Put { scatter: self.gather.scatter(true), shape: sorted_values.shape().into() };
        put.in_place(&mut Tensor::number(0), &self.numbers(sorted_values), sorted_values)
    }

    /// For each entry of the sorted index, the value of its run.
    #[track_caller]
    pub(crate) fn spread(&self, by_run: &Tensor) -> Tensor {
        self.take(by_run, &self.run)
    }

    /// For each entry of the sorted index, what it names in `x`.
    #[track_caller]
    pub(crate) fn pick(&self, x: &Tensor) -> Tensor {
        self.take(x, &self.sorted)
    }

    /// Undoes [`pick`](Self::pick), in place. The values within each run must be equal.
    #[track_caller]
    pub(crate) fn put_back(&self, x: &mut Tensor, values: &Tensor) {
        // Each write to a place gets that place's cotangent, so only one of them may pass it on.
        let values = where_(&self.is_last, values, values.detach());
        let put = Put { scatter: self.gather.scatter(false), shape: x.shape().into() };
        *x = put.in_place(x, &self.sorted.broadcast(values.shape()), &values);
    }

    #[track_caller]
    fn take(&self, x: &Tensor, index: &Tensor) -> Tensor {
        let dim = self.gather.dim;
        let shape: Dims = spliced(x.shape(), dim..dim + 1, &[index.shape()[dim]]);
        apply_one(&self.gather, [x, &index.broadcast(&shape)])
    }
}
