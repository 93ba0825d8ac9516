//! The memory plan: which buffers share memory, because one takes over another or their lives do not overlap.

use std::collections::{BTreeMap, HashMap};

use super::graph::{BufferId, Graph, Node, Source, Value, Work};
use crate::Device;
use crate::backend::Storage;

/// Memory that holds one buffer after another.
pub(super) enum Home {
    /// An argument's own. If it is `overwritten` and shared, a replay copies it first.
    Argument {
        position: usize,
        overwritten: bool,
    },
    Constant(Storage),
    /// New in every replay, because the caller keeps it.
    Result(Device, usize),
    /// Kept from one replay to the next.
    Scratch(Device, usize),
}

pub(super) struct Plan {
    pub(super) homes: Vec<Home>,
    /// The home of each buffer that is used.
    pub(super) home_of: Vec<usize>,
    /// From this node on, state may have been overwritten.
    pub(super) point_of_no_return: usize,
}

/// Makes the plan, and turns each input that an output takes over into a [`Value::Output`].
pub(super) fn plan(graph: &mut Graph) -> Plan {
    let end = graph.nodes.len();
    let mut last_use = vec![None; graph.buffers.len()];
    for (position, node) in graph.nodes.iter().enumerate() {
        node.reads().chain(&node.outputs).for_each(|access| last_use[access.buffer] = Some(position));
    }
    graph.results.iter().filter_map(Value::access).for_each(|result| last_use[result.buffer] = Some(end));
    // A failure must find the state as it was, so nothing overwrites it while one can still come.
    let point_of_no_return = graph.nodes.iter().rposition(|node| graph.can_fail(node)).map_or(0, |last| last + 1);

    // A chain is a run of buffers that take each other over. It is named by its first.
    let (mut chain, mut chain_end): (Vec<BufferId>, _) = ((0..graph.buffers.len()).collect(), last_use.clone());
    for position in 0..end {
        let may_overwrite = |buffer: BufferId| match graph.buffers[chain[buffer]].source {
            Source::Argument { spare, .. } => spare && position >= point_of_no_return,
            Source::Constant(_) => false,
            Source::Computed => true,
        };
        for (output, input, donor) in takeovers(graph, &graph.nodes[position], |buffer| {
            last_use[buffer] == Some(position) && may_overwrite(buffer)
        }) {
            let buffer = graph.nodes[position].outputs[output].buffer;
            graph.nodes[position].inputs[input] = Value::Output(output);
            chain[buffer] = chain[donor];
            chain_end[chain[donor]] = last_use[buffer];
        }
    }

    let mut plan = Plan { homes: Vec::new(), home_of: vec![usize::MAX; graph.buffers.len()], point_of_no_return };
    for (buffer, info) in graph.buffers.iter().enumerate().filter(|(buffer, _)| last_use[*buffer].is_some()) {
        plan.home_of[buffer] = plan.homes.len();
        plan.homes.extend(match &info.source {
            &Source::Argument { position, .. } => Some(Home::Argument { position, overwritten: false }),
            Source::Constant(storage) => Some(Home::Constant(storage.clone())),
            Source::Computed => None,
        });
    }
    let mut idle = Idle::default();
    for (position, node) in graph.nodes.iter().enumerate() {
        if !node.joins_previous {
            idle.release_before(position);
        }
        for buffer in node.outputs.iter().map(|output| output.buffer) {
            let (device, bytes, until) =
                (graph.buffers[buffer].device, graph.bytes(buffer), chain_end[chain[buffer]].unwrap_or(end));
            plan.home_of[buffer] = if chain[buffer] != buffer {
                if let Home::Argument { overwritten, .. } = &mut plan.homes[plan.home_of[chain[buffer]]] {
                    *overwritten = true;
                }
                plan.home_of[chain[buffer]]
            } else if until == end || matches!(node.work, Work::Transfer | Work::Effect(_)) {
                plan.homes.push(Home::Result(device, bytes));
                plan.homes.len() - 1
            } else {
                idle.take(&mut plan.homes, device, bytes, until)
            };
        }
    }
    plan
}

/// The outputs of a node that take over an input, each with that input's position and buffer.
fn takeovers(graph: &Graph, node: &Node, is_spare: impl Fn(BufferId) -> bool) -> Vec<(usize, usize, BufferId)> {
    let mut times_read = HashMap::<BufferId, usize>::new();
    node.reads().for_each(|read| *times_read.entry(read.buffer).or_default() += 1);
    let (mut taken, mut housed) = (Vec::new(), vec![false; node.outputs.len()]);
    for (output, input) in node.donors.iter().map(|&(output, input)| (output as usize, input as usize)) {
        let (Some(read), written) = (node.inputs[input].access(), &node.outputs[output]) else { continue };
        // A kernel lists only loads that are in step, whatever their shapes.
        let fits = matches!(node.work, Work::Fused(_))
            || (graph.in_step(read, &written.layout)
                && graph.buffers[read.buffer].dtype == graph.buffers[written.buffer].dtype);
        if fits && !housed[output] && times_read[&read.buffer] == 1 && is_spare(read.buffer) {
            housed[output] = true;
            times_read.insert(read.buffer, 0);
            taken.push((output, input, read.buffer));
        }
    }
    taken
}

/// The scratch homes, by when they are free.
#[derive(Default)]
struct Idle {
    /// By size. The last of each size was used last, and so is likeliest to be in the cache.
    free: HashMap<Device, BTreeMap<usize, Vec<usize>>>,
    /// By the node that uses them last, and then by number.
    busy: BTreeMap<(usize, usize), (Device, usize)>,
}

impl Idle {
    fn release_before(&mut self, position: usize) {
        while let Some(entry) = self.busy.first_entry().filter(|entry| entry.key().0 < position) {
            let ((_, home), (device, bytes)) = entry.remove_entry();
            self.free.entry(device).or_default().entry(bytes).or_default().push(home);
        }
    }

    /// Takes the smallest free home that is at most twice as large as needed, or else adds one.
    fn take(&mut self, homes: &mut Vec<Home>, device: Device, bytes: usize, until: usize) -> usize {
        // A home may hold any dtype in its time, so it is whole elements of each.
        let bytes = bytes.next_multiple_of(size_of::<u64>());
        let mut fitting = self.free.entry(device).or_default().range_mut(bytes..=bytes.saturating_mul(2));
        let (home, bytes) = fitting.find_map(|(&bytes, free)| Some((free.pop()?, bytes))).unwrap_or_else(|| {
            homes.push(Home::Scratch(device, bytes));
            (homes.len() - 1, bytes)
        });
        self.busy.insert((until, home), (device, bytes));
        home
    }
}
