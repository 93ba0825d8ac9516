//! Softmax and its logarithm.

use super::{one_tangent, tangent};
use crate::backend::{Softmax, SoftmaxBackward};
use crate::dispatch::{
    Arg, Backward, Batch, Outputs, Plan, Primitive, Saved, Tangents, Transform, apply_all, apply_one, single,
};
use crate::{Tensor, where_};

/// Above this probability, `1 - p` has lost digits, and the derivatives avoid it.
const CONFIDENT: f64 = 0.75;

/// `d` less its value at the confident class, where there is one. That changes no difference from its weighted mean, but keeps
/// the confident class's own from cancelling.
fn from_confident(d: &Tensor, probabilities: &Tensor, dim: usize) -> Tensor {
    if probabilities.is_seen_to(|probability| probability <= CONFIDENT) {
        return d.clone();
    }
    d - where_(&probabilities.gt(CONFIDENT), d, 0).sum_keepdim(dim)
}

impl Primitive for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "log_softmax" } else { "softmax" }
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = inputs[0].spec().with_shape(inputs[0].shape());
        Plan::fused(self.name(), self.clone(), inputs, [spec])
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let x = inputs[0].widened();
        let shifted = &x - x.detach().amax_keepdim(self.dim);
        let (exp, dtype) = (shifted.exp(), inputs[0].dtype());
        if !self.log {
            return single((&exp / exp.sum_keepdim(self.dim)).cast(dtype));
        }
        // The total is 1 and a rest, which may be too small to add to that.
        let peaks = shifted.eq(0);
        let rest = (exp - &peaks.cast(x.dtype())).sum_keepdim(self.dim) + (peaks.sum_keepdim(self.dim) - 1);
        single((shifted - rest.log1p()).cast(dtype))
    }

    fn jvp(&self, _: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let (y, dx) = (&outputs[0], tangent(tangents, 0));
        one_tangent(match self.log {
            true => {
                let probabilities = y.widened().exp();
                let dx = from_confident(&dx.widened(), &probabilities, self.dim);
                (&dx - (probabilities * &dx).sum_keepdim(self.dim)).cast(y.dtype())
            }
            // The Jacobian is symmetric.
            false => apply_one(&SoftmaxBackward { dim: self.dim, log: false }, [dx, y]),
        })
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::OUTPUTS
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, y) = (backward.take(0), &backward.outputs()[0]);
        backward.give(0, |_| apply_one(&SoftmaxBackward { dim: self.dim, log: self.log }, [&cotangent, y]));
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(&Softmax { dim: self.dim + 1, ..*self }, &batch.all())
    }
}

impl Primitive for SoftmaxBackward {
    fn name(&self) -> &'static str {
        "softmax_backward"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = inputs[0].spec().with_shape(inputs[0].shape());
        Plan::fused(self.name(), self.clone(), inputs, [spec])
    }

    fn has_rule(&self, transform: Transform) -> bool {
        transform == Transform::Batch
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let (dy, y) = (inputs[0].widened(), inputs[1].widened());
        let dx = if self.log {
            let probabilities = y.exp();
            let dx = &dy - &probabilities * dy.sum_keepdim(self.dim);
            if probabilities.is_seen_to(|probability| probability <= CONFIDENT) {
                dx
            } else {
                // The results add up to 0, which gives that of a confident class without cancellation.
                let confident = probabilities.gt(CONFIDENT);
                where_(&confident, -dx.masked_fill(&confident, 0).sum_keepdim(self.dim), dx)
            }
        } else {
            let dy = from_confident(&dy, &y, self.dim);
            (&dy - (&y * &dy).sum_keepdim(self.dim)) * y
        };
        single(dx.cast(inputs[0].dtype()))
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(&SoftmaxBackward { dim: self.dim + 1, ..*self }, &batch.all())
    }
}
