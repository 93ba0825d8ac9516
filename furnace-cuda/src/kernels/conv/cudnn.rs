//! Convolution by cuDNN.

use std::sync::Mutex;

use furnace_core::backend::{Conv, ConvPart};
use furnace_core::{DType, ErrorKind, Result};

use super::{CHANNELS_LAST, patches};
use crate::driver::device_error;
use crate::driver::dnn::{self, Convolution, Dnn, Part};
use crate::kernels::map::copy;
use crate::kernels::trial::{self, Trial};
use crate::queue::Queue;
use crate::view::View;
use crate::{lock, record};

/// What the profiler says of a convolution.
pub(crate) fn advice() -> Option<String> {
    dnn::version().err().map(|missing| format!("runs as matrix products, which is slower than cuDNN ({missing})"))
}

/// Computes one of the image, the kernel and the features from the others, or gives false if cuDNN is not to do that.
pub(super) fn convolve(queue: &Queue, op: &Conv, tensors: &[View; 3]) -> Result<bool> {
    let Some(convolution) = describe(op, tensors).filter(|_| !queue.gpu.settings.plain) else { return Ok(false) };
    let Some(dnn) = started(queue)? else { return Ok(false) };
    if lock(dnn).plan(queue.current, &convolution, most_workspace(queue)).is_none() {
        return Ok(false);
    }
    let (part, dtype, rank) = (convolution.part, convolution.dtype, convolution.spatial_rank());
    let subject = format!("cuDNN ({part:?}, {dtype}, {rank} dimensions, grouped: {})", op.groups > 1);
    let version = || format!("{:?}", dnn::version());
    Ok(trial::passes(queue, subject, version, |trial| compare(trial, dnn, op, &convolution))?
        && run(queue, dnn, &convolution, tensors)?)
}

fn most_workspace(queue: &Queue) -> usize {
    queue.gpu.context.total_bytes / 16
}

fn started(queue: &Queue) -> Result<Option<&'static Mutex<Dnn>>> {
    let slot = &queue.gpu.dnn;
    if slot.get().is_none() && !record::is_recording() {
        let started = match dnn::version().map(|_| queue.gpu.with_room(|| Dnn::new(queue.current))) {
            Ok(Ok(dnn)) => Some(Mutex::new(dnn)),
            Ok(Err(error)) if error.kind() == ErrorKind::OutOfMemory => return Err(error),
            Ok(Err(error)) => {
                eprintln!("furnace: warning: cuDNN does not start, so convolutions take a slower way. {error}");
                None
            }
            Err(_not_installed) => None,
        };
        _ = slot.set(started);
    }
    Ok(slot.get().and_then(Option::as_ref))
}

/// The problem in cuDNN's terms, if it can be put in them. In `f64`, cuBLAS's products are the faster.
fn describe(op: &Conv, tensors: &[View; 3]) -> Option<Convolution> {
    let (window, dtype) = (&op.window, tensors[0].dtype);
    // cuDNN pads both ends alike, and takes every window that fits.
    let takes_all_windows = |dim: usize| {
        let reach = (window.kernel[dim] - 1).checked_mul(window.dilation[dim])? + 1;
        let padded = window.padding[dim].checked_mul(2)?.checked_add(window.image[dim])?;
        Some(padded <= i32::MAX as usize && padded.checked_sub(reach)? / window.stride[dim] + 1 == window.count[dim])
    };
    let suits = matches!(dtype, DType::F16 | DType::BF16 | DType::F32)
        && tensors.iter().all(|tensor| (1..=i32::MAX as usize).contains(&tensor.numel()))
        && (0..3).all(|dim| takes_all_windows(dim) == Some(true))
        && window.stride.iter().chain(&window.dilation).all(|&step| step <= i32::MAX as usize);
    let [image, kernel, features] = tensors.each_ref().map(|view| std::array::from_fn(|dim| view.shape[dim] as i32));
    let [padding, stride, dilation] =
        [window.padding, window.stride, window.dilation].map(|sizes| sizes.map(|size| size as i32));
    let part = match op.solve_for {
        ConvPart::Features => Part::Features,
        ConvPart::Image => Part::Image,
        _ => Part::Kernel,
    };
    suits.then_some(Convolution { part, dtype, tf32: op.tf32, image, kernel, features, padding, stride, dilation })
}

/// The result's place among the image, the kernel and the features.
fn position_of(part: Part) -> usize {
    match part {
        Part::Image => 0,
        Part::Kernel => 1,
        Part::Features => 2,
    }
}

fn run(queue: &Queue, dnn: &Mutex<Dnn>, convolution: &Convolution, tensors: &[View; 3]) -> Result<bool> {
    let Some(plan) = lock(dnn).plan(queue.current, convolution, most_workspace(queue)) else { return Ok(false) };
    // The fast kernels need dense tensors that have their channels last and start at a multiple of 16 bytes.
    let tensors = tensors.each_ref().map(|tensor| tensor.permute(&CHANNELS_LAST));
    let (mut dense, result) = (tensors.clone(), position_of(convolution.part));
    for (position, tensor) in tensors.iter().enumerate() {
        if !tensor.is_contiguous() || !tensor.address().is_multiple_of(16) {
            dense[position] = queue.scratch(tensor.dtype, &tensor.shape)?;
            if position != result {
                copy(queue, &dense[position], tensor)?;
            }
        }
    }
    let [image, kernel, features] = dense.each_ref().map(View::address);
    let workspace = queue.scratch(DType::U8, &[plan.workspace_bytes])?.address();
    let has_run =
        lock(dnn).run(queue.current, queue.stream, convolution, plan, [image, kernel, features, workspace])?;
    if has_run {
        copy(queue, &tensors[result], &dense[result])?;
    }
    Ok(has_run)
}

/// Runs both ways on a small problem of the same kind. Its sizes all differ, so that a mix-up of them shows.
fn compare(trial: &Trial, dnn: &Mutex<Dnn>, op: &Conv, like: &Convolution) -> Result<()> {
    let (queue, mut op) = (trial.queue, op.clone());
    let depth = like.spatial_rank() - 1;
    (op.groups, op.tf32) = (op.groups.min(2), false);
    (op.window.image, op.window.kernel) = ([2 * depth - 1, 6, 9], [depth, 2, 3]);
    (op.window.padding, op.window.stride, op.window.dilation) = ([0, 0, 1], [1, 1, 2], [1; 3]);
    op.window.count = [depth, 5, 5];
    let random = |outer: usize, channels: usize, [depth, height, width]: [usize; 3]| {
        trial.random(like.dtype, &[outer, depth, height, width, channels]).map(|view| view.permute(&[0, 4, 1, 2, 3]))
    };
    let expected = [
        random(2, 8 * op.groups, op.window.image)?,
        random(16 * op.groups, 8, op.window.kernel)?,
        random(2, 16 * op.groups, op.window.count)?,
    ];
    let (mut found, result) = (expected.clone(), position_of(like.part));
    found[result].start = trial.random(like.dtype, &found[result].shape)?.start;
    patches::convolve(queue, &op, &expected)?;
    let small = describe(&op, &found).expect("it is of the same kind");
    if !run(queue, dnn, &small, &found)? {
        return Err(device_error("it declined the problem"));
    }
    trial.expect_alike(&found[result..=result], &expected[result..=result])
}
