//! The checks that operations make of their arguments, with the messages that users see.

use crate::args::Int;
use crate::error::{ensure, fail};
use crate::{DType, Tensor};

impl Tensor {
    /// The size of one dimension. Here and everywhere, a negative dimension counts from the end.
    #[track_caller]
    pub fn size(&self, dim: impl Int) -> usize {
        self.shape()[self.axis("size", dim)]
    }

    /// Resolves a dimension that the user gave to `operation`.
    #[track_caller]
    pub(crate) fn axis(&self, operation: &str, dim: impl Int) -> usize {
        self.axis_among(operation, dim.to_i64(), self.ndim())
    }

    /// As `axis`, for an operation whose dimension counts among `rank` places instead of this tensor's own.
    #[track_caller]
    pub(crate) fn axis_among(&self, operation: &str, dim: i64, rank: usize) -> usize {
        let (shape, rank) = (self.shape(), rank as i64);
        ensure!(
            rank > 0,
            Shape,
            operation,
            "a tensor of shape [] has no dimension {dim}; add one with `.unsqueeze(0)`"
        );
        ensure!(
            (-rank..rank).contains(&dim),
            Shape,
            operation,
            "dimension {dim} is out of range for shape {shape:?}; use one from {} to {}",
            -rank,
            rank - 1
        );
        (if dim < 0 { dim + rank } else { dim }) as usize
    }

    /// Resolves several dimensions, none of which may repeat.
    #[track_caller]
    pub(crate) fn axes(&self, operation: &str, dims: &[i64]) -> crate::layout::Dims {
        let mut axes = crate::layout::Dims::new();
        for &dim in dims {
            let axis = self.axis(operation, dim);
            ensure!(
                !axes.contains(&axis),
                Shape,
                operation,
                "dimension {axis} appears twice in {dims:?}; name each once"
            );
            axes.push(axis);
        }
        axes
    }

    #[track_caller]
    pub(crate) fn expect_float(&self, operation: &str) -> &Tensor {
        let dtype = self.dtype();
        if dtype.is_complex() {
            fail!(
                DType,
                operation,
                "needs real floats, but got {dtype}; take `.real()`, `.abs()` or `.view_as_real()`"
            );
        }
        ensure!(
            dtype.is_floating_point(),
            DType,
            operation,
            "needs floats, but got {dtype}; cast with `.to(DType::F32)`"
        );
        self
    }

    /// Checks that the number of dimensions is in `ranks`. `expected` describes the shapes that would do.
    #[track_caller]
    pub(crate) fn expect_rank(
        &self,
        operation: &str,
        ranks: impl std::ops::RangeBounds<usize>,
        expected: &str,
    ) -> &Tensor {
        ensure!(ranks.contains(&self.ndim()), Shape, operation, "needs {expected}, but got shape {:?}", self.shape());
        self
    }

    /// Checks the shape of the argument called `role`.
    #[track_caller]
    pub(crate) fn expect_shape(&self, operation: &str, role: &str, expected: &[usize]) -> &Tensor {
        let shape = self.shape();
        ensure!(shape == expected, Shape, operation, "the {role} has shape {shape:?}; give it the shape {expected:?}");
        self
    }

    #[track_caller]
    pub(crate) fn expect_bool(&self, operation: &str, role: &str) -> &Tensor {
        let dtype = self.dtype();
        ensure!(
            dtype == DType::Bool,
            DType,
            operation,
            "the {role} must be bools, but is {dtype}; compare it, as in `.ne(0)`"
        );
        self
    }
}
