//! The hand-written rule, for each elementwise value that several fused kernels would use. It is the learned one's baseline.

use std::collections::HashMap;

use crate::Result;
use crate::backend::{Elementwise as E, Op};
use crate::compile::graph::{BufferId, Graph, Node, Value};
use crate::compile::passes::fuse::is_elementwise;
use crate::compile::passes::{dead, readers};

/// What the decision knows about a value. Costs are in the time that it takes to move one byte to or from memory.
struct Candidate {
    bytes: usize,
    /// The kernels that use it, other than the one that it is first computed in.
    later_kernels: usize,
    /// Computing it once.
    arithmetic: usize,
    /// Reading its operands once.
    operand_bytes: usize,
    /// Storing those operands that would otherwise stay in registers.
    spilled_bytes: usize,
}

impl Candidate {
    /// The one rule. Keeping costs a write and then a read by each later kernel.
    fn should_recompute(&self) -> bool {
        let keep = self.bytes * (1 + self.later_kernels);
        let recompute = self.spilled_bytes + (self.operand_bytes + self.arithmetic) * self.later_kernels;
        recompute < keep
    }
}

/// The cost of one element: about 1 for an instruction or two, and ten times that for a polynomial.
pub(super) fn cost_per_element(node: &Node) -> usize {
    use E::*;
    match node.op() {
        Some(Op::Map(map)) => match map.function {
            Neg | Abs | Square | Relu | Not | Add | Sub | Mul | Maximum | Minimum | And | Or | Xor | Eq | Ne | Lt
            | Le => 1,
            ReluBackward | TanhBackward | SigmoidBackward | Where | Clamp | Div | Sqrt => 2,
            _ => 10,
        },
        _ => 1,
    }
}

pub(crate) fn run(graph: &mut Graph) -> Result<()> {
    let readers = readers(graph);
    // Nodes between the same two that cannot fuse are taken to end up in one kernel.
    let elementwise: Vec<bool> = graph.nodes.iter().map(|node| is_elementwise(graph, node)).chain([false]).collect();
    let kernels: Vec<usize> = elementwise
        .iter()
        .scan(0, |kernel, &fuses| Some(std::mem::replace(kernel, *kernel + usize::from(!fuses))))
        .collect();
    // The values that only fused kernels read, element for element, and so need not be in memory.
    let mut in_registers = vec![false; graph.buffers.len()];
    let is_updated = graph.updated_buffers();
    let mut chosen: HashMap<BufferId, usize> = HashMap::new();
    for (position, node) in graph.nodes.iter().enumerate().filter(|(position, _)| elementwise[*position]) {
        let buffer = node.outputs[0].buffer;
        let reads_in_step = |reader: &Node| {
            reader.reads().all(|read| read.buffer != buffer || graph.in_step(read, &reader.outputs[0].layout))
        };
        if !readers[buffer].iter().all(|&reader| elementwise[reader] && reads_in_step(&graph.nodes[reader])) {
            continue;
        }
        let mut later: Vec<usize> = readers[buffer]
            .iter()
            .map(|&reader| kernels[reader])
            .filter(|&kernel| kernel != kernels[position])
            .collect();
        later.dedup();
        let bytes_of =
            |read: &crate::compile::graph::Access| read.layout.distinct() * graph.buffers[read.buffer].dtype.size();
        let candidate = Candidate {
            bytes: graph.bytes(buffer),
            later_kernels: later.len(),
            arithmetic: cost_per_element(node) * graph.buffers[buffer].numel,
            operand_bytes: node.reads().map(bytes_of).sum(),
            spilled_bytes: node.reads().filter(|read| in_registers[read.buffer]).map(bytes_of).sum(),
        };
        let can_move = node.reads().all(|read| !is_updated[read.buffer]);
        let recompute = can_move && readers[buffer].len() > 1 && !later.is_empty() && candidate.should_recompute();
        if recompute {
            chosen.insert(buffer, position);
        }
        in_registers[buffer] = recompute || later.is_empty();
    }
    duplicate(graph, &chosen, &kernels);
    // An original whose readers all got copies is left without any.
    dead::run(graph)
}

/// Gives each later kernel a copy of its own of the nodes that make the `chosen` buffers.
fn duplicate(graph: &mut Graph, chosen: &HashMap<BufferId, usize>, kernels: &[usize]) {
    if chosen.is_empty() {
        return;
    }
    let (originals, mut copies) = (std::mem::take(&mut graph.nodes), HashMap::new());
    for (node, &kernel) in originals.iter().zip(kernels) {
        let mut node = node.clone();
        for input in &mut node.inputs {
            let Value::Tensor(read) = input else { continue };
            let Some(&maker) = chosen.get(&read.buffer).filter(|&&maker| kernels[maker] != kernel) else { continue };
            read.buffer = *copies.entry((maker, kernel)).or_insert_with(|| {
                let (mut copy, buffer) =
                    (originals[maker].clone(), graph.add_buffer(graph.buffers[read.buffer].clone()));
                copy.outputs[0].buffer = buffer;
                graph.nodes.push(copy);
                buffer
            });
        }
        graph.nodes.push(node);
    }
}
