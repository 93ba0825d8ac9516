//! The nodes of a graph that no backend runs: loops, branches, the parts of a batch, checks, transfers and effects.

use std::sync::Arc;

use super::executable::{Executable, Frame, Options};
use super::graph::Value;
use super::loops::{CompiledLoop, run_sweep};
use super::objective::Objective;
use super::part_runner::Parts;
use super::routine::CompiledRoutine;
use crate::dispatch::context::ORIGIN;
use crate::dispatch::{Arg, Args, Effects, KeptPrimitive, Origin, Primitive, Type};
use crate::program::nested::{Loop, Nested, Switch};
use crate::program::{Atom, Program};
use crate::{Result, Tensor};

pub(crate) struct HostWork {
    pub(crate) effects: Effects,
    /// Where each output goes. Those that are tensors are also the node's outputs.
    pub(super) outputs: Vec<Value>,
    /// Pairs of an output and an input whose memory it may take over.
    pub(super) takeovers: Vec<(usize, usize)>,
    pub(super) task: Task,
}

pub(super) enum Task {
    /// It is evaluated as in eager mode.
    Primitive(KeptPrimitive),
    Loop(Loop, Arc<CompiledLoop>),
    /// The two loops of a sweep.
    Sweep([(Loop, Arc<CompiledLoop>); 2]),
    Switch(Switch, Vec<Arc<Executable>>),
    Parts(Box<Parts>),
    /// A loop or a sweep over tiny tensors. It is compiled as one of the above too if the routine ever fails.
    Routine(KeptPrimitive, Arc<CompiledRoutine>, Objective),
}

impl HostWork {
    pub(super) fn new(
        primitive: &dyn Primitive,
        effects: Effects,
        types: &[Type],
        outputs: Vec<Value>,
        objective: Objective,
    ) -> HostWork {
        let takeovers = Nested::of(primitive).map_or_else(Vec::new, takeovers);
        HostWork { effects, outputs, takeovers, task: Task::new(primitive, types, objective) }
    }
}

impl Task {
    pub(super) fn new(primitive: &dyn Primitive, types: &[Type], objective: Objective) -> Task {
        match Nested::of(primitive).and_then(|nested| CompiledRoutine::of(nested, types)) {
            Some(routine) => Task::Routine(primitive.boxed(), routine, objective),
            None => Task::with_kernels(primitive, types, objective),
        }
    }

    fn with_kernels(primitive: &dyn Primitive, types: &[Type], objective: Objective) -> Task {
        match Nested::of(primitive) {
            None => Task::Primitive(primitive.boxed()),
            Some(Nested::Loop(repeat)) => {
                let (xs, constants) = types[repeat.carries..].split_at(repeat.xs);
                Task::Loop(repeat.clone(), CompiledLoop::of(repeat, xs, constants, objective))
            }
            Some(Nested::Sweep(sweep)) => {
                let constants = &types[sweep.forward.carries..sweep.forward.body.inputs.len()];
                let compile = |repeat: &Loop| (repeat.clone(), CompiledLoop::of(repeat, &[], constants, objective));
                Task::Sweep([&sweep.forward, &sweep.backward].map(compile))
            }
            Some(Nested::Switch(switch)) => {
                let mut spare: Vec<usize> = updated_operands(switch).into_iter().map(|(_, operand)| operand).collect();
                spare.sort_unstable();
                let options = Options { spare, contiguous: true, ..Options::keeping_inputs(objective) };
                let compile = |branch: &Arc<Program>| Executable::for_types(branch, &types[1..], &options);
                Task::Switch(switch.clone(), switch.branches.iter().map(compile).collect())
            }
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Task::Primitive(primitive) | Task::Routine(primitive, ..) => primitive.name(),
            Task::Loop(repeat, _) | Task::Sweep([(repeat, _), _]) => repeat.name,
            Task::Switch(switch, _) => switch.name,
            Task::Parts(_) => "for each part of the batch",
        }
    }

    /// The graphs inside it.
    pub(super) fn executables(&self) -> Vec<&Executable> {
        match self {
            Task::Primitive(_) | Task::Routine(..) => Vec::new(),
            Task::Loop(_, compiled) => compiled.executables().collect(),
            Task::Sweep(loops) => loops.iter().flat_map(|(_, compiled)| compiled.executables()).collect(),
            Task::Switch(_, branches) => branches.iter().map(|branch| &**branch).collect(),
            Task::Parts(parts) => vec![&parts.body],
        }
    }

