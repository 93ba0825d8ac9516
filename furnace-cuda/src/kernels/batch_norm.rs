//! Batch normalisation.

use furnace_core::Result;

use super::map::copy;
use super::reduce::{self, MOMENTS, NORM_GRADIENTS};
use super::sweep::{Sweep, Swept};
use super::walk::Walk;
use crate::launch::{Argument, Parameter, Team, kernels};
use crate::queue::Queue;
use crate::view::View;

/// All dimensions but the channels.
const OVER_A_CHANNEL: u64 = !0b10;

kernels! {
    "functions.cu", "sweep.cu", "batch_norm.cu";
    BATCH_NORM: Swept<6> = "batch_norm<Sweep<$0, $1, $2>, $3>(a)";
    BATCH_NORM_BACKWARD: Swept<8> = "batch_norm_backward<Sweep<$0, $1, $2>, $3>(a)";
    RECIPROCAL_DEVIATION: Swept<4> = "reciprocal_deviation<$0, $1>(a)";
}

/// Lets a vector broadcast along dimension 1 of `x`.
fn per_channel(vector: &View, x: &View) -> View {
    (2..x.rank()).fold(vector.clone(), |view, _| view.repeated(1, 1))
}

/// `1 / sqrt(variance + eps)`. It is right also where the variance does not fit its dtype.
fn reciprocal_deviation(queue: &Queue, eps: f64, [x, mean, variance]: [&View; 3]) -> Result<View> {
    let rstd = queue.scratch(variance.dtype, &variance.shape)?;
    let views = [&rstd, x, mean, variance];
    let [kept, reduced] = [0, 1].map(|bit| Walk::new(&x.shape, views, 1, |dim| OVER_A_CHANNEL >> dim & 1 == bit));
    let (team, grid) = Team::arrange(queue, kept.count(), reduced.count(), true);
    let operands = views.map(|view| view.start);
    let arguments = Swept { operands, kept: kept.packed(), reduced: reduced.packed(), team, eps, ..Swept::ZERO };
    let parameters = [queue.index_type(kept.largest() + reduced.largest()), Parameter::Type(x.dtype)];
    queue.launch(&RECIPROCAL_DEVIATION, &parameters, grid, &arguments).map(|()| rstd)
}

pub(super) fn forward(
    queue: &Queue,
    eps: f64,
    [y, mean, variance]: [&View; 3],
    [x, weight, bias]: [&View; 3],
) -> Result<()> {
    let [weight, bias, mean, variance] = [weight, bias, mean, variance].map(|vector| per_channel(vector, x));
    let dtype = [Parameter::Type(x.dtype)];
    let mut moments = Sweep::new(queue, OVER_A_CHANNEL, [&mean, x], 1..2);
    moments.arguments.second_output = variance.address();
    reduce::run(queue, &MOMENTS, &dtype, moments)?;
    let rstd = reciprocal_deviation(queue, eps, [x, &mean, &variance])?;
    Sweep::new(queue, OVER_A_CHANNEL, [y, x, &weight, &bias, &mean, &rstd], 0..2).run(queue, &BATCH_NORM, &dtype)
}

pub(super) fn backward(
    queue: &Queue,
    eps: f64,
    [dx, dweight, dbias]: [&View; 3],
    [dy, x, weight, mean, variance]: [&View; 5],
) -> Result<()> {
    // The two sums go into `dx` before they are rounded to a 16-bit dtype.
    let wide = mean.dtype;
    let unrounded = |sums: &View| if sums.dtype == wide { Ok(sums.clone()) } else { queue.scratch(wide, &sums.shape) };
    let sums = [unrounded(dweight)?, unrounded(dbias)?];
    let [weight, mean, variance, by_weight, by_bias] =
        [weight, mean, variance, &sums[0], &sums[1]].map(|vector| per_channel(vector, x));
    let (dtype, rstd) = (Parameter::Type(x.dtype), reciprocal_deviation(queue, eps, [x, &mean, &variance])?);
    let mut gradients = Sweep::new(queue, OVER_A_CHANNEL, [&by_weight, dy, x, &mean, &rstd], 1..3);
    gradients.arguments.second_output = by_bias.address();
    reduce::run(queue, &NORM_GRADIENTS, &[dtype, Parameter::Type(wide), Parameter::flag(true)], gradients)?;
    let operands = [dx, dy, x, &weight, &mean, &rstd, &by_weight, &by_bias];
    Sweep::new(queue, OVER_A_CHANNEL, operands, 0..3).run(queue, &BATCH_NORM_BACKWARD, &[dtype])?;
    copy(queue, dweight, &sums[0])?;
    copy(queue, dbias, &sums[1])
}
