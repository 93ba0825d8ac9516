//! The native code of a stage: a loop that loads a few vectors, takes them through all its instructions, and stores the results.
//!
//! The function takes a number of rows, their length, and one word for each operand.

use std::collections::HashMap;
use std::ops::Range;

use furnace_core::DType;
use furnace_core::backend::ReduceKind;
use furnace_core::internal::backends::{Instruction, Kernel, Register};

use super::vectors;
use crate::native::{self, Address, Builder, Bundle, Code, Format, Kind, Shape, Target, Value};

/// The words before the operands.
pub(super) const FIRST_OPERAND: usize = 2;
/// A reduction adds up this many vectors side by side, as the loops of `Folder` do. That gives the same bits.
pub(super) const TOTALS: usize = 4;

pub(super) struct Pass {
    pub(super) instructions: Range<usize>,
    pub(super) shape: Shape,
    /// How many vectors go through the instructions side by side.
    pub(super) chains: usize,
    /// The length of the rows that it goes by. Without one, it takes a single row of any length.
    pub(super) row: Option<usize>,
    pub(super) operands: Vec<Operand>,
}

#[derive(Clone, Copy)]
pub(super) struct Operand {
    /// The value that is read or written.
    pub(super) register: Register,
    pub(super) dtype: DType,
    /// Where the machine has it.
    pub(super) place: usize,
    pub(super) role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// An element for each position.
    Read,
    /// One element, which is passed itself instead of its address.
    Repeated,
    /// Rows that begin so many elements apart.
    Rows {
        stride: usize,
    },
    /// One element for each row, so many elements apart.
    PerRow {
        stride: usize,
    },
    Write,
    /// Lines that are not read in before they are overwritten, and do not push others out of the caches.
    WriteUncached,
    /// Each row is reduced to one vector, and those are written.
    Reduce(ReduceKind),
}

/// One round of the innermost loop.
pub(super) struct Round<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) pass: &'a Pass,
    /// The values so far.
    pub(super) values: HashMap<Register, Bundle>,
    /// For each vector of the round, the address of an operand's part. It gets the operand's position, and that of the vector.
    pub(super) address: &'a dyn Fn(usize, usize) -> Address,
    pub(super) vectors: Range<usize>,
}

/// The first few of their functions.
pub(super) fn name_of(instructions: &[Instruction]) -> String {
    const SHOWN: usize = 4;
    let names: Vec<_> = instructions.iter().take(SHOWN).map(|instruction| instruction.name()).collect();
    names.join("+") + if instructions.len() > SHOWN { "+…" } else { "" }
}

impl Operand {
    /// The bytes from one row to the next.
    pub(super) fn row_bytes(&self, row: usize, shape: Shape) -> usize {
        match self.role {
            Role::Read | Role::Write | Role::WriteUncached => row * self.dtype.size(),
            Role::Rows { stride } | Role::PerRow { stride } => stride * self.dtype.size(),
            Role::Repeated => 0,
            Role::Reduce(_) => shape.bytes(),
        }
    }
}

impl Pass {
    fn reductions(&self) -> impl Iterator<Item = (usize, ReduceKind)> + Clone {
        let reduction = |(position, operand): (usize, &Operand)| match operand.role {
            Role::Reduce(reduction) => Some((position, reduction)),
            _ => None,
        };
        self.operands.iter().enumerate().filter_map(reduction)
    }

    /// The function's rows must be a multiple of this long.
    pub(super) fn granule(&self) -> usize {
        self.shape.lanes * if self.reductions().next().is_some() { TOTALS } else { self.chains }
    }

    pub(super) fn name(&self, kernel: &Kernel) -> String {
        name_of(&kernel.instructions[self.instructions.clone()])
    }

    pub(super) fn code(&self, kernel: &Kernel, target: Target) -> Code {
        let mut builder = Builder::new(target, FIRST_OPERAND + self.operands.len());
        let (rows, len) = (builder.argument(0), builder.argument(1));
        let repeated = self.repeated_values(&mut builder, FIRST_OPERAND);
        let starts: Vec<Value> =
            (0..self.operands.len()).map(|position| builder.argument(FIRST_OPERAND + position)).collect();
        match self.row {
            None => self.emit_row(&mut builder, kernel, len, &starts, repeated),
            Some(row) => drop(builder.count(rows, 1, &starts, |builder, _, starts| {
                self.emit_row(builder, kernel, len, starts, repeated);
                let next =
                    |(&start, operand): (&Value, &Operand)| builder.advance(start, operand.row_bytes(row, self.shape));
                starts.iter().zip(&self.operands).map(next).collect()
            })),
        }
        builder.finish()
    }

