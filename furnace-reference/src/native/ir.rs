//! The language in which a native function is described.
//!
//! An instruction is close to one of the processor's, but works on any number of values, each of which is assigned once. Control
//! flow is loops and branches that nest.

use smallvec::SmallVec;

use super::helper::Helper;
use super::target::Target;

/// A whole function.
pub(crate) struct Code {
    pub(super) target: Target,
    pub(super) values: Vec<ValueInfo>,
    pub(super) statements: Vec<Statement>,
    /// The start of its frame holds this many words, which the caller writes.
    pub(super) arguments: usize,
    /// Its frame holds those, and then what the builder has reserved, up to here.
    pub(super) reserved_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value(pub(super) u32);

pub(super) struct ValueInfo {
    pub(super) kind: Kind,
    pub(super) source: Source,
}

#[derive(Clone, Copy)]
pub(super) enum Source {
    /// These bits in every lane.
    Constant(u64),
    Argument(usize),
    /// The statement at this position.
    Statement(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// A 64-bit integer or address.
    Word,
    /// Floats, or a mask: all ones in the lanes where it is true, and zeros in the others.
    Floats(Shape),
}

/// One float, or a whole vector of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) is_double: bool,
    pub(crate) lanes: usize,
}

pub(super) enum Statement {
    Do(Instruction),
    /// Its body follows, up to an `End`.
    Loop(Box<Loop>),
    /// What happens if no test holds follows, up to an `Else`. Then comes what happens otherwise, up to an `End`.
    Branch(Box<Branch>),
    /// It belongs to the branch at this position.
    Else(usize),
    /// It closes the loop or branch at this position.
    End(usize),
    /// Returns this code, unless the test holds. A function that reaches its end returns 0.
    Require(Test, u32),
}

pub(super) struct Instruction {
    pub(super) op: Op,
    pub(super) operands: SmallVec<[Value; 4]>,
    /// One without a result is there for its effect.
    pub(super) result: Option<Value>,
}

#[derive(Clone, Copy)]
pub(crate) enum Op {
    Binary(Binary),
    /// `a * b + c`, rounded once.
    MulAdd,
    Sqrt,
    Round(Rounding),
    ShiftLeft(u8),
    /// Shifts zeros in.
    ShiftRight(u8),
    /// Gives a mask.
    Compare(Predicate),
    /// Of `(mask, if_true, if_false)`.
    Select,
    /// Of `(a, b, if_true, if_false)`: a comparison and a selection, with the mask in a register of its own.
    SelectIf(Predicate),
    /// The nearest `f16`, as an `f32`.
    RoundToHalf,
    /// From one `f32` to an `f64`, or back.
    ChangePrecision,
    /// From the mask of one `f32` to that of an `f64`.
    WidenMask,
    /// The float nearest to a word.
    FromInteger,
    /// The `f64` with the bits of a word.
    FromBits,
    /// The word with the bits of an `f64`.
    ToBits,
    Words(WordOp),
    /// Gives -1 or 0. The words are signed.
    CompareWords(Predicate),
    /// The value of a word's low half, as a signed number.
    WrapToInt32,
    Load(Format, Address),
    Store(Format, Address),
    /// Calls a Rust function, with the address of this place in the frame. It keeps all registers, and so is slow.
    Call(Helper, i32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// The second operand, unless the first is less.
    Min,
    /// The second operand, unless the first is greater.
    Max,
    And,
    Or,
    Xor,
    /// Adds the lanes' bits as wrapping integers.
    AddBits,
    SubBits,
}

/// Wrapping arithmetic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WordOp {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy)]
pub(crate) enum Rounding {
    NearestEven,
    Down,
    Up,
    TowardZero,
}

/// All but `NotEqual` are false for NaN.
#[derive(Clone, Copy)]
pub(crate) enum Predicate {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

/// How a value lies in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Plain,
    /// As `Plain`, for a store that goes past the caches. The address is a multiple of the vector's size.
    Uncached,
    /// One float, for a load to all lanes.
    Broadcast,
    /// The lowest byte of each lane or word. The other bits are 0.
    Byte,
    /// The low 16 bits of each `f32` lane. The others are 0.
    Short,
    /// An `f16` for each `f32` lane.
    Half,
    /// A word that fits an `i32`.
    Int32,
}

/// `base + index * scale + offset`.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    /// `None` is the start of the frame.
    pub(crate) base: Option<Value>,
    pub(crate) index: Option<Value>,
    /// 1, 2, 4 or 8.
    pub(crate) scale: u8,
    pub(crate) offset: i32,
}

/// Repeats its body for as long as the test holds, which is tried first.
pub(super) struct Loop {
    pub(super) variables: Vec<Variable>,
    /// It reads only the variables' `current` values, and values from before the loop.
    pub(super) test: Test,
    pub(super) end: usize,
}

/// A value that changes from one round of a loop to the next.
pub(super) struct Variable {
    pub(super) initial: Value,
    /// What the test and the body see.
    pub(super) current: Value,
    pub(super) next: Value,
    /// What the code after the loop sees.
    pub(super) last: Value,
}

/// Its second part is laid out of the way, on the guess that it is rare.
pub(super) struct Branch {
    pub(super) tests: SmallVec<[Test; 4]>,
    pub(super) results: Vec<Merge>,
    pub(super) otherwise: usize,
    pub(super) end: usize,
}

/// A value that each part of a branch gives in its own way.
pub(super) struct Merge {
    pub(super) usual: Value,
    pub(super) rare: Value,
    pub(super) result: Value,
}

#[derive(Clone, Copy)]
pub(crate) enum Test {
    /// The mask is true in some lane.
    AnyLane(Value),
    /// The comparison is true in some lane.
    AnyFloats(Predicate, Value, Value),
    /// The words are signed.
    Words(Predicate, Value, Value),
    /// The first word is in `0..second`.
    Below(Value, Value),
}

impl Value {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

impl Shape {
    pub(crate) const SINGLE: Shape = Shape { is_double: false, lanes: 1 };
    pub(crate) const DOUBLE: Shape = Shape { is_double: true, lanes: 1 };

