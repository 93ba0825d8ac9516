//! The matrix product.

use super::bilinear_jvp;
use crate::Tensor;
use crate::args::broadcast_shapes;
use crate::backend::Matmul;
use crate::dispatch::{
    Arg, Backward, Batch, Linearity, Outputs, Plan, Primitive, Saved, Spec, Tangents, apply_one, single,
};
use crate::layout::Dims;

impl Matmul {
    /// The product of vectors or matrices of one dtype, whose inner sizes agree and whose leading dimensions broadcast.
    #[track_caller]
    pub(crate) fn broadcasting(&self, a: &Tensor, b: &Tensor) -> Tensor {
        let (left, right) = (a.shape(), b.shape());
        match (left.len(), right.len()) {
            (2, 2) => apply_one(self, [a, b]),
            (_, 1) => self.broadcasting(a, &b.unsqueeze(1)).squeeze(-1),
            (1, _) => self.broadcasting(&a.unsqueeze(0), b).squeeze(-2),
            // One large product beats many small ones.
            (_, 2) => self.broadcasting(&a.flatten(0, -2), b).unflatten(0, &left[..left.len() - 1]),
            (2, _) if b.size(-1) == 1 => self.broadcasting(&b.t(), &a.t()).t(),
            _ => {
                let batch = broadcast_shapes("matmul", &left[..left.len() - 2], &right[..right.len() - 2]);
                apply_one(self, [&a.with_batch(&batch), &b.with_batch(&batch)])
            }
        }
    }

    /// `a b`, lying in memory as `like` does. The gradient of a weight that is used transposed then needs no copy.
    pub(super) fn product_like(&self, like: &Spec, a: &Tensor, b: &Tensor) -> Tensor {
        match like.layout.strides() {
            [.., 1, column] if *column > 1 => apply_one(self, [&b.t(), &a.t()]).t(),
            _ => apply_one(self, [a, b]),
        }
    }
}

impl Primitive for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let (mut shape, last) = (Dims::from_slice(inputs[0].shape()), inputs[0].ndim() - 1);
        shape[last] = inputs[1].shape()[last];
        let spec = inputs[0].spec().with_shape(&shape);
        Plan::kernel(self.name(), self.clone(), inputs, [spec])
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        bilinear_jvp(self, inputs, tangents)
    }

    fn saves(&self, wanted: usize) -> Saved {
        Saved::input(1 - wanted)
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, inputs) = (backward.take(0), backward.inputs());
        backward.give(0, |spec| self.product_like(spec, &cotangent, &inputs[1].t()));
        backward.give(1, |spec| self.product_like(spec, &inputs[0].t(), &cotangent));
    }

    fn linearity(&self, varied: &[bool]) -> Linearity {
        super::bilinear(self, varied)
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        single(self.broadcasting(batch.input(0), batch.input(1)))
    }
}
