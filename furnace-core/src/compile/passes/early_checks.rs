//! Checks a step's indices before all its other work.
//!
//! A GPU reports a bad index late, so a replay waits for it before the state is overwritten. Where the indices come from the
//! arguments, as tokens and labels do, that wait can be at the start. All the rest is then one recording, and the host does not wait
//! for any of it.

use std::sync::Arc;

use crate::Result;
use crate::backend::{Gather, Layout, Op};
use crate::compile::graph::{Access, Graph, Node, Work};
use crate::dispatch::Origin;
use crate::layout::Dims;

/// Indices that take more kernels than this to compute are checked where they are used.
const MOST_PREPARATIONS: usize = 4;

/// What a node asks of its index.
struct Demand {
    /// Without its repeats.
    index: Access,
    size: usize,
    /// The look-up that fails as the node would.
    gather: Gather,
}

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let is_recorded = |node: &Node| {
        !matches!(node.work, Work::Host(_))
            && graph.buffers[node.outputs[0].buffer].device.backend().recorder().is_some()
    };
    if !graph.has_state || !graph.nodes.iter().all(is_recorded) {
        return Ok(());
    }
    let fallible = || graph.nodes.iter().filter(|node| graph.can_fail(node));
    let Some(demands) = fallible().map(demand_of).collect::<Option<Vec<Demand>>>() else { return Ok(()) };
    let Some(is_early) = preparations(graph, &demands) else { return Ok(()) };

    let origins: Vec<_> = fallible().map(|node| node.origin).collect();
    let (mut nodes, mut later) = (Vec::new(), Vec::new());
    for (mut node, is_early) in std::mem::take(&mut graph.nodes).into_iter().zip(is_early) {
        trust_index(&mut node);
        if is_early { &mut nodes } else { &mut later }.push(node);
    }
    let mut checked: Vec<&Demand> = Vec::new();
    for (demand, origin) in demands.iter().zip(origins) {
        let is_known = checked.iter().any(|known| known.index == demand.index && known.size <= demand.size);
        if !is_known && demand.index.layout.numel() > 0 {
            checked.push(demand);
            nodes.push(demand.check(graph, origin));
        }
    }
    nodes.append(&mut later);
    graph.nodes = nodes;
    Ok(())
}

/// It is `None` for a node that can fail in another way.
fn demand_of(node: &Node) -> Option<Demand> {
    let (gather, table) = match node.op()? {
        Op::Gather(gather) => (gather.clone(), node.inputs[0].access()?),
        Op::Scatter(scatter) => {
            (Gather { caller_dim: scatter.caller_dim, ..Gather::new(scatter.caller, scatter.dim) }, &node.outputs[0])
        }
        Op::CrossEntropy(_) => (Gather::new("cross_entropy", 1), node.inputs[0].access()?),
        _ => return None,
    };
    let Access { buffer, layout } = node.inputs[1].access()?;
    let distinct = |(&size, &stride): (&usize, &usize)| if stride == 0 { size.min(1) } else { size };
    let shape: Dims = layout.shape().iter().zip(layout.strides()).map(distinct).collect();
    let index = Access { buffer: *buffer, layout: Layout::new(&shape, layout.strides(), layout.offset()) };
    Some(Demand { index, size: table.layout.shape()[gather.dim], gather })
}

/// For each node, whether an index depends on it. It is `None` if those are many, or one of them can fail.
fn preparations(graph: &Graph, demands: &[Demand]) -> Option<Vec<bool>> {
    let mut is_needed = vec![false; graph.buffers.len()];
    demands.iter().for_each(|demand| is_needed[demand.index.buffer] = true);
    let mut is_early = vec![false; graph.nodes.len()];
    for (node, is_early) in graph.nodes.iter().zip(&mut is_early).rev() {
        *is_early = node.outputs.iter().any(|output| is_needed[output.buffer]);
        node.reads().for_each(|read| is_needed[read.buffer] |= *is_early);
        if *is_early && graph.can_fail(node) {
            return None;
        }
    }
    (is_early.iter().filter(|&&is_early| is_early).count() <= MOST_PREPARATIONS).then_some(is_early)
}

fn trust_index(node: &mut Node) {
    if let Work::Primitive(op) = &mut node.work
        && op.can_fail()
    {
        match Arc::make_mut(op) {
            Op::Gather(gather) => gather.in_range = true,
            Op::Scatter(scatter) => scatter.in_range = true,
            Op::CrossEntropy(loss) => loss.in_range = true,
            _ => unreachable!("no other node has a demand"),
        }
    }
}

impl Demand {
    /// A look-up in a table of the right size, which is only the index's first element, repeated.
    fn check(&self, graph: &mut Graph, origin: Origin) -> Node {
        let Access { buffer, layout } = &self.index;
        let mut shape = Dims::from_slice(layout.shape());
        shape[self.gather.dim] = self.size;
        let table = Access { buffer: *buffer, layout: Layout::new(&shape, &vec![0; shape.len()], layout.offset()) };
        graph.new_node(self.gather.clone().into(), &[&table, &self.index], Layout::contiguous(layout.shape()), origin)
    }
}
