//! Running a loop: its body is compiled once, and replayed for each step.

use std::sync::Arc;

use super::executable::{Executable, Frame, Options};
use super::lower::specialize;
use super::objective::Objective;
use super::room::{BYTES_PER_TENSOR, expect_room, out_of_memory};
use crate::backend::{Call, Input, Layout, Outcome, Place, unsupported};
use crate::dispatch::{Content, Effects, Plan, Spec, Type, ValueId};
use crate::program::nested::{Loop, Steps};
use crate::program::{Atom, Program};
use crate::{Result, Tensor};

pub(super) struct CompiledLoop {
    /// The work that is the same in every step. It runs once, on the loop's constants.
    prologue: Option<Executable>,
    /// It takes the results of the prologue as further constants.
    body: Executable,
    /// The type of one row of each of the `ys`.
    rows: Vec<Type>,
}

impl CompiledLoop {
    /// How many frames a run needs.
    pub(super) const FRAMES: usize = 2;

    /// Compiles a loop for `xs` and constants with these strides, unless that has been done. The rows of missing `xs` are contiguous.
    pub(super) fn of(repeat: &Loop, xs: &[Type], constants: &[Type], objective: Objective) -> Arc<CompiledLoop> {
        let mut types: Vec<Type> = repeat.body.input_types().iter().map(Type::packed).collect();
        for (kind, x) in types[repeat.carries..].iter_mut().zip(xs) {
            let spec = x.spec().expect("the xs are tensors");
            *kind = Type::Tensor(spec.with_layout(row_of(&spec.layout, 0)));
        }
        types[repeat.first_constant()..].clone_from_slice(constants);
        repeat.body.derived((types.clone(), repeat.carries, repeat.xs, objective), || {
            let whole = specialize(&repeat.body, &types, true);
            let hoisted = invariants(&whole, repeat.first_constant());
            let body = whole.pruned([&whole.inputs[..], &hoisted].concat(), whole.outputs.clone());
            let prologue = (!hoisted.is_empty()).then(|| {
                let constants = whole.inputs[repeat.first_constant()..].to_vec();
                let program = whole.between(constants, hoisted.iter().copied().map(Atom::Value).collect());
                Executable::new(&program, &Options::keeping_inputs(objective))
            });
            let (spare, steady_from) = ((0..repeat.carries).collect(), Some(repeat.first_constant()));
            let options = Options { spare, steady_from, ..Options::keeping_inputs(objective) };
            CompiledLoop {
                prologue,
                body: Executable::new(&body, &options),
                rows: whole.output_types().split_off(repeat.carries),
            }
        })
    }

    pub(super) fn executables(&self) -> impl Iterator<Item = &Executable> {
        self.prologue.iter().chain([&self.body])
    }

    pub(super) fn run(&self, repeat: &Loop, inputs: Vec<Tensor>, frames: &mut [Frame]) -> Result<Vec<Tensor>> {
        let mut stepper = Stepper::new(self, repeat, inputs, frames)?;
        match repeat.steps {
            Steps::While { kept_bytes } => {
                let mut step = 0;
                while stepper.goes_on()? {
                    stepper.step(step)?;
                    step += 1;
                    expect_room(repeat.name, step, kept_bytes)?;
                }
                Ok(stepper.into_carries())
            }
            Steps::Count { length, reverse } => {
                let xs = stepper.arguments[repeat.carries..repeat.first_constant()].to_vec();
                let mut ys =
                    self.rows.iter().map(|row| uninitialized(&row.stacked(length))).collect::<Result<Vec<_>>>()?;
                for taken in 0..length {
                    let step = if reverse { length - 1 - taken } else { taken };
                    stepper.set_rows(xs.iter().map(|x| x.with_layout(row_of(x.layout(), step))));
                    for (stack, row) in ys.iter_mut().zip(stepper.step(step)?) {
                        write_row(stack, step, &row)?;
                    }
                }
                Ok([stepper.into_carries(), ys].concat())
            }
        }
    }
}

/// Runs a while loop and keeps its `ys`, then runs the second loop over those from the last to the first.
pub(super) fn run_sweep(
    loops: &[(Loop, Arc<CompiledLoop>); 2],
    mut inputs: Vec<Tensor>,
    frames: &mut [Frame],
) -> Result<Vec<Tensor>> {
    let [(forward, compiled_forward), (backward, compiled_backward)] = loops;
    let (forward_frames, backward_frames) = frames.split_at_mut(CompiledLoop::FRAMES);
    let cotangents = inputs.split_off(forward.body.inputs.len());
    let constants = inputs[forward.carries..].to_vec();

    let mut stepper = Stepper::new(compiled_forward, forward, inputs, forward_frames)?;
    let mut kept: Vec<Tensor> = Vec::new();
    let mut steps = 0;
    while stepper.goes_on()? {
        kept.try_reserve(backward.xs).map_err(|_| out_of_memory(forward.name, steps))?;
        kept.extend(stepper.step(steps)?);
        steps += 1;
        expect_room(forward.name, steps, backward.xs * BYTES_PER_TENSOR)?;
    }

    let inputs = [cotangents, vec![Tensor::VACANT; backward.xs], constants].concat();
    let mut stepper = Stepper::new(compiled_backward, backward, inputs, backward_frames)?;
    for step in (0..steps).rev() {
        stepper.set_rows(kept.drain(step * backward.xs..));
        stepper.step(step)?;
    }
    Ok(stepper.into_carries())
}

