//! The sum of the squares of many tensors, which a GPU finds in one launch.

use crate::backend::SumOfSquares;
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
