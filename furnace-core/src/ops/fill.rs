//! Copies of a tensor with some of its elements replaced.

use smallvec::smallvec;

use crate::args::{Int, broadcast_shapes};
use crate::backend::Gather;
use crate::dispatch::Arg;
use crate::error::ensure;
use crate::layout::Span;
use crate::primitives::view::{View, Write};
use crate::{DType, Device, Index, Operand, Tensor, where_};

impl Tensor {
    /// Gives the tensor with the elements of `source`, in row-major order, at the places where `mask` is true.
    ///
    /// ```
    /// use furnace::tensor;
    ///
    /// assert_eq!(tensor([1, 2, 3]).masked_scatter(&tensor([true, false, true]), &tensor([8, 9])), tensor([8, 2, 9]));
    /// ```
    #[must_use]
    #[track_caller]
    pub fn masked_scatter(&self, mask: &Tensor, source: &Tensor) -> Tensor {
        let name = "masked_scatter";
        let shape = broadcast_shapes(name, self.shape(), mask.expect_bool(name, "mask").shape());
        let (mask, available) = (mask.broadcast(&shape), source.numel());
        let taken = mask.ravel().cumsum(0);
        let requirement = format!("the mask is true in more places than the source's {available} elements can fill");
        taken.i(-1..).le(available).expect_all(name, &requirement);
        // Places before the first true one pick this first element, and do not use it.
        let source = source.ravel().cast(self.dtype()).pad([1, 0], 0);
        where_(&mask, source.take_slices(name, 0, &taken.minimum(available)).reshaped(&shape), self)
    }

    /// Gives the tensor with slice `i` of `source` in place of its slice `index[i]` along a dimension.
    #[must_use]
    #[track_caller]
    pub fn index_copy(&self, dim: impl Int, index: &Tensor, source: &Tensor) -> Tensor {
        let (dim, caller) = (self.axis("index_copy", dim), "index_copy");
        let (index, source) = self.by_slices(caller, dim, index, source);
        self.scattered(Gather::new(caller, dim).scatter(false), &index, &source)
    }

    /// Gives the tensor with one value throughout the slices along a dimension that `index` names. Indices may be negative, and repeat.
    #[must_use]
    #[track_caller]
    pub fn index_fill(&self, dim: impl Int, index: &Tensor, value: impl Operand) -> Tensor {
        let (name, value) = ("index_fill", value.into_operand());
        let dim = self.axis(name, dim);
        let index = index.expect_rank(name, ..=1, "a vector of indices").ravel().resolved(name, dim, self.shape()[dim]);
        let is_named = self.device().with_dtype(DType::Bool).zeros([self.shape()[dim]]).scatter(0, &index, true);
        self.masked_fill(
            &is_named.with_ones_at(1, self.ndim() - dim - 1),
            value.expect_rank(name, ..=0, "a single value"),
        )
    }

    /// Gives the tensor with `values` written to what `indices` select in its leading dimensions, as [`set`](Self::set) does.
    ///
    /// With `accumulate` they are added instead, and indices may repeat.
    #[must_use]
    #[track_caller]
    pub fn index_put(
        &self,
        indices: impl IntoIterator<Item = impl AsRef<Tensor>>,
        values: impl Operand,
        accumulate: bool,
    ) -> Tensor {
        let indices: Vec<Index> = indices.into_iter().map(|index| index.as_ref().into()).collect();
        ensure!(!indices.is_empty(), Index, "index_put", "needs at least one tensor of indices");
        self.unchanged().written(
            "index_put",
            indices.into(),
            &values.into_operand().as_fill("index_put", self.dtype()),
            accumulate,
        )
    }
}

impl Tensor {
    /// The tensor with zeros where `mask` is false.
    pub(crate) fn zeroed_unless(self, mask: &Tensor) -> Tensor {
        where_(mask, self, 0)
    }
}

impl Device {
    /// A vector of `size` bools that are true in these spans.
    pub(crate) fn true_in(&self, size: usize, spans: &[Span]) -> Tensor {
        let mut mask = self.full([size], false);
        for &span in spans {
            let write = Write { view: View::Slice(smallvec![span]), shape: smallvec![size], add: false };
            mask = write.apply(Arg::Spare(&mut mask), &Tensor::number(true));
        }
        mask
    }
}
