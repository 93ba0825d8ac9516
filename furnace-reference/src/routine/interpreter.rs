//! Running a routine statement by statement.

use furnace_core::DType;
use furnace_core::internal::routine::*;

use super::scalar;

struct Interpreter<'a, 'b> {
    routine: &'a Routine,
    /// The bits of each variable.
    values: Vec<u64>,
    arrays: &'a mut [Array<'b>],
    steps: usize,
    room: usize,
    host: HostTasks<'a>,
    /// Values on their way to a task, or to the carries of a loop.
    passing: Vec<u64>,
}

/// The error is how the routine has ended early.
type Flow = Result<(), Ending>;

pub(super) fn run(routine: &Routine, arrays: &mut [Array], [steps, room]: [usize; 2], host: HostTasks) -> Ending {
    let values = vec![0; routine.variables.len()];
    let mut interpreter = Interpreter { routine, values, arrays, steps, room, host, passing: Vec::new() };
    interpreter.block(&routine.body).err().unwrap_or(Ending::Done)
}

impl Interpreter<'_, '_> {
    fn get(&self, variable: Variable) -> u64 {
        self.values[variable.index()]
    }

    fn set(&mut self, variable: Variable, bits: u64) {
        self.values[variable.index()] = bits;
    }

    fn dtype(&self, variable: Variable) -> DType {
        self.routine.variables[variable.index()]
    }

    fn count(&self, count: Count) -> usize {
        match count {
            Count::Fixed(count) => count,
            Count::Steps => self.steps,
            Count::Room => self.room,
        }
    }

    fn position(&self, element: &Element) -> usize {
        element.offset + element.moves.iter().map(|each| self.get(each.position) as usize * each.stride).sum::<usize>()
    }

    fn block(&mut self, statements: &[Statement]) -> Flow {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    #[inline(always)]
    fn statement(&mut self, statement: &Statement) -> Flow {
        match *statement {
            Statement::Constant { bits, result } => self.set(result, bits),
            Statement::Map { function, dtype, ref lanes } => {
                for lane in lanes {
                    let operands = lane.operands.map(|operand| self.get(operand));
                    let quick = match dtype {
                        DType::F64 => scalar::quick_map::<f64>(function, operands),
                        DType::F32 => scalar::quick_map::<f32>(function, operands),
                        _ => None,
                    };
                    let bits = quick.or_else(|| scalar::map(function, dtype, operands, self.dtype(lane.result)));
                    self.set(lane.result, bits.ok_or(Ending::Failed)?);
                }
            }
            Statement::MulAdd(Lane { operands, result }) => {
                let mul_add =
                    if self.dtype(result) == DType::F64 { scalar::mul_add::<f64> } else { scalar::mul_add::<f32> };
                self.set(result, mul_add(operands.map(|operand| self.get(operand))));
            }
            Statement::Cast { operand, result } => {
                self.set(result, scalar::cast(self.get(operand), self.dtype(operand), self.dtype(result)));
            }
            Statement::Position { index, count, result } if self.get(index) < self.count(count) as u64 => {
                self.set(result, self.get(index));
            }
            Statement::Position { count: Count::Room, .. } => return Err(Ending::OutOfRoom),
            Statement::Position { .. } => return Err(Ending::Failed),
            Statement::Load { ref element, result } => {
                let bytes = match &self.arrays[element.array] {
                    Array::Read(bytes) => bytes,
                    Array::Written(bytes) => &**bytes,
                };
                self.set(result, read_bits(bytes, self.dtype(result), self.position(element)));
            }
            Statement::Store { ref element, value } => {
                let (dtype, position, bits) = (self.dtype(value), self.position(element), self.get(value));
                let Array::Written(bytes) = &mut self.arrays[element.array] else {
                    unreachable!("inputs are only read")
                };
                write_bits(bytes, dtype, position, bits);
            }
            Statement::Require(condition) if self.get(condition) == 0 => return Err(Ending::Failed),
            Statement::Require(_) => {}
            Statement::Host { task, ref operands, ref results } => self.on_host(task, operands, results)?,
            Statement::Loop { rounds, ref carries, ref body } => self.repeat(rounds, carries, body)?,
            Statement::Branch { condition, ref if_true, ref if_false, ref results } => {
                let taken = if self.get(condition) != 0 { if_true } else { if_false };
                self.block(&taken.statements)?;
                self.assign(results.iter().copied().zip(taken.results.iter().copied()));
            }
        }
        Ok(())
    }

    /// Gives the first variable of each pair the value of the second, all at once.
    fn assign(&mut self, pairs: impl Iterator<Item = (Variable, Variable)> + Clone) {
        self.passing.clear();
        self.passing.extend(pairs.clone().map(|(_, from)| self.values[from.index()]));
        for ((to, _), &bits) in pairs.zip(&self.passing) {
            self.values[to.index()] = bits;
        }
    }

    fn on_host(&mut self, task: usize, operands: &[Variable], results: &[Variable]) -> Flow {
        self.passing.clear();
        self.passing.extend(operands.iter().map(|operand| self.values[operand.index()]));
        self.passing.resize(operands.len() + results.len(), 0);
        let (given, written) = self.passing.split_at_mut(operands.len());
        if !(self.host)(task, given, written) {
            return Err(Ending::Failed);
        }
        for (result, bits) in results.iter().zip(written) {
            self.values[result.index()] = *bits;
        }
        Ok(())
    }

    fn repeat(&mut self, rounds: Rounds, carries: &[Carry], body: &[Statement]) -> Flow {
        self.assign(carries.iter().map(|carry| (carry.current, carry.initial)));
        let mut taken = 0;
        loop {
            match rounds {
                Rounds::While if self.get(carries[0].current) != 0 => {}
                Rounds::Counted { position, count, reverse } if taken < self.count(count) => {
                    self.set(position, if reverse { self.count(count) - 1 - taken } else { taken } as u64);
                }
                _ => break,
            }
            self.block(body)?;
            self.assign(carries.iter().map(|carry| (carry.current, carry.next)));
            taken += 1;
        }
        self.assign(carries.iter().map(|carry| (carry.last, carry.current)));
        Ok(())
    }
}
