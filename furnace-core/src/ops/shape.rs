//! Operations that give views: the same buffer under another shape.

use crate::Tensor;
use crate::args::{Int, Ints, at_least, infer_shape, sizes};
use crate::dispatch::Arg;
use crate::error::{ensure, fail};
use crate::layout::{Dims, Span};
use crate::primitives::view::{View, Write, inverse};

impl Tensor {
    /// Gives the elements, in row-major order, another shape. One size may be -1, for whatever is left.
    ///
    /// The result is a view where the strides allow one, and otherwise a copy.
    #[track_caller]
    pub fn reshape(&self, shape: impl Ints) -> Tensor {
        self.reshaped(&infer_shape("reshape", self.shape(), &shape.to_list()))
    }

    /// Gives all elements as a vector.
    #[track_caller]
    pub fn ravel(&self) -> Tensor {
        self.reshaped(&[self.numel()])
    }

    /// Merges the dimensions from `start_dim` to `end_dim`, both included. `flatten(1, -1)` keeps only the batch apart.
    #[track_caller]
    pub fn flatten(&self, start_dim: impl Int, end_dim: impl Int) -> Tensor {
        let shape = if self.ndim() == 0 { &[1] } else { self.shape() };
        let [start, end] = [start_dim.to_i64(), end_dim.to_i64()];
        let (start, end) =
            (self.axis_among("flatten", start, shape.len()), self.axis_among("flatten", end, shape.len()));
        ensure!(start <= end, Shape, "flatten", "dimension {start} comes after {end} in {shape:?}; swap them");
        self.reshaped(&spliced(shape, start..end + 1, &[shape[start..=end].iter().product()]))
    }

    /// Splits a dimension into several. One size may be -1.
    #[track_caller]
    pub fn unflatten(&self, dim: impl Int, sizes: impl Ints) -> Tensor {
        let dim = self.axis("unflatten", dim);
        self.reshaped(&spliced(
            self.shape(),
            dim..dim + 1,
            &infer_shape("unflatten", &self.shape()[dim..=dim], &sizes.to_list()),
        ))
    }

    /// Removes those of `dims` that have size 1.
    #[track_caller]
    pub fn squeeze(&self, dims: impl Ints) -> Tensor {
        let dims = self.axes("squeeze", &dims.to_list());
        let kept = (0..self.ndim()).filter(|dim| self.shape()[*dim] != 1 || !dims.contains(dim));
        self.reshaped(&kept.map(|dim| self.shape()[dim]).collect::<Dims>())
    }

    /// Removes all dimensions of size 1.
    #[track_caller]
    pub fn squeeze_all(&self) -> Tensor {
        self.reshaped(&self.shape().iter().copied().filter(|&size| size != 1).collect::<Dims>())
    }

    /// Inserts a dimension of size 1, which is dimension `dim` of the result.
    #[track_caller]
    pub fn unsqueeze(&self, dim: impl Int) -> Tensor {
        self.with_ones_at(self.axis_among("unsqueeze", dim.to_i64(), self.ndim() + 1), 1)
    }

    /// Swaps two dimensions.
    #[track_caller]
    pub fn transpose(&self, dim0: impl Int, dim1: impl Int) -> Tensor {
        let mut order: Dims = (0..self.ndim()).collect();
        order.swap(self.axis("transpose", dim0), self.axis("transpose", dim1));
        self.permuted(order)
    }

    /// Swaps the last two dimensions, as PyTorch's `mT` does. A tensor with fewer is given back as it is.
    #[track_caller]
    pub fn t(&self) -> Tensor {
        if self.ndim() < 2 { self.unchanged() } else { self.transpose(-2, -1) }
    }

    /// Reorders the dimensions: dimension `i` of the result is dimension `dims[i]` of this tensor.
    #[track_caller]
    pub fn permute(&self, dims: impl Ints) -> Tensor {
        let (order, shape) = (self.axes("permute", &dims.to_list()), self.shape());
        ensure!(
            order.len() == shape.len(),
            Shape,
            "permute",
            "{order:?} does not name every dimension of shape {shape:?}"
        );
        self.permuted(order)
    }

    #[track_caller]
    pub(crate) fn permuted(&self, order: Dims) -> Tensor {
        if order.is_sorted() { self.unchanged() } else { self.view(&View::Permute(order)) }
    }

