//! Matrix factorisations. Each has a forward rule, and its reverse rule is that rule's transpose.
//!
//! The rules of all but `cholesky` serve complex matrices too.
//!
//! As in PyTorch, the derivatives of `cholesky` and `eigh` take the input to stay symmetric.

use smallvec::smallvec;

use super::one_tangent;
use crate::backend::{Cholesky, Eigh, Qr, Solve, Structure, Svd};
use crate::dispatch::{Arg, Backward, Plan, Primitive, Spec, Tangents, apply, apply_one, unpack};
use crate::{Complex, DType, Tensor, vjp, where_};

/// The spec of `a` with its last two sizes replaced.
pub(super) fn with_tail(a: &Tensor, tail: &[usize]) -> Spec {
    a.spec().with_shape(&[&a.shape()[..a.ndim() - 2], tail].concat())
}

pub(super) fn matrix_size(a: &Tensor) -> (usize, usize) {
    (a.size(-2), a.size(-1))
}

fn symmetric_part(a: &Tensor) -> Tensor {
    (a + a.adjoint()) * 0.5
}

/// The imaginary part of the diagonal, as complex matrices. It turns the phases of the factors, which real ones do not have.
fn phase_changes(projected: &Tensor) -> Option<Tensor> {
    projected.is_complex().then(|| projected.imag().masked_fill(&!projected.diagonal_mask(), 0) * Complex::<f64>::I)
}

fn solve_lower(lower: &Tensor, b: &Tensor) -> Tensor {
    apply_one(&Solve { structure: Structure::Triangular { upper: false, unit: false }, caller: None }, [lower, b])
}

/// `1 / (values[j] - values[i])` at `[i, j]`, and 0 on the diagonal and in the columns that are `unused`.
pub(super) fn inverse_gaps(values: &Tensor, unused: &Unused) -> Tensor {
    let gaps = values.unsqueeze(-2) - values.unsqueeze(-1);
    let skipped = gaps.diagonal_mask() | unused.among(&gaps);
    gaps.masked_fill(&skipped, 1).reciprocal().masked_fill(&skipped, 0)
}

/// Which eigenvectors or singular vectors nothing depends on, as bools `[.., 1, k]`. Forward mode cannot know that.
///
/// A vector whose value ties with another has an infinite derivative, which must not spoil the gradient if it is not used.
pub(super) struct Unused(Option<Tensor>);

impl Unused {
    pub(super) const NONE: Unused = Unused(None);

    /// From the cotangents of some matrices with the vectors as their columns.
    fn of(cotangents: impl IntoIterator<Item = Tensor>) -> Unused {
        Unused(cotangents.into_iter().map(|d| d.eq(0).all_keepdim(-2)).reduce(|a, b| a & b))
    }

    /// Where a divisor, with a column for each vector, is 0 but does not matter.
    fn among(&self, divisor: &Tensor) -> Tensor {
        self.0.as_ref().map_or(Tensor::number(false), |unused| unused & divisor.eq(0))
    }
}

/// A factorisation, by its forward rule.
pub(super) trait Factorization {
    /// The outputs' tangents.
    fn tangents(&self, a: &Tensor, outputs: &[Tensor], da: &Tensor, unused: &Unused) -> Tangents;

    fn unused(&self, _cotangents: &[Option<Tensor>]) -> Unused {
        Unused::NONE
    }
}

/// The reverse rule, as the transpose of the forward rule.
pub(super) fn transpose(factorization: &dyn Factorization, backward: &mut Backward) {
    let (a, outputs) = (&backward.inputs()[0], backward.outputs());
    let cotangents: Vec<Option<Tensor>> = (0..outputs.len()).map(|output| backward.try_take(output)).collect();
    let unused = factorization.unused(&cotangents);
    // Leaving out the outputs that nobody used also leaves out their singularities.
    let linear = |da: &Tensor| -> Vec<Tensor> {
        let tangents = factorization.tangents(a, outputs, da, &unused).into_iter().zip(&cotangents);
        tangents.filter_map(|(tangent, cotangent)| cotangent.as_ref().and(tangent)).collect()
    };
    let given: Vec<Tensor> = cotangents.iter().flatten().cloned().collect();
    backward.give(0, |spec| vjp(linear, &spec.constant(0)).1.call(&given));
}

macro_rules! derivatives_of_a_factorization {
    () => {
        fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
            self.tangents(&inputs[0], outputs, super::tangent(tangents, 0), &crate::primitives::factor::Unused::NONE)
        }

        fn saves(&self, _: usize) -> crate::dispatch::Saved {
            crate::dispatch::Saved::ALL
        }

        fn vjp(&self, backward: &mut crate::dispatch::Backward) {
            super::factor::transpose(self, backward);
        }
    };
}
pub(super) use derivatives_of_a_factorization;

impl Primitive for Cholesky {
    fn name(&self) -> &'static str {
        "cholesky"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = inputs[0].spec().with_shape(inputs[0].shape());
        Plan::kernel(self.name(), self.clone(), inputs, [spec])
    }

    derivatives_of_a_factorization!();
}

impl Factorization for Cholesky {
    fn tangents(&self, _: &Tensor, outputs: &[Tensor], da: &Tensor, _: &Unused) -> Tangents {
        let lower = &outputs[0];
        let whitened = solve_lower(lower, &solve_lower(lower, &symmetric_part(da)).t());
        one_tangent(lower.matmul(&((whitened.tril(0) + whitened.tril(-1)) * 0.5)))
    }
}