    pub(crate) fn lane_bytes(self) -> usize {
        if self.is_double { 8 } else { 4 }
    }

    pub(crate) fn bytes(self) -> usize {
        self.lanes * self.lane_bytes()
    }

    /// The bits of a lane with this value.
    pub(crate) fn bits_of(self, value: f64) -> u64 {
        if self.is_double { value.to_bits() } else { (value as f32).to_bits().into() }
    }
}

impl Kind {
    pub(super) fn bytes(self) -> usize {
        match self {
            Kind::Word => 8,
            Kind::Floats(shape) => shape.bytes(),
        }
    }
}

impl Address {
    /// # Panics
    /// If the offset does not fit an `i32`.
    pub(crate) fn at(base: Value, offset: usize) -> Address {
        Address { base: Some(base), ..Address::in_frame(offset) }
    }

    pub(crate) fn in_frame(offset: usize) -> Address {
        Address { base: None, index: None, scale: 1, offset: i32::try_from(offset).expect("an offset is small") }
    }

    pub(crate) fn indexed(self, index: Value, scale: usize) -> Address {
        assert!(matches!(scale, 1 | 2 | 4 | 8));
        Address { index: Some(index), scale: scale as u8, ..self }
    }
}

impl Instruction {
    pub(super) fn reads(&self) -> impl Iterator<Item = Value> {
        let address = match self.op {
            Op::Load(_, address) | Op::Store(_, address) => [address.base, address.index],
            _ => [None; 2],
        };
        self.operands.iter().copied().chain(address.into_iter().flatten())
    }
}

impl Test {
    pub(super) fn reads(self) -> [Value; 2] {
        match self {
            Test::AnyLane(mask) => [mask; 2],
            Test::AnyFloats(_, a, b) | Test::Words(_, a, b) | Test::Below(a, b) => [a, b],
        }
    }
}

impl Code {
    pub(super) fn kind(&self, value: Value) -> Kind {
        self.values[value.index()].kind
    }

    pub(super) fn shape(&self, value: Value) -> Shape {
        match self.kind(value) {
            Kind::Floats(shape) => shape,
            Kind::Word => unreachable!("an instruction on floats was given a word"),
        }
    }

    /// Whether the value exists before the statement at this position.
    pub(super) fn is_older(&self, value: Value, position: usize) -> bool {
        match self.values[value.index()].source {
            Source::Constant(_) | Source::Argument(_) => true,
            Source::Statement(maker) => maker < position,
        }
    }
}
