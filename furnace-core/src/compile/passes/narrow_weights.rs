//! Lets a product read a 16-bit weight where it lies, when the program casts that weight to `f32` first.

use std::collections::HashMap;
use std::sync::Arc;

use crate::Result;
use crate::backend::{Layout, MixedMatmul, Op};
use crate::compile::graph::{Access, BufferId, Graph, Source, Value, Work};

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    // For each buffer that is a cast of a weight, with its elements in the same order, that weight.
    let mut cast_of = HashMap::<BufferId, Access>::new();
    let buffers = &graph.buffers;
    for node in &mut graph.nodes {
        match (node.op(), &node.inputs[..]) {
            (Some(Op::Convert(_)), [Value::Tensor(weight)]) => {
                let (cast, is_weight) = (&node.outputs[0], !matches!(buffers[weight.buffer].source, Source::Computed));
                if is_weight && weight.layout.same_shape(&cast.layout) && weight.layout.same_steps(&cast.layout) {
                    cast_of.insert(cast.buffer, weight.clone());
                }
            }
            (Some(Op::Matmul(_)), [_, Value::Tensor(right)]) if right.layout.shape().len() == 2 => {
                let Some(weight) = cast_of.get(&right.buffer) else { continue };
                let (stored, cast) = (&buffers[weight.buffer], &buffers[right.buffer]);
                let Some(product) = MixedMatmul::for_halves(cast.device, stored.dtype, cast.dtype) else { continue };
                let layout: Layout = right.layout.shifted(weight.layout.offset());
                node.inputs[1] = Value::Tensor(Access { buffer: weight.buffer, layout });
                node.work = Work::Primitive(Arc::new(product.into()));
            }
            _ => {}
        }
    }
    Ok(())
}
