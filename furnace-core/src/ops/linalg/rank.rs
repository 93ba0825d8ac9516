//! What depends on the rank of a matrix: its pseudoinverse, and solutions in least squares.

use super::{MatrixNorm, TriangularOptions, matrix_norm, qr, solve_triangular, svd, svdvals};
use crate::args::options;
use crate::dispatch::is_tracing;
use crate::{DType, Tensor, custom_jvp, stack, where_};

options! {
    /// Options of [`pinv_with`], [`lstsq_with`] and [`matrix_rank_with`].
    ///
    /// Singular values up to `atol`, or up to `rtol` times the largest, count as zero.
    RankOptions {
        /// The absolute tolerance. The default is 0.
        atol: f64 = 0.0, |atol: f64| atol;
        /// The relative tolerance. The default is 0 if `atol` is positive, and otherwise epsilon times the larger size of the matrix.
        rtol: Option<f64> = None, |rtol: f64| Some(rtol);
    }
}

impl RankOptions {
    /// Which of the descending singular values of `a` count.
    #[track_caller]
    fn kept(&self, a: &Tensor, values: &Tensor) -> Tensor {
        values.gt(self.cutoff(a, &values.narrow(-1, 0, values.size(-1).min(1))))
    }

    #[track_caller]
    fn cutoff(&self, a: &Tensor, largest: &Tensor) -> Tensor {
        let rounding = largest.dtype().epsilon() * a.size(-2).max(a.size(-1)) as f64;
        let rtol = self.rtol.unwrap_or(if self.atol > 0.0 { 0.0 } else { rounding });
        (largest * rtol).maximum(self.atol)
    }
}

/// Gives the number of singular values that are not zero within rounding, as an `i64`.
#[track_caller]
pub fn matrix_rank(a: &Tensor) -> Tensor {
    matrix_rank_with(a, RankOptions::new())
}

/// [`matrix_rank`] with other tolerances.
#[track_caller]
pub fn matrix_rank_with(a: &Tensor, options: RankOptions) -> Tensor {
    options.kept(a, &svdvals(&a.expect_rank("matrix_rank", 2.., "matrices").detach().widened())).sum_dim(-1)
}

/// Gives the Moore-Penrose pseudoinverse. Its derivatives are those that keep the rank, and are finite where singular values tie.
#[track_caller]
pub fn pinv(a: &Tensor) -> Tensor {
    pinv_with(a, RankOptions::new())
}

/// [`pinv`] with other tolerances.
#[track_caller]
pub fn pinv_with(a: &Tensor, options: RankOptions) -> Tensor {
    let (wide, dtype) = (a.expect_rank("pinv", 2.., "matrices").widened(), a.dtype().or_float());
    if a.numel() == 0 {
        return wide.t().cast(dtype);
    }
    let is_tall = a.size(-2) >= a.size(-1);
    let tall = if is_tall { wide } else { wide.t() };
    let inverse = match of_full_rank(&tall, &options) {
        Some(inverse) => inverse,
        None => custom_jvp(move |a| truncate(a, &options), truncation_tangent, &tall).0,
    };
    if is_tall { inverse } else { inverse.t() }.cast(dtype)
}

/// Gives the `x` of least norm among those that minimise `|a x - b|`. `b` is taken as vectors as in [`solve`](super::solve).
///
/// ```
/// use furnace::{linalg, tensor};
///
/// let (a, b) = (tensor([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]]), tensor([1.0, 3.0, 5.0]));
/// assert!(linalg::lstsq(&a, &b).allclose(&tensor([1.0, 2.0])));
/// ```
#[track_caller]
pub fn lstsq(a: &Tensor, b: &Tensor) -> Tensor {
    lstsq_with(a, b, RankOptions::new())
}

/// [`lstsq`] with other tolerances.
#[track_caller]
pub fn lstsq_with(a: &Tensor, b: &Tensor, options: RankOptions) -> Tensor {
    let (name, theirs) = ("lstsq", b.shape());
    let ours = a.expect_rank(name, 2.., "matrices").shape();
    let holds_vectors = b.ndim() == 1 || theirs == &ours[..ours.len() - 1];
    let columns = if holds_vectors {
        b.unsqueeze(-1)
    } else {
        b.expect_rank(name, 2.., "vectors or matrices on the right").clone()
    };
    super::expect_rows(name, ours, columns.size(-2), theirs);
    let dtype = a.dtype().promote(b.dtype()).or_float();
    let x = super::product(&pinv_with(&a.cast(dtype.accumulator()), options), &columns.cast(dtype.accumulator()));
    if holds_vectors { x.squeeze(-1) } else { x }.cast(dtype)
}

