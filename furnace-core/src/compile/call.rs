//! A compiled function as one primitive, which is how it stays compiled inside a transformation.
//!
//! Each rule calls the transformed program in the same way, and that too is traced and compiled only once.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::executable::{Executable, Frame, Options};
use crate::dispatch::batch::batch_size;
use crate::dispatch::content::Rows;
use crate::dispatch::{
    Arg, Attachment, Backward, Level, Outputs, Plan, Primitive, Tracking, Transform, Type, apply_all,
};
use crate::error::OrRaise;
use crate::layout::Dims;
use crate::program::flow::{Flow, Parts};
use crate::program::linearize::Cut;
use crate::program::{Program, Trace, select};
use crate::transforms::flat::{tracked_by, unwrap_all, wrap_batched};
use crate::transforms::taylor::Operands;
use crate::{Result, Tensor, lock};

/// The most frames that are kept for one signature: enough for a function and a few derivatives.
const KEPT_FRAMES: usize = 8;

/// Runs the programs of one signature, and keeps their scratch memory from call to call.
pub(super) struct Runner {
    /// Those for a program that only reads its inputs.
    options: Arc<Options>,
    frames: Mutex<Vec<(Arc<Executable>, Frame)>>,
}

impl Runner {
    pub(super) fn new(objective: super::Objective) -> Arc<Runner> {
        Arc::new(Runner { options: Arc::new(Options::keeping_inputs(objective)), frames: Mutex::default() })
    }

    pub(super) fn run(&self, executable: Arc<Executable>, arguments: &mut [Tensor]) -> Result<Vec<Tensor>> {
        let mut frame = self.take_frame(&executable).unwrap_or_default();
        let results = executable.run(&mut frame, arguments)?;
        let mut frames = lock(&self.frames);
        // Another thread may have put one back meanwhile.
        frames.retain(|(other, _)| !Arc::ptr_eq(other, &executable));
        if frames.len() == KEPT_FRAMES {
            frames.remove(0);
        }
        frames.push((executable, frame));
        Ok(results)
    }

    fn take_frame(&self, executable: &Arc<Executable>) -> Option<Frame> {
        let mut frames = lock(&self.frames);
        let position = frames.iter().position(|(other, _)| Arc::ptr_eq(other, executable))?;
        Some(frames.remove(position).1)
    }

    /// Gives the scratch memory back to the pool, where other programs can use it.
    pub(super) fn release(&self) {
        lock(&self.frames).clear();
    }

    /// Applies a program as one primitive.
    #[track_caller]
    pub(super) fn call(self: &Arc<Self>, program: &Arc<Program>, inputs: &[Tensor]) -> Vec<Tensor> {
        apply_all(&Call { program: program.clone(), runner: self.clone() }, inputs).into_vec()
    }
}

#[derive(Clone)]
struct Call {
    program: Arc<Program>,
    runner: Arc<Runner>,
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.program.fmt(f)
    }
}

fn owned(inputs: &[Arg]) -> Vec<Tensor> {
    inputs.iter().map(|input| Tensor::clone(input)).collect()
}

impl Primitive for Call {
    fn name(&self) -> &'static str {
        "compile"
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Inline
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        self.program.evaluate(owned(inputs)).into()
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let mut arguments = owned(inputs);
        let executable = Executable::for_inputs(&self.program, &arguments, &self.runner.options);
        self.runner.run(executable, &mut arguments).or_raise().into()
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn transform(&self, transform: Transform, level: &Level, inputs: &mut [Arg]) -> Outputs {
        let tracked = tracked_by(inputs, level);
        match transform {
            Transform::Forward | Transform::Taylor => {
                let operands = Operands::of(inputs, level);
                let pushed = self.program.with_tangents(operands.order, &tracked, &[]);
                operands.wrap_interleaved(
                    self.runner.call(&pushed.program, &operands.interleaved(&tracked)),
                    &pushed.reached,
                )
            }
            Transform::Batch => {
                let batched = self.program.for_batch(batch_size(inputs, level), &tracked, &[]);
                wrap_batched(self.runner.call(&batched.program, &unwrap_all(inputs, level)), &batched.reached, level)
            }
            Transform::Reverse => self.record(level, inputs),
        }
    }
}

