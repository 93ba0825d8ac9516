//! Cross-entropy with class indices, which never stores the probabilities. First-order training runs two kernels; all else
//! uses the definitions.

use smallvec::smallvec;

use crate::backend::{CrossEntropy, CrossEntropyBackward, Gather, Softmax};
use crate::dispatch::{Arg, Backward, Outputs, Plan, Primitive, Saved, Transform, apply_one, single};
use crate::{Tensor, where_};

fn log_probabilities(logits: &Tensor) -> Tensor {
    apply_one(&Softmax { dim: 1, log: true }, [&logits.widened()])
}

impl Primitive for CrossEntropy {
    fn name(&self) -> &'static str {
        "cross_entropy"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let logits = &inputs[0];
        let column = logits.spec().with_shape(inputs[1].shape()).with_dtype(logits.dtype().accumulator());
        Plan::fused(self.name(), self.clone(), inputs, [column.clone(), column.clone(), column])
    }

    fn has_rule(&self, transform: Transform) -> bool {
        transform == Transform::Reverse
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let (logits, index) = (&*inputs[0], &*inputs[1]);
        let logarithms = log_probabilities(logits);
        let losses = -apply_one(&Gather::new(self.name(), 1), [&logarithms, index]);
        smallvec![losses, logits.detach().widened().amax_keepdim(1), -logarithms.detach().amax_keepdim(1)]
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::input(0).and(Saved::input(1)).and(Saved::output(1)).and(Saved::output(2))
    }

    fn vjp(&self, backward: &mut Backward) {
        let (dlosses, x, y) = (backward.take(0), backward.inputs(), backward.outputs());
        backward.give(0, |_| apply_one(&CrossEntropyBackward {}, [&dlosses, &x[0], &x[1], &y[1], &y[2]]));
    }
}

impl Primitive for CrossEntropyBackward {
    fn name(&self) -> &'static str {
        "cross_entropy_backward"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = inputs[1].spec().with_shape(inputs[1].shape());
        Plan::fused(self.name(), self.clone(), inputs, [spec])
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    /// It ignores what the forward pass kept, so that no derivative has to flow through that.
    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let (dlosses, logits, index) = (&*inputs[0], &*inputs[1], &*inputs[2]);
        let logarithms = log_probabilities(logits);
        let is_target = logits.device().arange(0, logits.size(1), 1).cast(index.dtype()).eq(index);
        single((where_(&is_target, logarithms.expm1(), logarithms.exp()) * dlosses).cast(logits.dtype()))
    }
}
