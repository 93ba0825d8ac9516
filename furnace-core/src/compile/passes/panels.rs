//! Makes the packing of a product's right operand a node of its own, where it can then be done less often.
//!
//! A product reads that operand in panels of a few columns, and by itself copies it into that form each time. One copy can serve all
//! products with the same operand, and a steady operand needs one only in the first replay.

use std::collections::HashMap;

use crate::Result;
use crate::backend::{Layout, Op};
use crate::compile::graph::{Access, Graph, Node, Source, Value, Work};

/// Steady panels are a second copy of the weights, so they may take no more than this.
const MOST_STEADY_BYTES: usize = 16 << 20;

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let mut uses = HashMap::<Access, usize>::new();
    for (_, panels) in graph.nodes.iter().filter_map(|node| as_panels(graph, node)) {
        *uses.entry(panels).or_default() += 1;
    }
    let (mut steady, mut others, mut copies) = (Vec::new(), Vec::new(), HashMap::<Access, Access>::new());
    let mut room = MOST_STEADY_BYTES;
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Some((input, panels)) = as_panels(graph, &node) {
            let bytes = panels.layout.numel() * graph.buffers[panels.buffer].dtype.size();
            let is_kept = bytes <= room && is_steady(graph, &panels);
            // Where nothing has to be transposed, a product's own copy is as cheap as reading one that has left the cache.
            let is_shared = uses[&panels] > 1 && panels.layout.strides()[2] != 1;
            if !copies.contains_key(&panels) && (is_kept || is_shared) {
                let copy = graph.copy_node(&panels, Layout::contiguous(panels.layout.shape()), node.origin);
                copies.insert(panels.clone(), copy.outputs[0].clone());
                room -= if is_kept { bytes } else { 0 };
                if is_kept { &mut steady } else { &mut others }.push(copy);
            }
            if let Some(copy) = copies.get(&panels) {
                node.inputs[input] = Value::Tensor(copy.clone());
            }
        }
        others.push(node);
    }
    graph.steady_nodes = steady.len();
    steady.append(&mut others);
    graph.nodes = steady;
    Ok(())
}

/// For a product that would pack its right operand, that input's position, and a view of it in panels.
fn as_panels(graph: &Graph, node: &Node) -> Option<(usize, Access)> {
    let op = match &node.work {
        Work::Primitive(op) => op,
        Work::Fused(fused) => &fused.kernel.producer.as_ref()?.op,
        Work::Host(_) => return None,
    };
    let (Op::Matmul(_), [.., Value::Tensor(left), Value::Tensor(right)]) = (&**op, &node.inputs[..]) else {
        return None;
    };
    let (&[m, k], &[_, n], &[down, across]) = (left.layout.shape(), right.layout.shape(), right.layout.strides())
    else {
        return None;
    };
    let buffer = &graph.buffers[right.buffer];
    let width = buffer
        .device
        .backend()
        .fuser()?
        .panel_width(buffer.dtype, [m, k, n])
        .filter(|&width| n.is_multiple_of(width))?;
    let layout = Layout::new(&[n / width, k, width], &[width * across, down, across], right.layout.offset());
    (!layout.is_contiguous()).then_some((node.inputs.len() - 1, Access { buffer: right.buffer, layout }))
}

fn is_steady(graph: &Graph, read: &Access) -> bool {
    match graph.buffers[read.buffer].source {
        Source::Argument { position, .. } => graph.steady_from.is_some_and(|first| position >= first),
        Source::Constant(_) => true,
        Source::Computed => false,
    }
}
