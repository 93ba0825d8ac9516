//! Fused kernels: what the compiler asks a backend to run in one pass.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Call, Elementwise, Input, Op, Output, ReduceKind};
use crate::{DType, Result};

/// The longest row that a fused reduction takes.
pub const MAX_ROW: usize = 1024;

/// Elementwise work on `len` positions, which run through each stored result in memory order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The number of positions.
    pub len: usize,
    /// A matrix product or convolution that comes first. Its operands are two more inputs, after those of the loads.
    pub producer: Option<Producer>,
    /// One for each input.
    pub loads: Vec<Load>,
    /// Each uses only loads and earlier instructions.
    pub instructions: Vec<Instruction>,
    /// One for each output.
    pub stores: Vec<Store>,
    /// The positions form rows of this length, for the stores that reduce. It is at most [`MAX_ROW`].
    pub row: usize,
}

/// Work whose result a kernel goes on with, part by part, while that is in the cache.
#[derive(Clone, Debug, PartialEq)]
pub struct Producer {
    /// A matrix product, or a convolution that gives features or an image.
    pub op: Arc<Op>,
    /// The output that it writes first, which one load then reads in place.
    pub output: usize,
}

/// Products and convolutions have no float parameters.
impl Eq for Producer {}

impl std::hash::Hash for Producer {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.op.name().hash(state);
    }
}

/// How the positions map to an input's elements, counted from its offset.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Load {
    /// The input's dtype, or that to convert a number to.
    pub dtype: DType,
    /// Lengths and strides, outermost first. The lengths multiply to the kernel's.
    pub axes: SmallVec<[(usize, usize); 2]>,
}

/// A value at each position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Register {
    /// That of a load.
    Load(usize),
    /// That of an instruction.
    Result(usize),
}

/// An elementwise function, which never works on 16-bit floats and cannot fail, or a cast.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// `None` is a cast.
    pub function: Option<Elementwise>,
    /// The dtype that it works on.
    pub dtype: DType,
    /// The dtype that it gives.
    pub result: DType,
    /// Its operands.
    pub operands: SmallVec<[Register; 3]>,
}

/// What an output gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    /// The instruction whose results are stored. At most one store without a reduction has it.
    pub instruction: usize,
    /// How they are reduced first, if they are. They are `f32` or `f64` then.
    pub reduce: Option<(ReduceKind, Across)>,
}

/// Which positions a store combines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Across {
    /// All, into one element.
    All,
    /// Those of each row.
    Row,
    /// Those of each column.
    Column,
}

/// The part of a backend that serves `compile`.
pub trait Fuser: Send + Sync {
    /// Makes a kernel ready to run.
    fn prepare(&self, kernel: &Kernel) -> Result<Box<dyn Runnable>>;

    /// Runs small calls that do not depend on each other, and that it supports, in one pass.
    fn run_together(&self, calls: &mut [Call<'_>]) -> Result<()>;

    /// The most operations that one kernel may do.
    fn largest_group(&self) -> usize {
        usize::MAX
    }

    /// Whether a product or convolution that gives this dtype may be a kernel's [`Producer`].
    fn takes_producer(&self, _op: &Op, dtype: DType) -> bool {
        matches!(dtype, DType::F32 | DType::F64)
    }
}

/// A prepared kernel.
pub trait Runnable: Send + Sync {
    /// Runs it on operands that fit its loads and stores. An input may be an output, which is then read in place, and is
    /// written only by an instruction that comes no earlier than its last reader.
    fn run(&self, operands: Operands<'_>) -> Result<()>;
}

/// The inputs and outputs of one run of a kernel. Only the compiler makes these, so they fit it.
pub struct Operands<'a> {
    pub(crate) inputs: &'a [Input<'a>],
    pub(crate) outputs: SmallVec<[Output<'a>; 4]>,
}

impl<'a> Operands<'a> {
    /// The inputs, and the outputs.
    pub fn into_parts(self) -> (&'a [Input<'a>], SmallVec<[Output<'a>; 4]>) {
        (self.inputs, self.outputs)
    }
}
