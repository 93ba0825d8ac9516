//! Running sums and products.
//!
//! The derivative of a running product is a linear recurrence, and so is the derivative of a linear recurrence. No rule
//! divides, so zeros are exact at every order.

use super::view::{View, Write, whole};
use super::{one_tangent, sum_terms, tangent};
use crate::Tensor;
use crate::backend::{Scan, ScanKind};
use crate::dispatch::{
    Arg, Backward, Batch, Linearity, Outputs, Plan, Primitive, Saved, Tangents, apply_all, apply_one,
};
use crate::layout::Span;

/// For each element, the one that a scan meets just before it, or `first` where there is none.
pub(super) fn previous(x: &Tensor, dim: usize, reverse: bool, first: i64) -> Tensor {
    let len = x.shape()[dim].saturating_sub(1);
    let mut target = whole(x.shape());
    target[dim] = Span::new(usize::from(!reverse), len);
    let write = Write { view: View::Slice(target), shape: x.shape().into(), add: false };
    apply_one(&write, [&Tensor::number(first), &x.sliced(dim, Span::new(usize::from(reverse), len))])
}

impl Scan {
    /// What each factor multiplies.
    fn carried(&self, y: &Tensor) -> Tensor {
        previous(y, self.dim, self.reverse, i64::from(self.kind == ScanKind::Prod))
    }
}

impl Primitive for Scan {
    fn name(&self) -> &'static str {
        if self.kind == ScanKind::Sum { "cumsum" } else { "cumprod" }
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = inputs[0].spec().with_shape(inputs[0].shape());
        Plan::kernel(self.name(), self.clone(), inputs, [spec])
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        if self.kind == ScanKind::Sum {
            return one_tangent(apply_one(self, [tangent(tangents, 0)]));
        }
        let by_factor = tangents[0].as_ref().map(|da| self.carried(&outputs[0]) * da);
        let change = sum_terms([by_factor, tangents.get(1).cloned().flatten()]);
        one_tangent(apply_one(&Scan { kind: ScanKind::Recurrence, ..*self }, [&inputs[0], tangent(&change, 0)]))
    }

    fn saves(&self, _: usize) -> Saved {
        if self.kind == ScanKind::Sum { Saved::NOTHING } else { Saved::input(0).and(Saved::OUTPUTS) }
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, Scan { dim, reverse, .. }) = (backward.take(0), self.clone());
        if self.kind == ScanKind::Sum {
            return backward.give(0, |_| apply_one(&Scan { reverse: !reverse, ..*self }, [&cotangent]));
        }
        let (factors, y) = (previous(&backward.inputs()[0], dim, !reverse, 0), &backward.outputs()[0]);
        let total = apply_one(&Scan { kind: ScanKind::Recurrence, dim, reverse: !reverse }, [&factors, &cotangent]);
        backward.give(0, |_| self.carried(y) * &total);
        if self.kind == ScanKind::Recurrence {
            backward.give(1, |_| total);
        }
    }

    fn linearity(&self, varied: &[bool]) -> Linearity {
        match (self.kind, varied) {
            (ScanKind::Sum, _) | (ScanKind::Recurrence, [false, true]) => Linearity::Linear,
            _ => Linearity::Nonlinear(self.name()),
        }
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(&Scan { dim: self.dim + 1, ..*self }, &batch.all())
    }
}
