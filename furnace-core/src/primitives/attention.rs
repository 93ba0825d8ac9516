//! Attention. First-order training runs two kernels that never hold all the scores; all else uses the definitions.

use smallvec::smallvec;

use crate::backend::{Attention, AttentionBackward, Layout, SoftmaxBackward};
use crate::dispatch::{Arg, Outputs, Plan, Primitive, Transform, apply, apply_one};
use crate::tape::{Backward, Saved};
use crate::tensor::Spec;
use crate::transforms::batch::Batch;
use crate::{DType, Tensor};

/// Heads inside the sequence, so that joining the heads afterwards is a view.
#[track_caller]
fn heads_inside(like: &Tensor, shape: &[usize]) -> Spec {
    like.spec().with_layout(Layout::dense(shape, [0, 2, 1, 3].into_iter()))
}

impl Attention {
    /// The scores, with zeros for each query that sees no key, and which queries those are.
    fn scores(&self, query: &Tensor, key: &Tensor, mask: &Tensor) -> (Tensor, Tensor) {
        let mut scores = query.widened().matmul(&key.widened().t()) * self.scale + mask;
        if self.causal {
            let future = query.device().with_dtype(DType::Bool).ones([query.size(-2), key.size(-2)]).triu(1);
            scores = scores.masked_fill(&future, f64::NEG_INFINITY);
        }
        let blind = scores.eq(f64::NEG_INFINITY).all_keepdim(-1);
        (scores.masked_fill(&blind, 0), blind)
    }

    /// The attention weights, for operands with any leading dimensions.
    pub(crate) fn weights(&self, query: &Tensor, key: &Tensor, mask: &Tensor) -> Tensor {
        let (scores, blind) = self.scores(query, key, mask);
        scores.softmax(-1).masked_fill(&blind, 0)
    }

    /// The cotangents of the query, the key, the value and the mask.
    fn cotangents(&self, doutput: &Tensor, [query, key, value, mask]: [&Tensor; 4]) -> [Tensor; 4] {
        let (weights, doutput) = (self.weights(query, key, mask), doutput.widened());
        let dscores = apply_one(&SoftmaxBackward { dim: 3, log: false }, [&doutput.matmul(&value.t()), &weights]);
        [
            dscores.matmul(key) * self.scale,
            dscores.t().matmul(query) * self.scale,
            weights.t().matmul(&doutput),
            dscores,
        ]
        .map(|cotangent| cotangent.cast(query.dtype()))
    }
}

impl Primitive for Attention {
    fn name(&self) -> &'static str {
        "scaled_dot_product_attention"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let query = &inputs[0];
        let shape = |last| [&query.shape()[..3], &[last]].concat();
        let logsumexp = query.spec().with_shape(&shape(1)).with_dtype(query.dtype().accumulator());
        let specs = [heads_inside(query, &shape(inputs[2].shape()[3])), logsumexp];
        Plan::fused(self.name(), self.clone(), inputs, specs)
    }

    fn has_rule(&self, transform: Transform) -> bool {
        matches!(transform, Transform::Reverse | Transform::Batch)
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let (scores, blind) = self.scores(&inputs[0], &inputs[1], &inputs[3]);
        let output = scores.softmax(-1).masked_fill(&blind, 0).matmul(&inputs[2]);
        smallvec![output.cast(inputs[0].dtype()), scores.detach().logsumexp_keepdim(-1).masked_fill(&blind, 0)]
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::ALL
    }

    fn vjp(&self, backward: &mut Backward) {
        let (doutput, x, y) = (backward.take(0), backward.inputs(), backward.outputs());
        let cotangents = if backward.wanted(3).is_some() {
            self.cotangents(&doutput, [&x[0], &x[1], &x[2], &x[3]]).into_iter().collect()
        } else {
            let kernel = AttentionBackward { scale: self.scale, causal: self.causal };
            apply(&kernel, &mut [&doutput, &x[0], &x[1], &x[2], &x[3], &y[0], &y[1]].map(Arg::Kept))
        };
        for (input, cotangent) in cotangents.into_iter().enumerate() {
            backward.give(input, |_| cotangent);
        }
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        batch.merged(self)
    }
}

impl Primitive for AttentionBackward {
    fn name(&self) -> &'static str {
        "attention_backward"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let specs = [1, 2, 3].map(|input| heads_inside(&inputs[input], inputs[input].shape()));
        Plan::fused(self.name(), self.clone(), inputs, specs)
    }

    fn has_rule(&self, transform: Transform) -> bool {
        transform == Transform::Batch
    }

    /// It ignores the saved output and `logsumexp`, so that no derivative has to flow through the latter.
    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let forward = Attention { scale: self.scale, causal: self.causal };
        forward.cotangents(&inputs[0], [1, 2, 3, 4].map(|input| &*inputs[input])).into_iter().take(3).collect()
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        batch.merged(self)
    }
}
