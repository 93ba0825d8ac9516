//! `logsumexp`, whose derivative is the softmax. Differentiating its formula instead would cancel where one element dominates.

use super::{one_tangent, tangent};
use crate::backend::Softmax;
use crate::dispatch::{
    Arg, Backward, Batch, Masking, Outputs, Plan, Primitive, Saved, Tangents, apply_all, apply_one, single,
};
use crate::{Tensor, where_};

/// `[x] -> [y]`, over one dimension that is not empty, which it keeps. `x` is `f32` or `f64`.
#[derive(Clone, Debug)]
pub(crate) struct LogSumExp {
    pub(crate) dim: usize,
}

impl LogSumExp {
    /// The derivative by each element. It is 0 throughout a row that is all masked out by `-inf`.
    fn weights(&self, x: &Tensor, y: &Tensor) -> Tensor {
        let softmax = |x: &Tensor| apply_one(&Softmax { dim: self.dim, log: false }, [x]);
        if y.is_seen_finite() {
            return softmax(x);
        }
        let is_masked = y.eq(f64::NEG_INFINITY);
        softmax(&x.masked_fill(&is_masked, 0)).masked_fill(&is_masked, 0)
    }
}

impl Primitive for LogSumExp {
    fn name(&self) -> &'static str {
        "logsumexp"
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Expansion
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        let largest = inputs[0].amax_keepdim(self.dim);
        let log_share = apply_one(&Softmax { dim: self.dim, log: true }, [&inputs[0]]).amax_keepdim(self.dim);
        single(where_(&largest.isinf(), &largest, &largest - log_share))
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        // An element that is masked out, such as the logarithm of 0, may have an infinite tangent.
        let (x, dx) = (&*inputs[0], tangent(tangents, 0));
        let dx = if x.is_seen_finite() { dx.clone() } else { dx.masked_fill(&x.eq(f64::NEG_INFINITY), 0) };
        one_tangent((self.weights(x, &outputs[0]) * dx).sum_keepdim(self.dim))
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::ALL
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, x, y) = (backward.take_masked(0), &backward.inputs()[0], &backward.outputs()[0]);
        let mut dx = cotangent.rearranged(|d| d.broadcast(x.shape())).map_value(|d| self.weights(x, y) * d);
        if backward.wants_mask(0) && !x.is_seen_finite() {
            dx = dx.restricted(x.ne(f64::NEG_INFINITY));
        }
        backward.give(0, |_| dx);
    }

    fn masking(&self, _: &[Arg]) -> Masking {
        Masking::Needed
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(&LogSumExp { dim: self.dim + 1 }, &batch.all())
    }
}
