//! Computes once what the graph computes twice. Draws are no exception, because each has its own stream as an input.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use smallvec::SmallVec;

use super::rewrite;
use crate::Result;
use crate::backend::Op;
use crate::compile::graph::{Graph, Node};

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let (hasher, mut seen) = (RandomState::new(), HashMap::<u64, SmallVec<[usize; 1]>>::new());
    rewrite(graph, |graph, node| {
        let op = node.op()?;
        let function = if let Op::Map(map) = op { Some(map.function) } else { None };
        let alike = seen.entry(hasher.hash_one((std::mem::discriminant(op), function, &node.inputs))).or_default();
        if let Some(earlier) =
            alike.iter().map(|&position| &graph.nodes[position]).find(|earlier| same(graph, earlier, node))
        {
            return Some(earlier.outputs.iter().map(|output| output.buffer).collect());
        }
        alike.push(graph.nodes.len());
        None
    });
    Ok(())
}

fn same(graph: &Graph, a: &Node, b: &Node) -> bool {
    let kinds = |node: &'_ Node| -> Vec<_> {
        let kind = |output: &crate::compile::graph::Access| {
            (output.layout.clone(), graph.buffers[output.buffer].dtype, graph.buffers[output.buffer].device)
        };
        node.outputs.iter().map(kind).collect()
    };
    a.op() == b.op() && a.inputs == b.inputs && kinds(a) == kinds(b)
}
