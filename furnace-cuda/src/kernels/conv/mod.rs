//! Convolution and its two gradients: by cuDNN where that is installed and has a way, and otherwise by matrix products.

mod cudnn;
mod patches;

use furnace_core::Result;
use furnace_core::backend::{Conv, ConvPart};

pub(crate) use self::cudnn::advice;
use super::map::copy;
use super::window::in_three_dimensions;
use crate::queue::Queue;
use crate::view::View;

const CHANNELS_LAST: [usize; 5] = [0, 2, 3, 4, 1];

pub(super) fn conv(queue: &Queue, op: &Conv, output: &View, a: &View, b: &View) -> Result<()> {
    if a.numel() == 0 || b.numel() == 0 {
        return copy(queue, output, &View::zero(output.dtype));
    }
    let tensors = match op.solve_for {
        ConvPart::Features => [a, b, output],
        ConvPart::Image => [output, b, a],
        ConvPart::Kernel => [a, output, b],
        _ => return Err(crate::no_kernel(op)),
    }
    .map(in_three_dimensions);
    if cudnn::convolve(queue, op, &tensors)? { Ok(()) } else { patches::convolve(queue, op, &tensors) }
}