    /// Runs it. It overwrites inputs that have no other owner, and keeps the memory of the graphs inside it in `frames`.
    pub(super) fn run(&self, origin: Origin, mut inputs: Vec<Tensor>, frames: &mut Vec<Frame>) -> Result<Vec<Tensor>> {
        match self {
            Task::Primitive(primitive) => {
                crate::catch(|| primitive.evaluate(&mut inputs.iter().map(Arg::Kept).collect::<Args>()).into_vec())
            }
            Task::Loop(repeat, compiled) => {
                frames.resize_with(CompiledLoop::FRAMES, Frame::default);
                compiled.run(repeat, inputs, frames)
            }
            Task::Sweep(loops) => {
                frames.resize_with(2 * CompiledLoop::FRAMES, Frame::default);
                run_sweep(loops, inputs, frames)
            }
            Task::Switch(_, branches) => {
                frames.resize_with(branches.len(), Frame::default);
                let index = crate::catch(|| inputs[0].item_as::<i64>())? as usize;
                branches[index].run(&mut frames[index], &mut inputs[1..])
            }
            Task::Parts(parts) => parts.run(&inputs, frames),
            Task::Routine(primitive, routine, objective) => {
                let steps = primitive.downcast().and_then(|repeat: &Loop| repeat.length());
                if let Some(outputs) = routine.run(origin, primitive.name(), &inputs, steps)? {
                    return Ok(outputs);
                }
                let types: Vec<Type> = inputs.iter().map(Type::of).collect();
                Task::with_kernels(&**primitive, &types, *objective).run(origin, inputs, &mut Vec::new())
            }
        }
    }
}

/// Compiles a loop or a sweep, unless that has been done, and runs it.
#[track_caller]
pub(crate) fn run_nested(primitive: &dyn Primitive, inputs: &[Arg]) -> Result<Vec<Tensor>> {
    let types: Vec<Type> = inputs.iter().map(|input| Type::of(input)).collect();
    let task = Task::new(primitive, &types, Objective::default());
    let origin = ORIGIN.get().unwrap_or(Origin::here(primitive.name()));
    task.run(origin, inputs.iter().map(|input| Tensor::clone(input)).collect(), &mut Vec::new())
}

/// Pairs of an output and the input that it is a later state of.
fn takeovers(nested: Nested) -> Vec<(usize, usize)> {
    match nested {
        Nested::Loop(repeat) => (0..repeat.carries).map(|carry| (carry, carry)).collect(),
        Nested::Sweep(sweep) => {
            (0..sweep.backward.carries).map(|carry| (carry, sweep.forward.body.inputs.len() + carry)).collect()
        }
        Nested::Switch(switch) => {
            updated_operands(switch).into_iter().map(|(output, operand)| (output, operand + 1)).collect()
        }
    }
}

/// Pairs of an output and an operand that some branch gives back as that output, as it is or with parts of it changed.
fn updated_operands(switch: &Switch) -> Vec<(usize, usize)> {
    let mut pairs: Vec<(usize, usize)> = Vec::new();
    for branch in &switch.branches {
        for (output, operand) in updated_inputs(branch) {
            if pairs.iter().all(|&(other_output, other_operand)| other_output != output && other_operand != operand) {
                pairs.push((output, operand));
            }
        }
    }
    pairs
}

fn updated_inputs(program: &Program) -> Vec<(usize, usize)> {
    // For each value, the input that it is a later state of.
    let mut origins: Vec<Option<usize>> = vec![None; program.value_count()];
    for (position, input) in program.inputs.iter().enumerate() {
        origins[input.index()] = Some(position);
    }
    for equation in &program.equations {
        let pairs = match Nested::of(&*equation.primitive) {
            Some(nested) => takeovers(nested),
            _ if equation.primitive.as_update(1).is_some() => vec![(0, 0)],
            _ => Vec::new(),
        };
        for (output, input) in pairs {
            origins[equation.outputs[output].index()] = equation.inputs[input].id().and_then(|id| origins[id.index()]);
        }
    }
    let origin = |(output, atom): (usize, &Atom)| Some((output, origins[atom.id()?.index()]?));
    program.outputs.iter().enumerate().filter_map(origin).collect()
}
