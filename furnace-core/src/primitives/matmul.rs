//! The matrix product.

use super::bilinear_jvp;
use crate::Tensor;
use crate::backend::Matmul;
use crate::dispatch::{Arg, Outputs, Primitive, Tangents, apply_one, launch, single};
use crate::layout::Dims;
use crate::tape::{Backward, Linearity, Saved};
use crate::tensor::Spec;
use crate::transforms::batch::Batch;

/// `a b`, lying in memory as `like` does. The gradient of a weight that is used transposed then needs no copy.
fn product_like(like: &Spec, a: &Tensor, b: &Tensor) -> Tensor {
    match like.layout.strides() {
        [.., 1, column] if *column > 1 => apply_one(&Matmul {}, [&b.t(), &a.t()]).t(),
        _ => apply_one(&Matmul {}, [a, b]),
    }
}

impl Primitive for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let (mut shape, last) = (Dims::from_slice(inputs[0].shape()), inputs[0].ndim() - 1);
        shape[last] = inputs[1].shape()[last];
        let spec = inputs[0].spec().with_shape(&shape);
        launch(self.name(), Matmul {}, inputs, [spec])
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        bilinear_jvp(self, inputs, tangents)
    }

    fn saves(&self, wanted: usize) -> Saved {
        Saved::input(1 - wanted)
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, inputs) = (backward.take(0), backward.inputs());
        backward.give(0, |spec| product_like(spec, &cotangent, &inputs[1].t()));
        backward.give(1, |spec| product_like(spec, &inputs[0].t(), &cotangent));
    }

    fn linearity(&self, varied: &[bool]) -> Linearity {
        super::bilinear(self, varied)
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        single(batch.input(0).matmul(batch.input(1)))
    }
}
