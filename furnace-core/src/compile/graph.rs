//! What a trace records: work on buffers. Views are not nodes, only the layouts through which nodes read.

use std::sync::Arc;

use smallvec::SmallVec;

use super::kernel::PreparedKernel;
use crate::backend::{Elementwise, Layout, Op, Storage};
use crate::dispatch::Origin;
use crate::primitives::effect::Effect;
use crate::{DType, Device, Scalar};

pub(crate) type BufferId = usize;

#[derive(Clone, Default)]
pub(crate) struct Graph {
    pub(crate) buffers: Vec<BufferInfo>,
    /// Each comes after those that it reads from.
    pub(crate) nodes: Vec<Node>,
    /// The run-time numbers, which are computed on the host before any node runs.
    pub(crate) symbols: Vec<Formula>,
    /// Symbols whose values the traced code looked at. The graph is right only while they keep these.
    pub(crate) guards: Vec<(usize, Scalar)>,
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
    /// The argument at this position. A spare one is state, which may be overwritten.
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
    Function(Elementwise, SmallVec<[Number; 2]>),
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
    /// A copy to the output's device.
    Transfer,
    /// Fails with this requirement unless its input, one bool, is true.
    Check(Arc<crate::Error>),
    /// Work outside the backend. It runs on the host in every replay, in the traced order, and brings its outputs' memory.
    Effect(Arc<dyn Effect>),
}

impl Number {
    /// Tells NaNs, and zeros of either sign, apart as a graph must.
    fn identity(self) -> (u8, u64) {
        match self {
            Self::Constant(Scalar::Bool(value)) => (0, value.into()),
            Self::Constant(Scalar::Int(value)) => (1, value.cast_unsigned()),
            Self::Constant(Scalar::Float(value)) => (2, value.to_bits()),
            Self::Symbol(symbol) => (3, symbol as u64),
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
}

impl Node {
    pub(crate) fn op(&self) -> Option<&Op> {
        if let Work::Primitive(op) = &self.work { Some(op) } else { None }
    }

    pub(crate) fn reads(&self) -> impl Iterator<Item = &Access> {
        self.inputs.iter().filter_map(Value::access)
    }
}

impl Graph {
    pub(crate) fn add_buffer(&mut self, info: BufferInfo) -> BufferId {
        self.buffers.push(info);
        self.buffers.len() - 1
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
        // A device with a queue reports a bad index or divisor only after the call.
        let reports_at_once = || self.buffers[node.outputs[0].buffer].device.backend().recorder().is_none();
        match &node.work {
            Work::Primitive(op) => match &**op {
                Op::Map(map) => map.can_fail() && reports_at_once(),
                Op::Gather(gather) => !gather.in_range && reports_at_once(),
                Op::Scatter(scatter) => !scatter.in_range && reports_at_once(),
                Op::Solve(_) | Op::Cholesky(_) | Op::Eigh(_) | Op::Svd(_) => true,
                _ => false,
            },
            Work::Fused(_) => false,
            Work::Transfer | Work::Check(_) | Work::Effect(_) => true,
        }
    }
}