    /// The operands that are passed as numbers, in the arguments from `first` on.
    pub(super) fn repeated_values(&self, builder: &mut Builder, first: usize) -> HashMap<Register, Value> {
        let repeated = self.operands.iter().enumerate().filter(|(_, operand)| operand.role == Role::Repeated);
        repeated
            .map(|(position, operand)| (operand.register, builder.broadcast_argument(first + position, self.shape)))
            .collect()
    }

    fn emit_row(
        &self,
        builder: &mut Builder,
        kernel: &Kernel,
        len: Value,
        starts: &[Value],
        mut uniform: HashMap<Register, Value>,
    ) {
        let kind = Kind::Floats(self.shape);
        for (operand, &start) in self.operands.iter().zip(starts) {
            if let Role::PerRow { .. } = operand.role {
                uniform.insert(operand.register, builder.load(kind, Format::Broadcast, Address::at(start, 0)));
            }
        }
        let identity = |(_, reduction)| builder.constant(kind, self.shape.bits_of(vectors::combination(reduction).1));
        let identities: Vec<Value> = self.reductions().map(identity).flat_map(|identity| [identity; TOTALS]).collect();

        let totals = builder.count(len, self.granule(), &identities, |builder, index, totals| {
            let mut totals = totals.to_vec();
            let address = |operand: usize, vector: usize| {
                let size = self.operands[operand].dtype.size();
                Address::at(starts[operand], vector * self.shape.lanes * size).indexed(index, size)
            };
            for first in (0..self.granule() / self.shape.lanes).step_by(self.chains) {
                let values =
                    uniform.iter().map(|(&register, &value)| (register, Bundle::from_elem(value, self.chains)));
                let vectors = first..first + self.chains;
                let mut round = Round { kernel, pass: self, values: values.collect(), address: &address, vectors };
                round.emit(builder);
                for ((operand, reduction), totals) in self.reductions().zip(totals.chunks_mut(TOTALS)) {
                    let (own, terms) =
                        (&mut totals[round.vectors.clone()], &round.values[&self.operands[operand].register]);
                    let combined = native::apply(builder, vectors::combination(reduction).0, &[own, terms], false);
                    own.copy_from_slice(&combined);
                }
            }
            totals
        });

        for ((operand, reduction), totals) in self.reductions().zip(totals.chunks(TOTALS)) {
            let mut combine =
                |a: &[Value], b: &[Value]| native::apply(builder, vectors::combination(reduction).0, &[a, b], false);
            let pairs = combine(&[totals[0], totals[2]], &[totals[1], totals[3]]);
            let total = combine(&pairs[..1], &pairs[1..])[0];
            builder.store(total, Format::Plain, Address::at(starts[operand], 0));
        }
    }
}

impl Round<'_> {
    /// Each operand is loaded when it is first needed, and each result is stored at once. That keeps few values alive.
    pub(super) fn emit(&mut self, builder: &mut Builder) {
        let (kernel, pass) = (self.kernel, self.pass);
        let mut operands_of = HashMap::<Register, Vec<usize>>::new();
        for (position, operand) in pass.operands.iter().enumerate() {
            operands_of.entry(operand.register).or_default().push(position);
        }
        for position in pass.instructions.clone() {
            let instruction = &kernel.instructions[position];
            for register in &instruction.operands {
                if !self.values.contains_key(register) {
                    let loaded = self.load(builder, operands_of[register][0]);
                    self.values.insert(*register, loaded);
                }
            }
            let is_repeated =
                |register| operands_of.get(register).is_some_and(|own| pass.operands[own[0]].role == Role::Repeated);
            let is_uniform = instruction.operands.get(1).is_some_and(is_repeated);
            let operands: Vec<&[Value]> =
                instruction.operands.iter().map(|register| &self.values[register][..]).collect();
            let result = vectors::compute(builder, instruction, &operands, is_uniform);
            for &operand in operands_of.get(&Register::Result(position)).into_iter().flatten() {
                self.store(builder, operand, &result);
            }
            self.values.insert(Register::Result(position), result);
        }
    }

    fn load(&self, builder: &mut Builder, operand: usize) -> Bundle {
        let dtype = self.pass.operands[operand].dtype;
        self.vectors
            .clone()
            .map(|vector| vectors::load(builder, self.pass.shape, dtype, (self.address)(operand, vector)))
            .collect()
    }

    fn store(&self, builder: &mut Builder, operand: usize, values: &[Value]) {
        let Operand { dtype, role, .. } = self.pass.operands[operand];
        for (vector, &value) in self.vectors.clone().zip(values) {
            match role {
                Role::Write => vectors::store(builder, value, dtype, (self.address)(operand, vector)),
                Role::WriteUncached => builder.store(value, Format::Uncached, (self.address)(operand, vector)),
                _ => {}
            }
        }
    }
}
