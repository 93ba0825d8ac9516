//! Finds the values that could be computed again instead of kept.
//!
//! An *anchor* is a value that is in memory for its late readers anyway. A candidate is an anchor whose *cone*, the nodes
//! between it and the anchors that it comes from, can be run again.

use smallvec::{SmallVec, smallvec};

use super::features::{Features, Survey};
use crate::backend::Op;
use crate::compile::graph::{BufferId, Graph, Node, Work};
use crate::compile::passes::fuse::{self, is_elementwise};
use crate::compile::passes::readers;

/// The most nodes in a cone. It keeps the search for candidates linear.
const LARGEST_CONE: usize = 24;
/// A value that is less than this share of the peak is not worth a decision.
const LEAST_SHARE: usize = 4096;

/// The values of one graph that are open to a decision, in the order in which they are made.
pub struct Candidates {
    pub(super) schedule: Schedule,
    pub(super) list: Vec<Candidate>,
}

pub(super) struct Candidate {
    pub(super) buffer: BufferId,
    pub(super) cone_len: usize,
    /// Those that do not depend on the other decisions.
    pub(super) features: Features,
    /// The candidates that its cone reads.
    pub(super) sources: SmallVec<[usize; 2]>,
    /// The candidates whose cones read it.
    pub(super) users: SmallVec<[usize; 2]>,
}

/// The nodes that make a value again, the last first, and the anchors that they read.
pub(super) struct Cone {
    pub(super) nodes: SmallVec<[usize; 8]>,
    pub(super) anchors: SmallVec<[BufferId; 8]>,
}

/// When each value is made and read, if all are kept. A *step* is one kernel or primitive.
pub(super) struct Schedule {
    /// The nodes of each step.
    pub(super) steps: Vec<Vec<usize>>,
    /// For each node. The results are read by a step after the last.
    pub(super) step_of: Vec<usize>,
    pub(super) elementwise: Vec<bool>,
    /// For each buffer, the node that makes it, those that read it, and their steps in order.
    pub(super) maker: Vec<Option<usize>>,
    pub(super) readers: Vec<SmallVec<[usize; 2]>>,
    pub(super) reading_steps: Vec<SmallVec<[usize; 2]>>,
    pub(super) is_anchor: Vec<bool>,
    /// The step at which the most bytes are alive. A candidate's readers after it are *late*.
    pub(super) peak: usize,
    pub(super) peak_bytes: usize,
}

/// A reduction may add in another order outside its kernel.
fn can_repeat(graph: &Graph, node: &Node) -> bool {
    !graph.can_fail(node) && !matches!(node.work, Work::Host(_)) && !matches!(node.op(), Some(Op::Reduce(_)))
}

impl Schedule {
    fn new(graph: &Graph) -> Schedule {
        let (steps, buffers) = (fuse::groups(graph), graph.buffers.len());
        let (mut step_of, mut maker) = (vec![steps.len(); graph.nodes.len() + 1], vec![None; buffers]);
        for (step, members) in steps.iter().enumerate() {
            for &member in members {
                step_of[member] = step;
                graph.nodes[member].outputs.iter().for_each(|output| maker[output.buffer] = Some(member));
            }
        }
        let readers = readers(graph);
        let in_order = |readers: &SmallVec<[usize; 2]>| {
            let mut steps: SmallVec<[usize; 2]> = readers.iter().map(|&reader| step_of[reader]).collect();
            steps.sort_unstable();
            steps.dedup();
            steps
        };
        let reading_steps = readers.iter().map(in_order).collect();
        let elementwise = graph.nodes.iter().map(|node| is_elementwise(graph, node)).chain([false]).collect();
        let mut schedule = Schedule {
            steps,
            step_of,
            elementwise,
            maker,
            readers,
            reading_steps,
            is_anchor: Vec::new(),
            peak: 0,
            peak_bytes: 0,
        };
        (schedule.peak, schedule.peak_bytes) = schedule.find_peak(graph);
        let is_anchor = |buffer| {
            let in_memory = schedule.last_read(buffer) >= schedule.peak;
            schedule.maker[buffer].is_none_or(|maker| {
                (in_memory && schedule.is_stored(buffer)) || !can_repeat(graph, &graph.nodes[maker])
            })
        };
        schedule.is_anchor = (0..buffers).map(is_anchor).collect();
        schedule
    }

