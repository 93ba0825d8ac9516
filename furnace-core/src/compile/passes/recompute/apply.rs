//! Carries out a mask: gives the late readers of each chosen value a copy of its cone.
//!
//! Every original node stays in its kernel, or goes because nothing reads it. So each sum is fused or not as it was, and
//! every mask gives the same bits.

use std::collections::HashMap;

use super::candidates::{Candidates, Schedule};
use super::has_unlimited_kernels;
use crate::Result;
use crate::compile::graph::{BufferId, Graph, Node, Value};
use crate::compile::passes::dead;

/// The most nodes that one value may take to compute again. Past that, a chain of chosen values is broken by keeping one.
/// This bounds the growth of the graph, and the depth of the recursion below.
const LONGEST_CHAIN: usize = 64;

/// The nodes of a step so far, and the values that were computed again among them.
#[derive(Default)]
struct Step {
    nodes: Vec<Node>,
    inlined: HashMap<BufferId, BufferId>,
}

struct Rewriter<'a> {
    graph: &'a mut Graph,
    schedule: &'a Schedule,
    recomputed: Vec<bool>,
    may_inline: bool,
    /// The original step that is being rewritten.
    now: usize,
    /// The copies that are in memory, and serve all later readers.
    stored: HashMap<BufferId, BufferId>,
    steps: Vec<Vec<Node>>,
}

impl Rewriter<'_> {
    /// Adds a node to a step, after whatever it needs computed again. A copy gets new outputs.
    fn add(&mut self, position: usize, is_copy: bool, step: &mut Step) {
        let mut node = self.graph.nodes[position].clone();
        for input in &mut node.inputs {
            let Value::Tensor(read) = input else { continue };
            let is_late = self.recomputed[read.buffer] && self.now > self.schedule.peak;
            if is_late || (is_copy && !self.schedule.is_anchor[read.buffer]) {
                read.buffer = self.copy_of(read.buffer, position, step);
            }
        }
        for output in node.outputs.iter_mut().filter(|_| is_copy) {
            output.buffer = self.graph.add_buffer(self.graph.buffers[output.buffer].clone());
        }
        step.nodes.push(node);
    }

    fn copy_of(&mut self, buffer: BufferId, reader: usize, step: &mut Step) -> BufferId {
        let maker = self.schedule.maker[buffer].expect("only computed values are computed again");
        if let Some(&copy) = self.stored.get(&buffer) {
            return copy;
        }
        if self.may_inline && self.schedule.can_inline(self.graph, buffer, reader) {
            if !step.inlined.contains_key(&buffer) {
                self.add(maker, true, step);
                step.inlined.insert(buffer, step.nodes[step.nodes.len() - 1].outputs[0].buffer);
            }
            return step.inlined[&buffer];
        }
        let mut own = Step::default();
        self.add(maker, true, &mut own);
        let pairs = self.graph.nodes[maker].outputs.iter().zip(&own.nodes[own.nodes.len() - 1].outputs);
        self.stored.extend(pairs.map(|(original, copy)| (original.buffer, copy.buffer)));
        self.steps.push(own.nodes);
        self.stored[&buffer]
    }
}

impl Candidates {
    /// Rewrites the graph that these were found in, and gives the positions of the nodes in each kernel.
    pub(crate) fn apply(&self, graph: &mut Graph, mask: &[bool]) -> Result<Vec<Vec<usize>>> {
        assert_eq!(mask.len(), self.list.len(), "a mask has one decision for each candidate");
        if !mask.contains(&true) {
            return Ok(self.schedule.steps.clone());
        }
        let (mut recomputed, mut chain) = (vec![false; graph.buffers.len()], vec![0; mask.len()]);
        for (number, candidate) in self.list.iter().enumerate().filter(|(number, _)| mask[*number]) {
            let len = candidate.cone_len + candidate.sources.iter().map(|&source| chain[source]).sum::<usize>();
            if len <= LONGEST_CHAIN {
                (recomputed[candidate.buffer], chain[number]) = (true, len);
            }
        }
        let (schedule, may_inline) = (&self.schedule, has_unlimited_kernels(graph));
        let mut rewriter =
            Rewriter { graph, schedule, recomputed, may_inline, now: 0, stored: HashMap::new(), steps: Vec::new() };
        for (now, members) in schedule.steps.iter().enumerate() {
            let mut step = Step::default();
            rewriter.now = now;
            members.iter().for_each(|&member| rewriter.add(member, false, &mut step));
            rewriter.steps.push(step.nodes);
        }

        let steps = rewriter.steps;
        let mut step_of = vec![0; graph.buffers.len()];
        for (step, nodes) in steps.iter().enumerate() {
            nodes.iter().flat_map(|node| &node.outputs).for_each(|output| step_of[output.buffer] = step);
        }
        graph.nodes = steps.into_iter().flatten().collect();
        dead::run(graph)?;
        let step = |position: usize| graph.nodes[position].outputs.first().map(|output| step_of[output.buffer]);
        let positions: Vec<usize> = (0..graph.nodes.len()).collect();
        Ok(positions.chunk_by(|&a, &b| step(a).is_some() && step(a) == step(b)).map(<[usize]>::to_vec).collect())
    }
}
