//! Primitives that have no derivatives: their outputs are indices, or no transformation is ever given them.

use crate::backend::{Compress, GammaMass, RunningExtreme, Triangle};
use crate::dispatch::{Arg, Batch, Outputs, Plan, Primitive, apply_all, single};
use crate::{DType, cat, where_};

impl Primitive for RunningExtreme {
    fn name(&self) -> &'static str {
        if self.least { "cummin" } else { "cummax" }
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        Plan::fused(
            self.name(),
            self.clone(),
            inputs,
            [inputs[0].spec().with_shape(inputs[0].shape()).with_dtype(DType::I64)],
        )
    }

    /// Each round doubles the stretch before an element whose extreme it knows.
    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let (x, dim) = (&inputs[0], self.dim);
        let size = x.shape()[dim];
        let mut index = x.device().indices(size).with_ones_at(1, x.ndim() - dim - 1).broadcast(x.shape());
        let mut stretch = 1;
        while stretch < size && x.numel() > 0 {
            let earlier = cat([index.narrow(dim, 0, stretch), index.narrow(dim, 0, size - stretch)], dim);
            let (own, rival) = (x.gather(dim, &index), x.gather(dim, &earlier));
            let stays = own.isnan() | if self.least { own.le(rival) } else { own.ge(rival) };
            index = where_(&stays, index, earlier);
            stretch *= 2;
        }
        single(index.copied())
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(&RunningExtreme { dim: self.dim + 1, ..*self }, &batch.all())
    }
}

impl Primitive for Triangle {
    fn name(&self) -> &'static str {
        if self.upper { "triu" } else { "tril" }
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        Plan::kernel(self.name(), self.clone(), inputs, [inputs[0].spec().with_shape(inputs[0].shape())])
    }
}

impl Primitive for GammaMass {
    fn name(&self) -> &'static str {
        "gammainc"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        Plan::kernel(self.name(), GammaMass {}, inputs, [inputs[0].spec().with_shape(inputs[0].shape())])
    }
}

impl Primitive for Compress {
    fn name(&self) -> &'static str {
        "masked_select"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        Plan::kernel(self.name(), self.clone(), inputs, [inputs[0].spec().with_shape(&[self.count])])
    }
}