impl Primitive for Qr {
    fn name(&self) -> &'static str {
        "qr"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let (m, n) = matrix_size(&inputs[0]);
        let specs = [with_tail(&inputs[0], &[m, m.min(n)]), with_tail(&inputs[0], &[m.min(n), n])];
        Plan::kernel(self.name(), Qr {}, inputs, specs)
    }

    derivatives_of_a_factorization!();
}

impl Factorization for Qr {
    fn tangents(&self, _: &Tensor, outputs: &[Tensor], da: &Tensor, _: &Unused) -> Tangents {
        let (q, r) = (&outputs[0], &outputs[1]);
        // `q` depends only on the leading columns.
        let leading = |x: &Tensor| x.narrow(-1, 0, q.size(-1)).t();
        let da_over_r = solve_lower(&leading(r), &leading(da)).t();
        let projected = q.adjoint().matmul(&da_over_r);
        let below = projected.tril(-1);
        let rotation: Tensor = phase_changes(&projected).into_iter().chain([&below - below.adjoint()]).sum();
        let dr = (q.adjoint().matmul(da) - rotation.matmul(r)).triu(0);
        // A square `q` spans everything, so no part of the change lies outside it.
        let dq =
            if q.size(-2) == q.size(-1) { q.matmul(&rotation) } else { q.matmul(&(rotation - projected)) + da_over_r };
        smallvec![Some(dq), Some(dr)]
    }
}

impl Primitive for Eigh {
    fn name(&self) -> &'static str {
        "eigh"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let (n, _) = matrix_size(&inputs[0]);
        let (values, vectors) = (with_tail(&inputs[0], &[n]), with_tail(&inputs[0], &[n, n]));
        match self.vectors {
            true => Plan::kernel(self.name(), self.clone(), inputs, [values, vectors]),
            false => Plan::kernel(self.name(), self.clone(), inputs, [values]),
        }
    }

    derivatives_of_a_factorization!();
}

impl Factorization for Eigh {
    fn tangents(&self, a: &Tensor, outputs: &[Tensor], da: &Tensor, unused: &Unused) -> Tangents {
        let full = || apply(&Eigh { vectors: true }, &mut [Arg::Kept(a)]);
        let [values, vectors] = unpack(if self.vectors { outputs.into() } else { full() });
        let projected = vectors.adjoint().matmul(&symmetric_part(da)).matmul(&vectors);
        let dvectors = self.vectors.then(|| vectors.matmul(&(inverse_gaps(&values, unused) * &projected)));
        smallvec![Some(projected.diagonal(0, -2, -1).real()), dvectors]
    }

    fn unused(&self, cotangents: &[Option<Tensor>]) -> Unused {
        Unused::of(cotangents.get(1).cloned().flatten())
    }
}

impl Primitive for Svd {
    fn name(&self) -> &'static str {
        "svd"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let (m, n) = matrix_size(&inputs[0]);
        let [s, u, vh] = [&[m.min(n)][..], &[m, m.min(n)], &[m.min(n), n]].map(|tail| with_tail(&inputs[0], tail));
        match self.vectors {
            true => Plan::kernel(self.name(), self.clone(), inputs, [s, u, vh]),
            false => Plan::kernel(self.name(), self.clone(), inputs, [s]),
        }
    }

    derivatives_of_a_factorization!();
}

impl Factorization for Svd {
    fn tangents(&self, a: &Tensor, outputs: &[Tensor], da: &Tensor, unused: &Unused) -> Tangents {
        let full = || apply(&Svd { vectors: true }, &mut [Arg::Kept(a)]);
        let [s, u, vh] = unpack(if self.vectors { outputs.into() } else { full() });
        let projected = u.adjoint().matmul(da).matmul(&vh.adjoint());
        let ds = projected.diagonal(0, -2, -1).real();
        if !self.vectors {
            return one_tangent(ds);
        }
        // `1 / (s[j]² - s[i]²)` is taken in two factors, because a square could overflow.
        let (gaps, s) = (inverse_gaps(&s, unused), s.unsqueeze(-2));
        let share = &s / (&s + s.t()).nonzero_or_one();
        let divisor = where_(&unused.among(&s).as_tensor(s.device(), DType::Bool), 1, &s);
        // The rule for the right vectors is that for the left vectors of the transpose.
        let rotate = |left: &Tensor, right: &Tensor, da: &Tensor, projected: &Tensor| {
            let scaled = projected * &share;
            let phases = phase_changes(projected).map(|changes| changes / (&divisor * 2));
            let within = left.matmul(&phases.into_iter().chain([&gaps * (&scaled + scaled.adjoint())]).sum());
            if left.size(-2) == left.size(-1) {
                within
            } else {
                within + (da.matmul(right) - left.matmul(projected)) / &divisor
            }
        };
        let v = vh.adjoint();
        let (du, dv) = (rotate(&u, &v, da, &projected), rotate(&v, &u, &da.adjoint(), &projected.adjoint()));
        smallvec![Some(ds), Some(du), Some(dv.adjoint())]
    }

    fn unused(&self, cotangents: &[Option<Tensor>]) -> Unused {
        let [_, du, dvh] = cotangents else { return Unused::NONE };
        Unused::of(du.iter().cloned().chain(dvh.iter().map(Tensor::t)))
    }
}
