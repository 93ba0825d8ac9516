//! Softmax and its logarithm.

use super::{one_tangent, tangent};
use crate::Tensor;
use crate::backend::{Softmax, SoftmaxBackward};
use crate::dispatch::{Arg, Outputs, Primitive, Tangents, Transform, apply_all, apply_one, launch_fused, single};
use crate::transforms::batch::Batch;
use crate::transforms::tape::{Backward, Saved};

impl Primitive for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "log_softmax" } else { "softmax" }
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let spec = inputs[0].spec().with_shape(inputs[0].shape());
        launch_fused(self, inputs, [spec])
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let x = inputs[0].widened();
        let shifted = &x - x.detach().amax_keepdim(self.dim);
        let (exp, dtype) = (shifted.exp(), inputs[0].dtype());
        let total = exp.sum_keepdim(self.dim);
        single(if self.log { shifted - total.log() } else { exp / total }.cast(dtype))
    }

    fn jvp(&self, _: &[Arg], outputs: &[Tensor], tangents: &[Option<Tensor>]) -> Tangents {
        let (y, dx) = (&outputs[0], tangent(tangents, 0));
        one_tangent(match self.log {
            true => dx - (y.exp() * dx).sum_keepdim(self.dim),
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

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let spec = inputs[0].spec().with_shape(inputs[0].shape());
        launch_fused(self, inputs, [spec])
    }

    fn has_rule(&self, transform: Transform) -> bool {
        transform == Transform::Batch
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let (dy, y) = (inputs[0].widened(), inputs[1].widened());
        let dx = if self.log {
            &dy - y.exp() * dy.sum_keepdim(self.dim)
        } else {
            (&dy - (&dy * &y).sum_keepdim(self.dim)) * y
        };
        single(dx.cast(inputs[0].dtype()))
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(&SoftmaxBackward { dim: self.dim + 1, ..*self }, &batch.all())
    }
}
