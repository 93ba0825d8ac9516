//! Softmax.

use furnace_core::Result;

use super::lines::{self, Lines};
use super::map::with_few_axes;
use crate::launch::kernels;
use crate::queue::Queue;
use crate::view::View;

kernels! {
    "lines.cu", "softmax.cu";
    SOFTMAX: Lines<2> = "softmax<$0, $1, $2>(a)";
    SOFTMAX_BACKWARD: Lines<3> = "softmax_backward<$0, $1, $2>(a)";
}

pub(super) fn forward(queue: &Queue, dim: usize, log: bool, y: &View, x: &View) -> Result<()> {
    lines::launch(queue, &SOFTMAX, log, 0.0, dim, [y, &with_few_axes(queue, x)?])
}

pub(super) fn backward(queue: &Queue, dim: usize, log: bool, dx: &View, dy: &View, y: &View) -> Result<()> {
    lines::launch(queue, &SOFTMAX_BACKWARD, log, 0.0, dim, [dx, &with_few_axes(queue, dy)?, &with_few_axes(queue, y)?])
}
