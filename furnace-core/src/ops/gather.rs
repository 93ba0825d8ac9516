//! Reading and writing at indices that a tensor holds.

use super::shape::spliced;
use super::shortcut;
use crate::args::{Int, at_least, broadcast_shapes};
use crate::backend::{Compress, Gather, Nonzero, Scatter};
use crate::dispatch::batch::prepend;
use crate::dispatch::{Arg, apply_one, untraced};
use crate::error::ensure;
use crate::layout::{Dims, Span};
use crate::primitives::index::Put;
use crate::primitives::index::unravel;
use crate::primitives::view::{Spans, View, Write, whole};
use crate::{DType, Operand, Tensor, stack};

impl Tensor {
    /// Picks an element for each index: with `dim` 1, `result[i, j] = self[i, index[i, j]]`.
    #[track_caller]
    pub fn gather(&self, dim: impl Int, index: &Tensor) -> Tensor {
        let (dim, index) = (self.axis("gather", dim), index.as_indices("gather"));
        apply_one(&Gather::new("gather", dim), [&self.part(self.covered("gather", "input", Some(dim), &index)), &index])
    }

    /// As [`gather`](Self::gather), where the tensor and the indices broadcast in the other dimensions.
    #[track_caller]
    pub fn take_along_dim(&self, indices: &Tensor, dim: impl Int) -> Tensor {
        let (name, (ours, theirs)) = ("take_along_dim", (self.shape(), indices.shape()));
        let dim = self.axis(name, dim);
        ensure!(ours.len() == theirs.len(), Shape, name, "the indices {theirs:?} need as many dimensions as {ours:?}");
        let others = broadcast_shapes(name, &spliced(ours, dim..dim + 1, &[1]), &spliced(theirs, dim..dim + 1, &[1]));
        let index = indices.as_indices(name).broadcast(&spliced(&others, dim..dim + 1, &[theirs[dim]]));
        // The indices that share a part of the tensor go side by side. Repeating that part would repeat its gradient too.
        let shared: Dims = (0..ours.len()).filter(|&other| other != dim && ours[other] != others[other]).collect();
        let gather = Gather::new(name, dim);
        if shared.is_empty() {
            return apply_one(&gather, [self, &index]);
        }
        let leading: Dims = (0..shared.len()).collect();
        let grouped = index.movedim(&shared[..], &leading[..]);
        let count = grouped.shape()[..shared.len()].iter().product();
        let each = grouped.reshaped(&prepend(count, &spliced(ours, dim..dim + 1, &[theirs[dim]])));
        gather.pick_for_each(self, &each).reshaped(grouped.shape()).movedim(&leading[..], &shared[..])
    }

    /// Picks the slices along a dimension that a vector of indices names.
    #[track_caller]
    pub fn index_select(&self, dim: impl Int, index: &Tensor) -> Tensor {
        let index = index.expect_rank("index_select", ..=1, "a vector of indices").ravel();
        self.take_slices("index_select", self.axis("index_select", dim), &index)
    }

    /// The slices at `index`, whose dimensions take the place of `dim`.
    #[track_caller]
    pub(crate) fn take_slices(&self, caller: &'static str, dim: usize, index: &Tensor) -> Tensor {
        let picked = apply_one(&Gather::new(caller, dim), [self, &self.slice_indices(caller, dim, index)]);
        picked.reshaped(&spliced(self.shape(), dim..dim + 1, index.shape()))
    }

    /// Indices of whole slices, as an index for each element of them.
    #[track_caller]
    pub(super) fn slice_indices(&self, caller: &str, dim: usize, index: &Tensor) -> Tensor {
        let column = index.as_indices(caller).ravel().with_ones_at(1, self.ndim() - dim - 1);
        column.broadcast(&spliced(self.shape(), dim..dim + 1, &[index.numel()]))
    }

    /// Gives the tensor with `src` written at the indices: with `dim` 1, `result[i, index[i, j]] = src[i, j]`.
    #[must_use]
    #[track_caller]
    pub fn scatter(&self, dim: impl Int, index: &Tensor, src: impl Operand) -> Tensor {
        let source = self.source_like("scatter", index, src);
        self.scattered(Gather::new("scatter", self.axis("scatter", dim)).scatter(false), index, &source)
    }

    /// As [`scatter`](Self::scatter), adding instead of writing. Indices may repeat.
    #[must_use]
    #[track_caller]
    pub fn scatter_add(&self, dim: impl Int, index: &Tensor, src: impl Operand) -> Tensor {
        let source = self.source_like("scatter_add", index, src);
        self.scattered(Gather::new("scatter_add", self.axis("scatter_add", dim)).scatter(true), index, &source)
    }

    /// Gives the tensor with slice `i` of `source` added to its slice `index[i]` along a dimension.
    #[must_use]
    #[track_caller]
    pub fn index_add(&self, dim: impl Int, index: &Tensor, source: impl Operand) -> Tensor {
        let (dim, caller) = (self.axis("index_add", dim), "index_add");
        let (index, source) = self.by_slices(caller, dim, index, source);
        self.scattered(Gather::new(caller, dim).scatter(true), &index, &source)
    }

