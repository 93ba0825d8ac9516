//! Reductions over any dimensions. They use no atomics, so their results repeat to the bit.

use furnace_core::backend::ReduceKind;
use furnace_core::internal::backends::Dims;
use furnace_core::{DType, Result};

use super::map::contiguous;
use super::sweep::{Sweep, Swept};
use super::walk::MAX_AXES;
use crate::launch::{Kernel, Parameter, THREADS, Team, kernels};
use crate::queue::Queue;
use crate::view::View;

/// The most elements that one thread adds up in a row. It bounds the growth of rounding errors.
pub(crate) const LONGEST_RUN: usize = 512;
/// Room for the largest state of `reducers.cu`.
const STATE_WORDS: usize = 4;
/// Neighbouring results whose parts fill a sector.
const JOINED_TOGETHER: usize = 8;

kernels! {
    "functions.cu", "reducers.cu", "sweep.cu", "reduce.cu";
    FOLD: Swept<2> = "reduce_or_join<$0, $1, $2, Folding<$3, $4>>(a)";
    FIND: Swept<2> = "reduce_or_join<$0, $1, $2, Finding<$0, $3, $4>>(a)";
    pub(super) MOMENTS: Swept<2> = "reduce_or_join<$0, $1, $2, Moments<$3>>(a)";
    pub(super) NORM_GRADIENTS: Swept<5> = "reduce_or_join<$0, $1, $2, NormGradients<$3, $4, $5>>(a)";
}

/// The parameter that picks a `Fold` of `reducers.cu`.
pub(crate) fn fold_of(reduction: ReduceKind) -> Result<Parameter> {
    let folds = [ReduceKind::Sum, ReduceKind::Prod, ReduceKind::Max, ReduceKind::Min];
    let position = folds.iter().position(|&fold| fold == reduction).ok_or_else(|| crate::no_kernel(&reduction))?;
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
    run(queue, kernel, &[kind, Parameter::Type(x.dtype)], Sweep::new(queue, dims, [&output.reshape(&kept), &x], 1..2))
}

/// The sweep's operand 0 is the output, with size 1 where it is reduced.
pub(super) fn run<const N: usize>(
    queue: &Queue,
    kernel: &'static Kernel<Swept<N>>,
    own_parameters: &[Parameter],
    mut sweep: Sweep<N>,
) -> Result<()> {
    let layers = sweep.grid.layers as usize;
    if layers == 1 {
        return sweep.run(queue, kernel, own_parameters);
    }
    let parts = queue.scratch(DType::I64, &[layers, sweep.results(), STATE_WORDS])?.address();
    sweep.arguments.parts = parts;
    sweep.run(queue, kernel, own_parameters)?;
    join_parts(queue, kernel, own_parameters, sweep, parts, layers)
}

/// Makes a sweep's results from the `count` states of each that lie at the address `parts`.
pub(super) fn join_parts<const N: usize>(
    queue: &Queue,
    kernel: &'static Kernel<Swept<N>>,
    own_parameters: &[Parameter],
    sweep: Sweep<N>,
    parts: u64,
    count: usize,
) -> Result<()> {
    // There is little to read, so what takes time is how many loads a thread makes in a row.
    let side_by_side = sweep.results().next_power_of_two().min(JOINED_TOGETHER);
    let size = count.div_ceil(4).next_power_of_two().min(THREADS / side_by_side);
    let (team, grid) = Team::of_size(queue, sweep.results(), size, false);
    let arguments = Swept { team, parts, part_length: count as u64, ..sweep.arguments };
    let mut parameters = [Parameter::Number(0); 8];
    parameters[0] = sweep.index_type;
    parameters[3..][..own_parameters.len()].copy_from_slice(own_parameters);
    queue.launch(kernel, &parameters[..own_parameters.len() + 3], grid, &arguments)
}
