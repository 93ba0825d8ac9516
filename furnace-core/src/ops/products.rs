//! Products of whole tensors, and the distances between two sets of points.

use crate::args::{Ints, broadcast_shapes};
use crate::error::ensure;
use crate::layout::Dims;
use crate::{DType, NormOptions, Tensor, checkpoint, scan};

/// With more differences than this, `cdist` takes one point at a time, so that it needs no more memory than its result.
const MOST_DIFFERENCES: usize = 1 << 18;

impl Tensor {
    /// Gives the Kronecker product: a block for each element of this tensor, which is that element times `other`.
    #[track_caller]
    pub fn kron(&self, other: &Tensor) -> Tensor {
        let rank = self.ndim().max(other.ndim());
        let [a, b] = [self, other].map(|x| x.with_ones_at(0, rank - x.ndim()));
        let sizes: Dims = a.shape().iter().zip(b.shape()).map(|(a, b)| a * b).collect();
        let outer: Dims = a.shape().iter().flat_map(|&size| [size, 1]).collect();
        let inner: Dims = b.shape().iter().flat_map(|&size| [1, size]).collect();
        let mut factors = [a.reshaped(&outer), b.reshaped(&inner)];
        if rank >= 2 {
            // Repeating each factor along the last dimension takes small copies, and gives the product long rows.
            let last = [a.shape()[rank - 1], b.shape()[rank - 1]];
            factors = factors.map(|x| x.broadcast(&[&x.shape()[..2 * rank - 2], &last].concat()).flatten(-2, -1));
        }
        (&factors[0] * &factors[1]).reshaped(&sizes)
    }

    /// Sums products over pairs of dimensions, `dims[k]` with `other_dims[k]`. The result has the others of this tensor, then those of `other`.
    #[track_caller]
    pub fn tensordot(&self, other: &Tensor, dims: impl Ints, other_dims: impl Ints) -> Tensor {
        let name = "tensordot";
        let (ours, theirs) = (self.axes(name, &dims.to_list()), other.axes(name, &other_dims.to_list()));
        let sizes = |x: &Tensor, dims: &[usize]| dims.iter().map(|&dim| x.shape()[dim]).collect::<Dims>();
        let (summed, other_summed) = (sizes(self, &ours), sizes(other, &theirs));
        ensure!(
            summed == other_summed,
            Shape,
            name,
            "cannot pair the sizes {summed:?} with {other_summed:?}; make them equal"
        );
        let as_matrix = |x: &Tensor, dims: &[usize]| {
            let kept: Dims = (0..x.ndim()).filter(|dim| !dims.contains(dim)).collect();
            let shape = sizes(x, &kept);
            let matrix =
                x.permuted([&kept, dims].concat().into()).reshaped(&[shape.iter().product(), summed.iter().product()]);
            (matrix, shape)
        };
        let ((a, rows), (b, columns)) = (as_matrix(self, &ours), as_matrix(other, &theirs));
        a.matmul(&b.t()).reshape([&rows[..], &columns].concat())
    }

    /// Gives the distances `[.., n, m]`, in the norm of order `p`, between the rows of `[.., n, d]` and those of `[.., m, d]`.
    ///
    /// The derivative between equal points is 0.
    ///
    /// ```
    /// use furnace::tensor;
    ///
    /// assert_eq!(tensor([[0.0, 0.0], [3.0, 4.0]]).cdist(&tensor([[0.0, 0.0]]), 2.0), tensor([[0.0], [5.0]]));
    /// ```
    #[track_caller]
    pub fn cdist(&self, other: &Tensor, p: f64) -> Tensor {
        let name = "cdist";
        let [ours, theirs] = [self, other].map(|x| x.expect_rank(name, 2.., "points as the rows of matrices").shape());
        ensure!(p >= 0.0, Value, name, "the order must not be negative, but is {p}");
        ensure!(self.size(-1) == other.size(-1), Shape, name, "the points of {ours:?} and {theirs:?} differ in length");
        let batch = broadcast_shapes(name, &ours[..ours.len() - 2], &theirs[..theirs.len() - 2]);
        let dtype = self.dtype().promote(other.dtype()).or_float();
        let [a, b] = [self, other].map(|x| x.cast(dtype.accumulator()).expect_float(name).with_batch(&batch));
        let distances = if a.numel().saturating_mul(b.size(-2)) <= MOST_DIFFERENCES {
            distances_to(&a.unsqueeze(-2), &b.unsqueeze(-3), p)
        } else if p == 2.0 && dtype != DType::F64 {
            euclidean_by_products(&a, &b)
        } else if a.size(-2) <= b.size(-2) {
            point_by_point(&a, &b, p)
        } else {
            point_by_point(&b, &a, p).t()
        };
        distances.cast(dtype)
    }
}

#[track_caller]
fn distances_to(a: &Tensor, b: &Tensor, p: f64) -> Tensor {
    let differences = a - b;
    if differences.size(-1) == 0 {
        differences.sum_dim(-1)
    } else {
        differences.norm_with(NormOptions::new().ord(p).dims(-1))
    }
}

#[track_caller]
fn point_by_point(a: &Tensor, b: &Tensor, p: f64) -> Tensor {
    let row =
        |(): &(), point: &Tensor| ((), checkpoint(move |b, point| distances_to(&point.unsqueeze(-2), b, p), b, point));
    scan(row, &(), &a.movedim(-2, 0)).1.movedim(0, -2)
}

/// `|a|² + |b|² - 2 a·b` loses half its digits for near points, so it is computed with twice as many.
#[track_caller]
fn euclidean_by_products(a: &Tensor, b: &Tensor) -> Tensor {
    let [a, b] = [a, b].map(|x| x.cast(DType::F64));
    let lengths = a.square().sum_keepdim(-1) + b.square().sum_keepdim(-1).t();
    let squares = (a * -2).matmul(&b.t()) + &lengths;
    // What is left below this is rounding, whose root would have a huge slope.
    let are_equal = squares.lt(lengths * (8.0 * f64::EPSILON)) | squares.eq(0);
    squares.sqrt().masked_fill(&are_equal, 0)
}
