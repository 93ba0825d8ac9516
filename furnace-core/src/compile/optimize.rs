//! The passes after `tidy`: the choice of what to recompute, and then those that make kernels.

use super::graph::Graph;
use super::objective::Objective;
use super::passes::{Observer, make_kernels, recompute};
use crate::Result;

pub(super) fn optimize(graph: &mut Graph, objective: Objective, observe: Observer) -> Result<()> {
    let groups = recompute::run(graph, objective)?;
    observe("keep or recompute", graph);
    make_kernels(graph, groups, observe)
}
