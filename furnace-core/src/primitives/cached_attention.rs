//! Causal attention whose first query has a position, as it has when the keys come from a cache.
//!
//! The kernel reads only the keys that some query sees. Its definition, which every transformation uses, is attention with a mask.

use crate::backend::{CachedAttention, Layout};
use crate::dispatch::{Arg, Outputs, Plan, Primitive, Transform, single};

pub(crate) const NAME: &str = "scaled_dot_product_attention";

impl Primitive for CachedAttention {
    fn name(&self) -> &'static str {
        NAME
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let shape = [&inputs[0].shape()[..3], &inputs[2].shape()[3..]].concat();
        let spec = inputs[0].spec().with_layout(Layout::dense(&shape, [0, 2, 1, 3].into_iter()));
        Plan::fused(self.name(), self.clone(), inputs, [spec])
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        single(self.by_mask([0, 1, 2, 3].map(|position| &*inputs[position])))
    }
}
