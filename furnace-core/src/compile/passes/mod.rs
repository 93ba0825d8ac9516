//! The compiler's passes. Each takes time in proportion to the graph.

mod build_kernel;
mod common;
mod dead;
mod early_checks;
mod early_copies;
mod epilogue;
mod fuse;
mod narrow_weights;
mod panels;
pub(crate) mod recompute;
mod simplify;
mod updates;

use super::graph::{BufferId, Graph, Node, Value};
use crate::Result;

type Pass = fn(&mut Graph) -> Result<()>;
/// Is shown the graph after each pass, with that pass's name.
pub(super) type Observer<'a> = &'a mut dyn FnMut(&'static str, &Graph);

/// The passes that need no decision.
pub(super) fn tidy(graph: &mut Graph, observe: Observer) -> Result<()> {
    in_turn(
        graph,
        &[
            ("simplify", simplify::run),
            ("narrow weights", narrow_weights::run),
            ("common subexpressions", common::run),
            ("dead code", dead::run),
            ("early copies", early_copies::run),
        ],
        observe,
    )
}

/// The passes after the choice of what to recompute, which has put the nodes in `groups`.
pub(super) fn make_kernels(graph: &mut Graph, groups: Vec<Vec<usize>>, observe: Observer) -> Result<()> {
    fuse::run(graph, groups)?;
    observe("fuse", graph);
    in_turn(
        graph,
        &[
            ("fuse into products", epilogue::run),
            ("early checks", early_checks::run),
            ("pack", panels::run),
            ("join updates", updates::run),
        ],
        observe,
    )
}

fn in_turn(graph: &mut Graph, passes: &[(&'static str, Pass)], observe: Observer) -> Result<()> {
    passes.iter().try_for_each(|(name, pass)| pass(graph).map(|()| observe(name, graph)))
}

/// Visits the nodes in order. Where `visit` gives buffers with the same contents as a node's outputs, those take their place.
fn rewrite(graph: &mut Graph, mut visit: impl FnMut(&Graph, &mut Node) -> Option<Vec<BufferId>>) {
    let mut replacement: Vec<BufferId> = (0..graph.buffers.len()).collect();
    let redirect = |values: &mut [Value], replacement: &[BufferId]| {
        for value in values {
            if let Value::Tensor(access) = value {
                access.buffer = replacement[access.buffer];
            }
        }
    };
    for mut node in std::mem::take(&mut graph.nodes) {
        redirect(&mut node.inputs, &replacement);
        match visit(graph, &mut node) {
            Some(equals) => {
                node.outputs.iter().zip(equals).for_each(|(output, equal)| replacement[output.buffer] = equal)
            }
            None => graph.nodes.push(node),
        }
    }
    redirect(&mut graph.results, &replacement);
}

/// For each buffer, the positions of the nodes that read it, once each. The results count as a node after the last.
fn readers(graph: &Graph) -> Vec<smallvec::SmallVec<[usize; 2]>> {
    let mut readers = vec![smallvec::SmallVec::new(); graph.buffers.len()];
    let lists = graph.nodes.iter().map(|node| &node.inputs[..]).chain([&graph.results[..]]);
    for (position, values) in lists.enumerate() {
        for access in values.iter().filter_map(Value::access) {
            if readers[access.buffer].last() != Some(&position) {
                readers[access.buffer].push(position);
            }
        }
    }
    readers
}
