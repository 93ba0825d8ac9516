//! Softmax, and cross-entropy, which needs only its denominator.

use furnace_core::Result;

use super::map::with_few_axes;
use super::rows::{RowLaunch, Rows};
use crate::launch::kernels;
use crate::queue::Queue;
use crate::view::View;

kernels! {
    "rows.cu", "softmax.cu";
    SOFTMAX: Rows<2> = "softmax<Row<$0, $1, $2, $3, Rows2>, $4, $5>(a)";
    SOFTMAX_BACKWARD: Rows<3> = "softmax_backward<Row<$0, $1, $2, $3, Rows3>, $4, $5>(a)";
    CROSS_ENTROPY: Rows<5> = "cross_entropy<Row<$0, $1, $2, $3, Rows5>, $4>(a)";
    CROSS_ENTROPY_BACKWARD: Rows<6> = "cross_entropy_backward<Row<$0, $1, $2, $3, Rows6>, $4>(a)";
}

pub(super) fn forward(queue: &Queue, dim: usize, log: bool, y: &View, x: &View) -> Result<()> {
    RowLaunch::new(queue, dim, [y, &with_few_axes(queue, x)?], 2).run(queue, &SOFTMAX, log)
}

pub(super) fn backward(queue: &Queue, dim: usize, log: bool, dx: &View, dy: &View, y: &View) -> Result<()> {
    let views = [dx, &with_few_axes(queue, dy)?, &with_few_axes(queue, y)?];
    RowLaunch::new(queue, dim, views, 3).run(queue, &SOFTMAX_BACKWARD, log)
}

/// The operands are `[logits, index, losses, largest, log_total]`.
pub(super) fn cross_entropy(queue: &Queue, operands: [&View; 5]) -> Result<()> {
    let mut launch = RowLaunch::new(queue, 1, operands, 1);
    queue.reporting("cross_entropy", |reporter| {
        launch.arguments.reporter = reporter;
        launch.run(queue, &CROSS_ENTROPY, false)
    })
}

/// The operands are `[dlogits, logits, index, dlosses, largest, log_total]`.
pub(super) fn cross_entropy_backward(queue: &Queue, operands: [&View; 6]) -> Result<()> {
    RowLaunch::new(queue, 1, operands, 2).run(queue, &CROSS_ENTROPY_BACKWARD, false)
}
