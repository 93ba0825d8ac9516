//! Attention. First-order training runs two kernels that never hold all the scores; all else uses the definitions.

use smallvec::smallvec;

use crate::backend::{Attention, AttentionBackward, Layout, SoftmaxBackward};
use crate::dispatch::{Arg, Args, Backward, Batch, Outputs, Plan, Primitive, Saved, Spec, Transform, apply, apply_one};
use crate::{DType, Tensor};

/// Heads inside the sequence, so that joining the heads afterwards is a view.
#[track_caller]
fn heads_inside(like: &Tensor, shape: &[usize]) -> Spec {
    like.spec().with_layout(Layout::dense(shape, [0, 2, 1, 3].into_iter()))
}

/// For each query's seed and each of `keys`, 32 bits that look random: the last rounds of MurmurHash3, on their sum.
fn hashes(seeds: &Tensor, keys: usize) -> Tensor {
    const LOW_BITS: i64 = u32::MAX as i64;
    let round = |x: Tensor, shift: u32, factor: i64| ((x.floor_divide(1i64 << shift) ^ x) * factor) & LOW_BITS;
    let sums = (seeds + seeds.device().arange(0, keys, 1).cast(DType::I64)) & LOW_BITS;
    round(round(sums, 16, 0x85eb_ca6b), 13, 0xc2b2_ae35)
}

impl Attention {
    pub(crate) fn new(scale: f64, causal: bool) -> Attention {
        Attention { scale, causal, group: 1, dropout: 0.0 }
    }

    /// The query, the key and the value with as many heads as that, and the mask.
    fn ungrouped(&self, operands: [&Tensor; 4]) -> [Tensor; 4] {
        let mut operands = operands.map(Tensor::clone);
        if self.group > 1 {
            operands[1..3].iter_mut().for_each(|shared| *shared = shared.repeat_interleave(self.group, 1));
        }
        operands
    }

    /// Applies the dropout to the weights, or to their cotangent.
    fn dropped(&self, weights: Tensor, seeds: Option<&Tensor>) -> Tensor {
        let Some(seeds) = seeds else { return weights };
        let is_dropped = hashes(seeds, weights.size(-1)).lt((self.dropout * 2f64.powi(32)) as i64);
        weights.masked_fill(&is_dropped, 0) / (1.0 - self.dropout)
    }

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

    /// The cotangents of the query, the key, the value and the mask, each with the query's heads.
    fn cotangents(&self, doutput: &Tensor, operands: [&Tensor; 4], seeds: Option<&Tensor>) -> [Tensor; 4] {
        let [query, key, value, mask] = &self.ungrouped(operands);
        let (weights, doutput) = (self.weights(query, key, mask), doutput.widened());
        let dweights = self.dropped(doutput.matmul(&value.t()), seeds);
        let dscores = apply_one(&SoftmaxBackward { dim: 3, log: false }, [&dweights, &weights]);
        [
            dscores.matmul(key) * self.scale,
            dscores.t().matmul(query) * self.scale,
            self.dropped(weights, seeds).t().matmul(&doutput),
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
        let [query, key, value, mask] = &self.ungrouped([0, 1, 2, 3].map(|input| &*inputs[input]));
        let (scores, blind) = self.scores(query, key, mask);
        let output =
            self.dropped(scores.softmax(-1).masked_fill(&blind, 0), inputs.get(4).map(|seeds| &**seeds)).matmul(value);
        smallvec![output.cast(inputs[0].dtype()), scores.detach().logsumexp_keepdim(-1).masked_fill(&blind, 0)]
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::ALL
    }

    fn vjp(&self, backward: &mut Backward) {
        let (doutput, x, y) = (backward.take(0), backward.inputs(), backward.outputs());
        let mut cotangents: Outputs = if backward.wanted(3).is_some() {
            self.cotangents(&doutput, [&x[0], &x[1], &x[2], &x[3]], x.get(4)).into_iter().collect()
        } else {
            let Attention { scale, causal, group, dropout } = *self;
            let operands = [&doutput, &x[0], &x[1], &x[2], &x[3], &y[0], &y[1]].into_iter().chain(x.get(4));
            apply(&AttentionBackward { scale, causal, group, dropout }, &mut operands.map(Arg::Kept).collect::<Args>())
        };
        if self.group > 1 {
            let sum = |each: &Tensor| {
                each.unflatten(1, [each.size(1) / self.group, self.group]).sum_dim(2).cast(each.dtype())
            };
            cotangents[1..3].iter_mut().for_each(|each| *each = sum(each));
        }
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
        let shape = |input: usize| [&inputs[1].shape()[..2], &inputs[input].shape()[2..]].concat();
        let specs = [1, 2, 3].map(|input| heads_inside(&inputs[input], &shape(input)));
        Plan::fused(self.name(), self.clone(), inputs, specs)
    }

    fn has_rule(&self, transform: Transform) -> bool {
        transform == Transform::Batch
    }

    /// It ignores the saved output and `logsumexp`, so that no derivative has to flow through the latter.
    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let AttentionBackward { scale, causal, group, dropout } = *self;
        let (operands, seeds) = ([1, 2, 3, 4].map(|input| &*inputs[input]), inputs.get(7).map(|seeds| &**seeds));
        Attention { scale, causal, group, dropout }
            .cotangents(&inputs[0], operands, seeds)
            .into_iter()
            .take(3)
            .collect()
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        batch.merged(self)
    }
}
