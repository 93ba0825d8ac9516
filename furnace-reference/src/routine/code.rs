//! A routine's statements in the language of `native`.
//!
//! An integer is a word, a float is a single lane, and a bool is the mask of an `f64`. The function takes the address of a context
//! for its callouts, the steps, the room, and the address of each array.

use std::collections::HashMap;
use std::mem::offset_of;

use furnace_core::DType;
use furnace_core::backend::Elementwise as E;
use furnace_core::internal::routine::*;

use super::arithmetic;
use crate::native::{Address, Builder, Code, Format, Helper, Kind, Op, Predicate, Shape, Target, Test, Value, WordOp};

/// What the function returns if it ends early.
pub(super) const FAILED: u32 = 1;
const OUT_OF_ROOM: u32 = 2;

/// Work that the code leaves to Rust.
#[derive(Clone, Copy)]
pub(super) enum Callout {
    Map { function: E, dtype: DType, result: DType },
    Cast { from: DType, to: DType },
    Host(usize),
}

/// What begins the words that pass to a callout and back.
#[repr(C)]
pub(super) struct CalloutHeader {
    pub(super) context: usize,
    pub(super) callout: usize,
    pub(super) operands: usize,
    pub(super) results: usize,
    pub(super) has_worked: usize,
}

struct Translation<'a> {
    routine: &'a Routine,
    builder: Builder,
    values: Vec<Option<Value>>,
    /// The context, the steps, the room, and the arrays.
    arguments: Vec<Value>,
    /// The sums of positions times strides that the open blocks have computed.
    indices: Vec<HashMap<Vec<Move>, Value>>,
    helper: Helper,
    callouts: Vec<Callout>,
}

/// `None` if an offset into an array is too large for an instruction.
pub(super) fn describe(routine: &Routine, target: Target, helper: Helper) -> Option<(Code, Vec<Callout>)> {
    let count = 3 + routine.arrays.len();
    let mut builder = Builder::new(target, count);
    let arguments = (0..count).map(|position| builder.argument(position)).collect();
    let values = vec![None; routine.variables.len()];
    let mut translation =
        Translation { routine, builder, values, arguments, indices: Vec::new(), helper, callouts: Vec::new() };
    translation.block(&routine.body)?;
    Some((translation.builder.finish(), translation.callouts))
}

pub(super) fn kind_of(dtype: DType) -> Kind {
    match dtype {
        DType::Bool | DType::F64 => Kind::Floats(Shape::DOUBLE),
        DType::F32 => Kind::Floats(Shape::SINGLE),
        _ => Kind::Word,
    }
}