    /// The step that makes a buffer. Arguments and constants are there from the first.
    pub(super) fn made(&self, buffer: BufferId) -> usize {
        self.maker[buffer].map_or(0, |maker| self.step_of[maker])
    }

    pub(super) fn last_read(&self, buffer: BufferId) -> usize {
        self.reading_steps[buffer].last().copied().unwrap_or(0)
    }

    /// Whether a computed value leaves its kernel.
    pub(super) fn is_stored(&self, buffer: BufferId) -> bool {
        self.maker[buffer].is_some() && self.last_read(buffer) > self.made(buffer)
    }

    fn find_peak(&self, graph: &Graph) -> (usize, usize) {
        let mut changes = vec![(0, 0); self.steps.len() + 1];
        for buffer in (0..graph.buffers.len()).filter(|&buffer| self.is_stored(buffer)) {
            // The results of a training step mostly take the place of its state.
            if self.last_read(buffer) < self.steps.len() {
                changes[self.made(buffer)].0 += graph.bytes(buffer);
                changes[self.last_read(buffer)].1 += graph.bytes(buffer);
            }
        }
        let (mut alive, mut peak) = (0, (0, 0));
        for (step, (born, died)) in changes.into_iter().enumerate() {
            alive += born;
            peak = if alive > peak.1 { (step, alive) } else { peak };
            alive -= died;
        }
        peak
    }

    /// Whether the node `reader` could have `buffer` from an instruction of its own kernel.
    pub(super) fn can_inline(&self, graph: &Graph, buffer: BufferId, reader: usize) -> bool {
        self.maker[buffer].is_some_and(|maker| self.elementwise[maker]) && self.elementwise[reader] && {
            let reader = &graph.nodes[reader];
            reader.reads().all(|read| read.buffer != buffer || graph.in_step(read, &reader.outputs[0].layout))
        }
    }

    /// The cone of a buffer, if that is a candidate.
    fn cone(&self, graph: &Graph, buffer: BufferId) -> Option<Cone> {
        let maker = self.maker[buffer].filter(|_| self.is_anchor[buffer])?;
        let worth_deciding = self.made(buffer) < self.peak
            && (self.peak + 1..self.steps.len()).contains(&self.last_read(buffer))
            && self.reading_steps[buffer].binary_search(&self.peak).is_err()
            && graph.bytes(buffer) >= self.peak_bytes / LEAST_SHARE
            && graph.nodes[maker].outputs[0].buffer == buffer;
        if !worth_deciding || !can_repeat(graph, &graph.nodes[maker]) {
            return None;
        }
        let (mut cone, mut visited) = (Cone { nodes: smallvec![maker], anchors: SmallVec::new() }, 0);
        while let Some(&node) = cone.nodes.get(visited) {
            for read in graph.nodes[node].reads() {
                match self.maker[read.buffer].filter(|_| !self.is_anchor[read.buffer]) {
                    Some(inner) if !cone.nodes.contains(&inner) => cone.nodes.push(inner),
                    None if !cone.anchors.contains(&read.buffer) => cone.anchors.push(read.buffer),
                    _ => {}
                }
                if cone.nodes.len().max(cone.anchors.len()) > LARGEST_CONE {
                    return None;
                }
            }
            visited += 1;
        }
        cone.nodes.sort_unstable_by(|a, b| b.cmp(a));
        Some(cone)
    }
}

impl Candidates {
    pub(crate) fn find(graph: &Graph) -> Candidates {
        let schedule = Schedule::new(graph);
        let (survey, mut list) = (Survey::new(graph, &schedule), Vec::<Candidate>::new());
        let mut number_of = vec![None; graph.buffers.len()];
        for buffer in graph.nodes.iter().flat_map(|node| &node.outputs).map(|output| output.buffer) {
            let Some(cone) = schedule.cone(graph, buffer) else { continue };
            let (number, features) = (list.len(), survey.features(buffer, &cone));
            let sources: SmallVec<[usize; 2]> = cone.anchors.iter().filter_map(|&anchor| number_of[anchor]).collect();
            sources.iter().for_each(|&source| list[source].users.push(number));
            number_of[buffer] = Some(number);
            list.push(Candidate { buffer, cone_len: cone.nodes.len(), features, sources, users: SmallVec::new() });
        }
        Candidates { schedule, list }
    }

    /// The length of a mask.
    pub fn count(&self) -> usize {
        self.list.len()
    }
}
