//! Gathers elementwise nodes, and the reductions after them, into groups that run as one kernel each.
//!
//! A group stays open while only its own members read its values. The first read from outside closes it, so every member
//! comes before every outside reader, and the group can run where its last member stood.

use std::collections::HashMap;

use super::{build_kernel, readers};
use crate::backend::fuser::{Across, Load, MAX_ROW, Rotation};
use crate::backend::{Cat, Layout, Op, ReduceKind};
use crate::compile::graph::{Access, BufferId, Graph, Node, Value};
use crate::{DType, Result};

/// Once other work has written this much, a group's inputs have left the cache, and waiting longer only keeps them alive.
const COLD_BYTES: usize = 1 << 20;
/// Up to this many elements, a read in any order stays in the first cache.
const SMALL: usize = 4096;

struct Group {
    members: Vec<usize>,
    /// The group that this one was merged into, or itself.
    parent: usize,
    open: bool,
    /// The row length that its reductions need.
    row: Option<usize>,
    /// The bytes that other work had written when it began.
    traffic: usize,
}

/// Whether a node can be an instruction of a kernel.
pub(super) fn is_elementwise(graph: &Graph, node: &Node) -> bool {
    let output = match node.op() {
        Some(Op::Map(map)) if !map.can_fail() => &node.outputs[0],
        Some(Op::Convert(_)) if node.reads().count() == 1 => &node.outputs[0],
        _ => return false,
    };
    // Transposing needs square blocks, which a kernel's tiles are not.
    let streams = |layout: &Layout| {
        Load::of(graph.buffers[output.buffer].dtype, layout, &output.layout)
            .axes
            .iter()
            .map(|axis| axis.1)
            .filter(|&stride| stride > 0)
            .is_sorted_by(|a, b| a >= b)
    };
    graph.buffers[output.buffer].device.backend().fuser().is_some()
        && (output.layout.numel() <= SMALL || node.reads().all(|read| streams(&read.layout)))
}

/// For a node that rolls a contiguous tensor, that tensor and how it is turned, if a kernel can read it so.
pub(super) fn as_rotation(graph: &Graph, node: &Node) -> Option<(Access, Rotation)> {
    let (&Op::Cat(Cat { dim }), [Value::Tensor(end), Value::Tensor(start)]) = (node.op()?, &node.inputs[..]) else {
        return None;
    };
    let written = &node.outputs[0].layout;
    let (inner, buffer) = (written.strides()[dim], &graph.buffers[start.buffer]);
    let shift = start.layout.shape()[dim] * inner;
    let is_piece = |piece: &Access| {
        let mut dims = piece.layout.shape().iter().zip(piece.layout.strides()).zip(written.strides());
        piece.buffer == start.buffer
            && piece.layout.numel() > 0
            && dims.all(|((&size, ours), theirs)| size == 1 || ours == theirs)
    };
    let is_roll = is_piece(start) && is_piece(end) && end.layout.offset() == start.layout.offset() + shift;
    let whole = Access { buffer: start.buffer, layout: written.shifted(start.layout.offset()) };
    let rotation = Rotation { period: written.shape()[dim] * inner, shift };
    (is_roll && buffer.device.backend().fuser()?.takes_rotations()).then_some((whole, rotation))
}

/// How a reduction of a whole buffer lies in memory, and its row length, if a kernel can do it.
pub(super) fn as_reduction(graph: &Graph, node: &Node) -> Option<(ReduceKind, Across, Option<usize>)> {
    let (Op::Reduce(reduce), read) = (node.op()?, node.reads().next()?) else { return None };
    let (layout, buffer) = (&read.layout, &graph.buffers[read.buffer]);
    let whole = layout.is_dense() && layout.numel() == buffer.numel;
    if !whole
        || !matches!(buffer.dtype, DType::F32 | DType::F64)
        || matches!(reduce.reduction, ReduceKind::ArgMax | ReduceKind::ArgMin)
    {
        return None;
    }
    let mut order = layout.memory_order();
    order.retain(|dim| layout.shape()[*dim] > 1);
    let reduced = |dim: &usize| reduce.dims >> dim & 1 == 1;
    let Some(split) = order.iter().position(|dim| reduced(dim) != reduced(&order[0])) else {
        return order.iter().all(reduced).then_some((reduce.reduction, Across::All, None));
    };
    let row = order[split..].iter().map(|&dim| layout.shape()[dim]).product();
    let two_parts = order[split..].iter().all(|dim| reduced(dim) == reduced(&order[split]));
    let across = if reduced(&order[0]) { Across::Column } else { Across::Row };
    (two_parts && row <= MAX_ROW && order.iter().filter(|dim| !reduced(dim)).is_sorted()).then_some((
        reduce.reduction,
        across,
        Some(row),
    ))
}