/// A loop between two steps.
struct Stepper<'a> {
    compiled: &'a CompiledLoop,
    repeat: &'a Loop,
    /// The carries, a row of each of the `xs`, the constants, and after the first step the results of the prologue.
    arguments: Vec<Tensor>,
    has_begun: bool,
    frames: &'a mut [Frame],
}

impl<'a> Stepper<'a> {
    fn new(
        compiled: &'a CompiledLoop,
        repeat: &'a Loop,
        mut arguments: Vec<Tensor>,
        frames: &'a mut [Frame],
    ) -> Result<Self> {
        for carry in arguments[..repeat.carries].iter_mut().filter(|carry| !carry.is_contiguous()) {
            *carry = crate::catch(|| carry.contiguous())?;
        }
        frames[1].is_primed = false;
        Ok(Stepper { compiled, repeat, arguments, has_begun: false, frames })
    }

    /// The condition of a while loop.
    fn goes_on(&self) -> Result<bool> {
        crate::catch(|| self.arguments[0].item_as())
    }

    fn set_rows(&mut self, rows: impl Iterator<Item = Tensor>) {
        for (argument, row) in self.arguments[self.repeat.carries..].iter_mut().zip(rows) {
            *argument = row;
        }
    }

    /// Takes one step, and gives its `ys`.
    fn step(&mut self, step: usize) -> Result<std::vec::IntoIter<Tensor>> {
        if !std::mem::replace(&mut self.has_begun, true)
            && let Some(prologue) = &self.compiled.prologue
        {
            let hoisted = prologue.run(&mut self.frames[0], &mut self.arguments[self.repeat.first_constant()..])?;
            self.arguments.extend(hoisted);
        }
        let results = self.compiled.body.run(&mut self.frames[1], &mut self.arguments);
        let mut results = results.map_err(|error| error.in_step(step, self.repeat.name))?.into_iter();
        for (carry, next) in self.arguments[..self.repeat.carries].iter_mut().zip(&mut results) {
            *carry = next;
        }
        Ok(results)
    }

    fn into_carries(mut self) -> Vec<Tensor> {
        self.arguments.truncate(self.repeat.carries);
        self.arguments
    }
}

/// The tensors that a body computes from its constants alone, and that the rest of it reads. The first `varying` inputs are not
/// constants. What can fail stays in the body, because it must not run unless a step is taken.
fn invariants(body: &Program, varying: usize) -> Vec<ValueId> {
    let mut sources = body.inputs[..varying].to_vec();
    for equation in body.equations.iter().filter(|equation| equation.effects != Effects::None) {
        sources.extend(&equation.outputs);
    }
    let varies = body.dependents(&sources);
    let stays = |equation: &&Arc<crate::program::Equation>| {
        equation.effects != Effects::None || equation.outputs.iter().any(|output| varies[output.index()])
    };
    let mut waiting: Vec<ValueId> = body.equations.iter().filter(stays).flat_map(|equation| equation.reads()).collect();
    waiting.extend(body.outputs.iter().filter_map(Atom::id));

    let makers = body.makers();
    let mut hoisted = Vec::new();
    while let Some(id) = waiting.pop() {
        match makers[id.index()].filter(|_| !varies[id.index()]) {
            // Views cost nothing, and neither does a filled tensor that the body's kernels take as a number.
            Some(maker) if matches!(maker.plan, Plan::View(_)) || maker.reads().next().is_none() => {
                waiting.extend(maker.reads())
            }
            Some(_) => hoisted.push(id),
            None => {}
        }
    }
    hoisted.sort_unstable();
    hoisted.dedup();
    hoisted
}

fn row_of(layout: &Layout, row: usize) -> Layout {
    Layout::new(&layout.shape()[1..], &layout.strides()[1..], layout.offset() + row * layout.strides()[0])
}

fn uninitialized(kind: &Type) -> Result<Tensor> {
    let spec: &Spec = kind.spec().expect("the ys are tensors");
    let storage = spec.device.backend().allocate(spec.layout.numel() * spec.dtype.size())?;
    Ok(Tensor::from_parts(spec.clone(), Content::Data(storage)))
}

/// Copies a contiguous tensor into one row of a tensor that has no other owner.
fn write_row(stack: &mut Tensor, row: usize, values: &Tensor) -> Result<()> {
    let (device, dtype, source) = (stack.device(), stack.dtype(), values.raw());
    if values.numel() == 0 {
        return Ok(());
    }
    if source.storage.is_host() {
        let bytes = values.numel() * dtype.size();
        let source = &source.storage.as_slice::<u8>()[source.layout.offset() * dtype.size()..][..bytes];
        stack.raw_mut().into_slice()[row * bytes..][..bytes].copy_from_slice(source);
        return Ok(());
    }
    let place = Place { region: row_of(stack.layout(), row), add: false }.into();
    match device
        .backend()
        .run(&mut Call::new(&place, &[Input::Output(0), Input::Tensor(source)]).with_outputs([stack.raw_mut()]))?
    {
        Outcome::Done => Ok(()),
        Outcome::Unsupported => Err(unsupported(&place, device, dtype)),
    }
}
