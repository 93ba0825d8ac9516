//! Linear algebra on complex matrices.
//!
//! Systems and Cholesky factors are those of the real matrix of twice the size that acts on real and imaginary parts. The other
//! factorisations of that matrix lose the phases, so they have a kernel of their own.

use smallvec::smallvec;

use crate::backend::{Cholesky, Eigh, Qr, Solve, Structure, Svd};
use crate::dispatch::{Outputs, Parts, Primitive, apply_one, single, unpack};
use crate::primitives::complex_factor::OfComplex;
use crate::primitives::solve::Determinant;
use crate::{Tensor, stack};

/// `[.., m, n]` as a real `[.., 2m, n]`, with each row's real parts above its imaginary ones.
#[track_caller]
fn as_real_columns(x: &Tensor) -> Tensor {
    let Parts { real, imag } = Parts::of(x);
    stack([real, imag], -2).flatten(-3, -2)
}

#[track_caller]
fn from_real_columns(x: &Tensor) -> Tensor {
    let pairs = x.unflatten(-2, [x.size(-2) / 2, 2]);
    Tensor::complex(pairs.select(-2, 0), pairs.select(-2, 1))
}

/// The real matrix in which each element `a + bi` has become the block `[[a, -b], [b, a]]`.
#[track_caller]
fn as_real_matrix(a: &Tensor) -> Tensor {
    let Parts { real, imag } = Parts::of(a);
    let times_i = Tensor::complex(-imag, real);
    stack([as_real_columns(a), as_real_columns(&times_i)], -1).flatten(-2, -1)
}

#[track_caller]
pub(super) fn solve(solve: &Solve, a: &Tensor, b: &Tensor) -> Tensor {
    let real_solve = |solve: &Solve, a: &Tensor, b: &Tensor| {
        from_real_columns(&apply_one(solve, [&as_real_matrix(a), &as_real_columns(b)]))
    };
    let Structure::Triangular { upper, unit } = solve.structure else { return real_solve(solve, a, b) };
    // The real matrix is triangular only if the diagonal is real, so each equation is divided by its diagonal element.
    let unit_solve = Solve { structure: Structure::Triangular { upper, unit: true }, caller: solve.caller };
    let off_diagonal = unit_solve.read_part(a);
    if unit {
        return real_solve(&unit_solve, &off_diagonal, b);
    }
    let diagonal = a.diagonal(0, -2, -1).unsqueeze(-1);
    real_solve(&unit_solve, &(off_diagonal / &diagonal), &(b / diagonal))
}

/// The factorisation of a complex `a` that has the outputs of a real one, if `primitive` is a factorisation.
#[track_caller]
pub(super) fn factor(primitive: &dyn Primitive, a: &Tensor) -> Option<Outputs> {
    if let Some(cholesky) = primitive.downcast::<Cholesky>() {
        let Parts { real, imag } = Parts::of(a);
        let hermitian = Tensor::complex(real, imag.masked_fill(&a.diagonal_mask(), 0));
        let lower = apply_one(cholesky, [&as_real_matrix(&hermitian)]);
        return Some(single(from_real_columns(&lower.unflatten(-1, [a.size(-1), 2]).select(-1, 0))));
    }
    if let Some(determinant) = primitive.downcast::<Determinant>() {
        let [det, sign, log] = unpack(OfComplex::Det.of(a));
        Some(if determinant.log { smallvec![log, sign] } else { smallvec![det] })
    } else if let Some(&Eigh { vectors }) = primitive.downcast() {
        Some(OfComplex::Eigh { vectors }.of(a))
    } else if let Some(&Svd { vectors }) = primitive.downcast() {
        Some(OfComplex::Svd { vectors }.of(a))
    } else {
        primitive.is::<Qr>().then(|| OfComplex::Qr.of(a))
    }
}
