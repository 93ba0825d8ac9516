//! Convolution as matrix products: each window of the image is a row of a matrix of patches.

use furnace_core::backend::{Conv, ConvPart};
use furnace_core::{DType, Result};

use super::CHANNELS_LAST;
use crate::kernels::map::{contiguous, copy};
use crate::kernels::matmul::{Blend, multiply};
use crate::kernels::window::{fold, unfold};
use crate::queue::Queue;
use crate::view::View;

/// The patches of as many examples as fit in this many elements are held at once.
const PATCH_ELEMENTS: usize = 1 << 26;

pub(super) fn convolve(queue: &Queue, op: &Conv, [image, kernel, features]: &[View; 3]) -> Result<()> {
    let (window, groups, dtype) = (&op.window, op.groups, image.dtype);
    let (batch, channels, filters) = (image.shape[0], kernel.shape[1], kernel.shape[0] / groups);
    let (windows, width) = (window.count.iter().product::<usize>(), window.kernel.iter().product::<usize>() * channels);
    // What is summed further afterwards is not rounded to 16 bits first.
    let dtype_if = |part: ConvPart| if op.solve_for == part { dtype.accumulator() } else { dtype };

    // A patch has its channels innermost, as the images that convolutions make do. The kernel is ordered alike.
    let kernel = kernel.permute(&CHANNELS_LAST);
    let weights = match op.solve_for {
        ConvPart::Kernel => queue.scratch(dtype_if(ConvPart::Kernel), &kernel.shape)?,
        _ => contiguous(queue, &kernel, dtype)?,
    };
    let weight_matrices = weights.reshape(&[groups, filters, width]);
    let features = contiguous(queue, &features.permute(&CHANNELS_LAST), dtype)?;
    let feature_matrices = features.reshape(&[batch * windows, groups, filters]).permute(&[1, 0, 2]);
    let at_once = (PATCH_ELEMENTS / (groups * windows).saturating_mul(width)).clamp(1, batch);
    let room = patches_of(queue, op, dtype_if(ConvPart::Image), at_once, channels)?;
    let blend = Blend { tf32: op.tf32, ..Blend::REPLACE };

    for first in (0..batch).step_by(at_once) {
        let examples = at_once.min(batch - first);
        let (image, patches) = (image.narrow(0, first, examples).split(1, groups), room.narrow(0, 0, examples));
        let patch_matrices = room.reshape(&[groups, at_once * windows, width]).narrow(1, 0, examples * windows);
        let features = feature_matrices.narrow(1, first * windows, examples * windows);
        if op.solve_for == ConvPart::Image {
            multiply(queue, &patch_matrices, &features, &weight_matrices, blend)?;
            fold(queue, window, &image, &patches)?;
            continue;
        }
        unfold(queue, window, &patches, &image)?;
        match op.solve_for {
            ConvPart::Kernel => multiply(
                queue,
                &weight_matrices,
                &features.transposed(),
                &patch_matrices,
                Blend { add: first > 0, ..blend },
            ),
            _ => multiply(queue, &features, &patch_matrices, &weight_matrices.transposed(), blend),
        }?;
    }
    if op.solve_for == ConvPart::Kernel { copy(queue, &kernel, &weights) } else { Ok(()) }
}

/// Room for patches `[batch, groups, channels, ..windows, ..taps]`, which lie in memory as one matrix for each group.
fn patches_of(queue: &Queue, op: &Conv, dtype: DType, batch: usize, channels: usize) -> Result<View> {
    let ([depth, height, width], [z, y, x]) = (op.window.count, op.window.kernel);
    let in_memory = queue.scratch(dtype, &[op.groups, batch, depth, height, width, z, y, x, channels])?;
    Ok(in_memory.permute(&[1, 0, 8, 2, 3, 4, 5, 6, 7]))
}
