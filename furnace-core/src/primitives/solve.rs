//! Linear systems and determinants.

use std::f64::consts::PI;

use smallvec::smallvec;

use super::{one_tangent, sum_terms, tangent};
use crate::backend::Svd;
use crate::backend::{Cofactors, Det, Solve, Structure};
use crate::dispatch::{
    Arg, Backward, Linearity, Outputs, Plan, Primitive, Saved, Tangents, Transform, apply, apply_one, unpack,
};
use crate::{DType, Tensor};

impl Solve {
    /// The same system for use in a rule, where a singular matrix gives infinities instead of an error.
    pub(crate) fn lenient(&self, transposed: bool) -> Solve {
        let structure = match self.structure {
            Structure::Triangular { upper, unit } => Structure::Triangular { upper: upper != transposed, unit },
            general => general,
        };
        Solve { structure, caller: None }
    }

    /// `a`, with zeros where the solver does not read it.
    pub(crate) fn read_part(&self, a: &Tensor) -> Tensor {
        match self.structure {
            Structure::General => a.clone(),
            Structure::Triangular { upper: true, unit } => a.triu(i64::from(unit)),
            Structure::Triangular { upper: false, unit } => a.tril(-i64::from(unit)),
        }
    }
}

impl Primitive for Solve {
    fn name(&self) -> &'static str {
        self.caller.unwrap_or("solve")
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = inputs[1].spec().with_shape(inputs[1].shape());
        Plan::kernel(self.name(), self.clone(), inputs, [spec])
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let by_matrix = tangents[0].as_ref().map(|da| -self.read_part(da).matmul(&outputs[0]));
        let change = sum_terms([by_matrix, tangents[1].clone()]);
        one_tangent(apply_one(&self.lenient(false), [&inputs[0], tangent(&change, 0)]))
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::input(0).and(Saved::OUTPUTS)
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, a, x) = (backward.take(0), &backward.inputs()[0], &backward.outputs()[0]);
        let db = apply_one(&self.lenient(true), [&a.t(), &cotangent]);
        backward.give(0, |_| -self.read_part(&db.matmul(&x.t())));
        backward.give(1, |_| db);
    }

    fn linearity(&self, varied: &[bool]) -> Linearity {
        if varied[0] { Linearity::Nonlinear(self.name()) } else { Linearity::Linear }
    }
}

/// `[a] -> [det]` or, with `log`, `[a] -> [log, sign]`.
#[derive(Clone, Debug)]
pub(crate) struct Determinant {
    pub(crate) log: bool,
}

impl Determinant {
    fn of(a: &Tensor) -> Tensor {
        let [det] = unpack(apply(&Determinant { log: false }, &mut [Arg::Kept(a)]));
        det
    }

    /// The derivative of the first output by each element of `a`.
    pub(super) fn partials(&self, a: &Tensor, det: &Tensor) -> Tensor {
        if self.log {
            return inverse_transposed(a);
        }
        if a.size(-1) == 3 && a.numel() >= 9 * MANY_MATRICES {
            return apply_one(&Cofactors {}, [a]);
        }
        if a.size(-1) <= 3 {
            return small_cofactors(a);
        }
        let inverse = inverse_transposed(a);
        let by_inverse = || &inverse * det.with_ones_at(det.ndim(), 2);
        if a.numel() == 0 {
            return by_inverse();
        }
        let threshold = a.dtype().epsilon().powf(0.75);
        let size = |x: &Tensor| x.detach().abs().amax_dim([-2, -1]);
        let is_in_range = det.abs().ge(a.dtype().smallest_normal()) & det.isfinite();
        let is_safe = (size(a) * size(&inverse) * threshold).lt(1) & is_in_range;
        match is_safe.peek() {
            Some(each) if each.all().item_as() => by_inverse(),
            Some(_) => scaled_cofactors(a, threshold),
            None => crate::cond(&is_safe.all(), |()| by_inverse(), |()| scaled_cofactors(a, threshold), &()),
        }
    }
}

/// From this size of a batch on, a kernel beats the arithmetic of `small_cofactors`, which a loop's body can fuse.
const MANY_MATRICES: usize = 64;

impl Primitive for Cofactors {
    fn name(&self) -> &'static str {
        "det"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        Plan::fused(self.name(), Cofactors {}, inputs, [inputs[0].spec().with_shape(inputs[0].shape())])
    }

    fn has_rule(&self, transform: Transform) -> bool {
        transform == Transform::Batch
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        smallvec![small_cofactors(&inputs[0]).contiguous()]
    }
}

