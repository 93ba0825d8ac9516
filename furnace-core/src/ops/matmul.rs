//! Products of vectors and matrices.

use crate::autocast::is_tf32_allowed;
use crate::backend::{Matmul, MixedMatmul};
use crate::error::{ensure, fail};
use crate::{DType, Tensor};

impl Tensor {
    /// Multiplies matrices, as `torch.matmul` does: leading dimensions broadcast, and a vector stands for a row on the left
    /// and a column on the right. The dtypes are promoted.
    ///
    /// ```
    /// use furnace::tensor;
    ///
    /// assert_eq!(tensor([[1, 2], [3, 4]]).matmul(&tensor([1.0, 0.5])), tensor([2.0, 5.0]));
    /// ```
    #[track_caller]
    pub fn matmul(&self, other: &Tensor) -> Tensor {
        let (ours, theirs) = (self.shape(), other.shape());
        let (Some(columns), Some(rows)) = (ours.last(), theirs.get(theirs.len().saturating_sub(2))) else {
            fail!(
                Shape,
                "matmul",
                "cannot multiply {ours:?} by {theirs:?}: both need a dimension; use `*` for a single number"
            );
        };
        if columns != rows {
            inner_sizes_differ(ours, theirs, *columns, *rows);
        }
        let (a, b) = (self.autocast_low(), other.autocast_low());
        let dtype = a.dtype().promote(b.dtype());
        ensure!(dtype != DType::Bool, DType, "matmul", "does not take bools; cast with `.to(DType::F32)`");
        if let Some(product) = MixedMatmul::try_product(&a, &b, dtype) {
            return product;
        } else if b.ndim() == 1 && a.ndim() == 2 && (a.dtype() != dtype || a.quantized().is_some()) {
            return b.matmul(&a.t());
        }
        Matmul { tf32: is_tf32_allowed(dtype) }.broadcasting(&a.cast(dtype), &b.cast(dtype))
    }

    /// These matrices, broadcast to the leading sizes `batch`.
    #[track_caller]
    pub(crate) fn with_batch(&self, batch: &[usize]) -> Tensor {
        self.broadcast(&batch.iter().chain(&self.shape()[self.ndim() - 2..]).copied().collect::<crate::layout::Dims>())
    }

    /// Multiplies two batches of matrices, `[b, m, k]` and `[b, k, n]`.
    #[track_caller]
    pub fn bmm(&self, other: &Tensor) -> Tensor {
        let (ours, theirs) = (self.shape(), other.shape());
        let fits = ours.len() == 3 && theirs.len() == 3 && ours[0] == theirs[0];
        ensure!(
            fits,
            Shape,
            "bmm",
            "needs [b, m, k] and [b, k, n], but got {ours:?} and {theirs:?}; `matmul` broadcasts"
        );
        self.matmul(other)
    }

    /// Gives the inner product of two vectors.
    #[track_caller]
    pub fn dot(&self, other: &Tensor) -> Tensor {
        self.expect_rank("dot", 1..=1, "vectors").matmul(other.expect_shape("dot", "second vector", self.shape()))
    }

    /// Gives the matrix of all products of an element of this vector and one of the other.
    #[track_caller]
    pub fn outer(&self, other: &Tensor) -> Tensor {
        self.expect_rank("outer", 1..=1, "vectors").unsqueeze(1) * other.expect_rank("outer", 1..=1, "vectors")
    }
}

#[cold]
#[track_caller]
fn inner_sizes_differ(left: &[usize], right: &[usize], columns: usize, rows: usize) -> ! {
    let mend = match right {
        [.., _, last] if *last == columns => "transpose the right operand with `.t()`".to_owned(),
        _ => format!("give the right operand {columns} rows"),
    };
    fail!(Shape, "matmul", "cannot multiply {left:?} by {right:?}: inner sizes {columns} and {rows} differ; {mend}")
}
