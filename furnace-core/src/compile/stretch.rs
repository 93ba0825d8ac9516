//! Stretches of a program, which a device that can record them replays with one launch each.
//!
//! A recording is tied to addresses. Scratch memory and state that is updated in place keep theirs from call to call. A home
//! that is seen to move, such as a new batch or a result that the caller keeps, gets a fixed stand-in from then on, with a
//! copy before or after the launch.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use super::graph::{Graph, Node, Value, Work};
use super::plan::Plan;
use super::replay::Run;
use crate::backend::Storage;
use crate::backend::recorder::{Recorder, Recording};
use crate::{Device, ErrorKind, Result, profile};

pub(super) struct Stretch {
    pub(super) nodes: Range<usize>,
    /// The device that can record it, if there is one and that saves any launches.
    device: Option<Device>,
    uses: Vec<Use>,
}

/// What a stretch does with one home.
#[derive(Default)]
struct Use {
    home: usize,
    bytes: usize,
    element_size: usize,
    /// Whether what the home holds beforehand matters.
    read: bool,
    written: bool,
}

/// What earlier replays have left for a stretch.
#[derive(Default)]
pub(super) struct History {
    /// One for each use, or none before the first replay.
    places: Vec<Place>,
    recording: Option<Box<dyn Recording>>,
    has_failed: bool,
}

enum Place {
    /// The home has had this address every time.
    Settled(u64),
    StandIn(Storage),
}

fn recording_device(graph: &Graph, node: &Node) -> Option<Device> {
    let device = graph.buffers[node.outputs.first()?.buffer].device;
    let recorder = device.backend().recorder()?;
    (matches!(node.work, Work::Fused(_)) || node.op().is_some_and(|op| !recorder.uses_host(op))).then_some(device)
}

/// Cuts the program wherever the device changes or the host steps in, and at the point of no return.
pub(super) fn stretches(graph: &Graph, plan: &Plan) -> Vec<Stretch> {
    let (safe, overwriting) = graph.nodes.split_at(plan.point_of_no_return);
    let runs = [safe, overwriting]
        .into_iter()
        .flat_map(|nodes| nodes.chunk_by(|a, b| recording_device(graph, a) == recording_device(graph, b)));
    let mut end = 0;
    runs.map(|nodes| {
        let device = recording_device(graph, &nodes[0]).filter(|_| nodes.len() > 1);
        end += nodes.len();
        Stretch { nodes: end - nodes.len()..end, device, uses: device.map_or(Vec::new(), |_| uses(graph, plan, nodes)) }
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
            let (home, element_size) = (plan.home_of[buffer], graph.buffers[buffer].dtype.size());
            let known = uses.entry(home).or_insert(Use { home, element_size, read: !writes, ..Use::default() });
            known.bytes = known.bytes.max(graph.bytes(buffer));
            known.written |= writes;
        }
    }
    uses.into_values().collect()
}

impl Stretch {
    pub(super) fn replay(&self, run: &mut Run<'_>, history: &mut History) -> Result<()> {
        // The profiler times each kernel by itself.
        let device = self.device.filter(|_| !history.has_failed && !profile::is_running());
        let Some((device, recorder)) = device.and_then(|device| Some((device, device.backend().recorder()?))) else {
            return run.nodes(self.nodes.clone());
        };
        // The first replay loads the kernels, which must not happen while recording.
        if history.places.is_empty() {
            history.places =
                self.uses.iter().map(|used| used.address(run, recorder).map(Place::Settled)).collect::<Result<_>>()?;
            return run.nodes(self.nodes.clone());
        }
        if let Err(error) = self.bring_up_to_date(run, device, recorder, history) {
            *history = History { has_failed: error.kind() != ErrorKind::OutOfMemory, ..History::default() };
            if history.has_failed {
                eprintln!("furnace: a compiled function cannot be recorded, and will launch kernel by kernel: {error}");
            }
            return run.nodes(self.nodes.clone());
        }
        let stand_ins = || {
            self.uses.iter().zip(&history.places).filter_map(|(used, place)| {
                if let Place::StandIn(storage) = place { Some((used, storage)) } else { None }
            })
        };
        for (used, stand_in) in stand_ins().filter(|(used, _)| used.read) {
            recorder.copy(recorder.address(stand_in)?, used.address(run, recorder)?, used.bytes)?;
        }
        history.recording.as_mut().expect("it was brought up to date").launch(run.symbols)?;
        for (used, stand_in) in stand_ins().filter(|(used, _)| used.written) {
            recorder.copy(used.address(run, recorder)?, recorder.address(stand_in)?, used.bytes)?;
        }
        Ok(())
    }

    /// Makes a recording, unless the last one still fits where the homes are.
    fn bring_up_to_date(
        &self,
        run: &mut Run<'_>,
        device: Device,
        recorder: &dyn Recorder,
        history: &mut History,
    ) -> Result<()> {
        for (used, place) in self.uses.iter().zip(&mut history.places) {
            if let Place::Settled(address) = *place
                && address != used.address(run, recorder)?
            {
                (*place, history.recording) = (Place::StandIn(device.backend().allocate(used.bytes)?), None);
            }
        }
        if history.recording.is_some() {
            return Ok(());
        }
        let mut displaced = Vec::new();
        for (&Use { home, .. }, place) in self.uses.iter().zip(&history.places) {
            if let Place::StandIn(storage) = place {
                displaced.push((home, run.memory[home].replace(storage.clone()), mem::take(&mut run.offsets[home])));
            }
        }
        run.is_recording = true;
        let recording = recorder.record(run.symbols.len(), &mut || run.nodes(self.nodes.clone()));
        run.is_recording = false;
        for (home, memory, offset) in displaced {
            (run.memory[home], run.offsets[home]) = (memory, offset);
        }
        history.recording = Some(recording?);
        Ok(())
    }
}

impl Use {
    fn address(&self, run: &Run<'_>, recorder: &dyn Recorder) -> Result<u64> {
        let start = recorder.address(run.memory[self.home].as_ref().expect("every home has memory"))?;
        Ok(start + (run.offsets[self.home] * self.element_size) as u64)
    }
}
