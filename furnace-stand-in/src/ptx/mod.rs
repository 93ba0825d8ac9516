//! Turns PTX text into a module that the machine can run. Whatever is not understood is refused here.
//!
//! Recursion is refused too, so each register and each local variable gets one fixed place. The device
//! functions take the first places, and every kernel lays its own out after them.

mod builder;
mod convert;
pub(crate) mod cubin;
mod decode;
mod float;
mod integer;
mod lexer;
mod matrix;
mod mnemonic;
mod parser;

use std::ops::Range;

use crate::address::Space;
use crate::number::Type;
pub(crate) use builder::{STAGED_ADDRESS, STAGED_WORDS};
pub(crate) use matrix::{AsyncCopy, Matrix};
pub(crate) use parser::parse;

pub(crate) const WARP_SIZE: usize = 32;

/// One register, across the threads of a warp. A predicate is the lowest bit.
pub(crate) type Lanes = [u64; WARP_SIZE];

/// The lanes whose bits are set in `mask`.
#[inline]
pub(crate) fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % WARP_SIZE);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

#[derive(Default)]
pub(crate) struct Module {
    source: String,
    /// The highest architecture that the code needs, such as 80.
    pub target: u32,
    /// The registers that `ptxas` gave a thread, or 0 if the module came as PTX.
    pub hardware_registers: u32,
    pub code: Vec<Instruction>,
    pub kernels: Vec<Kernel>,
    /// Where each device function starts in `code`.
    pub functions: Vec<usize>,
    pub constants: Vec<Lanes>,
    pub tables: Vec<Vec<u8>>,
    /// The size of each shared variable. The first stands for dynamic shared memory.
    pub shared: Vec<usize>,
    pub locals: Vec<Local>,
}

impl Module {
    /// The text of an instruction.
    pub fn quote(&self, instruction: usize) -> String {
        lexer::quote(&self.source[self.code[instruction].position..])
    }
}

#[derive(Default)]
pub(crate) struct Kernel {
    pub name: String,
    pub start: usize,
    /// Where each parameter lies in the packed arguments.
    pub parameters: Vec<Range<usize>>,
    pub registers: usize,
    /// The bytes of local memory that a thread needs.
    pub frame: usize,
    pub static_shared: usize,
    pub most_threads: Option<u64>,
}

impl Kernel {
    pub fn argument_bytes(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.end)
    }
}

/// A variable in a thread's frame.
#[derive(Clone, Copy)]
pub(crate) struct Local {
    pub offset: usize,
    pub size: usize,
    /// Compilers pass undefined values to functions on purpose, so reading those is no fault.
    pub is_parameter: bool,
}

pub(crate) type Register = u32;

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Register(Register),
    Constant(u32),
}

pub(crate) struct Instruction {
    /// Only lanes in which the predicate has this value take part.
    pub guard: Option<(Register, bool)>,
    pub operation: Operation,
    position: usize,
}

/// Fills the lanes of a mask with a function of up to four operands.
pub(crate) type Formula = Box<dyn Fn(&mut Lanes, [&Lanes; 4], u32) + Send + Sync>;

fn formula(of: impl Fn([u64; 4]) -> u64 + Copy + Send + Sync + 'static) -> Formula {
    Box::new(move |out, [a, b, c, d], mask| {
        // A copy on the stack lets the compiler lift what the closure captured out of the loops.
        let of = of;
        if mask == u32::MAX {
            (0..WARP_SIZE).for_each(|lane| out[lane] = of([a[lane], b[lane], c[lane], d[lane]]));
        } else {
            lanes(mask).for_each(|lane| out[lane] = of([a[lane], b[lane], c[lane], d[lane]]));
        }
    })
}

pub(crate) enum Operation {
    Compute {
        to: Register,
        from: [Source; 4],
        formula: Formula,
    },
    Special {
        to: Register,
        which: Special,
    },
    Load {
        to: Vec<Register>,
        place: Place,
    },
    Store {
        from: Vec<Source>,
        place: Place,
    },
    /// `update` takes the old value and the two operands.
    Atomic {
        to: Register,
        from: [Source; 2],
        place: Place,
        update: Formula,
    },
    AsyncCopy(AsyncCopy),
    /// Moves arguments or results between a caller and a device function.
    Pass {
        to: Local,
        from: Local,
    },
    Branch {
        target: usize,
    },
    Switch {
        index: Source,
        targets: Vec<usize>,
    },
    Call {
        function: usize,
        link: Register,
    },
    Return {
        link: Register,
    },
    Exit,
    Trap,
    /// A barrier for the whole block, which may also tally a predicate.
    Barrier {
        tally: Option<(Register, Source, Tally)>,
    },
    /// An operation that waits for the lanes in `members`.
    Collective {
        members: Source,
        kind: Collective,
    },
}

/// The memory operand of an instruction.
pub(crate) struct Place {
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub base: Source,
    pub offset: u64,
    pub element: Type,
}

#[derive(Clone, Copy)]
pub(crate) enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    ActiveMask,
}

#[derive(Clone, Copy)]
pub(crate) enum Tally {
    Count,
    All,
    Any,
    Ballot,
}

pub(crate) enum Collective {
    Synchronize,
    Matrix(Matrix),
    Vote { to: Register, from: Source, tally: Tally },
    Shuffle { to: Register, in_range: Register, from: [Source; 3], mode: Shuffle },
}

#[derive(Clone, Copy)]
pub(crate) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}
