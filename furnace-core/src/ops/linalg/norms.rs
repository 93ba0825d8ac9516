//! Norms and condition numbers of matrices.

use super::{inv_ex, square, svdvals};
use crate::args::{IntList, Ints, options};
use crate::error::ensure;
use crate::{NormOptions, Tensor};

/// A norm of matrices, or the least where a norm takes the largest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MatrixNorm {
    /// The root of the sum of squares: `"fro"`.
    #[default]
    Frobenius,
    /// The sum of the singular values: `"nuc"`.
    Nuclear,
    /// The largest sum of a column's magnitudes.
    One,
    /// The least sum of a column's magnitudes.
    NegativeOne,
    /// The largest singular value.
    Two,
    /// The least singular value.
    NegativeTwo,
    /// The largest sum of a row's magnitudes.
    Infinity,
    /// The least sum of a row's magnitudes.
    NegativeInfinity,
}

options! {
    /// Options of [`matrix_norm_with`].
    MatrixNormOptions {
        /// The dimensions of the rows and of the columns. The default is the last two.
        dims: IntList = [-2, -1].into_iter().collect(), |dims: impl Ints| dims.to_list();
        /// Whether they stay, with size 1. The default is `false`.
        keepdim: bool = false, |keepdim: bool| keepdim;
    }
}

/// Gives a norm of each matrix.
#[track_caller]
pub fn matrix_norm(a: &Tensor, ord: MatrixNorm) -> Tensor {
    matrix_norm_with(a, ord, MatrixNormOptions::new())
}

/// [`matrix_norm`] with options.
#[track_caller]
pub fn matrix_norm_with(a: &Tensor, ord: MatrixNorm, options: MatrixNormOptions) -> Tensor {
    let name = "matrix_norm";
    let dims = a.expect_rank(name, 2.., "matrices").axes(name, &options.dims);
    ensure!(dims.len() == 2, Shape, name, "needs two dimensions, but got {dims:?}");
    let matrices = a.widened().movedim(&dims[..], [-2, -1]);
    let largest = |x: Tensor| if x.size(-1) == 0 { x.sum_dim(-1) } else { x.amax_dim(-1) };
    let norms = match ord {
        MatrixNorm::Frobenius => matrices.norm_with(NormOptions::new().dims([-2, -1])),
        MatrixNorm::Nuclear => svdvals(&matrices).sum_dim(-1),
        MatrixNorm::One => largest(matrices.abs().sum_dim(-2)),
        MatrixNorm::NegativeOne => matrices.abs().sum_dim(-2).amin_dim(-1),
        MatrixNorm::Two => largest(svdvals(&matrices)),
        MatrixNorm::NegativeTwo => svdvals(&matrices).amin_dim(-1),
        MatrixNorm::Infinity => largest(matrices.abs().sum_dim(-1)),
        MatrixNorm::NegativeInfinity => matrices.abs().sum_dim(-1).amin_dim(-1),
    };
    let norms = if options.keepdim { norms.with_ones_at(norms.ndim(), 2).movedim([-2, -1], &dims[..]) } else { norms };
    super::real_like(&norms, a)
}

/// Gives the condition number: the norm of each matrix times that of its inverse, or infinity if it has none.
///
/// Only with the orders 2 and -2 may the matrices be other than square.
#[track_caller]
pub fn cond(a: &Tensor, p: MatrixNorm) -> Tensor {
    let wide = a.expect_rank("cond", 2.., "matrices").widened();
    let number = if let MatrixNorm::Two | MatrixNorm::NegativeTwo = p {
        let values = svdvals(&wide);
        ensure!(values.size(-1) > 0, Shape, "cond", "the matrices of {:?} are empty", a.shape());
        let (largest, least) = (values.select(-1, 0), values.select(-1, -1));
        if p == MatrixNorm::Two { largest / least } else { least / largest }
    } else {
        let (inverse, info) = inv_ex(square("cond", &wide));
        let norm = matrix_norm(&wide, p);
        (&norm * matrix_norm(&inverse, p)).masked_fill(&(info.ne(0) & !norm.isnan()), f64::INFINITY)
    };
    super::real_like(&number, a)
}
