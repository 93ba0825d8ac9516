//! Dense linear algebra, as in `torch.linalg`.
//!
//! Every function takes matrices in the last two dimensions, with any leading ones. Integers are cast to `f32`, and 16-bit
//! floats are computed in it. For complex matrices, read "Hermitian" for "symmetric", and "adjoint" for "transpose". A function that can fail on its values panics, and has a `try_` form that returns the error.
//! Its `_ex` form reports on each matrix of a batch instead, and so works inside `vmap` and `compile` too.
//!
//! ```
//! use furnace::{linalg, tensor};
//!
//! let a = tensor([[2.0, 0.0], [0.0, 4.0]]);
//! assert_eq!(linalg::solve(&a, &tensor([2.0, 2.0])), tensor([1.0, 0.5]));
//! assert!(linalg::try_inv(&a.zeros_like()).is_err());
//! ```

mod norms;
mod powers;
mod rank;

pub use norms::{MatrixNorm, MatrixNormOptions, cond, matrix_norm, matrix_norm_with};
pub use powers::{matrix_exp, matrix_power};
pub use rank::{RankOptions, lstsq, lstsq_with, matrix_rank, matrix_rank_with, pinv, pinv_with};

use crate::args::{Int, broadcast_shapes, options};
use crate::backend::{Cholesky, Eigh, Lu, Matmul, Qr, Solve, Structure, Svd};
use crate::dispatch::{Arg, Primitive, apply, apply_one, unpack};
use crate::error::ensure;
use crate::primitives::complex_factor::OfComplex;
use crate::primitives::solve::Determinant;
use crate::{DType, ErrorKind, Result, Tensor, catch, stack, where_};

options! {
    /// Options of [`solve_triangular`].
    TriangularOptions {
        /// Whether the upper triangle is read, instead of the lower. The default is `false`.
        upper: bool = false, |upper: bool| upper;
        /// Whether to solve `a x = b`, instead of `x a = b`. The default is `true`.
        left: bool = true, |left: bool| left;
        /// Whether the diagonal is taken to be ones. The default is `false`.
        unitriangular: bool = false, |unit: bool| unit;
    }
}

#[track_caller]
fn square<'a>(operation: &str, a: &'a Tensor) -> &'a Tensor {
    let shape = a.shape();
    ensure!(
        matches!(shape, [.., rows, columns] if rows == columns),
        Shape,
        operation,
        "needs square matrices, but got {shape:?}"
    );
    a
}

/// The product of matrices of one dtype, in its full precision whatever `autocast` and `allow_tf32` say.
#[track_caller]
fn product(a: &Tensor, b: &Tensor) -> Tensor {
    Matmul { tf32: false }.broadcasting(a, b)
}

/// A real result in the precision of `a`.
#[track_caller]
fn real_like(result: &Tensor, a: &Tensor) -> Tensor {
    result.cast(a.dtype().or_float().to_real())
}

#[track_caller]
fn factor<const N: usize>(primitive: &impl Primitive, a: &Tensor) -> [Tensor; N] {
    let wide = a.expect_rank(primitive.name(), 2.., "matrices").widened();
    unpack(apply(primitive, &mut [Arg::Kept(&wide)]))
        .map(|factor| if a.is_complex() { factor } else { factor.cast(a.dtype().or_float()) })
}

#[track_caller]
fn solve_system(operation: &'static str, structure: Structure, a: &Tensor, b: &Tensor) -> Tensor {
    let (ours, theirs) = (square(operation, a).shape(), b.expect_rank(operation, 2.., "matrices on the right").shape());
    expect_rows(operation, ours, b.size(-2), theirs);
    let batch = broadcast_shapes(operation, &ours[..ours.len() - 2], &theirs[..theirs.len() - 2]);
    let dtype = a.dtype().promote(b.dtype()).or_float();
    let [a, b] = [a, b].map(|x| x.cast(dtype.accumulator()).with_batch(&batch));
    apply_one(&Solve { structure, caller: (structure == Structure::General).then_some(operation) }, [&a, &b])
        .cast(dtype)
}

#[track_caller]
fn holds_vectors(a: &Tensor, b: &Tensor) -> bool {
    b.ndim() == 1 || b.shape() == &square("solve", a).shape()[..a.ndim() - 1]
}

