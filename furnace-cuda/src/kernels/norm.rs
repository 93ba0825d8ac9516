//! Layer and batch normalisation.

use furnace_core::{Result, Scalar};

use super::lines::{self, Lines};
use super::map::{self, Elementwise, contiguous, copy};
use super::reduce::{self, MOMENTS, NORM_GRADIENTS};
use super::walk::MAX_AXES;
use crate::launch::{Parameter, kernels};
use crate::queue::Queue;
use crate::view::{Operand, View, bits_of};

kernels! {
    "functions.cu", "map.cu", "lines.cu", "norm.cu";
    LAYER_NORM: Lines<6> = "layer_norm<$0, $1, $2>(a)";
    LAYER_NORM_BACKWARD: Lines<6> = "layer_norm_backward<$0, $1, $2>(a)";
    BATCH_NORM: Elementwise<6> = "batch_norm<$0, $1, $2>(a)";
    BATCH_NORM_BACKWARD: Elementwise<9> = "batch_norm_backward<$0, $1, $2>(a)";
}

/// A tensor with too many dimensions for a kernel as a matrix, with its last dimension as the rows.
fn rows(queue: &Queue, view: &View) -> Result<View> {
    if view.rank() <= MAX_AXES {
        return Ok(view.clone());
    }
    let (last, leading) = view.shape.split_last().expect("it has dimensions");
    Ok(contiguous(queue, view, view.dtype)?.reshape(&[leading.iter().product(), *last]))
}

pub(super) fn layer(
    queue: &Queue,
    eps: f64,
    center: bool,
    [y, mean, rstd]: [&View; 3],
    [x, weight, bias]: [&View; 3],
) -> Result<()> {
    if x.numel() == 0 {
        let nan = View::number(Operand::number(bits_of(Scalar::Float(f64::NAN), mean.dtype)), mean.dtype);
        return copy(queue, mean, &nan).and_then(|()| copy(queue, rstd, &nan));
    }
    let (y, x, mean, rstd) = (rows(queue, y)?, rows(queue, x)?, rows(queue, mean)?, rows(queue, rstd)?);
    lines::launch(queue, &LAYER_NORM, center, eps, y.rank() - 1, [&y, &x, weight, bias, &mean, &rstd])
}

pub(super) fn layer_backward(
    queue: &Queue,
    center: bool,
    [dx, dweight, dbias]: [&View; 3],
    [dy, x, weight, mean, rstd]: [&View; 5],
) -> Result<()> {
    let (dx, dy, x, mean, rstd) =
        (rows(queue, dx)?, rows(queue, dy)?, rows(queue, x)?, rows(queue, mean)?, rows(queue, rstd)?);
    let (last, dtype) = (dx.rank() - 1, Parameter::Type(x.dtype));
    lines::launch(queue, &LAYER_NORM_BACKWARD, center, 0.0, last, [&dx, &dy, &x, weight, &mean, &rstd])?;
    let (parameters, operands) = ([dtype, dtype], [dweight, &dy, &x, &mean, &rstd]);
    reduce::launch(queue, &NORM_GRADIENTS, &parameters, !(1 << last), operands, dbias.address())
}

/// All dimensions but the channels.
const OVER_A_CHANNEL: u64 = !0b10;

/// Lets a vector broadcast along dimension 1 of `x`.
fn per_channel(vector: &View, x: &View) -> View {
    (2..x.rank()).fold(vector.clone(), |view, _| view.repeated(1, 1))
}

pub(super) fn batch(
    queue: &Queue,
    eps: f64,
    [y, mean, variance]: [&View; 3],
    [x, weight, bias]: [&View; 3],
) -> Result<()> {
    let [weight, bias, mean, variance] = [weight, bias, mean, variance].map(|vector| per_channel(vector, x));
    let dtype = [Parameter::Type(x.dtype)];
    reduce::launch(queue, &MOMENTS, &dtype, OVER_A_CHANNEL, [&mean, x], variance.address())?;
    let rstd = reduce::reciprocal_deviation(queue, OVER_A_CHANNEL, eps, [x, &mean, &variance])?;
    map::launch(queue, &BATCH_NORM, dtype, &[y, x, &weight, &bias, &mean, &rstd], |_| ())
}

pub(super) fn batch_backward(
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
    let (dtype, count) = (Parameter::Type(x.dtype), x.numel() / x.shape[1].max(1));
    let rstd = reduce::reciprocal_deviation(queue, OVER_A_CHANNEL, eps, [x, &mean, &variance])?;
    let (parameters, operands) = ([dtype, Parameter::Type(wide)], [&by_weight, dy, x, &mean, &rstd]);
    reduce::launch(queue, &NORM_GRADIENTS, &parameters, OVER_A_CHANNEL, operands, by_bias.address())?;
    let count = View::number(Operand::number(bits_of(count.into(), wide)), wide);
    let operands = [dx, dy, x, &weight, &mean, &rstd, &by_weight, &by_bias, &count];
    map::launch(queue, &BATCH_NORM_BACKWARD, [dtype], &operands, |_| ())?;
    copy(queue, dweight, &sums[0])?;
    copy(queue, dbias, &sums[1])
}
