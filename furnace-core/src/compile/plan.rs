//! The memory plan: which buffers share a slot, because one takes over another or their lives do not overlap.

use std::collections::{BTreeMap, HashMap};

use super::graph::{BufferId, Graph, Node, Source, Value, Work};
use crate::Device;
use crate::backend::Storage;
use crate::backend::recorder::Recorder;

/// Where a slot's memory comes from.
pub(super) enum SlotKind {
    /// An argument's own. If it is `overwritten` and shared, a replay copies it first.
    Argument {
        position: usize,
        overwritten: bool,
    },
    Constant(Storage),
    /// New in every replay, because the caller or a loop gets to keep it.
    Fresh(Device, usize),
    /// Kept from one replay to the next.
    Scratch(Device, usize),
    /// The node that writes it brings it.
    FromHost,
}

pub(super) struct Plan {
    pub(super) slots: Vec<SlotKind>,
    /// The slot of each buffer that is used.
    pub(super) slot_of: Vec<usize>,
    /// No node from this one on can fail on its values, so these may overwrite the state.
    pub(super) point_of_no_return: usize,
    /// The earlier nodes that write a small part of the state in place. They first save what is there, in case of a failure.
    pub(super) undoable: Vec<usize>,
    /// The devices that must be asked for their errors at the point of no return, since they work through a queue.
    pub(super) late_reporters: Vec<&'static dyn Recorder>,
}

/// A run of buffers of which each takes over the one before.
#[derive(Clone)]
struct Chain {
    first: BufferId,
    /// The position of the last node that uses one of them. The results count as a node after the last.
    end: Option<usize>,
    /// Whether work on the host takes one of them over, and so may put other memory in its place.
    passes_host: bool,
}

/// Makes the plan, and turns each input that an output takes over into a [`Value::Output`].
pub(super) fn plan(graph: &mut Graph) -> Plan {
    let last_failure = graph.nodes.iter().rposition(|node| graph.has_state && graph.can_fail(node));
    let mut plan = Plan {
        slots: Vec::new(),
        slot_of: vec![usize::MAX; graph.buffers.len()],
        point_of_no_return: last_failure.map_or(0, |last| last + 1),
        undoable: Vec::new(),
        late_reporters: last_failure.map_or(Vec::new(), |_| late_reporters(graph)),
    };
    let last_uses = last_uses(graph);
    let chains = link_chains(graph, &last_uses, &mut plan);
    for (buffer, info) in graph.buffers.iter().enumerate().filter(|(buffer, _)| last_uses[*buffer].is_some()) {
        plan.slot_of[buffer] = plan.slots.len();
        plan.slots.extend(match &info.source {
            &Source::Argument { position, .. } => Some(SlotKind::Argument { position, overwritten: false }),
            Source::Constant(storage) => Some(SlotKind::Constant(storage.clone())),
            Source::Computed => None,
        });
    }
    assign_outputs(graph, &chains, &mut plan);
    plan
}

fn late_reporters(graph: &Graph) -> Vec<&'static dyn Recorder> {
    let mut devices = Vec::new();
    for buffer in &graph.buffers {
        if !devices.contains(&buffer.device) {
            devices.push(buffer.device);
        }
    }
    devices.iter().filter_map(|device| device.backend().recorder()).collect()
}

fn last_uses(graph: &Graph) -> Vec<Option<usize>> {
    let mut last_uses = vec![None; graph.buffers.len()];
    for (position, node) in graph.nodes.iter().enumerate() {
        for access in node.reads().chain(&node.outputs) {
            last_uses[access.buffer] = Some(position);
        }
    }
    for result in graph.results.iter().filter_map(Value::access) {
        last_uses[result.buffer] = Some(graph.nodes.len());
    }
    last_uses
}

/// Lets outputs take over the inputs that have no later use. For each buffer, the result names the first of its chain, whose
/// own entry describes the chain.
fn link_chains(graph: &mut Graph, last_uses: &[Option<usize>], plan: &mut Plan) -> Vec<Chain> {
    let mut chains: Vec<Chain> =
        last_uses.iter().enumerate().map(|(first, &end)| Chain { first, end, passes_host: false }).collect();
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        let is_early = position < plan.point_of_no_return;
        let is_spare = |buffer: BufferId| {
            last_uses[buffer] == Some(position)
                && match graph.buffers[chains[buffer].first].source {
                    Source::Argument { spare, .. } => spare && (!is_early || can_undo(graph, node)),
                    Source::Constant(_) => false,
                    Source::Computed => true,
                }
        };
        for Takeover { output, input, donor } in takeovers(graph, node, is_spare) {
            let node = &mut graph.nodes[position];
            let (buffer, first) = (node.outputs[output].buffer, chains[donor].first);
            node.inputs[input] = Value::Output(output);
            chains[buffer].first = first;
            chains[first].end = last_uses[buffer];
            chains[first].passes_host |= matches!(node.work, Work::Host(_));
            if is_early && matches!(graph.buffers[first].source, Source::Argument { .. }) {
                plan.undoable.push(position);
            }
        }
    }
    chains
}