/// Solves `a x = b`. `b` is taken as vectors if it has one dimension, or the shape of `a` without its last size.
#[track_caller]
pub fn solve(a: &Tensor, b: &Tensor) -> Tensor {
    if holds_vectors(a, b) {
        solve_system("solve", Structure::General, a, &b.unsqueeze(-1)).squeeze(-1)
    } else {
        solve_system("solve", Structure::General, a, b)
    }
}

/// Solves a system with one triangle of `a`. A zero on the diagonal gives infinities.
#[track_caller]
pub fn solve_triangular(a: &Tensor, b: &Tensor, options: TriangularOptions) -> Tensor {
    let TriangularOptions { upper, left, unitriangular: unit } = options;
    let structure = Structure::Triangular { upper: upper == left, unit };
    if left {
        solve_system("solve_triangular", structure, a, b)
    } else {
        solve_system("solve_triangular", structure, &a.t(), &b.t()).t()
    }
}

/// Gives the inverse.
#[track_caller]
pub fn inv(a: &Tensor) -> Tensor {
    solve_system("inv", Structure::General, a, &square("inv", a).identity_like())
}

/// Gives the determinant. Its derivatives are right for singular matrices too.
#[track_caller]
pub fn det(a: &Tensor) -> Tensor {
    let [det] = factor(&Determinant { log: false }, square("det", a));
    det
}

/// Gives the determinant's sign, and the logarithm of its magnitude.
#[track_caller]
pub fn slogdet(a: &Tensor) -> (Tensor, Tensor) {
    let [log, sign] = factor(&Determinant { log: true }, square("slogdet", a));
    (if a.is_complex() { sign } else { sign.detach() }, log)
}

/// Gives the lower triangular `l` with `l lᵀ = a`, from the lower triangle of a positive definite `a`.
#[track_caller]
pub fn cholesky(a: &Tensor) -> Tensor {
    let [lower] = factor(&Cholesky { lenient: false }, square("cholesky", a));
    lower
}

/// Solves `l lᵀ x = b` for matrices `b`, given the factor `l` that [`cholesky`] gives. For an upper factor, pass its transpose.
#[track_caller]
pub fn cholesky_solve(b: &Tensor, l: &Tensor) -> Tensor {
    let (name, dtype) = ("cholesky_solve", b.dtype().promote(l.dtype()).or_float());
    let halfway =
        solve_system(name, Structure::Triangular { upper: false, unit: false }, l, &b.cast(dtype.accumulator()));
    solve_system(name, Structure::Triangular { upper: true, unit: false }, &l.adjoint(), &halfway).cast(dtype)
}

/// Gives `(p, l, u)` with `a = p l u`: a permutation, a lower triangle with ones on its diagonal, and an upper triangle.
#[track_caller]
pub fn lu(a: &Tensor) -> (Tensor, Tensor, Tensor) {
    if a.expect_rank("lu", 2.., "matrices").numel() == 0 {
        let (a, k) = (a.cast(a.dtype().or_float()), a.size(-2).min(a.size(-1)));
        return (
            a.like().eye(a.size(-2)).with_batch(&a.shape()[..a.ndim() - 2]),
            a.narrow(-1, 0, k),
            a.narrow(-2, 0, k),
        );
    }
    let [l, u, p] = factor(&Lu {}, a);
    (p.detach(), l, u)
}

/// Gives the reduced factors `(q, r)`: orthonormal columns, and an upper triangle.
#[track_caller]
pub fn qr(a: &Tensor) -> (Tensor, Tensor) {
    factor::<2>(&Qr {}, a).into()
}

/// Gives the ascending eigenvalues, and the eigenvectors as columns, from the lower triangle of a symmetric `a`.
#[track_caller]
pub fn eigh(a: &Tensor) -> (Tensor, Tensor) {
    factor::<2>(&Eigh { vectors: true }, square("eigh", a)).into()
}

/// Gives the eigenvalues of [`eigh`].
#[track_caller]
pub fn eigvalsh(a: &Tensor) -> Tensor {
    let [values] = factor(&Eigh { vectors: false }, square("eigvalsh", a));
    values
}

