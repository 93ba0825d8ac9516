//! Finds the nodes that a part of the batch can go through by itself, and whether that pays.

use std::collections::HashSet;

use super::rules::{Cuts, cuts, outermost};
use crate::backend::{ConvPart, Elementwise, Op};
use crate::compile::graph::{BufferId, Graph, Node, Value, Work};

/// Fewer parts would leave threads idle that could have shared each kernel.
const FEWEST_PARTS: usize = 8;
/// More would spend too long on starting kernels.
const MOST_PARTS: usize = 64;
/// A part's largest value should be about this large, for a few dozen to fit in the second cache.
const PART_BYTES: usize = 16 << 10;
/// What the chain's nodes write must be this many times what splitting it adds.
const LEAST_GAIN: usize = 16;

pub(super) enum Place {
    /// It needs nothing from the chain.
    Before,
    Inside(Cuts),
    After,
}

pub(super) struct Chain {
    /// One for each node.
    pub(super) places: Vec<Place>,
    /// The buffers that it writes and that others read.
    pub(super) leaving: HashSet<BufferId>,
    /// The size of its largest value.
    pub(super) widest_bytes: usize,
}

/// The batch of a layer, which can begin a chain.
fn batch_of(node: &Node) -> Option<usize> {
    let is_layer = match node.op()? {
        Op::Matmul(_) => true,
        Op::Conv(conv) => conv.solve_for != ConvPart::Kernel,
        _ => false,
    };
    is_layer.then(|| node.outputs[0].layout.shape()[0])
}

impl Chain {
    /// The batch is that of the layer with the largest result.
    pub(super) fn find(graph: &Graph) -> Option<Chain> {
        let layers = graph.nodes.iter().filter(|node| batch_of(node).is_some());
        let largest = layers.rev().max_by_key(|node| graph.bytes(node.outputs[0].buffer))?;
        let (batch, device) = (batch_of(largest), graph.buffers[largest.outputs[0].buffer].device);
        device.backend().fuser()?.threads()?;

        // For each buffer: whether a part has some of it, a term of it, or no way to read it whole.
        let [mut is_cut, mut is_sum, mut is_late] = [(); 3].map(|()| vec![false; graph.buffers.len()]);
        let (mut places, mut has_begun, mut has_ended) = (Vec::new(), false, false);
        for node in &graph.nodes {
            // Work on the host has effects, so nothing may move past it.
            has_ended |= has_begun && matches!(node.work, Work::Host(_));
            let may_begin = batch_of(node) == batch && graph.buffers[node.outputs[0].buffer].device == device;
            let place = if !has_ended && adds_sums(node, &is_sum) {
                Place::Inside(Cuts { inputs: [None; 2][..].into(), outputs: [None][..].into() })
            } else if has_ended || node.reads().any(|read| is_late[read.buffer]) {
                Place::After
            } else {
                place_of(graph, node, &is_cut, may_begin)
            };
            for (position, output) in node.outputs.iter().enumerate() {
                if let Place::Inside(cuts) = &place {
                    is_cut[output.buffer] = cuts.outputs[position].is_some();
                    is_sum[output.buffer] = cuts.outputs[position].is_none();
                }
                is_late[output.buffer] = is_sum[output.buffer] || matches!(place, Place::After);
            }
            has_begun |= matches!(place, Place::Inside(_));
            places.push(place);
        }

        let after = graph.nodes.iter().zip(&places).filter(|(_, place)| matches!(place, Place::After));
        let read_later = after.flat_map(|(node, _)| &node.inputs).chain(&graph.results).filter_map(Value::access);
        let leaving = read_later.map(|read| read.buffer).collect();
        let widest_bytes =
            (0..is_cut.len()).filter(|&buffer| is_cut[buffer]).map(|buffer| graph.bytes(buffer)).max()?;
        Some(Chain { places, leaving, widest_bytes })
    }

    pub(super) fn nodes<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = (&'a Node, &'a Cuts)> {
        let inside =
            |(node, place): (_, &'a Place)| if let Place::Inside(cuts) = place { Some((node, cuts)) } else { None };
        graph.nodes.iter().zip(&self.places).filter_map(inside)
    }

    /// Into how many parts to cut the batch, if any number pays.
    pub(super) fn best_count(&self, graph: &Graph) -> Option<usize> {
        // The bytes that stay in the cache, that must be joined afterwards, and that each part reads or writes in full.
        let (mut saved, mut joined, mut repeated) = (0, 0, 0);
        let (mut sizes, mut whole) = (HashSet::new(), HashSet::new());
        for (node, cuts) in self.nodes(graph) {
            let inputs = node.inputs.iter().zip(&cuts.inputs).filter_map(|(input, cut)| Some((input.access()?, cut)));
            for (operand, cut) in inputs.chain(node.outputs.iter().zip(&cuts.outputs)) {
                match cut {
                    Some(dim) => _ = sizes.insert(operand.layout.shape()[*dim]),
                    None if whole.insert(operand.buffer) => {
                        repeated += operand.layout.distinct() * graph.buffers[operand.buffer].dtype.size()
                    }
                    None => {}
                }
            }
            for (output, _) in node.outputs.iter().zip(&cuts.outputs).filter(|(_, cut)| cut.is_some()) {
                *if self.leaving.contains(&output.buffer) { &mut joined } else { &mut saved } +=
                    graph.bytes(output.buffer);
            }
        }
        let wanted = self.widest_bytes / PART_BYTES;
        let divides = |count: &usize| sizes.iter().all(|size| size.is_multiple_of(*count));
        let pays = |count: &usize| LEAST_GAIN * (joined + count * repeated) <= saved;
        // The kernels of a small batch are too short to share, so there even two parts are a gain.
        let fewest = if wanted < FEWEST_PARTS { 2 } else { FEWEST_PARTS };
        (fewest..=wanted.min(MOST_PARTS)).rev().filter(divides).find(pays)
    }
}

/// Each part can add its own terms of two sums, as of a weight's gradients from two uses.
fn adds_sums(node: &Node, is_sum: &[bool]) -> bool {
    matches!(node.op(), Some(Op::Map(map)) if map.function == Elementwise::Add)
        && node.inputs.iter().all(|input| input.access().is_some_and(|read| is_sum[read.buffer]))
}

/// The place of a node that reads nothing from after the chain.
fn place_of(graph: &Graph, node: &Node, is_cut: &[bool], may_begin: bool) -> Place {
    let cut_reads = || {
        let reads = node.inputs.iter().enumerate().filter_map(|(position, input)| Some((position, input.access()?)));
        let cut = reads.filter(|(_, read)| is_cut[read.buffer]);
        cut.map(|(position, read)| (position, outermost(&read.layout, graph.buffers[read.buffer].numel)))
    };
    if cut_reads().next().is_none() {
        return may_begin.then(|| cuts(graph, node, 0, 0)).flatten().map_or(Place::Before, Place::Inside);
    }
    let fits = |cuts: &Cuts| cut_reads().all(|(position, cut)| cut.is_some() && cuts.inputs[position] == cut);
    let mut ways = cut_reads().filter_map(|(position, cut)| cuts(graph, node, position, cut?));
    ways.find(fits).map_or(Place::After, Place::Inside)
}
