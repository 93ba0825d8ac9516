//! Removes kernels that nothing depends on. Work on the host stays: the program has lost what it did not need of that.

use crate::Result;
use crate::compile::graph::{Graph, Value, Work};

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let mut needed = vec![false; graph.buffers.len()];
    graph.results.iter().filter_map(Value::access).for_each(|result| needed[result.buffer] = true);
    graph.nodes.reverse();
    graph.nodes.retain(|node| {
        let live = matches!(node.work, Work::Host(_)) || node.outputs.iter().any(|output| needed[output.buffer]);
        node.reads().for_each(|read| needed[read.buffer] |= live);
        live
    });
    graph.nodes.reverse();
    Ok(())
}
