//! `prelu`. It has rules of its own because, as in PyTorch, the two modes take different sides of its kink.

use super::one_tangent;
use crate::dispatch::{Arg, Backward, Masking, Outputs, Plan, Primitive, Saved, Tangents, single};
use crate::{Tensor, where_};

/// `[x, slopes] -> [y]`, all of one shape and dtype.
#[derive(Clone, Debug)]
pub(crate) struct Prelu;

impl Primitive for Prelu {
    fn name(&self) -> &'static str {
        "prelu"
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Expansion
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        single(inputs[0].leaking(&inputs[1]))
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let (x, slopes): (&Tensor, &Tensor) = (&inputs[0], &inputs[1]);
        let by_x = tangents[0].take().map(|dx| where_(&x.ge(0), &dx, &dx * slopes));
        let by_slopes = tangents[1].take().map(|dslopes| where_(&x.ge(0), 0, dslopes * x));
        one_tangent(by_x.into_iter().chain(by_slopes).reduce(|a, b| a + b).expect("an input has a tangent"))
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::INPUTS
    }

    fn masking(&self, _: &[Arg]) -> Masking {
        Masking::Needed
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, [x, slopes]) = (backward.take_masked(0).simplified(), backward.inputs()) else {
            unreachable!("both inputs were saved")
        };
        backward.give(0, |_| cotangent.clone().map_value(|d| where_(&x.gt(0), &d, &d * slopes)));
        backward.give(1, |_| cotangent.map_value(|d| where_(&x.gt(0), 0, d * x)));
    }
}
