//! Finding memory for a primitive's outputs, and having a backend fill it.

use std::mem;

use super::{Arg, Outputs, Primitive};
use crate::backend::{Call, MAX_OUTPUTS, Op, Outcome};
use crate::error::{OrRaise, ensure, fail};
use crate::tensor::{Content, Node, Spec};
use crate::{Device, Tensor};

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
        None => fail!(Unsupported, op.name(), "{device} has no kernel for {op:?} giving {dtype}"),
    }
}

/// Runs `op`, or gives `None` if the backend declines it.
///
/// Bit `i` of an output's `donors` says that it may take over the buffer of input `i`.
#[inline]
#[track_caller]
fn try_launch<const N: usize>(op: &Op, inputs: &mut [Arg], specs: [Spec; N], donors: [u8; N]) -> Option<[Tensor; N]> {
    let backend = specs[0].device.backend();
    let mut outputs = [Tensor::VACANT; N];
    let mut reused = [None; MAX_OUTPUTS];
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
    match backend.run(&mut Call { op, inputs, outputs: &mut outputs, reused }) {
        Ok(Outcome::Done) => Some(outputs),
        declined_or_failed => {
            exchange(inputs, &mut outputs);
            declined_or_failed.or_raise();
            None
        }
    }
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
