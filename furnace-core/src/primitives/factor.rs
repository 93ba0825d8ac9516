//! Matrix factorisations. Each has a forward rule, and its reverse rule is that rule's transpose.
//!
//! As in PyTorch, the derivatives of `cholesky` and `eigh` take the input to stay symmetric.

use smallvec::smallvec;

use super::{one_tangent, tangent, transpose_jvp};
use crate::Tensor;
use crate::backend::{Cholesky, Eigh, Qr, Solve, Structure, Svd};
use crate::dispatch::{Arg, Outputs, Primitive, Tangents, apply, apply_one, launch, unpack};
use crate::tensor::Spec;
use crate::transforms::tape::{Backward, Saved};

/// The spec of `a` with its last two sizes replaced.
fn with_tail(a: &Tensor, tail: &[usize]) -> Spec {
    a.spec().with_shape(&[&a.shape()[..a.ndim() - 2], tail].concat())
}

fn matrix_size(a: &Tensor) -> (usize, usize) {
    (a.size(-2), a.size(-1))
}

fn symmetric_part(a: &Tensor) -> Tensor {
    (a + a.t()) * 0.5
}

fn solve_lower(lower: &Tensor, b: &Tensor) -> Tensor {
    apply_one(&Solve { structure: Structure::Triangular { upper: false, unit: false }, caller: None }, [lower, b])
}

/// `1 / (values[j] - values[i])` at `[i, j]`, and 0 on the diagonal.
fn inverse_gaps(values: &Tensor) -> Tensor {
    let gaps = values.unsqueeze(-2) - values.unsqueeze(-1);
    let diagonal = gaps.diagonal_mask();
    gaps.masked_fill(&diagonal, 1).reciprocal().masked_fill(&diagonal, 0)
}

macro_rules! reverse_by_transposing {
    () => {
        fn saves(&self, _: usize) -> Saved {
            Saved::ALL
        }

        fn vjp(&self, backward: &mut Backward) {
            transpose_jvp(self, backward);
        }
    };
}

impl Primitive for Cholesky {
    fn name(&self) -> &'static str {
        "cholesky"
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let spec = inputs[0].spec().with_shape(inputs[0].shape());
        launch(self.name(), Cholesky {}, inputs, [spec])
    }

    fn jvp(&self, _: &[Arg], outputs: &[Tensor], tangents: &[Option<Tensor>]) -> Tangents {
        let lower = &outputs[0];
        let whitened = solve_lower(lower, &solve_lower(lower, &symmetric_part(tangent(tangents, 0))).t());
        one_tangent(lower.matmul(&((whitened.tril(0) + whitened.tril(-1)) * 0.5)))
    }

    reverse_by_transposing!();
}

impl Primitive for Qr {
    fn name(&self) -> &'static str {
        "qr"
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let (m, n) = matrix_size(&inputs[0]);
        let specs = [with_tail(&inputs[0], &[m, m.min(n)]), with_tail(&inputs[0], &[m.min(n), n])];
        launch(self.name(), Qr {}, inputs, specs)
    }

    fn jvp(&self, _: &[Arg], outputs: &[Tensor], tangents: &[Option<Tensor>]) -> Tangents {
        let (q, r, da) = (&outputs[0], &outputs[1], tangent(tangents, 0));
        // `q` depends only on the leading columns.
        let leading = |x: &Tensor| x.narrow(-1, 0, q.size(-1)).t();
        let da_over_r = solve_lower(&leading(r), &leading(da)).t();
        let projected = q.t().matmul(&da_over_r);
        let below = projected.tril(-1);
        let rotation = &below - below.t();
        let dr = (q.t().matmul(da) - rotation.matmul(r)).triu(0);
        smallvec![Some(q.matmul(&(rotation - projected)) + da_over_r), Some(dr)]
    }

    reverse_by_transposing!();
}

impl Primitive for Eigh {
    fn name(&self) -> &'static str {
        "eigh"
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let (n, _) = matrix_size(&inputs[0]);
        let (values, vectors) = (with_tail(&inputs[0], &[n]), with_tail(&inputs[0], &[n, n]));
        match self.vectors {
            true => launch(self.name(), self.clone(), inputs, [values, vectors]),
            false => launch(self.name(), self.clone(), inputs, [values]),
        }
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &[Option<Tensor>]) -> Tangents {
        let full = || apply(&Eigh { vectors: true }, &mut [Arg::Kept(&inputs[0])]);
        let [values, vectors] = unpack(if self.vectors { outputs.into() } else { full() });
        let projected = vectors.t().matmul(&symmetric_part(tangent(tangents, 0))).matmul(&vectors);
        let dvectors = self.vectors.then(|| vectors.matmul(&(inverse_gaps(&values) * &projected)));
        smallvec![Some(projected.diagonal(0, -2, -1)), dvectors]
    }

    reverse_by_transposing!();
}

impl Primitive for Svd {
    fn name(&self) -> &'static str {
        "svd"
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let (m, n) = matrix_size(&inputs[0]);
        let [s, u, vh] = [&[m.min(n)][..], &[m, m.min(n)], &[m.min(n), n]].map(|tail| with_tail(&inputs[0], tail));
        match self.vectors {
            true => launch(self.name(), self.clone(), inputs, [s, u, vh]),
            false => launch(self.name(), self.clone(), inputs, [s]),
        }
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &[Option<Tensor>]) -> Tangents {
        let full = || apply(&Svd { vectors: true }, &mut [Arg::Kept(&inputs[0])]);
        let [s, u, vh] = unpack(if self.vectors { outputs.into() } else { full() });
        let da = tangent(tangents, 0);
        let projected = u.t().matmul(da).matmul(&vh.t());
        let ds = projected.diagonal(0, -2, -1);
        if !self.vectors {
            return one_tangent(ds);
        }
        let (gaps, s) = (inverse_gaps(&s.square()), s.unsqueeze(-2));
        // The rule for the right vectors is that for the left vectors of the transpose.
        let rotate = |left: &Tensor, right: &Tensor, da: &Tensor, projected: &Tensor| {
            let scaled = projected * &s;
            let within = left.matmul(&(&gaps * (&scaled + scaled.t())));
            if left.size(-2) == left.size(-1) {
                within
            } else {
                within + (da.matmul(right) - left.matmul(projected)) / &s
            }
        };
        let (du, dv) = (rotate(&u, &vh.t(), da, &projected), rotate(&vh.t(), &u, &da.t(), &projected.t()));
        smallvec![Some(ds), Some(du), Some(dv.t())]
    }

    reverse_by_transposing!();
}