    /// Moves dimensions to new places, keeping the order of the others.
    #[track_caller]
    pub fn movedim(&self, source: impl Ints, destination: impl Ints) -> Tensor {
        let (source, destination) =
            (self.axes("movedim", &source.to_list()), self.axes("movedim", &destination.to_list()));
        ensure!(source.len() == destination.len(), Shape, "movedim", "{source:?} and {destination:?} differ in length");
        let mut others = (0..self.ndim()).filter(|dim| !source.contains(dim));
        let pick =
            |place| destination.iter().position(|&to| to == place).map(|moved| source[moved]).or_else(|| others.next());
        self.permuted((0..self.ndim()).filter_map(pick).collect())
    }

    /// Repeats dimensions of size 1, and adds leading ones, without copying. A size of -1 keeps a dimension as it is.
    #[track_caller]
    pub fn expand(&self, shape: impl Ints) -> Tensor {
        let mut wanted = shape.to_list();
        for (wanted, &size) in
            wanted.iter_mut().rev().zip(self.shape().iter().rev()).filter(|(wanted, _)| **wanted == -1)
        {
            *wanted = size as i64;
        }
        self.broadcast_to("expand", &sizes("expand", &wanted[..]))
    }

    /// [`expand`](Self::expand) to the shape of `other`.
    #[track_caller]
    pub fn expand_as(&self, other: &Tensor) -> Tensor {
        self.broadcast_to("expand_as", other.shape())
    }

    /// A broadcast that checks the shapes.
    #[track_caller]
    pub(crate) fn broadcast_to(&self, operation: &str, shape: &[usize]) -> Tensor {
        let ours = self.shape();
        let fits =
            ours.len() <= shape.len() && ours.iter().rev().zip(shape.iter().rev()).all(|(a, b)| a == b || *a == 1);
        ensure!(
            fits,
            Shape,
            operation,
            "cannot broadcast {ours:?} to {shape:?}; counted from the end, each size must match or be 1"
        );
        self.broadcast(shape)
    }

    /// Keeps `length` places of a dimension, from `start`, which may count from the end.
    #[track_caller]
    pub fn narrow(&self, dim: impl Int, start: impl Int, length: impl Int) -> Tensor {
        let (dim, start, length) = (self.axis("narrow", dim), start.to_i64(), at_least("narrow", "length", 0, length));
        let (shape, size) = (self.shape(), self.shape()[dim]);
        match usize::try_from(if start < 0 { start + size as i64 } else { start }) {
            Ok(first) if first <= size && length <= size - first => self.sliced(dim, Span::new(first, length)),
            _ => fail!(Index, "narrow", "{length} places from {start} do not fit in dimension {dim} of {shape:?}"),
        }
    }

    /// Takes one place of a dimension, and removes the dimension.
    #[track_caller]
    pub fn select(&self, dim: impl Int, index: impl Int) -> Tensor {
        let dim = self.axis("select", dim);
        self.sliced(dim, Span::new(self.position("select", dim, index.to_i64()), 1)).squeeze(dim)
    }

    /// Resolves an index, which may count from the end.
    #[track_caller]
    pub(crate) fn position(&self, operation: &str, dim: usize, index: i64) -> usize {
        let (shape, size) = (self.shape(), self.shape()[dim] as i64);
        ensure!(
            (-size..size).contains(&index),
            Index,
            operation,
            "index {index} is out of range for dimension {dim} of {shape:?}; use one in {}..{size}",
            -size
        );
        index.rem_euclid(size) as usize
    }

    /// Gives the slices along a dimension, without that dimension.
    #[track_caller]
    pub fn unbind(&self, dim: impl Int) -> Vec<Tensor> {
        let dim = self.axis("unbind", dim);
        let mut slices = self.reserve("unbind", self.shape()[dim]);
        // Loops here, not closures, which would hide the caller's line from the profiler.
        for index in 0..self.shape()[dim] {
            slices.push(self.select(dim, index));
        }
        slices
    }

    /// A view can have far more places than memory has, so a list of them may not fit.
    #[track_caller]
    pub(super) fn reserve<T>(&self, operation: &str, count: usize) -> Vec<T> {
        let mut list = Vec::new();
        ensure!(list.try_reserve_exact(count).is_ok(), OutOfMemory, operation, "out of memory for {count} pieces");
        list
    }

    /// Cuts a dimension into pieces of `size`. The last may be smaller.
    #[track_caller]
    pub fn split(&self, size: impl Int, dim: impl Int) -> Vec<Tensor> {
        let dim = self.axis("split", dim);
        let total = self.shape()[dim];
        let size = at_least("split", "size", usize::from(total > 0), size).max(1);
        let mut pieces = self.reserve("split", total.div_ceil(size));
        for start in (0..total.max(1)).step_by(size) {
            pieces.push(self.sliced(dim, Span::new(start, size.min(total - start))));
        }
        pieces
    }