/// The pseudoinverse of tall matrices that can be seen to keep all their singular values. It costs a fraction of an SVD.
#[track_caller]
fn of_full_rank(a: &Tensor, options: &RankOptions) -> Option<Tensor> {
    if is_tracing() || a.is_complex() {
        return None;
    }
    let (q, r) = qr(a);
    let inverse = solve_triangular(&r, &q.t(), TriangularOptions::new().upper(true));
    // The Frobenius norms bound the largest singular value from above, and the least from below.
    let norm = |x: &Tensor| matrix_norm(&x.detach(), MatrixNorm::Frobenius);
    let may_drop = !norm(&inverse).reciprocal().gt(options.cutoff(a, &norm(a)));
    (may_drop.cast(DType::I64).seen_largest()? == 0).then_some(inverse)
}

/// For tall matrices: the pseudoinverse, the part of the matrix that it leaves out, and the least singular value that it keeps.
type Truncation = (Tensor, Tensor, Tensor);

fn truncate(a: &Tensor, options: &RankOptions) -> Truncation {
    let (u, values, vh) = svd(a);
    let kept = options.kept(a, &values).unsqueeze(-2);
    let values = values.unsqueeze(-2);
    let inverse = super::product(&(vh.adjoint() * where_(&kept, values.reciprocal(), 0)), &u.adjoint());
    let dropped = where_(&kept, 0, &values);
    let rest =
        if dropped.is_seen_to(|value| value == 0.0) { a.zeros_like() } else { super::product(&(u * dropped), &vh) };
    let least = where_(&kept, &values, f64::INFINITY).amin_keepdim(-1);
    (inverse, rest, least)
}

/// Golub and Pereyra's derivative, with the terms for dropped singular values that are not quite zero. Higher derivatives need
/// those even if they are zero. No singular vectors appear in it, because they have no derivatives where their values tie.
fn truncation_tangent(a: &Tensor, (x, rest, least): &Truncation, da: &Tensor) -> Truncation {
    let times = super::product;
    let (x_da, da_h, rest_h) = (times(x, da), da.adjoint(), rest.adjoint());
    let (kept_gram, rest_gram) = (times(x, &x.adjoint()), times(&rest_h, rest));
    // How the kept directions turn towards those that the matrix does not reach, and towards those that it does not see.
    let outwards = times(&kept_gram, &(&da_h - times(&times(&da_h, a), x) + times(&x_da, &rest_h)));
    let inwards = &x_da - times(&x_da, &times(x, a)) + times(&kept_gram, &times(&da_h, rest));
    let turns = solve_stein(&kept_gram, &rest_gram, &least.detach(), stack([times(&outwards, rest), inwards], 0));
    let outwards = outwards + times(&times(&kept_gram, &turns.i(0)), &rest_h);
    let dx = outwards + times(&(turns.i(1).adjoint() - &x_da), x);
    let drest = da - times(da, &times(x, a)) - times(a, &(times(&dx, a) + x_da));
    (dx, drest, least.zeros_like())
}

/// Solves `z = c + m z g` by doubling the number of terms of its series. `m` is at most `1 / least²` in norm, and `g` below `least²`.
fn solve_stein(m: &Tensor, g: &Tensor, least: &Tensor, c: Tensor) -> Tensor {
    // The series has converged unless the singular values on the two sides of the cutoff differ by less than a hundredth.
    const DOUBLINGS: usize = 11;
    let scale = least.masked_fill(&least.isinf(), 1).square();
    let (mut m, mut g, mut z) = (m * &scale, where_(&least.isinf(), 0, g / scale), c);
    for _ in 0..DOUBLINGS {
        z = &z + super::product(&super::product(&m, &z), &g);
        (m, g) = (super::product(&m, &m), super::product(&g, &g));
    }
    z
}
