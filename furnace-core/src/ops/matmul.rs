//! Products of vectors and matrices.

use crate::args::broadcast_shapes;
use crate::backend::Matmul;
use crate::dispatch::apply_one;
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
        let (a, b) = (a.cast(dtype), b.cast(dtype));
        match (ours.len(), theirs.len()) {
            (2, 2) => apply_one(&Matmul {}, [&a, &b]),
            (_, 1) => a.matmul(&b.unsqueeze(1)).squeeze(-1),
            (1, _) => a.unsqueeze(0).matmul(&b).squeeze(-2),
            // One large product beats many small ones.
            (_, 2) => a.flatten(0, -2).matmul(&b).unflatten(0, &ours[..ours.len() - 1]),
            (2, _) if b.size(-1) == 1 => b.t().matmul(&a.t()).t(),
            _ => {
                let batch = broadcast_shapes("matmul", &ours[..ours.len() - 2], &theirs[..theirs.len() - 2]);
                apply_one(&Matmul {}, [&a.with_batch(&batch), &b.with_batch(&batch)])
            }
        }
    }

    /// These matrices, broadcast to the leading sizes `batch`.
    #[track_caller]
    pub(super) fn with_batch(&self, batch: &[usize]) -> Tensor {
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