/// Gives the eigenvalues of any square matrix, in no special order, and its eigenvectors as columns of length 1. Both are complex.
///
/// ```
/// use furnace::{linalg, tensor};
///
/// let quarter_turn = tensor([[0.0, -1.0], [1.0, 0.0]]);
/// let (values, vectors) = linalg::eig(&quarter_turn);
/// assert!(values.imag().abs().allclose(1) && quarter_turn.matmul(&vectors).allclose(vectors * values));
/// ```
#[track_caller]
pub fn eig(a: &Tensor) -> (Tensor, Tensor) {
    unpack::<2>(OfComplex::Eig { vectors: true }.of(&square("eig", a).widened())).into()
}

/// Gives the eigenvalues of [`eig`].
#[track_caller]
pub fn eigvals(a: &Tensor) -> Tensor {
    let [values] = unpack(OfComplex::Eig { vectors: false }.of(&square("eigvals", a).widened()));
    values
}

/// Gives the reduced singular value decomposition `(u, s, vh)`, with `s` descending.
#[track_caller]
pub fn svd(a: &Tensor) -> (Tensor, Tensor, Tensor) {
    let [s, u, vh] = factor(&Svd { vectors: true }, a);
    (u, s, vh)
}

/// Gives the singular values, descending.
#[track_caller]
pub fn svdvals(a: &Tensor) -> Tensor {
    let [values] = factor(&Svd { vectors: false }, a);
    values
}

/// Gives the cross products of the vectors along `dim`, which has size 3. The other dimensions broadcast.
#[track_caller]
pub fn cross(a: &Tensor, b: &Tensor, dim: impl Int) -> Tensor {
    let (dim, ours, theirs) = (a.axis("cross", dim), a.shape(), b.shape());
    let fits = ours.len() == theirs.len() && ours[dim] == 3 && theirs[dim] == 3;
    ensure!(fits, Shape, "cross", "{ours:?} and {theirs:?} need one rank, and size 3 in dimension {dim}");
    broadcast_shapes("cross", ours, theirs);
    let dtype = a.dtype().promote(b.dtype());
    let [a, b] = [a, b].map(|x| x.cast(dtype.accumulator()).unbind(dim));
    stack([(1, 2), (2, 0), (0, 1)].map(|(i, j)| &a[i] * &b[j] - &a[j] * &b[i]), dim).cast(dtype)
}

macro_rules! try_forms {
    ($($name:ident = $function:ident($($operand:ident),*) -> $result:ty, $failure:literal;)*) => {$(
        #[doc = concat!("As [`", stringify!($function), "`].\n\n# Errors\nIf ", $failure, ".")]
        #[track_caller]
        pub fn $name($($operand: &Tensor),*) -> Result<$result> {
            match catch(|| $function($($operand),*)) {
                Err(mistake) if mistake.kind() != ErrorKind::Numerical => mistake.raise(),
                outcome => outcome,
            }
        }
    )*};
}
try_forms! {
    try_solve = solve(a, b) -> Tensor, "a matrix is singular";
    try_inv = inv(a) -> Tensor, "a matrix is singular";
    try_cholesky = cholesky(a) -> Tensor, "a matrix is not positive definite";
    try_eig = eig(a) -> (Tensor, Tensor), "the iteration does not converge";
    try_eigh = eigh(a) -> (Tensor, Tensor), "the iteration does not converge";
    try_svd = svd(a) -> (Tensor, Tensor, Tensor), "the iteration does not converge";
}

/// Runs a function on the matrices whose `info` is 0, and gives NaN for the others. Those get no derivative, and spoil none.
struct Members {
    info: Tensor,
}

impl Members {
    /// An `info` of 1 where `has_failed`.
    #[track_caller]
    fn failing(has_failed: Tensor) -> Members {
        Members { info: has_failed.cast(DType::I32) }
    }

    #[track_caller]
    fn nonsingular(operation: &str, a: &Tensor) -> Members {
        let (sign, _) = slogdet(&square(operation, a).detach());
        Members::failing(!sign.abs().gt(0.5) | !a.isfinite().all_dim([-2, -1]))
    }