    /// A vector of indices and its source, as a scatter takes them.
    #[track_caller]
    pub(super) fn by_slices(&self, caller: &str, dim: usize, index: &Tensor, source: impl Operand) -> (Tensor, Tensor) {
        let index = self.slice_indices(caller, dim, index.expect_rank(caller, ..=1, "a vector of indices"));
        let source = self.source_like(caller, &index, source);
        source.expect_shape(caller, "source", index.shape());
        (index, source)
    }

    /// A tensor as it is, or a number once for each index.
    #[track_caller]
    pub(super) fn source_like(&self, operation: &str, index: &Tensor, source: impl Operand) -> Tensor {
        let source = source.into_operand();
        if !source.is_number() {
            return source.into_owned();
        }
        source.narrowed(operation, self.dtype()).as_tensor(self.device(), self.dtype()).broadcast(index.shape())
    }

    #[track_caller]
    pub(super) fn scattered(&self, scatter: Scatter, index: &Tensor, source: &Tensor) -> Tensor {
        let (Scatter { dim, caller, .. }, index) = (scatter.clone(), index.as_indices(scatter.caller));
        let region = self.covered(caller, "input", Some(dim), &index);
        let source = source.part(source.covered(caller, "source", None, &index)).cast(self.dtype());
        let base = self.part(region.clone());
        let written = apply_one(&Put { scatter, shape: base.shape().into() }, [&base, &index, &source]);
        if written.shape() == self.shape() {
            return written;
        }
        Write { view: View::Slice(region), shape: self.shape().into(), add: false }.apply(Arg::Kept(self), &written)
    }

    /// The part that an index covers, which may be smaller than this tensor in every dimension but `indexed`.
    #[track_caller]
    pub(super) fn covered(&self, operation: &str, role: &str, indexed: Option<usize>, index: &Tensor) -> Spans {
        let (ours, theirs) = (self.shape(), index.shape());
        let fits =
            ours.len() == theirs.len() && (0..ours.len()).all(|dim| Some(dim) == indexed || theirs[dim] <= ours[dim]);
        ensure!(
            fits,
            Shape,
            operation,
            "the index {theirs:?} does not fit the {role} {ours:?}; give it the same rank, and no larger sizes"
        );
        (0..ours.len()).map(|dim| Span::new(0, if Some(dim) == indexed { ours[dim] } else { theirs[dim] })).collect()
    }

    #[track_caller]
    pub(super) fn part(&self, spans: Spans) -> Tensor {
        if spans == whole(self.shape()) { self.unchanged() } else { self.view(&View::Slice(spans)) }
    }

    #[track_caller]
    pub(crate) fn as_indices(&self, operation: &str) -> Tensor {
        let dtype = self.dtype();
        ensure!(
            dtype.is_integer(),
            DType,
            operation,
            "indices must be integers, but are {dtype}; cast with `.to(DType::I64)`"
        );
        self.cast(DType::I64)
    }

    /// Gives the elements where `mask`, which broadcasts with the tensor, is true, as a vector.
    #[track_caller]
    pub fn masked_select(&self, mask: &Tensor) -> Tensor {
        let name = "masked_select";
        let shape = broadcast_shapes(name, self.shape(), mask.expect_bool(name, "mask").shape());
        self.broadcast(&shape).ravel().compressed(name, &mask.broadcast(&shape))
    }

    /// The elements of a vector where a mask with as many is true.
    #[track_caller]
    pub(super) fn compressed(&self, operation: &'static str, mask: &Tensor) -> Tensor {
        if !shortcut::is_open(Compress { count: 0 }, &[self, mask]) {
            return self.take_slices(operation, 0, &mask.true_positions(operation));
        }
        apply_one(&Compress { count: mask.count_true() }, [self, &mask.ravel()])
    }

    #[track_caller]
    fn count_true(&self) -> usize {
        // Floats are summed in lanes, and these are exact.
        let narrow = if self.numel() <= 1 << f32::MANTISSA_DIGITS { DType::F32 } else { DType::I64 };
        self.cast(narrow).sum().item_as()
    }

    /// Gives the index of each element that is not zero, as the rows of a matrix.
    #[track_caller]
    pub fn nonzero(&self) -> Tensor {
        let positions = self.true_positions("nonzero");
        if self.ndim() == 0 {
            positions.like().zeros([positions.numel(), 0])
        } else {
            stack(unravel(&positions, self.shape()), 1)
        }
    }

    /// The row-major positions of the elements that are not zero.
    #[track_caller]
    pub(super) fn true_positions(&self, operation: &str) -> Tensor {
        self.expect_readable(operation, "so the result would have no one shape; use `where_` or `masked_fill` instead");
        untraced(|| {
            let mask = self.base().cast(DType::Bool).ravel();
            apply_one(&Nonzero { count: mask.count_true() }, [&mask])
        })
    }

    /// Gives, for each of these class indices, a new last dimension of `i64` zeros with a 1 at that index.
    #[track_caller]
    pub fn one_hot(&self, num_classes: impl Int) -> Tensor {
        let (index, size) =
            (self.as_indices("one_hot").unsqueeze(-1), at_least("one_hot", "number of classes", 0, num_classes));
        let put = Put {
            scatter: Gather::new("one_hot", self.ndim()).scatter(false),
            shape: spliced(index.shape(), self.ndim()..index.ndim(), &[size]),
        };
        if size == 0 {
            ensure!(self.numel() == 0, Index, "one_hot", "there are no classes; give at least one");
        }
        apply_one(&put, [&Tensor::number(0), &index, &index.spec().constant(1)])
    }
}
