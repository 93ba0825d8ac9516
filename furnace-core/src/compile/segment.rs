//! Segments of a graph, which a device that can record them replays with one launch each.
//!
//! A recording is tied to addresses. Scratch memory and state that is updated in place keep theirs from call to call. A slot
//! that is seen to move, such as a new batch or a result that the caller keeps, gets a fixed stand-in from then on, with a
//! copy before or after the launch.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use super::executable::Replay;
use super::graph::{Graph, Node, Value, Work};
use super::plan::Plan;
use crate::backend::recorder::{Recorder, Recording};
use crate::backend::{Storage, Support};
use crate::{Device, ErrorKind, Result, profile};

/// The host is about to wait for these anyway, and launching them itself saves copying their operands to fixed places.
const FEW_BEFORE_A_WAIT: usize = 8;

pub(super) struct Segment {
    pub(super) nodes: Range<usize>,
    /// The device that can record it, if there is one and that saves any launches.
    device: Option<Device>,
    uses: Vec<Use>,
}

/// What a segment does with one slot.
#[derive(Default)]
struct Use {
    slot: usize,
    bytes: usize,
    element_size: usize,
    /// Whether what the slot holds beforehand matters.
    read: bool,
    written: bool,
}

/// What earlier replays have left for a segment.
#[derive(Default)]
pub(super) struct History {
    /// One for each use, or none before the first replay.
    places: Vec<Place>,
    recording: Option<Box<dyn Recording>>,
    has_failed: bool,
}

enum Place {
    /// The slot has had this address every time.
    Settled(u64),
    StandIn(Storage),
}

fn recording_device(graph: &Graph, node: &Node) -> Option<Device> {
    let device = graph.buffers[node.outputs.first()?.buffer].device;
    device.backend().recorder()?;
    let is_kernel = |op| device.backend().support(op, graph.buffers[node.outputs[0].buffer].dtype) == Support::Kernel;
    (matches!(node.work, Work::Fused(_)) || node.op().is_some_and(is_kernel)).then_some(device)
}

/// Cuts the graph wherever the device changes or the host steps in, and at the point of no return.
pub(super) fn segments(graph: &Graph, plan: &Plan) -> Vec<Segment> {
    // The host saves what an undoable update overwrites.
    let device_at = |position: usize| {
        recording_device(graph, &graph.nodes[position]).filter(|_| plan.undoable.binary_search(&position).is_err())
    };
    let devices: Vec<Option<Device>> = (0..graph.nodes.len()).map(device_at).collect();
    let (safe, overwriting) = devices.split_at(plan.point_of_no_return);
    let runs = [safe, overwriting].into_iter().flat_map(|devices| devices.chunk_by(|a, b| a == b));
    let mut end = 0;
    runs.map(|run| {
        let is_few = run.len() <= if end < plan.point_of_no_return { FEW_BEFORE_A_WAIT } else { 1 };
        let (nodes, device) = (&graph.nodes[end..end + run.len()], run[0].filter(|_| !is_few));
        end += nodes.len();
        Segment { nodes: end - nodes.len()..end, device, uses: device.map_or(Vec::new(), |_| uses(graph, plan, nodes)) }
    })
    .collect()
}

fn uses(graph: &Graph, plan: &Plan, nodes: &[Node]) -> Vec<Use> {
    let mut uses = BTreeMap::<usize, Use>::new();
    for node in nodes {
        let in_place = node
            .inputs
            .iter()
            .filter_map(|input| if let Value::Output(output) = input { Some(&node.outputs[*output]) } else { None });
        let reads = node.reads().chain(in_place).map(|access| (access.buffer, false));
        for (buffer, writes) in reads.chain(node.outputs.iter().map(|access| (access.buffer, true))) {
            let (slot, element_size) = (plan.slot_of[buffer], graph.buffers[buffer].dtype.size());
            let known = uses.entry(slot).or_insert(Use { slot, element_size, read: !writes, ..Use::default() });
            known.bytes = known.bytes.max(graph.bytes(buffer));
            known.written |= writes;
        }
    }
    uses.into_values().collect()
}

impl Segment {
    pub(super) fn replay(&self, replay: &mut Replay<'_>, history: &mut History) -> Result<()> {
        // The profiler times each kernel by itself.
        let device = self.device.filter(|_| !history.has_failed && !profile::is_running());
        let Some((device, recorder)) = device.and_then(|device| Some((device, device.backend().recorder()?))) else {
            return replay.run_nodes(self.nodes.clone());
        };
        // The first replay loads the kernels, which must not happen while recording.
        if history.places.is_empty() {
            history.places = self
                .uses
                .iter()
                .map(|used| used.address(replay, recorder).map(Place::Settled))
                .collect::<Result<_>>()?;
            return replay.run_nodes(self.nodes.clone());
        }
        if let Err(error) = self.bring_up_to_date(replay, device, recorder, history) {
            *history = History { has_failed: error.kind() != ErrorKind::OutOfMemory, ..History::default() };
            if history.has_failed {
                eprintln!("furnace: a compiled function cannot be recorded, and will launch kernel by kernel: {error}");
            }
            return replay.run_nodes(self.nodes.clone());
        }
        let stand_ins = || {
            self.uses.iter().zip(&history.places).filter_map(|(used, place)| {
                if let Place::StandIn(storage) = place { Some((used, storage)) } else { None }
            })
        };
        for (used, stand_in) in stand_ins().filter(|(used, _)| used.read) {
            recorder.copy(recorder.address(stand_in)?, used.address(replay, recorder)?, used.bytes)?;
        }
        history.recording.as_mut().expect("it was brought up to date").launch(&replay.frame.numbers)?;
        for (used, stand_in) in stand_ins().filter(|(used, _)| used.written) {
            recorder.copy(used.address(replay, recorder)?, recorder.address(stand_in)?, used.bytes)?;
        }
        Ok(())
    }

    /// Makes a recording, unless the last one still fits where the slots are.
    fn bring_up_to_date(
        &self,
        replay: &mut Replay<'_>,
        device: Device,
        recorder: &dyn Recorder,
        history: &mut History,
    ) -> Result<()> {
        for (used, place) in self.uses.iter().zip(&mut history.places) {
            if let Place::Settled(address) = *place
                && address != used.address(replay, recorder)?
            {
                (*place, history.recording) = (Place::StandIn(device.backend().allocate(used.bytes)?), None);
            }
        }
        if history.recording.is_some() {
            return Ok(());
        }
        let mut displaced = Vec::new();
        for (&Use { slot, .. }, place) in self.uses.iter().zip(&history.places) {
            if let Place::StandIn(storage) = place {
                let own = &mut replay.frame.slots[slot];
                displaced.push((slot, own.storage.replace(storage.clone()), mem::take(&mut own.offset)));
            }
        }
        replay.is_recording = true;
        let recording = recorder.record(replay.frame.numbers.len(), &mut || replay.run_nodes(self.nodes.clone()));
        replay.is_recording = false;
        for (slot, storage, offset) in displaced {
            replay.frame.slots[slot].storage = storage;
            replay.frame.slots[slot].offset = offset;
        }
        history.recording = Some(recording?);
        Ok(())
    }
}

impl Use {
    fn address(&self, replay: &Replay<'_>, recorder: &dyn Recorder) -> Result<u64> {
        let slot = &replay.frame.slots[self.slot];
        let start = recorder.address(slot.storage.as_ref().expect("a slot that a kernel uses has memory"))?;
        Ok(start + (slot.offset * self.element_size) as u64)
    }
}
