//! Finding memory for a primitive's outputs, and having a backend fill it.

use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Arg, Origin, Outputs, Primitive};
use crate::backend::{Call, Input, Op, Outcome};
use crate::compile::graph::Work;
use crate::compile::trace::{may_be_traced, trace_of};
use crate::error::{OrRaise, ensure, fail};
use crate::tensor::{Content, Node, Spec};
use crate::{DType, Device, Error, ErrorKind, Tensor, profile};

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
    donors: [u8; N],
) -> Outputs {
    device_of(op.name(), inputs);
    match try_launch(&op.clone().into(), inputs, specs, donors) {
        Some(outputs) => outputs.into_iter().collect(),
        None => op.definition(inputs),
    }
}

/// As [`try_launch`], where a backend's refusal is an error.
#[inline]
#[track_caller]
pub(crate) fn launch_in_place<const N: usize>(
    op: Op,
    inputs: &mut [Arg],
    specs: [Spec; N],
    donors: [u8; N],
) -> [Tensor; N] {
    let (device, dtype) = (specs[0].device, specs[0].dtype);
    match try_launch(&op, inputs, specs, donors) {
        Some(outputs) => outputs,
        None => unsupported(&op, device, dtype).raise(),
    }
}

#[cold]
pub(crate) fn unsupported(op: &Op, device: Device, dtype: DType) -> Error {
    Error::new(ErrorKind::Unsupported, op.name(), format_args!("{device} has no kernel for {op:?} giving {dtype}"))
}

/// Runs `op`, or gives `None` if the backend declines it.
///
/// Bit `i` of an output's `donors` says that it may take over the buffer of input `i`.
#[inline]
#[track_caller]
fn try_launch<const N: usize>(op: &Op, inputs: &mut [Arg], specs: [Spec; N], donors: [u8; N]) -> Option<[Tensor; N]> {
    if inputs.iter().any(|input| may_be_traced(input))
        && let Some(trace) = trace_among(op, inputs).filter(|_| specs.iter().any(|spec| spec.layout.numel() > 0))
    {
        return Some(trace.record(Work::Primitive(Arc::new(op.clone())), inputs, specs, donors));
    }
    let (backend, measurement) = (specs[0].device.backend(), profile::start(specs[0].device));
    let mut outputs = [Tensor::VACANT; N];
    let mut reused = [None; N];
    // All that can fail comes before any input is taken.
    for (position, spec) in specs.into_iter().enumerate() {
        let mut allowed = (0..inputs.len().min(8)).filter(|input| donors[position] >> input & 1 == 1);
        reused[position] = allowed.find(|&input| can_donate(&mut inputs[input], &spec)).map(|input| input as u8);
        if reused[position].is_none() {
            let storage = backend.allocate(spec.layout.numel() * spec.dtype.size()).or_raise();
            ensure!(storage.is_unique(), Device, op.name(), "{} allocated a buffer that is in use", spec.device);
            outputs[position] = Tensor::from_parts(spec, Content::Data(storage));
        }
    }
    let exchange = |inputs: &mut [Arg], outputs: &mut [Tensor; N]| {
        for (output, donor) in outputs.iter_mut().zip(reused) {
            if let Some(Arg::Spare(input)) = donor.map(|donor| &mut inputs[usize::from(donor)]) {
                mem::swap(output, input);
            }
        }
    };
    exchange(inputs, &mut outputs);
    if outputs.iter().all(|output| output.numel() == 0) {
        return Some(outputs);
    }
    let outcome = {
        let raw = |position: usize| match inputs[position].as_number() {
            None => Input::Tensor(inputs[position].raw()),
            Some(number) => reused
                .iter()
                .position(|&donor| donor == Some(position as u8))
                .map_or(Input::Scalar(number), Input::Output),
        };
        // Most calls are elementwise, and small ones would notice the cost of a `SmallVec`.
        let (mut few, many): ([Input; 3], SmallVec<[Input; 10]>);
        let operands = if inputs.len() <= 3 {
            few = [Input::Output(0); 3];
            (0..inputs.len()).for_each(|position| few[position] = raw(position));
            &few[..inputs.len()]
        } else {
            many = (0..inputs.len()).map(raw).collect();
            &many[..]
        };
        let outcome = backend.run(&mut Call::new(op, operands, outputs.each_mut().map(Tensor::raw_mut)));
        if let Some(measurement) = measurement {
            let origin = Origin::current().unwrap_or(Origin::here(if matches!(op, Op::Random(_)) {
                "random"
            } else {
                "create"
            }));
            measurement.finish(
                origin,
                profile::Task::Primitive(op),
                operands,
                &outputs.each_ref().map(|output| (output.dtype(), output.layout())),
            );
        }
        outcome
    };
    match outcome {
        Ok(Outcome::Done) => Some(outputs),
        declined_or_failed => {
            exchange(inputs, &mut outputs);
            declined_or_failed.or_raise();
            None
        }
    }
}

#[inline(never)]
#[track_caller]
fn trace_among(op: &Op, inputs: &[Arg]) -> Option<Arc<crate::compile::trace::Trace>> {
    let name = Origin::current()
        .map_or(if let Op::Map(map) = op { map.function.name() } else { op.name() }, |origin| origin.operation);
    let mut found = None;
    for input in inputs {
        found = trace_of(name, input).or(found);
    }
    found.cloned()
}

/// Whether nobody else can see the input, and it is laid out as the output will be.
#[inline]
fn can_donate(input: &mut Arg, output: &Spec) -> bool {
    let Arg::Spare(tensor) = input else { return false };
    let Some(Node { spec, frozen: false, content: Content::Data(storage) }) = tensor.unique_node() else {
        return false;
    };
    storage.is_unique()
        && spec.dtype == output.dtype
        && spec.layout.offset() == 0
        && spec.layout.same_steps(&output.layout)
}
