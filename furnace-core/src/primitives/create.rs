//! Primitives that make a tensor from numbers. Nothing tracks those, so only a draw has a rule.

use crate::Tensor;
use crate::backend::{Arange, Convert, Draw, Random};
use crate::dispatch::batch::prepend;
use crate::dispatch::context::SALT;
use crate::dispatch::{Arg, Batch, Launch, Outputs, Plan, Primitive, Spec, apply_one, single};

/// `[source] -> [copy]`: a tensor of this spec, filled with a number or with the elements of an untracked tensor.
#[derive(Clone, Debug)]
pub(crate) struct Fill(pub(crate) Spec);

impl Primitive for Fill {
    fn name(&self) -> &'static str {
        "create"
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Kernel(Launch::new(Convert {}.into(), 1, [self.0.clone()]))
    }
}

/// `[start, step] -> [values]`.
#[derive(Clone, Debug)]
pub(crate) struct Progression(pub(crate) Spec);

impl Primitive for Progression {
    fn name(&self) -> &'static str {
        "arange"
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Kernel(Launch::new(Arange {}.into(), 2, [self.0.clone()]))
    }
}

/// `[seed, stream] -> [values]`. Where a `vmap` may be running, its marker is a third input.
#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub(crate) draw: Draw,
    pub(crate) spec: Spec,
}

impl Primitive for Sample {
    fn name(&self) -> &'static str {
        "random"
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Kernel(Launch::new(Random { draw: self.draw }.into(), 2, [self.spec.clone()]))
    }

    /// Each example gets a part of one larger draw.
    fn batch(&self, batch: &Batch) -> Outputs {
        let whole = Sample { draw: self.draw, spec: self.spec.with_shape(&prepend(batch.size, self.spec.shape())) };
        let seed: Tensor = match SALT.get() {
            0 => batch.input(0).clone(),
            salt => batch.input(0) + salt,
        };
        single(apply_one(&whole, [&seed, batch.input(1), batch.input(2)]))
    }
}
