//! The two steps of clipping gradients, each of which a GPU takes for many tensors in one launch.

use crate::backend::{Scale, SumOfSquares};
use crate::dispatch::{Arg, Outputs, Plan, Primitive, Transform, single};
use crate::{DType, Tensor};

impl Primitive for SumOfSquares {
    fn name(&self) -> &'static str {
        "sum_of_squares"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        Plan::fused(self.name(), self.clone(), inputs, [inputs[0].spec().with_shape(&[]).with_dtype(DType::F64)])
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        single(inputs.iter().map(|x| x.cast(DType::F64).square().sum()).sum::<Tensor>())
    }
}

impl Primitive for Scale {
    fn name(&self) -> &'static str {
        "scale"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        Plan::fused(self.name(), self.clone(), inputs, [inputs[0].spec().with_shape(inputs[0].shape())])
            .in_place_of(&[0])
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        single((inputs[0].cast(DType::F64) * &*inputs[1]).cast(inputs[0].dtype()))
    }
}
