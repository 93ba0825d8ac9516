//! Reductions over any dimensions. They use no atomics, so their results repeat to the bit.

use furnace_core::backend::ReduceKind;
use furnace_core::internal::backends::Dims;
use furnace_core::{DType, Result};

use super::Team;
use super::map::contiguous;
use super::walk::{Axes, MAX_AXES, Walk};
use crate::driver::Grid;
use crate::launch::{Kernel, Parameter, arguments, kernels};
use crate::queue::Queue;
use crate::view::{Operand, View};

/// The most elements that one thread adds up in a row. It bounds the growth of rounding errors.
pub(crate) const LONGEST_RUN: usize = 512;
/// The fewest that make another part worth its launch.
const SHORTEST_RUN: usize = 16;
const MAX_LAYERS: usize = 65_535;
/// Room for the largest state of `reducers.cu`.
const STATE_WORDS: usize = 3;

arguments! {
    pub(super) struct Reduce<N> {
        operands: [Operand; N],
        /// It is laid out as operand 0.
        second_output: u64,
        kept: Axes<N>,
        reduced: Axes<N>,
        team: Team,
        parts: u64,
        part_length: u64,
        eps: f64,
    }
}

kernels! {
    "functions.cu", "reducers.cu", "reduce.cu";
    FOLD: Reduce<2> = "reduce<$0, $1, Folding<$2, $3, $3>>(a)";
    FIND: Reduce<2> = "reduce<$0, $1, Finding<$2, $3>>(a)";
    pub(super) MOMENTS: Reduce<2> = "reduce<$0, $1, Moments<$2>>(a)";
    pub(super) NORM_GRADIENTS: Reduce<5> = "reduce<$0, $1, NormGradients<$2, $3>>(a)";
    RECIPROCAL_DEVIATION: Reduce<4> = "reciprocal_deviation<$0, $1>(a)";
}

/// The parameter that picks a `Fold` of `reducers.cu`.
pub(crate) fn fold_of(reduction: ReduceKind) -> Result<Parameter> {
    let folds = [ReduceKind::Sum, ReduceKind::Prod, ReduceKind::Max, ReduceKind::Min];
    let position = folds.iter().position(|&fold| fold == reduction).ok_or_else(|| super::no_kernel(&reduction))?;
    Ok(Parameter::Number(position as u8))
}

/// Reduces the dimensions whose bits are set in `dims`, into contiguous memory.
pub(crate) fn reduce(queue: &Queue, reduction: ReduceKind, dims: u64, output: &View, x: &View) -> Result<()> {
    let (mut x, mut dims) = (x.clone(), dims);
    if x.rank() > MAX_AXES {
        let (kept, reduced): (Dims, Dims) = (0..x.rank()).partition(|dim| dims >> dim & 1 == 0);
        let sizes = [&kept, &reduced].map(|dims| dims.iter().map(|&dim| x.shape[dim]).product());
        (x, dims) = (contiguous(queue, &x.permute(&[&kept[..], &reduced].concat()), x.dtype)?.reshape(&sizes), 0b10);
    }
    let kept: Dims = (0..x.rank()).map(|dim| if dims >> dim & 1 == 1 { 1 } else { x.shape[dim] }).collect();
    let (kernel, kind) = match reduction {
        ReduceKind::ArgMax | ReduceKind::ArgMin => (&FIND, Parameter::flag(reduction == ReduceKind::ArgMax)),
        _ => (&FOLD, fold_of(reduction)?),
    };
    launch(queue, kernel, &[kind, Parameter::Type(x.dtype)], dims, [&output.reshape(&kept), &x], 0)
}

/// Operand 0 is the output, with size 1 where it is reduced, and operand 1 has the whole shape.
pub(super) fn launch<const N: usize>(
    queue: &Queue,
    kernel: &'static Kernel<Reduce<N>>,
    own_parameters: &[Parameter],
    dims: u64,
    views: [&View; N],
    second_output: u64,
) -> Result<()> {
    let [kept, reduced] = [0, 1].map(|bit| Walk::new(&views[1].shape, views, 1, |dim| dims >> dim & 1 == bit));
    let (count, length) = (kept.count(), reduced.count());
    if count == 0 {
        return Ok(());
    }
    let together = kept.0[0].1[1].wrapping_sub(1) > reduced.0[0].1[1].wrapping_sub(1);
    let (team, grid) = Team::arrange(queue, count, length, together);
    let run = length.div_ceil(team.size());
    let to_fill_the_device = (queue.most_blocks() / 8 / grid.blocks as usize).min(run / SHORTEST_RUN);
    let layers = to_fill_the_device.max(run.div_ceil(LONGEST_RUN)).clamp(1, MAX_LAYERS);
    let parts = if layers > 1 { queue.scratch(DType::I64, &[layers, count, STATE_WORDS])?.address() } else { 0 };
    let mut arguments = Reduce {
        operands: views.map(|view| view.start),
        second_output,
        kept: kept.packed(),
        reduced: reduced.packed(),
        team,
        parts,
        part_length: length.div_ceil(layers) as u64,
        eps: 0.0,
    };
    let mut parameters = [queue.index_type(kept.largest() + reduced.largest() + layers); 8];
    parameters[2..][..own_parameters.len()].copy_from_slice(own_parameters);
    let mut launch = |from_parts, grid, arguments: &Reduce<N>| {
        parameters[1] = Parameter::flag(from_parts);
        queue.launch(kernel, &parameters[..own_parameters.len() + 2], grid, arguments)
    };
    launch(false, Grid { layers: layers as u32, ..grid }, &arguments)?;
    if layers > 1 {
        let (team, grid) = Team::arrange(queue, count, layers, count == 1);
        (arguments.team, arguments.part_length, arguments.reduced.count) = (team, layers as u64, layers as u64);
        launch(true, grid, &arguments)?;
    }
    Ok(())
}

/// `1 / sqrt(variance + eps)`, for the moments of `x` over `dims`. It is right also where the variance does not fit its dtype.
pub(super) fn reciprocal_deviation(
    queue: &Queue,
    dims: u64,
    eps: f64,
    [x, mean, variance]: [&View; 3],
) -> Result<View> {
    let rstd = queue.scratch(variance.dtype, &variance.shape)?;
    let views = [&rstd, x, mean, variance];
    let [kept, reduced] = [0, 1].map(|bit| Walk::new(&x.shape, views, 1, |dim| dims >> dim & 1 == bit));
    if kept.count() > 0 {
        let (team, grid) = Team::arrange(queue, kept.count(), reduced.count(), true);
        let arguments = Reduce {
            operands: views.map(|view| view.start),
            second_output: 0,
            kept: kept.packed(),
            reduced: reduced.packed(),
            team,
            parts: 0,
            part_length: 0,
            eps,
        };
        let parameters = [queue.index_type(kept.largest() + reduced.largest()), Parameter::Type(x.dtype)];
        queue.launch(&RECIPROCAL_DEVIATION, &parameters, grid, &arguments)?;
    }
    Ok(rstd)
}
