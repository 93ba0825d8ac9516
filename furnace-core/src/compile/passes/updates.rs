//! Joins the optimizer updates of many parameters into one pass.

use std::collections::HashSet;

use crate::Result;
use crate::backend::Op;
use crate::compile::graph::{Graph, Node};

/// Whether both update parameters, or both scale gradients.
fn are_alike(a: &Node, b: &Node) -> bool {
    use Op::{AdamStep, Scale, SgdStep};
    matches!(
        (a.op(), b.op()),
        (Some(AdamStep(_) | SgdStep(_)), Some(AdamStep(_) | SgdStep(_))) | (Some(Scale(_)), Some(Scale(_)))
    )
}

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let Graph { nodes, buffers, .. } = graph;
    let device = |node: &Node| buffers[node.outputs[0].buffer].device;
    let size = |node: &Node| node.outputs[0].layout.numel();
    let is_small =
        |node: &Node| device(node).backend().fuser().is_some_and(|fuser| size(node) < fuser.joins_updates_below());
    for run in nodes.chunk_by_mut(|a, b| are_alike(a, b) && device(a) == device(b)).filter(|run| run.len() > 1) {
        // Updates can be reordered and run at once if none touches what another writes, or may overwrite.
        let mut touched = HashSet::new();
        let mut own_state = |node: &Node| {
            let state = node.donors.iter().filter_map(|&(_, input)| node.inputs[input as usize].access());
            state.chain(&node.outputs).all(|access| touched.insert(access.buffer))
        };
        let shared_reads = |node: &'_ Node| -> Vec<usize> {
            let others =
                node.inputs.iter().zip(0..).filter(|(_, input)| !node.donors.iter().any(|(_, donor)| donor == input));
            others.filter_map(|(value, _)| Some(value.access()?.buffer)).collect()
        };
        if run.iter().all(&mut own_state) && run.iter().flat_map(shared_reads).all(|buffer| !touched.contains(&buffer))
        {
            run.sort_by_key(size);
            run.iter_mut().skip(1).filter(|node| is_small(node)).for_each(|node| node.joins_previous = true);
        }
    }
    Ok(())
}
