//! What `furnace-tune` needs: one trace of a function, compiled under any decisions, and each such program laid open.

use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::executable::{Executable, Frame};
use super::graph::{Access, Graph, Value, Work};
use super::lower::{specialize, strided_inputs, types_for};
use super::passes::recompute::by_hand;
use super::passes::recompute::candidates::Candidates;
use super::passes::recompute::features::product_flops;
use super::plan::SlotKind;
use super::{CompiledMut, passes};
use crate::backend::Op;
use crate::backend::fuser::Kernel;
use crate::error::OrRaise;
use crate::{Tensor, Tree, lock};

/// A function's graph, just before the policy's choice of what to recompute.
pub struct Study {
    graph: Graph,
    /// The values that are open to a decision.
    pub candidates: Candidates,
    state_len: usize,
}

/// One way to run a [`Study`]'s function.
pub struct Variant {
    executable: Executable,
    frame: Mutex<Frame>,
    state_len: usize,
}

/// One node of a [`Variant`].
pub struct Launch<'a> {
    /// Its primitive, if it is one.
    pub op: Option<&'a Op>,
    /// Its kernel, if it is fused.
    pub kernel: Option<&'a Arc<Kernel>>,
    /// The arithmetic of its matrix product, convolution or attention.
    pub product_flops: usize,
    /// The number of each block of memory that it reads, with the bytes that it reads there.
    pub reads: SmallVec<[(usize, usize); 4]>,
    /// The same for what it writes.
    pub writes: SmallVec<[(usize, usize); 2]>,
}

impl Study {
    /// Traces a function that captures no `Buffer` and keeps its state's structure. Also gives the arguments of a run.
    #[track_caller]
    pub fn new<S: Tree, I: Tree, O: Tree>(f: &CompiledMut<S, I, O>, state: &S, input: &I) -> (Study, Vec<Tensor>) {
        let (program, arguments, options) = f.0.trace_apart(state, input);
        let types = types_for(&program, &strided_inputs(&program, &arguments));
        let mut graph = options.lower(&specialize(&program, &types, false));
        passes::tidy(&mut graph, &mut |_, _| {}).or_raise();
        by_hand::run(&mut graph).or_raise();
        (Study { candidates: Candidates::find(&graph), graph, state_len: crate::tree::flatten(state).len() }, arguments)
    }

    /// Compiles it as for speed.
    pub fn keeping_all(&self) -> Variant {
        self.under_mask(&vec![false; self.candidates.count()])
    }

    /// Compiles it so that the candidates that are in the mask are recomputed.
    pub fn under_mask(&self, mask: &[bool]) -> Variant {
        let mut graph = self.graph.clone();
        let groups = self.candidates.apply(&mut graph, mask).or_raise();
        passes::make_kernels(&mut graph, groups, &mut |_, _| {}).or_raise();
        Variant { executable: Executable::from_graph(graph), frame: Mutex::default(), state_len: self.state_len }
    }
}

impl Variant {
    /// Runs it, updates the state among the arguments, and gives the other results.
    pub fn run(&self, arguments: &mut [Tensor]) -> Vec<Tensor> {
        let mut results = self.executable.run(&mut lock(&self.frame), arguments).or_raise().into_iter();
        arguments[..self.state_len].iter_mut().zip(&mut results).for_each(|(leaf, new)| *leaf = new);
        results.collect()
    }

    /// Gives its scratch memory back to the pool.
    pub fn release_workspace(&self) {
        *lock(&self.frame) = Frame::default();
    }

    /// The bytes that the memory plan allocates, beside the arguments.
    pub fn planned_bytes(&self) -> usize {
        let bytes = |slot: &SlotKind| {
            if let SlotKind::Scratch(_, bytes) | SlotKind::Fresh(_, bytes) = *slot { bytes } else { 0 }
        };
        self.executable.plan.slots.iter().map(bytes).sum()
    }

    /// Its nodes, in order.
    pub fn launches(&self) -> impl Iterator<Item = Launch<'_>> {
        let Executable { graph, plan, .. } = &self.executable;
        let place = |access: &Access| {
            (plan.slot_of[access.buffer], access.layout.distinct() * graph.buffers[access.buffer].dtype.size())
        };
        graph.nodes.iter().map(move |node| {
            let read = |input: &Value| match input {
                Value::Tensor(access) => Some(place(access)),
                Value::Output(output) => Some(place(&node.outputs[*output])),
                Value::Number(_) | Value::Vacant => None,
            };
            Launch {
                op: node.op(),
                kernel: if let Work::Fused(fused) = &node.work { Some(&fused.kernel) } else { None },
                product_flops: product_flops(node),
                reads: node.inputs.iter().filter_map(read).collect(),
                writes: node.outputs.iter().map(place).collect(),
            }
        })
    }
}
