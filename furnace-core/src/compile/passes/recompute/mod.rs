//! Decides which values to keep in memory, and which to compute again where they are needed.
//!
//! There are two ways. [`by_hand`] is a fixed rule, which runs before the nodes are grouped into kernels. The other lists the
//! [`Candidates`] once they are, and recomputes those that a mask names. A policy that `furnace-tune` learns makes the mask.

mod apply;
mod by_hand;
pub(crate) mod candidates;
pub(crate) mod features;
pub(crate) mod policy;

use candidates::Candidates;
use policy::Weights;

use super::fuse;
use crate::Device;
use crate::Result;
use crate::compile::Objective;
use crate::compile::graph::Graph;

/// Whether the learned policy, and not the hand-written rule, serves [`Objective::Speed`] on the CPU. It may be set only
/// while `furnace-tune report` shows a measured speedup whose whole confidence interval is above 1.
pub const LEARNED_BY_DEFAULT: bool = false;

/// A way to decide.
#[derive(Clone, Copy, Debug)]
pub enum Rule<'a> {
    /// What `compile` does.
    Shipped(Objective),
    /// The hand-written rule.
    ByHand,
    /// The policy with these weights.
    Learned(Objective, &'a Weights),
}

/// Applies a rule, and gives the positions of the nodes in each kernel.
pub(super) fn run(graph: &mut Graph, rule: Rule) -> Result<Vec<Vec<usize>>> {
    let (objective, weights) = match rule {
        Rule::Shipped(objective) => {
            // The memory objective starts from the kernels that speed would have, so that sums add in the same order.
            if !(LEARNED_BY_DEFAULT && has_unlimited_kernels(graph)) {
                by_hand::run(graph)?;
                if objective == Objective::Speed {
                    return Ok(fuse::groups(graph));
                }
            }
            (objective, Weights::shipped(objective))
        }
        Rule::ByHand => return by_hand::run(graph).map(|()| fuse::groups(graph)),
        Rule::Learned(objective, weights) => (objective, weights),
    };
    let candidates = Candidates::find(graph, objective);
    let mask = weights.choose(&candidates);
    candidates.apply(graph, &mask)
}

/// Whether kernels may grow to any length. Only the CPU's may, and the weights are fitted to its timings.
fn has_unlimited_kernels(graph: &Graph) -> bool {
    let is_unlimited =
        |device: Device| device.backend().fuser().is_some_and(|fuser| fuser.largest_group() == usize::MAX);
    graph.nodes.iter().flat_map(|node| &node.outputs).all(|output| is_unlimited(graph.buffers[output.buffer].device))
}
