//! Lets an update work in place although a few of the old elements are read after it.
//!
//! In `let old = b.i(0); b.set(0, x); old * 2`, `old` is a view of `b`. It would keep the old `b` alive, so that `set` would copy
//! all of it. This pass copies the view before the update instead.

use std::collections::HashMap;

use super::readers;
use crate::Result;
use crate::compile::graph::{Access, Graph, Node, Source, Value};

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    if graph.nodes.iter().all(|node| node.overwritten_inputs().next().is_none()) {
        return Ok(());
    }
    let readers = readers(graph);
    let mut nodes = std::mem::take(&mut graph.nodes);
    let mut copies: Vec<(usize, Node)> = Vec::new();
    for position in 0..nodes.len() {
        let bases: Vec<Access> = nodes[position].overwritten_inputs().cloned().collect();
        for base in bases {
            // The update's own other inputs count too.
            let later = &readers[base.buffer][readers[base.buffer].partition_point(|&reader| reader < position)..];
            let Some(views) = small_views(graph, &nodes, later, position, &base) else { continue };
            let mut copy_of = HashMap::new();
            for view in views {
                let copy = graph.copy_node(&view, view.layout.packed(), nodes[position].origin);
                copy_of.insert(view, copy.outputs[0].clone());
                copies.push((position, copy));
            }
            for &reader in later {
                let inputs = nodes.get_mut(reader).map_or(&mut graph.results[..], |node| &mut node.inputs[..]);
                for input in inputs {
                    if let Some(copy) = input.access().and_then(|read| copy_of.get(read)) {
                        *input = Value::Tensor(copy.clone());
                    }
                }
            }
        }
    }
    let mut copies = copies.into_iter().peekable();
    for (position, node) in nodes.into_iter().enumerate() {
        while let Some((_, copy)) = copies.next_if(|(before, _)| *before == position) {
            graph.nodes.push(copy);
        }
        graph.nodes.push(node);
    }
    Ok(())
}

/// The views through which the `later` nodes read the base of the update at `position`, if together they are a small part of it.
fn small_views(graph: &Graph, nodes: &[Node], later: &[usize], position: usize, base: &Access) -> Option<Vec<Access>> {
    if let Source::Constant(_) | Source::Argument { spare: false, .. } = graph.buffers[base.buffer].source {
        return None;
    }
    let mut views: Vec<Access> = Vec::new();
    let mut budget = base.layout.numel() / 4;
    for &reader in later {
        let inputs = nodes.get(reader).map_or(&graph.results[..], |node| &node.inputs[..]);
        for read in inputs.iter().filter_map(Value::access).filter(|read| read.buffer == base.buffer) {
            if !(reader == position && read == base) && read.layout.numel() > 0 && !views.contains(read) {
                budget = budget.checked_sub(read.layout.numel())?;
                views.push(read.clone());
            }
        }
    }
    Some(views)
}
