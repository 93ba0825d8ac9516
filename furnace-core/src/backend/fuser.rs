//! Fused kernels: what the compiler asks a backend to run in one pass.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::routine::{Routine, RunnableRoutine};
use super::{Call, Conv, Elementwise, Input, Layout, Op, Output, ReduceKind};
use crate::layout::merge_axes;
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

impl Producer {
    /// That of a matrix product in full precision. A backend's own tests have no other way to make one.
    pub fn of_matmul(output: usize) -> Producer {
        Producer { op: Arc::new(super::Matmul { tf32: false }.into()), output }
    }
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
    pub axes: SmallVec<[(usize, usize); 4]>,
    /// For a contiguous load that is rolled. Only a backend that [takes them](Fuser::takes_rotations) gets one.
    pub rotation: Option<Rotation>,
}

/// Within each run of `period` positions, position `i` has element `(i + shift) % period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rotation {
    /// It divides the kernel's length.
    pub period: usize,
    /// It is less than the period.
    pub shift: usize,
}

impl Load {
    /// That of a tensor which is broadcast over the memory order of `written`.
    pub fn of(dtype: DType, read: &Layout, written: &Layout) -> Load {
        let added = written.shape().len() - read.shape().len();
        let axis = |dim: usize| {
            let own = dim.checked_sub(added).filter(|&own| read.shape()[own] > 1);
            (written.shape()[dim], [own.map_or(0, |own| read.strides()[own])])
        };
        let merged = match written.is_contiguous() {
            true => merge_axes((0..written.shape().len()).map(axis)),
            false => merge_axes(written.memory_order().into_iter().map(axis)),
        };
        Load { dtype, axes: merged.iter().map(|&(len, [stride])| (len, stride)).collect(), rotation: None }
    }

    /// That of `len` elements in order.
    pub fn contiguous(dtype: DType, len: usize) -> Load {
        Load { dtype, axes: smallvec![(len, 1)], rotation: None }
    }

    /// That of one element for `len` positions.
    pub fn repeated(dtype: DType, len: usize) -> Load {
        Load { dtype, axes: smallvec![(len, 0)], rotation: None }
    }

    /// How many elements lie between its first and its last, both included.
    pub fn extent(&self) -> usize {
        1 + self.axes.iter().map(|(len, stride)| (len - 1) * stride).sum::<usize>()
    }
}

/// A value at each position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Register {
    /// That of a load.
    Load(usize),
    /// That of an instruction.
    Result(usize),
}

impl Register {
    /// The instruction that gives it, unless it is loaded.
    pub fn as_result(self) -> Option<usize> {
        if let Register::Result(result) = self { Some(result) } else { None }
    }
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

impl Instruction {
    /// That of its function, or for a cast that of the dtype that it gives.
    pub fn name(&self) -> &'static str {
        self.function.map_or(self.result.name(), Elementwise::name)
    }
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

    /// The size from which a parameter's update is better run by itself. On the CPU, it can then use all cores.
    fn joins_updates_below(&self) -> usize {
        16_384
    }

    /// Whether a product or convolution that gives this dtype may be a kernel's [`Producer`].
    fn takes_producer(&self, _op: &Op, dtype: DType) -> bool {
        matches!(dtype, DType::F32 | DType::F64)
    }

    /// Whether a kernel's loads may have a [`Rotation`].
    fn takes_rotations(&self) -> bool {
        false
    }

    /// The width of the panels into which it packs the right operand of a product of `[m, k]` and `[k, n]`, if it does.
    ///
    /// It then also takes that operand as contiguous panels, `[n / width, k, width]`, for a left one with two dimensions.
    fn panel_width(&self, _dtype: DType, _sizes: [usize; 3]) -> Option<usize> {
        None
    }

    /// The dense strides into which it copies the kernel of a convolution whose operands have these shapes, if it does.
    fn kernel_strides(&self, _dtype: DType, _conv: &Conv, _first: &[usize], _kernel: &[usize]) -> Option<Vec<usize>> {
        None
    }

    /// How many threads [`for_each`](Self::for_each) has, if it runs kernels on threads of the host.
    fn threads(&self) -> Option<usize> {
        None
    }

    /// Does numbered tasks side by side. The kernels that each runs stay on its thread.
    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..tasks).for_each(task);
    }

    /// Whether it runs routines. Its buffers are then in host memory.
    fn takes_routines(&self) -> bool {
        false
    }

    /// Makes a routine ready to run, unless its kernels would be faster. Profilers show it under this name.
    fn prepare_routine(&self, _routine: Routine, _name: &str) -> Option<Box<dyn RunnableRoutine>> {
        None
    }
}

/// A prepared kernel.
pub trait Runnable: Send + Sync {
    /// Runs it on operands that fit its loads and stores. An input may be an output, which is then read in place, and is
    /// written only by an instruction that comes no earlier than its last reader.
    fn run(&self, operands: Operands<'_>) -> Result<()>;

    /// The name under which profilers show the machine code that was made for it from this kernel, if any was.
    fn code_name(&self, _kernel: &Kernel) -> Option<String> {
        None
    }

    /// That code as text.
    fn listing(&self, _kernel: &Kernel) -> String {
        String::new()
    }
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
