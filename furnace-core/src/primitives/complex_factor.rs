//! The factorisations of complex matrices, and the eigenvectors of any square ones.
//!
//! The primitives are real: they take and give complex matrices with their parts in a last dimension. Their rules are those of the
//! real factorisations, which are written for both kinds.

use smallvec::smallvec;

use super::factor::{Factorization, Unused, derivatives_of_a_factorization, inverse_gaps};
use super::solve::Determinant;
use crate::backend::{ComplexFactor, Eigh, Factors, Qr, Solve, Structure, Svd};
use crate::dispatch::{Arg, Launch, Outputs, Plan, Primitive, Tangents, apply, apply_one, unpack};
use crate::{Complex, Tensor};

/// The outputs are those of the real primitive of the same name.
#[derive(Clone, Copy, Debug)]
pub(crate) enum OfComplex {
    Det,
    Qr,
    Eigh { vectors: bool },
    Svd { vectors: bool },
    Eig { vectors: bool },
}

impl OfComplex {
    /// The factors of real or complex matrices, as complex tensors where they are complex.
    #[track_caller]
    pub(crate) fn of(self, a: &Tensor) -> Outputs {
        let pairs = a.cast(a.dtype().to_complex()).view_as_real();
        self.joined(&apply(&self, &mut [Arg::Kept(&pairs)]))
    }

    fn join(self, position: usize, output: &Tensor) -> Tensor {
        let is_complex = match self {
            OfComplex::Det => position < 2,
            OfComplex::Eigh { .. } | OfComplex::Svd { .. } => position > 0,
            OfComplex::Qr | OfComplex::Eig { .. } => true,
        };
        if is_complex { output.view_as_complex() } else { output.clone() }
    }

    fn joined(self, outputs: &[Tensor]) -> Outputs {
        outputs.iter().enumerate().map(|(position, output)| self.join(position, output)).collect()
    }
}

/// The kernel.
impl Primitive for ComplexFactor {
    fn name(&self) -> &'static str {
        "linalg"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let &[ref batch @ .., m, n, _] = inputs[0].shape() else { unreachable!("the input holds matrices") };
        let tails: &[&[usize]] = match self.factors {
            Factors::Det => &[&[2], &[2], &[]],
            Factors::Qr => &[&[m, m.min(n), 2], &[m.min(n), n, 2]],
            Factors::Tridiagonal => &[&[n, n], &[n, n, 2]],
            Factors::Bidiagonal => &[&[n, n], &[m, n, 2], &[n, n, 2]],
            Factors::Eig { vectors: false } => &[&[n, 2]],
            Factors::Eig { vectors: true } => &[&[n, 2], &[n, n, 2]],
        };
        let outputs = tails.iter().map(|tail| inputs[0].spec().with_shape(&[batch, tail].concat())).collect();
        Plan::Kernel(Launch { op: self.clone().into(), operands: 1, outputs, donors: [0; 3] })
    }
}

#[track_caller]
fn kernel(factors: Factors, pairs: &Tensor) -> Outputs {
    apply(&ComplexFactor { factors }, &mut [Arg::Kept(pairs)])
}

/// A kernel reduces the matrix to a real one, whose own factorisation does the rest.
#[track_caller]
fn eigh(pairs: &Tensor, vectors: bool) -> Outputs {
    let [tridiagonal, q] = unpack(kernel(Factors::Tridiagonal, pairs));
    let of_real = apply(&Eigh { vectors }, &mut [Arg::Kept(&tridiagonal)]);
    if !vectors {
        return of_real;
    }
    let [values, rotation] = unpack(of_real);
    smallvec![values, q.view_as_complex().matmul(&rotation).view_as_real()]
}

/// As [`eigh`].
#[track_caller]
fn svd(pairs: &Tensor, vectors: bool) -> Outputs {
    let is_wide = pairs.size(-3) < pairs.size(-2);
    let tall = if is_wide { pairs.transpose(-3, -2) } else { pairs.clone() };
    let [bidiagonal, left, right] = unpack(kernel(Factors::Bidiagonal, &tall));
    let of_real = apply(&Svd { vectors }, &mut [Arg::Kept(&bidiagonal)]);
    if !vectors {
        return of_real;
    }
    let [s, u, vh] = unpack(of_real);
    let (u, vh) = (left.view_as_complex().matmul(&u), vh.matmul(&right.view_as_complex().adjoint()));
    let (u, vh) = if is_wide { (vh.t(), u.t()) } else { (u, vh) };
    smallvec![s, u.view_as_real(), vh.view_as_real()]
}

