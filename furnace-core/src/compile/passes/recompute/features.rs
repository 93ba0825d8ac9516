//! What the policy knows about a candidate. Amounts are relative to the candidate's own size.

use smallvec::SmallVec;

use super::by_hand::cost_per_element;
use super::candidates::{Candidates, Cone, Schedule};
use crate::backend::{ConvPart, Layout, Op};
use crate::compile::graph::{BufferId, Graph, Node, Work};

/// The name of each feature.
pub const FEATURES: [&str; 15] = [
    "bytes",
    "light_cost",
    "heavy_cost",
    "product_cost",
    "primitives",
    "uses",
    "live_range",
    "cache_level",
    "new_reads",
    "saved_traffic",
    "longer_lives",
    "ends_kernel",
    "share_of_peak",
    "sources_recomputed",
    "users_recomputed",
];

/// A value for each of [`FEATURES`].
pub type Features = [f64; FEATURES.len()];

/// Typical sizes of the second and third caches. They are fixed, so that a program does not depend on the machine.
const CACHES: [usize; 2] = [512 << 10, 16 << 20];

/// The multiplications and additions of a matrix product, convolution or attention, and 0 for other work.
pub(crate) fn product_flops(node: &Node) -> usize {
    let (op, first, output) = match &node.work {
        Work::Primitive(op) => (&**op, 0, 0),
        Work::Fused(fused) => match &fused.kernel.producer {
            Some(producer) => (&*producer.op, fused.kernel.loads.len(), producer.output),
            None => return 0,
        },
        _ => return 0,
    };
    let written = &node.outputs[output].layout;
    let operand = |position: usize| node.inputs[first + position].access().map_or(written, |read| &read.layout);
    let last = |layout: &Layout| layout.shape().last().copied().unwrap_or(1);
    let per_feature = |kernel: &Layout| kernel.shape()[1..].iter().product::<usize>();
    let attention = |query: usize| operand(query).numel() * operand(query + 1).shape()[2];
    match op {
        Op::Matmul(_) | Op::MixedMatmul(_) => 2 * written.numel() * last(operand(0)),
        Op::Conv(conv) => match conv.solve_for {
            ConvPart::Features => 2 * written.numel() * per_feature(operand(1)),
            ConvPart::Image => 2 * operand(0).numel() * per_feature(operand(1)),
            ConvPart::Kernel => 2 * operand(1).numel() * per_feature(written),
        },
        Op::Attention(_) => 4 * attention(0),
        Op::AttentionBackward(_) => 10 * attention(1),
        _ => 0,
    }
}

/// The memory traffic of a schedule.
pub(super) struct Survey<'a> {
    graph: &'a Graph,
    schedule: &'a Schedule,
    /// For each step, the bytes that those before it read and write.
    moved_before: Vec<usize>,
    /// For each step, the number of values that it stores.
    stores: Vec<usize>,
}

impl<'a> Survey<'a> {
    pub(super) fn new(graph: &'a Graph, schedule: &'a Schedule) -> Self {
        let (mut moved, mut stores) = (vec![0; schedule.steps.len() + 1], vec![0; schedule.steps.len()]);
        for (buffer, steps) in schedule.reading_steps.iter().enumerate() {
            if schedule.is_stored(buffer) {
                moved[schedule.made(buffer)] += graph.bytes(buffer);
                stores[schedule.made(buffer)] += 1;
            }
            let loading =
                steps.iter().filter(|&&step| schedule.maker[buffer].is_none() || step > schedule.made(buffer));
            loading.for_each(|&step| moved[step] += graph.bytes(buffer));
        }
        let moved_before = moved.iter().scan(0, |sum, bytes| Some(std::mem::replace(sum, *sum + bytes))).collect();
        Survey { graph, schedule, moved_before, stores }
    }

    pub(super) fn features(&self, buffer: BufferId, cone: &Cone) -> Features {
        let Survey { graph, schedule, .. } = *self;
        let (bytes, made) = (graph.bytes(buffer).max(1) as f64, schedule.made(buffer));
        let steps = &schedule.reading_steps[buffer];
        let (early, late) = steps.split_at(steps.partition_point(|&step| step <= schedule.peak));
        let (uses, last_late) = (late.len() as f64, late[late.len() - 1]);

        // A node that only the late readers need is moved, not repeated.
        let (mut moved, [mut light, mut heavy, mut flops, mut primitives]) = (SmallVec::<[usize; 8]>::new(), [0.0; 4]);
        for &position in &cone.nodes {
            let (node, output) = (&graph.nodes[position], graph.nodes[position].outputs[0].buffer);
            let moves = match output == buffer {
                true => early.is_empty(),
                false => schedule.readers[output].iter().all(|reader| moved.contains(reader)),
            };
            moved.extend(moves.then_some(position));
            let (size, saved) = (graph.bytes(output) as f64 / bytes, f64::from(moves));
            match (schedule.elementwise[position], cost_per_element(node)) {
                (true, 1 | 2) => light += size * (uses - saved),
                (true, _) => heavy += size * (uses - saved),
                (false, _) => {
                    primitives += size * (1.0 - saved);
                    flops += product_flops(node) as f64 / bytes * (1.0 - saved);
                }
            }
        }

        let (mut new_reads, mut longer_lives) = (0.0, 0.0);
        for &anchor in &cone.anchors {
            let reads = cone.nodes.iter().flat_map(|&node| graph.nodes[node].reads());
            let elements = reads.filter(|read| read.buffer == anchor).map(|read| read.layout.distinct()).max();
            let size = (elements.unwrap_or(0) * graph.buffers[anchor].dtype.size()) as f64 / bytes;
            let unread = late.iter().filter(|step| schedule.reading_steps[anchor].binary_search(step).is_err());
            new_reads += size * unread.count() as f64;
            if schedule.maker[anchor].is_some() && schedule.last_read(anchor) < last_late {
                longer_lives += graph.bytes(anchor) as f64 / bytes;
            }
        }

        let distance = self.moved_before[late[0]] - self.moved_before[early.last().copied().unwrap_or(made)];
        let cache_level = CACHES.iter().filter(|&&size| distance > size).count() as f64;
        let compress = |amount: f64| (1.0 + amount).log2();
        [
            (bytes.log2() - 18.0) / 4.0,
            compress(light),
            compress(heavy),
            compress(flops / 32.0),
            compress(primitives),
            compress(uses - 1.0),
            distance as f64 / self.moved_before[schedule.steps.len()].max(1) as f64,
            cache_level - 1.0,
            compress(new_reads),
            cache_level * (1.0 + uses - new_reads).clamp(-4.0, 4.0) / 2.0,
            compress(longer_lives),
            f64::from(early.is_empty() && self.stores[made] == 1),
            (bytes / schedule.peak_bytes.max(1) as f64).sqrt(),
            0.0,
            0.0,
        ]
    }
}

impl Candidates {
    /// The features of one candidate, given that those in `mask` are recomputed.
    pub fn features(&self, number: usize, mask: &[bool]) -> Features {
        let candidate = &self.list[number];
        let any = |others: &[usize]| f64::from(others.iter().any(|&other| mask[other]));
        let mut features = candidate.features;
        let [.., sources, users] = &mut features;
        (*sources, *users) = (any(&candidate.sources), any(&candidate.users));
        features
    }
}
