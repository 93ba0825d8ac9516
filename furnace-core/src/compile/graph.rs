//! What a program is lowered to: work on buffers. Views are not nodes, only the layouts through which nodes read.

use std::sync::Arc;

use smallvec::SmallVec;

use super::host::HostWork;
use super::kernel::PreparedKernel;
use crate::backend::{Convert, Layout, Op, Storage};
use crate::dispatch::{Effects, Origin};
use crate::primitives::number::Fold;
use crate::profile::Task;
use crate::{DType, Device, Scalar};

pub(crate) type BufferId = usize;

#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub(crate) buffers: Vec<BufferInfo>,
    /// Each comes after those that it reads from.
    pub(crate) nodes: Vec<Node>,
    /// The run-time numbers, which live on the host. Each depends only on those before it.
    pub(crate) symbols: Vec<Formula>,
    /// Whether the spare arguments are the user's state, which a failure must leave as it was.
    pub(crate) has_state: bool,
    /// The arguments from this position on stay the same through many replays, as a loop's constants do.
    pub(crate) steady_from: Option<usize>,
    /// The first so many nodes read only those and constants, so their results are kept from one replay to the next.
    pub(crate) steady_nodes: usize,
    pub(crate) results: Vec<Value>,
}

#[derive(Clone)]
pub(crate) struct BufferInfo {
    pub(crate) dtype: DType,
    pub(crate) device: Device,
    pub(crate) numel: usize,
    pub(crate) source: Source,
}

#[derive(Clone)]
pub(crate) enum Source {
    /// The argument at this position. A spare one may be overwritten.
    Argument {
        position: usize,
        spare: bool,
    },
    Constant(Storage),
    Computed,
}

#[derive(Clone)]
pub(crate) enum Formula {
    Argument(usize),
    Fold(Fold, Number, Number),
    /// A node gives it, such as a loop that has drawn from a generator.
    FromHost,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Constant(Scalar),
    Symbol(usize),
}

/// A view of a buffer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub(crate) buffer: BufferId,
    pub(crate) layout: Layout,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    Tensor(Access),
    Number(Number),
    /// What the node's own output at this position holds when it starts.
    Output(usize),
    Vacant,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) work: Work,
    pub(crate) inputs: SmallVec<[Value; 2]>,
    /// Each is the whole of a buffer that no other node writes.
    pub(crate) outputs: SmallVec<[Access; 1]>,
    /// Pairs of an output and an input whose memory it may take over.
    pub(crate) donors: SmallVec<[(u32, u32); 3]>,
    /// Whether it runs in one pass with the node before it.
    pub(crate) joins_previous: bool,
    pub(crate) origin: Origin,
}

#[derive(Clone)]
pub(crate) enum Work {
    Primitive(Arc<Op>),
    Fused(Arc<PreparedKernel>),
    /// Work that no backend does. It brings the memory of its outputs.
    Host(Arc<HostWork>),
}

impl Number {
    fn identity(self) -> (u8, u64) {
        match self {
            Self::Constant(value) => value.identity(),
            Self::Symbol(symbol) => (u8::MAX, symbol as u64),
        }
    }

    pub(crate) fn value(self, symbols: &[Scalar]) -> Scalar {
        match self {
            Self::Constant(value) => value,
            Self::Symbol(symbol) => symbols[symbol],
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Number) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Number {}

impl std::hash::Hash for Number {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl Value {
    pub(crate) fn access(&self) -> Option<&Access> {
        if let Self::Tensor(access) = self { Some(access) } else { None }
    }

    pub(crate) fn number(&self) -> Option<Number> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

impl Node {
    pub(crate) fn op(&self) -> Option<&Op> {
        if let Work::Primitive(op) = &self.work { Some(op) } else { None }
    }

    pub(crate) fn reads(&self) -> impl Iterator<Item = &Access> {
        self.inputs.iter().filter_map(Value::access)
    }

    /// Its kernel, as the profiler sees it.
    pub(crate) fn task(&self) -> Option<Task<'_>> {
        match &self.work {
            Work::Primitive(op) => Some(Task::Primitive(op)),
            Work::Fused(fused) => Some(Task::Fused(&fused.kernel, fused.code_name.as_deref())),
            Work::Host(_) => None,
        }
    }

    /// For a node that writes a part of its first input, how many elements that is.
    pub(crate) fn updated_elements(&self) -> Option<usize> {
        match self.op()? {
            Op::Place(place) => Some(place.region.numel()),
            Op::Scatter(_) => Some(self.inputs[1].access()?.layout.numel()),
            _ => None,
        }
    }

    /// The inputs that it copies whole unless it may overwrite them.
    pub(crate) fn overwritten_inputs(&self) -> impl Iterator<Item = &Access> {
        let is_update = self.updated_elements().is_some() || matches!(self.work, Work::Host(_));
        let donors = if is_update { &self.donors[..] } else { &[] };
        donors.iter().filter_map(|&(_, input)| self.inputs[input as usize].access())
    }
}

impl Graph {
    pub(crate) fn add_buffer(&mut self, info: BufferInfo) -> BufferId {
        self.buffers.push(info);
        self.buffers.len() - 1
    }

    /// A node that gives a new buffer, of the dtype and device of its first input.
    pub(crate) fn new_node(&mut self, op: Op, inputs: &[&Access], layout: Layout, origin: Origin) -> Node {
        let info = BufferInfo { numel: layout.numel(), source: Source::Computed, ..self.buffers[inputs[0].buffer] };
        Node {
            work: Work::Primitive(Arc::new(op)),
            inputs: inputs.iter().map(|&input| Value::Tensor(input.clone())).collect(),
            outputs: [Access { buffer: self.add_buffer(info), layout }].into(),
            donors: SmallVec::new(),
            joins_previous: false,
            origin,
        }
    }

    pub(crate) fn copy_node(&mut self, view: &Access, layout: Layout, origin: Origin) -> Node {
        self.new_node(Convert {}.into(), &[view], layout, origin)
    }

    pub(crate) fn bytes(&self, buffer: BufferId) -> usize {
        self.buffers[buffer].numel * self.buffers[buffer].dtype.size()
    }

    /// Whether `read` meets each element of its buffer exactly where the elementwise result `written` has its own.
    pub(crate) fn in_step(&self, read: &Access, written: &Layout) -> bool {
        read.layout.offset() == 0
            && self.buffers[read.buffer].numel == written.numel()
            && read.layout.same_steps(written)
    }

    /// Whether a node can fail on the values that it gets.
    pub(crate) fn can_fail(&self, node: &Node) -> bool {
        match &node.work {
            Work::Primitive(op) => op.can_fail(),
            Work::Fused(_) => false,
            Work::Host(work) => work.effects != Effects::None,
        }
    }

    /// For each buffer, whether a node would like to overwrite it. Nothing that reads such a buffer may be moved past that node.
    pub(crate) fn updated_buffers(&self) -> Vec<bool> {
        let mut is_updated = vec![false; self.buffers.len()];
        for base in self.nodes.iter().flat_map(Node::overwritten_inputs) {
            is_updated[base.buffer] = true;
        }
        is_updated
    }
}
