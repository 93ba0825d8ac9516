//! Decides which values to keep in memory, and which to compute again where they are needed.
//!
//! [`by_hand`] is a fixed rule for speed, which runs before the nodes are grouped into kernels. To save memory, the [`Candidates`] are
//! then listed, and those that a mask names are recomputed too. A policy that `furnace-tune` learns makes the mask.

mod apply;
pub(crate) mod by_hand;
pub(crate) mod candidates;
pub(crate) mod features;
pub(crate) mod policy;

use super::fuse;
use crate::compile::graph::Graph;
use crate::compile::objective::Objective;
use crate::{Device, Result};
use candidates::Candidates;
use policy::Weights;

/// Gives the positions of the nodes in each kernel.
pub(crate) fn run(graph: &mut Graph, objective: Objective) -> Result<Vec<Vec<usize>>> {
    // The memory objective starts from the kernels that speed would have, so that sums add in the same order.
    by_hand::run(graph)?;
    if objective == Objective::Speed {
        return Ok(fuse::groups(graph));
    }
    let candidates = Candidates::find(graph);
    candidates.apply(graph, &Weights::shipped().choose(&candidates))
}

/// Whether kernels may grow to any length. Only the CPU's may, and the weights are fitted to its timings.
fn has_unlimited_kernels(graph: &Graph) -> bool {
    let is_unlimited =
        |device: Device| device.backend().fuser().is_some_and(|fuser| fuser.largest_group() == usize::MAX);
    graph.nodes.iter().flat_map(|node| &node.outputs).all(|output| is_unlimited(graph.buffers[output.buffer].device))
}
