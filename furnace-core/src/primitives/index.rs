//! Reading and writing at indices, and finding indices.

use super::{one_tangent, tangent};
use crate::backend::{ArgSort, Gather, Scatter};
use crate::dispatch::{
    Arg, Outputs, Primitive, Tangents, apply, apply_all, apply_one, device_of, launch, launch_in_place, only,
};
use crate::layout::Dims;
use crate::transforms::batch::Batch;
use crate::transforms::tape::{Backward, Saved};
use crate::{DType, Tensor};

impl Primitive for Gather {
    fn name(&self) -> &'static str {
        self.caller
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let spec = inputs[0].spec().with_shape(inputs[1].shape());
        launch(self.caller, self.clone(), inputs, [spec])
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &[Option<Tensor>]) -> Tangents {
        one_tangent(apply_one(self, [tangent(tangents, 0), &inputs[1]]))
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::input(1)
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, index, Gather { dim, caller }) = (backward.take(0), &backward.inputs()[1], self.clone());
        backward.accumulate(0, |sum, spec| {
            Put { scatter: Scatter { dim, add: true, caller }, size: spec.shape()[dim] }
                .in_place(sum, index, &cotangent)
        });
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(&Gather { dim: self.dim + 1, ..*self }, &batch.all())
    }
}

/// A scatter that knows the size of its indexed dimension, so that the base can be a number.
#[derive(Clone)]
pub(crate) struct Put {
    pub(crate) scatter: Scatter,
    pub(crate) size: usize,
}

impl Put {
    /// An index out of range may spoil the base.
    #[track_caller]
    pub(crate) fn in_place(&self, base: &mut Tensor, index: &Tensor, source: &Tensor) -> Tensor {
        only(apply(self, &mut [Arg::Spare(base), Arg::Kept(index), Arg::Kept(source)]))
    }
}

impl Primitive for Put {
    fn name(&self) -> &'static str {
        self.scatter.caller
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        device_of(self.name(), inputs);
        let mut shape = Dims::from_slice(inputs[1].shape());
        shape[self.scatter.dim] = self.size;
        let spec = inputs[2].spec().with_shape(&shape);
        Outputs::from_buf(launch_in_place(self.scatter.clone().into(), inputs, [spec], [1]))
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &[Option<Tensor>]) -> Tangents {
        let base = tangents[0].clone().unwrap_or(Tensor::number(0));
        let source = tangents[2].clone().unwrap_or_else(|| inputs[2].spec().constant(0));
        one_tangent(apply_one(self, [&base, &inputs[1], &source]))
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::input(1)
    }

    fn vjp(&self, backward: &mut Backward) {
        let (mut cotangent, index, Scatter { dim, add, caller }) =
            (backward.take(0), &backward.inputs()[1], self.scatter.clone());
        backward.give(2, |_| apply_one(&Gather { dim, caller }, [&cotangent, index]));
        backward.give(0, |spec| match add {
            true => cotangent,
            false => self.in_place(&mut cotangent, index, &spec.with_shape(index.shape()).constant(0)),
        });
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(
            &Put { scatter: Scatter { dim: self.scatter.dim + 1, ..self.scatter }, size: self.size },
            &batch.all(),
        )
    }
}

impl Primitive for ArgSort {
    fn name(&self) -> &'static str {
        "argsort"
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let mut shape = Dims::from_slice(inputs[0].shape());
        *shape.last_mut().expect("there is a dimension to sort") = self.count;
        let spec = inputs[0].spec().with_shape(&shape).with_dtype(DType::I64);
        launch(self.name(), self.clone(), inputs, [spec])
    }
}
