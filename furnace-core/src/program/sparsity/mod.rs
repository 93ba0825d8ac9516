//! Which elements of a Jacobian can be other than zero, from the function's program alone.
//!
//! The function is traced in forward mode, and each element of each value gets the set of the input tangent's elements that it is
//! computed from. So what has no derivative, such as a comparison or `detach`, adds nothing, and a custom rule counts as written.
//! No float's value is looked at, and the pattern holds at every point. Where an operation has no rule here, every output depends
//! on every input: the pattern may have too many entries, but never too few.

mod kernels;

use std::rc::Rc;

use super::nested::{Loop, Nested, Steps, Switch};
use super::{Atom, Equation, Program};
use crate::backend::Layout;
use crate::compile::lower::{definition, specialize};
use crate::dispatch::{Effects, Plan, Type, ValueId, untraced};
use crate::transforms::solving::closure::Closure;
use crate::{Tensor, catch};

/// Positions in the input, in ascending order. Elements that only copy each other share theirs.
type Set = Rc<[usize]>;

fn union<'a>(sets: impl IntoIterator<Item = &'a Set>) -> Set {
    let mut sets: Vec<&Set> = sets.into_iter().filter(|set| !set.is_empty()).collect();
    sets.dedup_by(|a, b| Rc::ptr_eq(a, b));
    if let [only] = sets[..] {
        return only.clone();
    }
    let mut all: Vec<usize> = sets.iter().flat_map(|set| set.iter().copied()).collect();
    all.sort_unstable();
    all.dedup();
    sets.into_iter().find(|set| set.len() == all.len()).map_or_else(|| all.into(), Set::clone)
}

/// What is known of a tensor.
#[derive(Clone, Default)]
struct Value {
    /// For each element, in row-major order. `None` if all are empty.
    sets: Option<Rc<[Set]>>,
    /// Its values, if they follow from integers and constants alone, as the positions in a subscript mostly do.
    known: Option<Tensor>,
}

impl Value {
    fn of(sets: impl IntoIterator<Item = Set>) -> Value {
        Value { sets: Some(sets.into_iter().collect()), known: None }
    }

    /// What may be either of two values.
    fn or(&self, other: &Value) -> Value {
        match (&self.sets, &other.sets) {
            (Some(ours), Some(theirs)) => Value::of(ours.iter().zip(theirs.iter()).map(|(a, b)| union([a, b]))),
            (sets, None) | (None, sets) => Value { sets: sets.clone(), known: None },
        }
    }

    fn row(&self, row: usize, rows: usize) -> Value {
        Value {
            sets: self.sets.as_ref().map(|sets| sets[row * sets.len() / rows..][..sets.len() / rows].into()),
            known: self.known.as_ref().map(|known| known.select(0, row)),
        }
    }

    fn entries(&self) -> usize {
        self.sets.iter().flat_map(|sets| sets.iter()).map(|set| set.len()).sum()
    }
}

impl Closure {
    /// For a function from a vector and its tangent to the tangent of a vector: the columns of each row of the Jacobian.
    pub fn jacobian_pattern(&self) -> Vec<Vec<usize>> {
        let program = &self.function.0;
        let columns = numel(&program.input_types()[1]);
        let mut inputs = vec![Value::default(), Value::of((0..columns).map(|column| Set::from([column])))];
        for capture in &self.captures {
            let is_structure = !capture.is_differentiable() && capture.is_plain() && capture.symbol().is_none();
            inputs.push(Value { sets: None, known: is_structure.then(|| capture.clone()) });
        }
        match untraced(|| evaluate(program, inputs)).remove(0).sets {
            Some(rows) => rows.iter().map(|row| row.to_vec()).collect(),
            None => vec![Vec::new(); numel(&program.output_types()[0])],
        }
    }
}

fn numel(kind: &Type) -> usize {
    kind.spec().map_or(1, |spec| spec.layout.numel())
}

fn layout(kind: &Type) -> Layout {
    kind.spec().map_or(Layout::SCALAR, |spec| spec.layout.clone())
}

/// The values of one evaluation. Their sets lie as the elements of a buffer do, so that a view shares them.
struct Buffers<'a> {
    program: &'a Program,
    values: Vec<Value>,
}

impl Buffers<'_> {
    fn read(&self, atom: &Atom) -> Value {
        let id = match atom {
            Atom::Value(id) => *id,
            Atom::Constant(constant) => return Value { sets: None, known: Some(constant.clone()) },
        };
        let (Value { sets, known }, layout) = (&self.values[id.index()], layout(self.program.type_of(id)));
        let sets = sets.as_ref().map(|buffer| layout.positions().map(|position| buffer[position].clone()).collect());
        Value { sets, known: known.clone() }
    }

    fn write(&mut self, ids: &[ValueId], values: Vec<Value>) {
        for (&id, Value { sets, known }) in ids.iter().zip(values) {
            let layout = layout(self.program.type_of(id));
            let sets = sets.map(|sets| {
                let mut buffer = vec![Set::default(); layout.extent()];
                for (position, set) in layout.positions().zip(sets.iter()) {
                    buffer[position] = set.clone();
                }
                buffer.into()
            });
            self.values[id.index()] = Value { sets, known };
        }
    }
}

