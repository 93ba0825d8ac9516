//! Fuses the elementwise work on the result of a matrix product or convolution, such as a bias and an activation, into it.

use super::fuse::is_elementwise;
use super::{build_kernel, readers};
use crate::Result;
use crate::backend::fuser::{Kernel, Producer};
use crate::backend::{ConvPart, Op};
use crate::compile::graph::{Graph, Node, Value, Work};
use crate::compile::kernel;

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let readers = readers(graph);
    let mut absorbed = vec![false; graph.nodes.len()];
    for (position, absorbed) in absorbed.iter_mut().enumerate() {
        let product = &graph.nodes[position];
        let Some(output) = product.outputs.first().filter(|_| is_product(graph, product)) else { continue };
        // The product moves to its reader's place, so that must be near, or its operands would go cold.
        let [reader] = readers[output.buffer][..] else { continue };
        if reader < graph.nodes.len().min(position + 3)
            && let Some(fused) = absorb(graph, product, reader)?
        {
            (graph.nodes[reader], *absorbed) = (fused, true);
        }
    }
    let mut absorbed = absorbed.into_iter();
    graph.nodes.retain(|_| absorbed.next() == Some(false));
    Ok(())
}

fn is_product(graph: &Graph, node: &Node) -> bool {
    let result = &graph.buffers[node.outputs[0].buffer];
    let is_taken = |op| result.device.backend().fuser().is_some_and(|fuser| fuser.takes_producer(op, result.dtype));
    match node.op() {
        Some(op @ Op::Matmul(_)) => is_taken(op),
        Some(op @ Op::Conv(conv)) => conv.solve_for != ConvPart::Kernel && is_taken(op),
        _ => false,
    }
}

/// The reader with the product as its producer, if one of its outputs can hold the product in the meantime.
fn absorb(graph: &Graph, product: &Node, reader: usize) -> Result<Option<Node>> {
    let (Work::Primitive(op), result) = (&product.work, &product.outputs[0]) else { return Ok(None) };
    let mut node = match is_elementwise(graph, &graph.nodes[reader]) {
        true => build_kernel::fuse(graph, &[reader], &|_| true)?,
        false => graph.nodes[reader].clone(),
    };
    let Work::Fused(prepared) = &node.work else { return Ok(None) };
    let is_result = |load: u32| node.inputs[load as usize].access().is_some_and(|read| read.buffer == result.buffer);
    let read_once = node.reads().filter(|read| read.buffer == result.buffer).count() == 1;
    let Some(&(output, load)) = node.donors.iter().find(|(_, load)| is_result(*load)) else { return Ok(None) };
    if !read_once || prepared.kernel.producer.is_some() {
        return Ok(None);
    }
    let kernel = Kernel {
        producer: Some(Producer { op: op.clone(), output: output as usize }),
        ..Kernel::clone(&prepared.kernel)
    };
    node.work = Work::Fused(kernel::prepare(graph.buffers[result.buffer].device, kernel)?);
    node.inputs[load as usize] = Value::Output(output as usize);
    node.inputs.extend(product.inputs.iter().cloned());
    node.donors.retain(|&mut (other_output, other_load)| other_output != output && other_load != load);
    Ok(Some(Node { origin: product.origin, ..node }))
}
