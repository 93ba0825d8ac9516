//! Finding memory for a primitive's outputs, and having a backend fill it.

use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Arg, Origin, Outputs, Primitive};
use crate::backend::{Call, Input, Op, Outcome, unsupported};
use crate::compile::graph::Work;
use crate::compile::trace::{may_be_traced, trace_of};
use crate::error::{OrRaise, ensure, fail};
use crate::tensor::{Content, Node, Spec};
use crate::{Device, Tensor, profile};

/// The one device of all the inputs that are not numbers.
#[inline]
#[track_caller]
pub(crate) fn device_of(operation: &str, inputs: &[Arg]) -> Device {
    let mut devices = inputs.iter().filter_map(|input| Some(input.node()?.spec.device));
    let device = devices.next().expect("an operand is a tensor");
    if let Some(other) = devices.find(|other| *other != device) {
        fail!(Device, operation, "the operands are on {device} and on {other}; move one with `.to(&device)`");
    }
    device
}

/// What an output is to be.
#[derive(Clone, Copy)]
pub(crate) enum Like<'a> {
    /// As the input at this position is, which is dense and starts at 0. That is the common case, and building and moving
    /// a spec for it would be a fair part of a small operation's time.
    Input(usize),
    Spec(&'a Spec),
}

impl<'a> Like<'a> {
    #[inline(always)]
    fn resolve(self, inputs: &'a [Arg]) -> &'a Spec {
        match self {
            Like::Input(position) => inputs[position].spec(),
            Like::Spec(spec) => spec,
        }
    }
}

/// Runs a primitive that every backend must have.
#[inline]
#[track_caller]
pub(crate) fn launch<const N: usize>(name: &str, op: impl Into<Op>, inputs: &mut [Arg], specs: [Spec; N]) -> Outputs {
    device_of(name, inputs);
    launch_in_place(op.into(), inputs, specs, [0; N]).into_iter().collect()
}

/// Runs a fused primitive, or its definition if the backend declines it.
#[track_caller]
pub(crate) fn launch_fused<const N: usize>(
    op: &(impl Primitive + Clone + Into<Op>),
    inputs: &mut [Arg],
    specs: [Spec; N],
) -> Outputs {
    launch_fused_like(op, inputs, specs.each_ref().map(Like::Spec), [0; N])
}

#[inline]
#[track_caller]
pub(crate) fn launch_fused_like<const N: usize>(
    op: &(impl Primitive + Clone + Into<Op>),
    inputs: &mut [Arg],
    specs: [Like; N],
    donors: [u8; N],
) -> Outputs {
    #[inline(never)]
    #[track_caller]
    fn attempt<const N: usize>(op: &Op, inputs: &mut [Arg], specs: [Like; N], donors: [u8; N]) -> Option<Outputs> {
        Some(try_launch(op, inputs, specs, donors)?.into_iter().collect())
    }
    device_of(op.name(), inputs);
    match attempt(&op.clone().into(), inputs, specs, donors) {
        Some(outputs) => outputs,
        None => op.definition(inputs),
    }
}

/// As [`try_launch`], where a backend's refusal is an error.
#[inline(never)]
#[track_caller]
pub(crate) fn launch_in_place<const N: usize>(
    op: Op,
    inputs: &mut [Arg],
    specs: [Spec; N],
    donors: [u8; N],
) -> [Tensor; N] {
    match try_launch(&op, inputs, specs.each_ref().map(Like::Spec), donors) {
        Some(outputs) => outputs,
        None => unsupported(&op, specs[0].device, specs[0].dtype).raise(),
    }
}

/// Runs `op`, or gives `None` if the backend declines it.
///
/// Bit `i` of an output's `donors` says that it may take over the buffer of input `i`.
#[inline(always)]
#[track_caller]
pub(crate) fn try_launch<const N: usize>(
    op: &Op,
    inputs: &mut [Arg],
    specs: [Like; N],
    donors: [u8; N],
) -> Option<[Tensor; N]> {
    if inputs.iter().any(|input| may_be_traced(input))
        && let Some(outputs) = record(op, inputs, specs, donors)
    {
        return Some(outputs);
    }
    let device = specs[0].resolve(inputs).device;
    let (backend, measurement) = (device.backend(), profile::start(device));
    let (mut outputs, mut reused, mut numel) = ([Tensor::VACANT; N], [NOT_REUSED; N], 0);
    // All that can fail comes before any input is taken.
    for position in 0..N {
        let spec = specs[position].resolve(inputs);
        for (donor, input) in inputs.iter().enumerate().take(8 - donors[position].leading_zeros() as usize) {
            if donors[position] >> donor & 1 == 1 && can_donate(input, spec) {
                reused[position] = donor;
                break;
            }
        }
        if reused[position] == NOT_REUSED {
            let storage = backend.allocate(spec.layout.numel() * spec.dtype.size()).or_raise();
            ensure!(storage.is_unique(), Device, op.name(), "{device} allocated a buffer that is in use");
            // The slot holds a number, so there is nothing to drop.
            mem::forget(mem::replace(&mut outputs[position], Tensor::with_spec(spec, storage)));
        }
        numel |= spec.layout.numel();
    }
    exchange(inputs, &mut outputs, reused);
    if numel == 0 {
        return Some(outputs);
    }
    let outcome = {
        // Most calls are elementwise, and small ones would notice the cost of a larger array.
        let (mut few, mut many);
        let operands: &mut [Input] = if inputs.len() <= 3 {
            few = [Input::Output(0); 3];
            &mut few[..inputs.len()]
        } else {
            many = SmallVec::<[Input; 10]>::from_elem(Input::Output(0), inputs.len());
            &mut many
        };
        for (operand, input) in operands.iter_mut().zip(inputs.iter()) {
            *operand = match input.node() {
                Some(_) => Input::Tensor(input.raw()),
                None => Input::Scalar(input.as_number().expect("it is not a tensor")),
            };
        }
        for (output, &donor) in reused.iter().enumerate() {
            if let Some(operand) = operands.get_mut(donor) {
                *operand = Input::Output(output);
            }
        }
        let mut call = Call::new(op, operands);
        outputs.iter_mut().enumerate().for_each(|(position, output)| call.set_output(position, output.raw_mut()));
        let outcome = backend.run(&mut call);
        if let Some(measurement) = measurement {
            measure(*measurement, op, operands, &outputs);
        }
        outcome
    };
    if let Ok(Outcome::Done) = outcome {
        return Some(outputs);
    }
    exchange(inputs, &mut outputs, reused);
    outcome.or_raise();
    None
}

const NOT_REUSED: usize = usize::MAX;

/// Swaps each output with the input that it takes over.
#[inline(always)]
fn exchange<const N: usize>(inputs: &mut [Arg], outputs: &mut [Tensor; N], reused: [usize; N]) {
    for position in 0..N {
        if let Some(Arg::Spare(input)) = inputs.get_mut(reused[position]) {
            mem::swap(&mut outputs[position], input);
        }
    }
}

/// Whether nobody else can see the input, and it is laid out as the output will be.
#[inline(always)]
fn can_donate(input: &Arg, output: &Spec) -> bool {
    let Arg::Spare(tensor) = input else { return false };
    let Some(Node { spec, frozen: false, content: Content::Data(storage), .. }) = tensor.node() else { return false };
    let fits = || spec.dtype == output.dtype && spec.layout.offset() == 0 && spec.layout.same_steps(&output.layout);
    tensor.is_unique() && storage.is_unique() && (std::ptr::eq(spec, output) || fits())
}

/// Adds a node to the trace that the inputs belong to, if there is one and there is anything to compute.
#[inline(never)]
#[track_caller]
fn record<const N: usize>(op: &Op, inputs: &[Arg], specs: [Like; N], donors: [u8; N]) -> Option<[Tensor; N]> {
    let name = Origin::current()
        .map_or(if let Op::Map(map) = op { map.function.name() } else { op.name() }, |origin| origin.operation);
    let mut found = None;
    for input in inputs {
        found = trace_of(name, input).or(found);
    }
    let (trace, specs) = (found?, specs.map(|spec| spec.resolve(inputs).clone()));
    if specs.iter().all(|spec| spec.layout.numel() == 0) {
        return None;
    }
    Some(trace.record(Work::Primitive(Arc::new(op.clone())), inputs, specs, donors))
}

#[cold]
#[track_caller]
fn measure(measurement: profile::Measurement, op: &Op, inputs: &[Input], outputs: &[Tensor]) {
    let origin =
        Origin::current().unwrap_or(Origin::here(if matches!(op, Op::Random(_)) { "random" } else { "create" }));
    let outputs: Vec<_> = outputs.iter().map(|output| (output.dtype(), output.layout())).collect();
    measurement.finish(origin, profile::Task::Primitive(op), inputs, &outputs);
}