impl Translation<'_> {
    fn get(&self, variable: Variable) -> Value {
        self.values[variable.index()].expect("a variable is assigned before it is read")
    }

    fn get_all(&self, variables: impl IntoIterator<Item = Variable>) -> Vec<Value> {
        variables.into_iter().map(|variable| self.get(variable)).collect()
    }

    fn set(&mut self, variable: Variable, value: Value) {
        self.values[variable.index()] = Some(value);
    }

    fn set_all(&mut self, variables: impl IntoIterator<Item = Variable>, values: &[Value]) {
        for (variable, &value) in variables.into_iter().zip(values) {
            self.set(variable, value);
        }
    }

    fn dtype(&self, variable: Variable) -> DType {
        self.routine.variables[variable.index()]
    }

    fn count(&mut self, count: Count) -> Value {
        match count {
            Count::Fixed(count) => self.builder.word(count),
            Count::Steps => self.arguments[1],
            Count::Room => self.arguments[2],
        }
    }

    fn block(&mut self, statements: &[Statement]) -> Option<()> {
        self.indices.push(HashMap::new());
        statements.iter().try_for_each(|statement| self.statement(statement))?;
        self.indices.pop().map(drop)
    }

    fn statement(&mut self, statement: &Statement) -> Option<()> {
        match *statement {
            Statement::Constant { bits, result } => {
                let dtype = self.dtype(result);
                let value = self
                    .builder
                    .constant(kind_of(dtype), if dtype == DType::Bool { bits.wrapping_neg() } else { bits });
                self.set(result, value);
            }
            Statement::Map { function, dtype, ref lanes } => self.map(function, dtype, lanes),
            Statement::MulAdd(Lane { operands, result }) => {
                let value = self.builder.apply(Op::MulAdd, &operands.map(|operand| self.get(operand)));
                self.set(result, value);
            }
            Statement::Cast { operand, result } => {
                let (value, from, to) = (self.get(operand), self.dtype(operand), self.dtype(result));
                match arithmetic::cast(&mut self.builder, value, from, to) {
                    Some(value) => self.set(result, value),
                    None => self.call_out(Callout::Cast { from, to }, &[operand], &[result]),
                }
            }
            Statement::Position { index, count, result } => {
                let test = Test::Below(self.get(index), self.count(count));
                self.builder.require(test, if count == Count::Room { OUT_OF_ROOM } else { FAILED });
                self.set(result, self.get(index));
            }
            Statement::Load { ref element, result } => {
                let (address, dtype) = (self.address(element)?, self.dtype(result));
                let value = arithmetic::load(&mut self.builder, dtype, address);
                self.set(result, value);
            }
            Statement::Store { ref element, value } => {
                let (address, dtype, value) = (self.address(element)?, self.dtype(value), self.get(value));
                arithmetic::store(&mut self.builder, value, dtype, address);
            }
            Statement::Require(condition) => self.builder.require(self.builder.any_lane(self.get(condition)), FAILED),
            Statement::Host { task, ref operands, ref results } => {
                self.call_out(Callout::Host(task), operands, results)
            }
            Statement::Loop { rounds, ref carries, ref body } => self.repeat(rounds, carries, body)?,
            Statement::Branch { condition, ref if_true, ref if_false, ref results } => {
                let open = self.builder.unless_any([self.builder.any_lane(self.get(condition))]);
                self.block(&if_false.statements)?;
                self.builder.otherwise(&open);
                self.block(&if_true.statements)?;
                let [usual, rare] = [if_false, if_true].map(|side| self.get_all(side.results.iter().copied()));
                let merged = self.builder.merge(open, &usual, &rare);
                self.set_all(results.iter().copied(), &merged);
            }
        }
        Some(())
    }

    fn map(&mut self, function: E, dtype: DType, lanes: &[Lane]) {
        let operands: Vec<[Value; 3]> =
            lanes.iter().map(|lane| lane.operands.map(|operand| self.get(operand))).collect();
        if let Some(results) = arithmetic::map(&mut self.builder, function, dtype, &operands) {
            return self.set_all(lanes.iter().map(|lane| lane.result), &results);
        }
        for lane in lanes {
            let callout = Callout::Map { function, dtype, result: self.dtype(lane.result) };
            self.call_out(callout, &lane.operands, &[lane.result]);
        }
    }

    fn address(&mut self, Element { array, offset, moves }: &Element) -> Option<Address> {
        let size = self.routine.arrays[*array].size();
        let offset = Some(offset * size).filter(|&offset| i32::try_from(offset).is_ok())?;
        let address = Address::at(self.arguments[3 + array], offset);
        Some(if moves.is_empty() { address } else { address.indexed(self.index(moves), size) })
    }

    /// The sum of some positions times their strides.
    fn index(&mut self, moves: &[Move]) -> Value {
        if let Some(&known) = self.indices.iter().rev().find_map(|known| known.get(moves)) {
            return known;
        }
        let (&Move { position, stride }, others) = moves.split_last().expect("there is a move");
        let mut index = self.get(position);
        if stride != 1 {
            let stride = self.builder.word(stride);
            index = self.builder.words(WordOp::Mul, index, stride);
        }
        if !others.is_empty() {
            let rest = self.index(others);
            index = self.builder.words(WordOp::Add, index, rest);
        }
        self.indices.last_mut().expect("a block is open").insert(moves.to_vec(), index);
        index
    }

    fn repeat(&mut self, rounds: Rounds, carries: &[Carry], body: &[Statement]) -> Option<()> {
        let mut initial = self.get_all(carries.iter().map(|carry| carry.initial));
        let (zero, minus_one) = (self.builder.word(0), self.builder.word(usize::MAX));
        let open = match rounds {
            Rounds::While => self.builder.begin_loop(&initial, |current| Test::AnyLane(current[0])),
            Rounds::Counted { count, reverse, .. } => {
                let count = self.count(count);
                initial.push(if reverse { self.builder.words(WordOp::Add, count, minus_one) } else { zero });
                self.builder.begin_loop(&initial, |current| Test::Below(current[carries.len()], count))
            }
        };
        self.set_all(carries.iter().map(|carry| carry.current), &open.current);
        if let Rounds::Counted { position, .. } = rounds {
            self.set(position, open.current[carries.len()]);
        }
        self.block(body)?;
        let mut next = self.get_all(carries.iter().map(|carry| carry.next));
        if let Rounds::Counted { position, reverse, .. } = rounds {
            next.push(self.builder.advance(self.get(position), if reverse { usize::MAX } else { 1 }));
        }
        let last = self.builder.end_loop(open, &next);
        self.set_all(carries.iter().map(|carry| carry.last), &last);
        Some(())
    }

    fn call_out(&mut self, callout: Callout, operands: &[Variable], results: &[Variable]) {
        let area = self.builder.exchange_area(size_of::<CalloutHeader>() + 8 * (operands.len() + results.len()));
        let word = |position: usize| Address::in_frame(area + size_of::<CalloutHeader>() + 8 * position);
        let fields = [
            (offset_of!(CalloutHeader, context), self.arguments[0]),
            (offset_of!(CalloutHeader, callout), self.builder.word(self.callouts.len())),
            (offset_of!(CalloutHeader, operands), self.builder.word(operands.len())),
            (offset_of!(CalloutHeader, results), self.builder.word(results.len())),
        ];
        self.callouts.push(callout);
        for (offset, value) in fields {
            self.builder.store(value, Format::Plain, Address::in_frame(area + offset));
        }
        let zero = self.builder.word(0);
        for (position, &operand) in operands.iter().enumerate() {
            // An `i32` is passed as the whole word that holds it. Anything else that is narrower has zeros above it.
            let (value, dtype) = (self.get(operand), self.dtype(operand));
            self.builder.store(zero, Format::Plain, word(position));
            arithmetic::store(
                &mut self.builder,
                value,
                if dtype == DType::I32 { DType::I64 } else { dtype },
                word(position),
            );
        }
        self.builder.call(self.helper);
        let has_worked = Address::in_frame(area + offset_of!(CalloutHeader, has_worked));
        let has_worked = self.builder.load(Kind::Word, Format::Plain, has_worked);
        self.builder.require(Test::Words(Predicate::NotEqual, has_worked, zero), FAILED);
        for (position, &result) in results.iter().enumerate() {
            let dtype = self.dtype(result);
            let value = arithmetic::load(&mut self.builder, dtype, word(operands.len() + position));
            self.set(result, value);
        }
    }
}