/// Whether a node changes so little of its first input that saving that part costs less than a copy of the whole. A device that
/// records its launches would have to stop for it.
fn can_undo(graph: &Graph, node: &Node) -> bool {
    let Some(output) = node.outputs.first() else { return false };
    let is_small = |written: usize| 4 * written <= output.layout.numel();
    node.updated_elements().is_some_and(is_small) && graph.buffers[output.buffer].device.backend().recorder().is_none()
}

/// An output that is written where an input, the buffer `donor`, is.
struct Takeover {
    output: usize,
    input: usize,
    donor: BufferId,
}

fn takeovers(graph: &Graph, node: &Node, is_spare: impl Fn(BufferId) -> bool) -> Vec<Takeover> {
    let mut times_read = HashMap::<BufferId, usize>::new();
    for read in node.reads() {
        *times_read.entry(read.buffer).or_default() += 1;
    }
    let mut taken = Vec::new();
    let mut is_placed = vec![false; node.outputs.len()];
    for (output, input) in node.donors.iter().map(|&(output, input)| (output as usize, input as usize)) {
        let Some(read) = node.inputs[input].access() else { continue };
        let written = &node.outputs[output];
        // A fused kernel lists only loads that are in step, whatever their shapes.
        let fits = matches!(node.work, Work::Fused(_))
            || (graph.in_step(read, &written.layout)
                && graph.buffers[read.buffer].dtype == graph.buffers[written.buffer].dtype);
        if fits && !is_placed[output] && times_read[&read.buffer] == 1 && is_spare(read.buffer) {
            is_placed[output] = true;
            times_read.insert(read.buffer, 0);
            taken.push(Takeover { output, input, donor: read.buffer });
        }
    }
    taken
}

fn assign_outputs(graph: &Graph, chains: &[Chain], plan: &mut Plan) {
    let mut scratch = Scratch::default();
    for (position, node) in graph.nodes.iter().enumerate() {
        if !node.joins_previous {
            scratch.release_before(position);
        }
        for buffer in node.outputs.iter().map(|output| output.buffer) {
            let chain = &chains[chains[buffer].first];
            let end = chain.end.unwrap_or(graph.nodes.len());
            let (device, bytes) = (graph.buffers[buffer].device, graph.bytes(buffer));
            plan.slot_of[buffer] = if chain.first != buffer {
                if let SlotKind::Argument { overwritten, .. } = &mut plan.slots[plan.slot_of[chain.first]] {
                    *overwritten = true;
                }
                plan.slot_of[chain.first]
            } else if matches!(node.work, Work::Host(_)) {
                plan.add_slot(SlotKind::FromHost)
            } else if position < graph.steady_nodes {
                plan.add_slot(SlotKind::Scratch(device, bytes))
            } else if end == graph.nodes.len() || chain.passes_host {
                plan.add_slot(SlotKind::Fresh(device, bytes))
            } else {
                scratch.take(plan, device, bytes, end)
            };
        }
    }
}

impl Plan {
    fn add_slot(&mut self, kind: SlotKind) -> usize {
        self.slots.push(kind);
        self.slots.len() - 1
    }
}

/// The scratch slots, by when they are free.
#[derive(Default)]
struct Scratch {
    /// By size. The last of each size was used last, and so is likeliest to be in the cache.
    free: HashMap<Device, BTreeMap<usize, Vec<usize>>>,
    /// By the node that uses them last, and then by number.
    busy: BTreeMap<(usize, usize), (Device, usize)>,
}

impl Scratch {
    fn release_before(&mut self, position: usize) {
        while let Some(entry) = self.busy.first_entry().filter(|entry| entry.key().0 < position) {
            let ((_, slot), (device, bytes)) = entry.remove_entry();
            self.free.entry(device).or_default().entry(bytes).or_default().push(slot);
        }
    }

    /// Takes the smallest free slot that is at most twice as large as needed, or else adds one.
    fn take(&mut self, plan: &mut Plan, device: Device, bytes: usize, until: usize) -> usize {
        // A slot may hold any dtype in its time, so it is whole elements of each.
        let bytes = bytes.next_multiple_of(size_of::<u64>());
        let mut fitting = self.free.entry(device).or_default().range_mut(bytes..=bytes.saturating_mul(2));
        let found = fitting.find_map(|(&bytes, free)| Some((free.pop()?, bytes)));
        let (slot, bytes) = found.unwrap_or_else(|| (plan.add_slot(SlotKind::Scratch(device, bytes)), bytes));
        self.busy.insert((until, slot), (device, bytes));
        slot
    }
}