/// The cofactors of matrices of up to 3×3, as the polynomials that they are. Those of a row are the cross product of the next two.
fn small_cofactors(a: &Tensor) -> Tensor {
    let n = a.size(-1);
    if n < 2 {
        return a.ones_like();
    }
    // Each element of the matrix becomes a tensor of its own, so the arithmetic runs along the batch.
    let by_element = a.movedim([-2, -1], [0, 1]).contiguous();
    let elements: Vec<Vec<Tensor>> = by_element.unbind(0).iter().map(|row| row.unbind(0)).collect();
    let cofactor = |position: usize| {
        let (row, column) = (position / n, position % n);
        let at = |down: usize, right: usize| &elements[(row + down) % n][(column + right) % n];
        match n {
            2 if row == column => at(1, 1).clone(),
            2 => -at(1, 1),
            _ => at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1),
        }
    };
    crate::stack((0..n * n).map(cofactor).collect::<Vec<_>>(), 0).reshape(by_element.shape()).movedim([0, 1], [-2, -1])
}

/// The determinant may overflow or underflow where the cofactors do not. Scaling a row scales those of the others.
fn scaled_cofactors(a: &Tensor, threshold: f64) -> Tensor {
    let row_scales = a.detach().abs().amax_keepdim(-1).nan_to_num_with(1.0, 1.0, 1.0).nonzero_or_one();
    let logs = row_scales.cast(DType::F64).log();
    let root_of_others = ((logs.sum_keepdim(-2) - logs) * 0.5).exp().cast(a.dtype().to_real());
    cofactors(&(a / row_scales), threshold) * &root_of_others * root_of_others
}

fn inverse_transposed(a: &Tensor) -> Tensor {
    apply_one(&Solve { structure: Structure::General, caller: None }, [&a.t(), &a.identity_like()])
}

/// The cofactors of matrices that may be singular, in a form that is differentiable to any order.
///
/// Let `lift` raise the `r` singular values that are near zero. The cofactors of `a + t * lift` are a polynomial in `t` of
/// degree `r`, and the matrix is invertible for `t` other than 0, so interpolating from Chebyshev nodes gives them at 0.
fn cofactors(a: &Tensor, threshold: f64) -> Tensor {
    let finite = a.detach().nan_to_num_with(0.0, 0.0, 0.0);
    let [s, u, vh] = unpack(apply(&Svd { vectors: true }, &mut [Arg::Kept(&finite)]));
    let small = s.le(s.amax_keepdim(-1) * threshold);
    let least_kept = s.masked_fill(&small, f64::INFINITY).amin_keepdim(-1).nan_to_num_with(1.0, 1.0, 1.0);
    let lift = (u * (least_kept * &small).unsqueeze(-2)).matmul(&vh);
    let degree = small.sum_dim(-1).peek().map_or(a.size(-1), |each| each.max().item_as::<i64>() as usize);
    // An even number of nodes leaves out 0.
    let count = (degree + 1).next_multiple_of(2);
    let nodes = (0..count).map(|node| {
        let (sin, cos) = (PI * (node as f64 + 0.5) / count as f64).sin_cos();
        (cos, if node % 2 == 0 { sin / cos } else { -sin / cos })
    });
    let total: f64 = nodes.clone().map(|(_, weight)| weight).sum();
    let terms = nodes.map(|(t, weight)| {
        let lifted = a + &lift * t;
        inverse_transposed(&lifted) * (Determinant::of(&lifted) * (weight / total)).with_ones_at(a.ndim() - 2, 2)
    });
    terms.reduce(|sum, term| sum + term).expect("there are at least two nodes")
}

/// The kernel, which gives all three results.
impl Primitive for Det {
    fn name(&self) -> &'static str {
        "det"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = inputs[0].spec().with_shape(&inputs[0].shape()[..inputs[0].ndim() - 2]);
        Plan::kernel(self.name(), Det {}, inputs, [spec.clone(), spec.clone(), spec])
    }
}

impl Primitive for Determinant {
    fn name(&self) -> &'static str {
        if self.log { "slogdet" } else { "det" }
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Expansion
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        let [det, sign, log] = unpack(apply(&Det {}, inputs));
        if self.log { smallvec![log, sign] } else { smallvec![det] }
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        one_tangent((self.partials(&inputs[0], &outputs[0]) * tangent(tangents, 0)).sum_dim([-2, -1]))
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::ALL
    }

    fn vjp(&self, backward: &mut Backward) {
        let (a, det) = (&backward.inputs()[0], &backward.outputs()[0]);
        if let Some(cotangent) = backward.try_take(0) {
            backward.give(0, |_| self.partials(a, det) * cotangent.with_ones_at(det.ndim(), 2));
        }
    }
}

impl Tensor {
    /// Identity matrices with the shape, dtype and device of these square ones.
    #[track_caller]
    pub(crate) fn identity_like(&self) -> Tensor {
        self.device().with_dtype(self.dtype()).eye(self.size(-1)).broadcast(self.shape())
    }

    /// Where the diagonal of square matrices like these is.
    pub(crate) fn diagonal_mask(&self) -> Tensor {
        self.device().with_dtype(DType::Bool).eye(self.size(-1))
    }
}