impl Call {
    #[track_caller]
    fn record(&self, level: &Level, inputs: &[Arg]) -> Outputs {
        let linearized = self.program.linearized(&Tracking::of_all(inputs, level));
        let cut = self.program.derived(linearized.whole.id(), || Cut::new(linearized.clone(), |_, _| true));
        let values = unwrap_all(inputs, level);
        let mut outputs = self.runner.call(&cut.forward, &values);
        let residuals = outputs.split_off(self.program.outputs.len());
        let (runner, needed) = (self.runner.clone(), cut.needed(&values));
        let vjp = move |backward: &mut Backward| pull_back(&runner, &cut, backward);
        Attachment { name: self.name(), inputs: needed, residuals, vjp }.attach(
            level,
            inputs,
            outputs,
            &linearized.reached,
        )
    }
}

/// The backward pass for one kind of each cotangent.
struct Pullback {
    /// From the inputs that it reads, the residuals and the outputs' cotangents to the inputs' cotangents.
    program: Arc<Program>,
    results: Vec<Returned>,
}

/// How a cotangent leaves the backward program.
enum Returned {
    Dense(Flow),
    /// As the indices and values of some rows of a matrix of this shape, so that a sparse embedding's gradient stays sparse.
    Rows(Dims),
}

impl Returned {
    fn pack(parts: Option<Parts>, kind: &Type, outputs: &mut Vec<Tensor>) -> Returned {
        if let Some(Parts { value, mask: None }) = &parts
            && let Some(pieces @ [_, ..]) = value.pieces()
        {
            let Rows { indices, values } = Rows::joined(pieces);
            outputs.extend([indices, values]);
            return Returned::Rows(value.shape().into());
        }
        let flow = Flow::of(&parts);
        flow.pack(parts, kind, outputs);
        Returned::Dense(flow)
    }

    fn unpack(&self, outputs: &mut std::vec::IntoIter<Tensor>) -> Option<Parts> {
        match self {
            Returned::Dense(flow) => flow.unpack(outputs),
            Returned::Rows(shape) => {
                let rows = Rows { indices: outputs.next()?, values: outputs.next()? };
                Some(Parts { value: rows.into_matrix(shape), mask: None })
            }
        }
    }
}

fn pull_back(runner: &Arc<Runner>, cut: &Cut, backward: &mut Backward) {
    let given = backward.take_all();
    let flows: Vec<Flow> = given.iter().map(Flow::of).collect();
    let pullback = cut.forward.derived(flows.clone(), || trace_pullback(cut, &flows));

    let mut operands: Vec<Tensor> = select(backward.inputs(), &cut.reads_input);
    operands.extend_from_slice(backward.outputs());
    for ((parts, flow), kind) in given.into_iter().zip(flows).zip(&cut.output_types) {
        flow.pack(parts, kind, &mut operands);
    }
    let mut results = runner.call(&pullback.program, &operands).into_iter();
    backward.give_all(pullback.results.iter().map(|returned| returned.unpack(&mut results)));
}

fn trace_pullback(cut: &Cut, given: &[Flow]) -> Pullback {
    let mut results = Vec::new();
    let program = Trace::derive(|inputs| {
        let values = cut.add_inputs(inputs, &cut.reads_input, &cut.residual_types);
        let given: Vec<Option<Parts>> =
            given.iter().zip(&cut.output_types).map(|(flow, kind)| inputs.add_cotangent(*flow, kind)).collect();
        let mut outputs = Vec::new();
        for (parts, kind) in cut.pull(inputs, values, given, Vec::new()).into_iter().zip(&cut.input_types) {
            results.push(Returned::pack(parts, kind, &mut outputs));
        }
        outputs
    });
    Pullback { program, results }
}
