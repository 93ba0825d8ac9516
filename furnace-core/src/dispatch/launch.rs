//! Finding memory for a primitive's outputs, and having a backend fill it.

use std::mem;

use smallvec::SmallVec;

use super::context::ORIGIN;
use super::{Arg, Content, Launch, Node, Origin, Outputs, Plan, Primitive, Spec, list_of, single};
use crate::backend::{Call, Input, Op, Outcome, unsupported};
use crate::error::{OrRaise, ensure, fail};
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

/// Carries out a primitive's plan.
#[track_caller]
pub(crate) fn run(primitive: &dyn Primitive, plan: &Plan, inputs: &mut [Arg]) -> Outputs {
    let launch = match plan {
        Plan::Kernel(launch) => launch,
        Plan::View(layout) => return single(inputs[0].with_layout(layout.clone())),
        Plan::Expansion | Plan::Inline => return primitive.expand(inputs),
        Plan::Number { .. } | Plan::Host(_) => unreachable!("such a primitive has an `evaluate` of its own"),
    };
    let outputs = match launch.outputs.len() {
        1 => run_kernel::<1>(launch, inputs),
        2 => run_kernel::<2>(launch, inputs),
        _ => run_kernel::<3>(launch, inputs),
    };
    match outputs {
        Some(outputs) => outputs,
        None if launch.op.is_fused() => primitive.expand(inputs),
        None => unsupported(&launch.op, launch.outputs[0].device, launch.outputs[0].dtype).raise(),
    }
}

#[inline(never)]
#[track_caller]
fn run_kernel<const N: usize>(launch: &Launch, inputs: &mut [Arg]) -> Option<Outputs> {
    let specs: [Like; N] = std::array::from_fn(|output| Like::Spec(&launch.outputs[output]));
    let donors = std::array::from_fn(|output| launch.donors[output]);
    try_launch(&launch.op, &mut inputs[..launch.operands], specs, donors).map(list_of)
}

/// Runs a fused primitive whose outputs replace the inputs at `positions`, without building its plan where those are row-major.
#[inline(always)]
#[track_caller]
pub(crate) fn run_in_place<const N: usize, P>(primitive: &P, inputs: &mut [Arg], positions: [usize; N]) -> Outputs
where
    P: Primitive + Clone + Into<Op>,
{
    if !positions.iter().all(|&position| inputs[position].layout().is_packed()) {
        return run(primitive, &primitive.plan(inputs), inputs);
    }
    device_of(primitive.name(), inputs);
    let (mut specs, mut donors) = ([Like::Input(0); N], [0; N]);
    for (output, position) in positions.into_iter().enumerate() {
        (specs[output], donors[output]) = (Like::Input(position), 1 << position);
    }
    match try_launch(&primitive.clone().into(), inputs, specs, donors) {
        Some(outputs) => list_of(outputs),
        None => primitive.expand(inputs),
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
                // An input that an output has taken over is vacant now, and is set below.
                None => input.as_number().map_or(Input::Output(0), Input::Scalar),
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

#[cold]
#[track_caller]
fn measure(measurement: profile::Measurement, op: &Op, inputs: &[Input], outputs: &[Tensor]) {
    let origin = ORIGIN.get().unwrap_or(Origin::here(op.name()));
    let outputs: Vec<_> = outputs.iter().map(|output| (output.dtype(), output.layout())).collect();
    measurement.finish(origin, profile::Task::Primitive(op), inputs, &outputs);
}
