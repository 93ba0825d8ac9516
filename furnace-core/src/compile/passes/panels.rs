//! Makes the packing of a product's right operand, or of a convolution's kernel, a node of its own, where it can then be done less often.
//!
//! A product reads that operand in panels of a few columns, a convolution in an order of its own, and by itself each copies it into
//! that form every time. One copy can serve all uses of the same operand, and a steady operand needs one only in the first replay.

use std::collections::HashMap;

use crate::backend::fuser::Fuser;
use crate::backend::{Conv, Layout, Op};
use crate::compile::graph::{Access, Graph, Node, Source, Value, Work};
use crate::{DType, Result};

/// Steady panels are a second copy of the weights, so they may take no more than this.
const MOST_STEADY_BYTES: usize = 16 << 20;

/// A copy that a node would make of its last input.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Packing {
    from: Access,
    to: Layout,
}

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let mut uses = HashMap::<Packing, usize>::new();
    for packing in graph.nodes.iter().filter_map(|node| packing_of(graph, node)) {
        *uses.entry(packing).or_default() += 1;
    }
    let (mut steady, mut others, mut copies) = (Vec::new(), Vec::new(), HashMap::<Packing, Access>::new());
    let mut room = MOST_STEADY_BYTES;
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Some(packing) = packing_of(graph, &node) {
            let Packing { from, to } = &packing;
            let bytes = to.numel() * graph.buffers[from.buffer].dtype.size();
            let is_kept = bytes <= room && is_steady(graph, from);
            // Where nothing has to be transposed, a node's own copy is as cheap as reading one that has left the cache.
            let is_transposed = to.memory_order().last().is_some_and(|&dim| from.layout.strides()[dim] != 1);
            if !copies.contains_key(&packing) && (is_kept || (uses[&packing] > 1 && is_transposed)) {
                let copy = graph.copy_node(from, to.clone(), node.origin);
                copies.insert(packing.clone(), copy.outputs[0].clone());
                room -= if is_kept { bytes } else { 0 };
                if is_kept { &mut steady } else { &mut others }.push(copy);
            }
            if let (Some(copy), Some(input)) = (copies.get(&packing), node.inputs.last_mut()) {
                *input = Value::Tensor(copy.clone());
            }
        }
        others.push(node);
    }
    graph.steady_nodes = steady.len();
    steady.append(&mut others);
    graph.nodes = steady;
    Ok(())
}

fn packing_of(graph: &Graph, node: &Node) -> Option<Packing> {
    let op = match &node.work {
        Work::Primitive(op) => op,
        Work::Fused(fused) => &fused.kernel.producer.as_ref()?.op,
        Work::Host(_) => return None,
    };
    let [.., Value::Tensor(left), Value::Tensor(right)] = &node.inputs[..] else { return None };
    let buffer = &graph.buffers[right.buffer];
    let fuser = buffer.device.backend().fuser()?;
    let (from, to) = match &**op {
        Op::Matmul(_) => in_panels(fuser, buffer.dtype, &left.layout, &right.layout)?,
        Op::Conv(conv) => in_kernel_order(fuser, buffer.dtype, conv, &left.layout, &right.layout)?,
        _ => return None,
    };
    (!from.same_steps(&to)).then_some(Packing { from: Access { buffer: right.buffer, layout: from }, to })
}

/// A view of a product's right operand as panels, and the layout of their copy.
fn in_panels(fuser: &dyn Fuser, dtype: DType, left: &Layout, right: &Layout) -> Option<(Layout, Layout)> {
    let (&[m, k], &[_, n], &[down, across]) = (left.shape(), right.shape(), right.strides()) else { return None };
    let width = fuser.panel_width(dtype, [m, k, n]).filter(|&width| n.is_multiple_of(width))?;
    let shape = [n / width, k, width];
    Some((Layout::new(&shape, &[width * across, down, across], right.offset()), Layout::contiguous(&shape)))
}

fn in_kernel_order(
    fuser: &dyn Fuser,
    dtype: DType,
    conv: &Conv,
    first: &Layout,
    kernel: &Layout,
) -> Option<(Layout, Layout)> {
    let strides = fuser.kernel_strides(dtype, conv, first.shape(), kernel.shape())?;
    Some((kernel.clone(), Layout::new(kernel.shape(), &strides, 0)))
}

fn is_steady(graph: &Graph, read: &Access) -> bool {
    match graph.buffers[read.buffer].source {
        Source::Argument { position, .. } => graph.steady_from.is_some_and(|first| position >= first),
        Source::Constant(_) => true,
        Source::Computed => false,
    }
}