fn evaluate(program: &Program, mut inputs: Vec<Value>) -> Vec<Value> {
    let types: Vec<Type> = program.input_types().iter().map(Type::packed).collect();
    let program = program.derived("for sparsity", || specialize(program, &types, false));
    for input in &mut inputs {
        input.known = input.known.take().map(|known| if known.is_number() { known } else { known.contiguous() });
    }
    let mut buffers = Buffers { program: &program, values: vec![Value::default(); program.value_count()] };
    buffers.write(&program.inputs, inputs);
    for equation in &program.equations {
        let operands: Vec<Value> = equation.inputs.iter().map(|atom| buffers.read(atom)).collect();
        if let Some(results) = compute(equation, &operands) {
            buffers.write(&equation.outputs, results);
        } else if let (Plan::View(_), Some(base)) = (&equation.plan, equation.reads().next()) {
            let sets = buffers.values[base.index()].sets.clone();
            buffers.values[equation.outputs[0].index()] = Value { sets, known: None };
        } else if operands.iter().any(|operand| operand.sets.is_some()) {
            buffers.write(&equation.outputs, propagate(&program, equation, operands));
        }
    }
    program.outputs.iter().map(|output| buffers.read(output)).collect()
}

/// Runs an equation whose operands are all known. It may be in a branch that is never taken, and so may fail.
fn compute(equation: &Equation, operands: &[Value]) -> Option<Vec<Value>> {
    if equation.effects >= Effects::Checks || Nested::of(&*equation.primitive).is_some() {
        return None;
    }
    let mut known = operands.iter().map(|operand| operand.known.clone()).collect::<Option<Vec<_>>>()?;
    let results = catch(|| equation.apply(&mut known)).ok()?;
    Some(results.into_iter().map(|result| Value { sets: None, known: Some(result) }).collect())
}

fn propagate(program: &Program, equation: &Equation, operands: Vec<Value>) -> Vec<Value> {
    let outputs: Vec<&Type> = equation.outputs.iter().map(|&id| program.type_of(id)).collect();
    match (Nested::of(&*equation.primitive), &equation.plan) {
        (Some(Nested::Loop(repeat)), _) => return through_loop(repeat, operands),
        (Some(Nested::Switch(switch)), _) => return through_branches(switch, operands),
        (_, Plan::Kernel(launch)) => {
            let types = program.operand_types(equation);
            let shapes: Vec<Layout> = types.iter().map(layout).collect();
            if let Some(sets) = kernels::propagate(launch, &operands, &shapes) {
                return vec![Value::of(sets)];
            }
            if launch.op.is_fused() {
                return evaluate(&definition(equation, &types), operands);
            }
        }
        _ => {}
    }
    let all = union(operands.iter().filter_map(|operand| operand.sets.as_deref()).flatten());
    outputs.iter().map(|kind| Value::of(vec![all.clone(); numel(kind)])).collect()
}

fn through_branches(switch: &Switch, mut operands: Vec<Value>) -> Vec<Value> {
    if let Some(index) = operands.remove(0).known {
        return evaluate(&switch.branches[index.item_as::<i64>() as usize], operands);
    }
    let results = switch.branches.iter().map(|branch| evaluate(branch, operands.clone()));
    results.reduce(|a, b| a.iter().zip(&b).map(|(a, b)| a.or(b)).collect()).expect("there is a branch")
}

fn through_loop(repeat: &Loop, mut carries: Vec<Value>) -> Vec<Value> {
    let constants = carries.split_off(repeat.first_constant());
    let xs = carries.split_off(repeat.carries);
    let Steps::Count { length, reverse } = repeat.steps else {
        // Any number of steps may be taken, so the sets grow until one more adds nothing.
        carries.iter_mut().for_each(|carry| carry.known = None);
        loop {
            let next = evaluate(&repeat.body, [&carries[..], &constants].concat());
            let before: usize = carries.iter().map(Value::entries).sum();
            carries = carries.iter().zip(&next).map(|(carry, next)| carry.or(next)).collect();
            if carries.iter().map(Value::entries).sum::<usize>() == before {
                return carries;
            }
        }
    };
    let mut rows = vec![Vec::new(); length];
    for taken in 0..length {
        let step = if reverse { length - 1 - taken } else { taken };
        let xs = xs.iter().map(|x| x.row(step, length)).collect();
        carries = evaluate(&repeat.body, [carries, xs, constants.clone()].concat());
        rows[step] = carries.split_off(repeat.carries);
    }
    for (y, kind) in repeat.body.output_types()[repeat.carries..].iter().enumerate() {
        let empty: Rc<[Set]> = vec![Set::default(); numel(kind)].into();
        carries.push(Value::of(rows.iter().flat_map(|row| row[y].sets.as_ref().unwrap_or(&empty).iter().cloned())));
    }
    carries
}
