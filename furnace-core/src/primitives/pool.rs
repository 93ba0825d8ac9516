//! Pooling.

use super::conv::image_shape;
use super::index::Put;
use super::{image_layout, one_tangent, tangent};
use crate::backend::{Gather, MaxPool, MaxPoolBackward, SumPool};
use crate::dispatch::{
    Arg, Backward, Batch, Linearity, Outputs, Plan, Primitive, Saved, Spec, Tangents, apply_one, single,
};
use crate::{DType, Tensor};

/// The spec of `like` with other spatial sizes.
#[track_caller]
fn resized(like: &Tensor, spatial: [usize; 3]) -> Spec {
    like.spec().with_layout(image_layout(&image_shape(like.shape()[0], like.shape()[1], spatial, like.ndim()), like))
}

/// The elements of `image` at pooling indices.
fn pick(image: &Tensor, indices: &Tensor) -> Tensor {
    apply_one(&Gather::new("max_pool", 2), [&image.flatten(2, -1), &indices.flatten(2, -1)]).reshaped(indices.shape())
}

impl Primitive for MaxPool {
    fn name(&self) -> &'static str {
        "max_pool"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = resized(&inputs[0], self.window.count);
        Plan::kernel(self.name(), self.clone(), inputs, [spec.clone(), spec.with_dtype(DType::I64)])
    }

    fn jvp(&self, _: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        one_tangent(pick(tangent(tangents, 0), &outputs[1]))
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::output(1)
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, indices) = (backward.take(0), &backward.outputs()[1]);
        backward.give(0, |_| apply_one(&MaxPoolBackward { window: self.window }, [&cotangent, indices]));
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        batch.merged(self)
    }
}

impl Primitive for MaxPoolBackward {
    fn name(&self) -> &'static str {
        "max_pool_backward"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = resized(&inputs[1], self.window.image).with_dtype(inputs[0].dtype());
        Plan::fused(self.name(), self.clone(), inputs, [spec])
    }

    fn has_rule(&self, _: crate::dispatch::Transform) -> bool {
        false
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let put = Put {
            scatter: Gather::new("max_pool", 2).scatter(true),
            shape: resized(&inputs[0], self.window.image).shape().into(),
        };
        single(apply_one(&put, [&Tensor::number(0), &inputs[1].flatten(2, -1), &inputs[0].flatten(2, -1)]))
    }
}

impl Primitive for SumPool {
    fn name(&self) -> &'static str {
        "avg_pool"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = resized(&inputs[0], if self.transposed { self.window.image } else { self.window.count });
        Plan::kernel(self.name(), self.clone(), inputs, [spec])
    }

    fn jvp(&self, _: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        one_tangent(apply_one(self, [tangent(tangents, 0)]))
    }

    fn vjp(&self, backward: &mut Backward) {
        let cotangent = backward.take(0);
        backward.give(0, |_| apply_one(&SumPool { transposed: !self.transposed, ..*self }, [&cotangent]));
    }

    fn linearity(&self, varied: &[bool]) -> Linearity {
        super::linear_in_all(varied)
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        batch.merged(self)
    }
}