    /// Cuts a dimension into pieces of the given sizes.
    #[track_caller]
    pub fn split_with_sizes(&self, lengths: impl Ints, dim: impl Int) -> Vec<Tensor> {
        let (lengths, dim) = (sizes("split_with_sizes", lengths), self.axis("split_with_sizes", dim));
        let (shape, mut start) = (self.shape(), 0);
        let total = lengths.iter().try_fold(0usize, |total, &len| total.checked_add(len));
        ensure!(
            total == Some(shape[dim]),
            Shape,
            "split_with_sizes",
            "{lengths:?} do not add up to dimension {dim} of {shape:?}"
        );
        let mut pieces = Vec::new();
        for len in lengths {
            pieces.push(self.sliced(dim, Span::new(start, len)));
            start += len;
        }
        pieces
    }

    /// Cuts a dimension into at most `chunks` pieces of one size. The last may be smaller.
    #[track_caller]
    pub fn chunk(&self, chunks: impl Int, dim: impl Int) -> Vec<Tensor> {
        let (chunks, dim) = (at_least("chunk", "number of chunks", 1, chunks), self.axis("chunk", dim));
        if self.shape()[dim] > 0 {
            return self.split(self.shape()[dim].div_ceil(chunks), dim);
        }
        let mut pieces = self.reserve("chunk", chunks);
        pieces.resize(chunks, self.unchanged());
        pieces
    }

    /// Gives windows of `size` along a dimension, `step` apart. That dimension counts them, and a new last one runs through each.
    #[track_caller]
    pub fn unfold(&self, dim: impl Int, size: impl Int, step: impl Int) -> Tensor {
        let (dim, size, step) =
            (self.axis("unfold", dim), at_least("unfold", "size", 0, size), at_least("unfold", "step", 1, step));
        let shape = self.shape();
        ensure!(size <= shape[dim], Shape, "unfold", "a window of {size} does not fit in dimension {dim} of {shape:?}");
        self.view(&View::Unfold { dim, size, step })
    }

    /// Replaces two dimensions with a last one that runs along their diagonal, `offset` above the main one.
    #[track_caller]
    pub fn diagonal(&self, offset: impl Int, dim1: impl Int, dim2: impl Int) -> Tensor {
        let order = self.with_last("diagonal", self.ndim(), [dim1.to_i64(), dim2.to_i64()]);
        self.permuted(order).view(&View::Diagonal { offset: offset.to_i64() })
    }

    /// The order of `rank` dimensions that puts these two last.
    #[track_caller]
    fn with_last(&self, operation: &str, rank: usize, dims: [i64; 2]) -> Dims {
        let last = [self.axis_among(operation, dims[0], rank), self.axis_among(operation, dims[1], rank)];
        ensure!(last[0] != last[1], Shape, operation, "needs two different dimensions, but got {} twice", last[0]);
        (0..rank).filter(|dim| !last.contains(dim)).chain(last).collect()
    }

    /// Makes matrices, in `dim1` and `dim2` of the result, with the last dimension on a diagonal and zeros elsewhere.
    #[track_caller]
    pub fn diag_embed(&self, offset: impl Int, dim1: impl Int, dim2: impl Int) -> Tensor {
        let (rank, offset) = (self.expect_rank("diag_embed", 1.., "vectors").ndim(), offset.to_i64());
        let order = self.with_last("diag_embed", rank + 1, [dim1.to_i64(), dim2.to_i64()]);
        let side = self.shape()[rank - 1].saturating_add(offset.unsigned_abs() as usize);
        let write = Write {
            view: View::Diagonal { offset },
            shape: spliced(self.shape(), rank - 1..rank, &[side; 2]),
            add: false,
        };
        write.apply(Arg::Kept(&Tensor::number(0)), self).permuted(inverse(&order))
    }

    /// Makes a matrix with a vector on a diagonal, or takes that diagonal from a matrix. The main one is 0.
    #[track_caller]
    pub fn diag(&self, diagonal: impl Int) -> Tensor {
        match self.expect_rank("diag", 1..=2, "a vector or a matrix").ndim() {
            1 => self.diag_embed(diagonal, 0, 1),
            _ => self.diagonal(diagonal, 0, 1),
        }
    }

    /// Gives the sum of a matrix's diagonal.
    #[track_caller]
    pub fn trace(&self) -> Tensor {
        self.expect_rank("trace", 2..=2, "a matrix").diagonal(0, 0, 1).sum()
    }
}

/// `shape` with some of its sizes replaced by others.
pub(crate) fn spliced(shape: &[usize], replaced: std::ops::Range<usize>, with: &[usize]) -> Dims {
    shape[..replaced.start].iter().chain(with).chain(&shape[replaced.end..]).copied().collect()
}
