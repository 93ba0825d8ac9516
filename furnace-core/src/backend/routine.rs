//! Routines: whole loops over tiny tensors, written out element by element.
//!
//! Starting a kernel takes as long as a few hundred additions, so a step on a 3-vector would spend all its time on that. A routine
//! has no tensors and no kernels, only numbers in variables and in arrays, and a backend runs it with one call.

use smallvec::SmallVec;

use super::Elementwise;
use crate::{DType, Result, Scalar};

pub struct Routine {
    /// The dtype of each variable. It is one for which [`is_routine_dtype`] holds.
    pub variables: Vec<DType>,
    /// The dtype of each array.
    pub arrays: Vec<DType>,
    pub body: Vec<Statement>,
    /// How many kernels it takes the place of, counting those of each loop once.
    pub kernels: usize,
}

/// A number that is assigned once, by one statement. Later statements of its block can read it, and so can blocks inside those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variable(pub u32);

pub enum Statement {
    /// The bits are those of [`to_bits`].
    Constant {
        bits: u64,
        result: Variable,
    },
    /// A function of each lane's operands. The second operand of `Pow` counts as a number, not as a tensor.
    Map {
        function: Elementwise,
        dtype: DType,
        lanes: Vec<Lane>,
    },
    /// `a * b + c`, rounded once.
    MulAdd(Lane),
    Cast {
        operand: Variable,
        result: Variable,
    },
    /// A copy of an `i64` that may serve as a position. The routine ends early unless it is below the count, and not negative.
    Position {
        index: Variable,
        count: Count,
        result: Variable,
    },
    Load {
        element: Element,
        result: Variable,
    },
    Store {
        element: Element,
        value: Variable,
    },
    /// The routine fails unless this bool is true.
    Require(Variable),
    /// Has the caller do the task with this number, which may fail.
    Host {
        task: usize,
        operands: Vec<Variable>,
        results: Vec<Variable>,
    },
    Loop {
        rounds: Rounds,
        carries: Vec<Carry>,
        body: Vec<Statement>,
    },
    Branch {
        condition: Variable,
        if_true: Block,
        if_false: Block,
        results: Vec<Variable>,
    },
}

#[derive(Clone, Copy)]
pub struct Lane {
    /// Those past the function's arity repeat the last one.
    pub operands: [Variable; 3],
    pub result: Variable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Count {
    Fixed(usize),
    /// The `steps` of the call.
    Steps,
    /// The `room` of the call.
    Room,
}

/// The element of an array at `offset + Σ position * stride`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    pub array: usize,
    pub offset: usize,
    pub moves: SmallVec<[Move; 1]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Move {
    /// It comes from a [`Statement::Position`] or from [`Rounds::Counted`], so it is known to be below a count.
    pub position: Variable,
    pub stride: usize,
}

#[derive(Clone, Copy)]
pub enum Rounds {
    /// One for each `position` below the count, upward or downward.
    Counted { position: Variable, count: Count, reverse: bool },
    /// For as long as the first carry is true.
    While,
}

/// A number that changes from one round of a loop to the next.
#[derive(Clone, Copy)]
pub struct Carry {
    pub initial: Variable,
    /// What the body reads.
    pub current: Variable,
    pub next: Variable,
    /// What the statements after the loop read.
    pub last: Variable,
}

/// One side of a branch.
pub struct Block {
    pub statements: Vec<Statement>,
    pub results: Vec<Variable>,
}

/// Does a [`Statement::Host`] with these operands, writes its results, and says whether that has worked.
pub type HostTasks<'a> = &'a mut dyn FnMut(usize, &[u64], &mut [u64]) -> bool;

/// One run of a routine. Only the compiler makes these.
#[non_exhaustive]
pub struct RoutineCall<'a> {
    pub arrays: Vec<Array<'a>>,
    pub steps: usize,
    /// How many steps of a `while_loop` its arrays can keep for the backward pass.
    pub room: usize,
    pub host: HostTasks<'a>,
}

pub enum Array<'a> {
    Read(&'a [u8]),
    Written(&'a mut [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    /// A position, a requirement, a division or a task has failed.
    Failed,
    /// A position has reached [`Count::Room`].
    OutOfRoom,
}

/// A prepared routine.
pub trait RunnableRoutine: Send + Sync {
    fn run(&self, call: RoutineCall<'_>) -> Result<Ending>;

    /// Whether machine code was made for it.
    fn is_native(&self) -> bool;

    /// That code as text.
    fn listing(&self) -> String;
}

impl Variable {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub fn is_routine_dtype(dtype: DType) -> bool {
    matches!(dtype, DType::Bool | DType::I32 | DType::I64 | DType::F32 | DType::F64)
}

/// A number, cast to a dtype, as a variable holds it. An `i32` is sign-extended, and an `f32` has zeros above it.
#[inline]
pub fn to_bits(number: Scalar, dtype: DType) -> u64 {
    match dtype {
        DType::Bool => number.to::<bool>().into(),
        DType::I32 => i64::from(number.to::<i32>()).cast_unsigned(),
        DType::F32 => number.to::<f32>().to_bits().into(),
        DType::F64 => number.to::<f64>().to_bits(),
        DType::I64 => number.to::<i64>().cast_unsigned(),
        _ => unreachable!("no variable has this dtype"),
    }
}

#[inline]
pub fn from_bits(bits: u64, dtype: DType) -> Scalar {
    match dtype {
        DType::Bool => Scalar::Bool(bits != 0),
        DType::F32 => Scalar::Float(f32::from_bits(bits as u32).into()),
        DType::F64 => Scalar::Float(f64::from_bits(bits)),
        DType::I32 | DType::I64 => Scalar::Int(bits.cast_signed()),
        _ => unreachable!("no variable has this dtype"),
    }
}

/// The bits of the element at a position in an array.
#[inline]
pub fn read_bits(bytes: &[u8], dtype: DType, position: usize) -> u64 {
    match dtype {
        DType::Bool => bytes[position].into(),
        DType::I32 => i64::from(i32::from_ne_bytes(bytes.as_chunks().0[position])).cast_unsigned(),
        DType::F32 => u32::from_ne_bytes(bytes.as_chunks().0[position]).into(),
        DType::I64 | DType::F64 => u64::from_ne_bytes(bytes.as_chunks().0[position]),
        _ => unreachable!("no variable has this dtype"),
    }
}

#[inline]
pub fn write_bits(bytes: &mut [u8], dtype: DType, position: usize, bits: u64) {
    match dtype.size() {
        1 => bytes[position] = bits as u8,
        4 => bytes.as_chunks_mut().0[position] = (bits as u32).to_ne_bytes(),
        _ => bytes.as_chunks_mut().0[position] = bits.to_ne_bytes(),
    }
}