impl Primitive for OfComplex {
    fn name(&self) -> &'static str {
        match self {
            OfComplex::Det => "det",
            OfComplex::Qr => "qr",
            OfComplex::Eigh { .. } => "eigh",
            OfComplex::Svd { .. } => "svd",
            OfComplex::Eig { .. } => "eig",
        }
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Expansion
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        match *self {
            OfComplex::Det => kernel(Factors::Det, &inputs[0]),
            OfComplex::Qr => kernel(Factors::Qr, &inputs[0]),
            OfComplex::Eigh { vectors } => eigh(&inputs[0], vectors),
            OfComplex::Svd { vectors } => svd(&inputs[0], vectors),
            OfComplex::Eig { vectors } => kernel(Factors::Eig { vectors }, &inputs[0]),
        }
    }

    derivatives_of_a_factorization!();
}

impl Factorization for OfComplex {
    fn tangents(&self, a: &Tensor, outputs: &[Tensor], da: &Tensor, unused: &Unused) -> Tangents {
        let (a, outputs, da) = (&a.view_as_complex(), &self.joined(outputs), &da.view_as_complex());
        let tangents = match *self {
            OfComplex::Det => determinant_tangents(a, outputs, da),
            OfComplex::Qr => Qr {}.tangents(a, outputs, da, unused),
            OfComplex::Eigh { vectors } => Eigh { vectors }.tangents(a, outputs, da, unused),
            OfComplex::Svd { vectors } => Svd { vectors }.tangents(a, outputs, da, unused),
            OfComplex::Eig { .. } => eig_tangents(a, outputs, da, unused),
        };
        let as_real = |tangent: Tensor| if tangent.is_complex() { tangent.view_as_real() } else { tangent };
        tangents.into_iter().map(|tangent| tangent.map(as_real)).collect()
    }

    fn unused(&self, cotangents: &[Option<Tensor>]) -> Unused {
        let join = |(position, cotangent): (usize, &Option<Tensor>)| Some(self.join(position, cotangent.as_ref()?));
        let cotangents: Vec<Option<Tensor>> = cotangents.iter().enumerate().map(join).collect();
        match *self {
            OfComplex::Det | OfComplex::Qr => Unused::NONE,
            OfComplex::Eigh { vectors } | OfComplex::Eig { vectors } => Eigh { vectors }.unused(&cotangents),
            OfComplex::Svd { vectors } => Svd { vectors }.unused(&cotangents),
        }
    }
}

fn determinant_tangents(a: &Tensor, outputs: &[Tensor], da: &Tensor) -> Tangents {
    let change = |log: bool| (Determinant { log }.partials(a, &outputs[0]) * da).sum_dim([-2, -1]);
    // The change of the logarithm has that of the magnitude's as its real part, and that of the angle as its imaginary one.
    let of_log = change(true);
    smallvec![Some(change(false)), Some(&outputs[1] * of_log.imag() * Complex::<f64>::I), Some(of_log.real())]
}

fn eig_tangents(a: &Tensor, outputs: &[Tensor], da: &Tensor, unused: &Unused) -> Tangents {
    let has_vectors = outputs.len() == 2;
    let full = if has_vectors { outputs.into() } else { OfComplex::Eig { vectors: true }.of(a) };
    let (values, vectors) = (&full[0], &full[1]);
    let solve = Solve { structure: Structure::General, caller: None };
    let projected = apply_one(&solve, [vectors, &da.matmul(vectors)]);
    let dvectors = has_vectors.then(|| {
        let change = vectors.matmul(&(inverse_gaps(values, unused) * &projected));
        // Each vector keeps its length of 1.
        &change - vectors * (vectors.conj() * &change).real().sum_keepdim(-2)
    });
    smallvec![Some(projected.diagonal(0, -2, -1)), dvectors]
}
