//! Attention.

mod plain;

use furnace_core::Result;

use self::plain::Plain;
use crate::queue::Queue;
use crate::view::View;

pub(super) fn forward(
    queue: &Queue,
    scale: f64,
    causal: bool,
    inputs: [&View; 4],
    [output, logsumexp]: [&View; 2],
) -> Result<()> {
    Plain::new(queue, scale, causal, inputs)?.forward(output, logsumexp)
}

pub(super) fn backward(
    queue: &Queue,
    scale: f64,
    causal: bool,
    inputs: [&View; 4],
    [doutput, _, logsumexp]: [&View; 3],
    gradients: [&View; 3],
) -> Result<()> {
    Plain::new(queue, scale, causal, inputs)?.backward(gradients, doutput, logsumexp)
}