    #[track_caller]
    fn finite(operation: &str, a: &Tensor) -> Members {
        Members::failing(!a.expect_rank(operation, 2.., "matrices").isfinite().all_dim([-2, -1]))
    }

    /// Which members have failed, to broadcast against results with so many dimensions of their own.
    #[track_caller]
    fn failed(&self, own_dims: usize) -> Tensor {
        self.info.ne(0).with_ones_at(self.info.ndim(), own_dims)
    }

    /// The matrices, with each failed one replaced by a harmless diagonal matrix without ties.
    #[track_caller]
    fn sound(&self, a: &Tensor) -> Tensor {
        let a = a.cast(a.dtype().or_float());
        let diagonal = a.like().eye([a.size(-2), a.size(-1)]) * a.like().arange(1, a.size(-1) + 1, 1);
        where_(&self.failed(2), diagonal, a)
    }

    #[track_caller]
    fn marked(&self, result: Tensor, own_dims: usize) -> Tensor {
        result.masked_fill(&self.failed(own_dims), f64::NAN)
    }
}

/// As [`cholesky`], with an `i32` for each matrix: 0, or the order of the first leading minor that is not positive definite.
///
/// In all the `_ex` forms, the results of a failed matrix are NaN and have no derivative.
///
/// ```
/// use furnace::{linalg, tensor};
///
/// let (lower, info) = linalg::cholesky_ex(&tensor([[[4.0]], [[-4.0]]]));
/// assert_eq!((lower.i(0).item(), info), (2.0, tensor([0, 1])));
/// ```
#[track_caller]
pub fn cholesky_ex(a: &Tensor) -> (Tensor, Tensor) {
    let lenient = Cholesky { lenient: true };
    let [trial] = factor(&lenient, &square("cholesky_ex", a).detach().widened());
    let good_pivots = trial.diagonal(0, -2, -1).real().gt(0).sum_dim(-1);
    let members = Members { info: where_(&good_pivots.eq(a.size(-1)), 0, &good_pivots + 1).cast(DType::I32) };
    let [lower] = factor(&lenient, &members.sound(a));
    (members.marked(lower, 2), members.info)
}

/// As [`inv`], with an `i32` for each matrix: 0, or 1 if it is singular or not finite.
#[track_caller]
pub fn inv_ex(a: &Tensor) -> (Tensor, Tensor) {
    let members = Members::nonsingular("inv_ex", a);
    (members.marked(inv(&members.sound(a)), 2), members.info)
}

/// As [`solve`], with an `i32` for each matrix of `a`: 0, or 1 if it is singular or not finite.
#[track_caller]
pub fn solve_ex(a: &Tensor, b: &Tensor) -> (Tensor, Tensor) {
    let members = Members::nonsingular("solve_ex", &a.cast(a.dtype().promote(b.dtype())));
    let own_dims = if holds_vectors(a, b) { 1 } else { 2 };
    (members.marked(solve(&members.sound(a), b), own_dims), members.info)
}

/// As [`eigh`], with an `i32` for each matrix: 0, or 1 if its lower triangle is not finite.
#[track_caller]
pub fn eigh_ex(a: &Tensor) -> (Tensor, Tensor, Tensor) {
    let members = Members::finite("eigh_ex", &square("eigh_ex", a).tril(0));
    let (values, vectors) = eigh(&members.sound(a));
    (members.marked(values, 1), members.marked(vectors, 2), members.info)
}

/// As [`svd`], with an `i32` for each matrix: 0, or 1 if it is not finite.
#[track_caller]
pub fn svd_ex(a: &Tensor) -> (Tensor, Tensor, Tensor, Tensor) {
    let members = Members::finite("svd_ex", a);
    let (u, s, vh) = svd(&members.sound(a));
    (members.marked(u, 2), members.marked(s, 1), members.marked(vh, 2), members.info)
}

/// Checks that the right side of a system, which has the shape `theirs`, has as many rows as its matrices.
#[track_caller]
fn expect_rows(operation: &str, ours: &[usize], found: usize, theirs: &[usize]) {
    let rows = ours[ours.len() - 2];
    ensure!(found == rows, Shape, operation, "cannot solve {ours:?} for {theirs:?}; give the right side {rows} rows");
}