/// The nodes of each kernel, and each other node by itself, in the order in which they run.
pub(super) fn groups(graph: &Graph) -> Vec<Vec<usize>> {
    let mut groups = partition(graph);
    groups.iter_mut().for_each(|members| members.sort_unstable());
    groups.sort_unstable_by_key(|members| members.last().copied());
    groups
}

pub(super) fn run(graph: &mut Graph, groups: Vec<Vec<usize>>) -> Result<()> {
    let (readers, mut nodes) = (readers(graph), Vec::with_capacity(groups.len()));
    for members in groups {
        nodes.push(match members[..] {
            [only] => graph.nodes[only].clone(),
            _ => build_kernel::fuse(graph, &members, &|buffer| {
                readers[buffer].iter().any(|reader| members.binary_search(reader).is_err())
            })?,
        });
    }
    graph.nodes = nodes;
    Ok(())
}

fn root(groups: &mut [Group], mut group: usize) -> usize {
    while groups[group].parent != group {
        groups[group].parent = groups[groups[group].parent].parent;
        group = groups[group].parent;
    }
    group
}

/// Puts every node in a group, if only one of its own.
fn partition(graph: &Graph) -> Vec<Vec<usize>> {
    let mut groups: Vec<Group> = Vec::with_capacity(graph.nodes.len());
    // For each buffer, the node that makes it, which is also the number of the group that this began.
    let (mut maker, mut traffic) = (vec![None::<usize>; graph.buffers.len()], 0);
    let mut elementwise = Vec::with_capacity(graph.nodes.len());
    let is_updated = graph.updated_buffers();
    let mut readers_of_updated = HashMap::<BufferId, Vec<usize>>::new();
    for (position, node) in graph.nodes.iter().enumerate() {
        elementwise.push(is_elementwise(graph, node) || as_rotation(graph, node).is_some());
        let reduction = as_reduction(graph, node);
        let row = reduction.and_then(|(.., row)| row);
        groups.push(Group { members: vec![position], parent: position, open: elementwise[position], row, traffic });
        // A group that has read a buffer must run before that is overwritten.
        for base in node.overwritten_inputs() {
            for reader in readers_of_updated.remove(&base.buffer).unwrap_or_default() {
                let group = root(&mut groups, reader);
                groups[group].open = false;
            }
        }
        for read in node.reads().filter(|read| is_updated[read.buffer]) {
            readers_of_updated.entry(read.buffer).or_default().push(position);
        }
        // Closing comes first: one read that is out of step rules out a group that another read could have joined.
        for joining in [false, true] {
            for read in node.reads() {
                let Some(source) = maker[read.buffer] else { continue };
                let (theirs, ours) = (root(&mut groups, source), root(&mut groups, position));
                if !groups[theirs].open || theirs == ours {
                    continue;
                }
                let in_step =
                    reduction.is_some() || (elementwise[position] && graph.in_step(read, &node.outputs[0].layout));
                let warm = traffic - groups[theirs].traffic <= COLD_BYTES || read.layout.numel() <= SMALL;
                let one_row = groups[theirs].row.zip(groups[ours].row).is_none_or(|(a, b)| a == b);
                let size = groups[theirs].members.len() + groups[ours].members.len();
                let fits = graph.buffers[read.buffer]
                    .device
                    .backend()
                    .fuser()
                    .is_some_and(|fuser| size <= fuser.largest_group());
                if !(elementwise[source] && in_step && warm && one_row && fits) {
                    groups[theirs].open = false;
                } else if joining {
                    merge(&mut groups, theirs, ours);
                }
            }
        }
        for output in &node.outputs {
            maker[output.buffer] = Some(position);
            let group = root(&mut groups, position);
            traffic += if groups[group].open { 0 } else { graph.bytes(output.buffer) };
        }
    }
    groups.into_iter().map(|group| group.members).filter(|members| !members.is_empty()).collect()
}

/// Moves the smaller group into the larger, so that no member moves often.
fn merge(groups: &mut [Group], a: usize, b: usize) {
    let (large, small) = if groups[a].members.len() >= groups[b].members.len() { (a, b) } else { (b, a) };
    let [into, from] = groups.get_disjoint_mut([large, small]).expect("the groups differ");
    into.members.append(&mut from.members);
    (into.open, into.row, into.traffic, from.parent) =
        (true, into.row.or(from.row), into.traffic.min(from.traffic), large);
}
