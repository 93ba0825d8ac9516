//! Running sums, products and recurrences, and `nonzero`, which is a running count.

use furnace_core::backend::{ReduceKind, Scan, ScanKind};
use furnace_core::{DType, Result};

use super::map::with_few_axes;
use super::reduce::fold_of;
use super::walk::{Axes, Walk};
use crate::driver::Grid;
use crate::launch::{Argument, Parameter, Team, arguments, kernels};
use crate::queue::Queue;
use crate::view::{Operand, View};

/// The fewest steps of a team that are worth a part of their own.
const SHORTEST_PART: usize = 64;
/// The neighbours that a thread takes, as in `scan.cu`.
const STEPS: usize = 4;

arguments! {
    struct Scanned {
        operands: [Operand; 3],
        lines: Axes<3>,
        steps: [u64; 3],
        length: u64,
        reverse: u64,
        team: Team,
        part_length: u64,
        totals: u64,
    }

    struct Compaction { output: u64, room: u64, counts: u64, length: u64 }
}

kernels! {
    "functions.cu", "reducers.cu", "scan.cu";
    SCAN: Scanned = "scan<$0, $1, $2, $3, $4>(a)";
    RECURRENCE: Scanned = "recurrence<$0, $1>(a)";
    PLACE_POSITIONS: Compaction = "place_positions<$0>(a)";
}

/// The arguments for whole lines, and the index type.
fn whole_lines(queue: &Queue, dim: usize, reverse: bool, [y, a, b]: [&View; 3]) -> Result<(Scanned, Parameter)> {
    let views = [y, &with_few_axes(queue, a)?, &with_few_axes(queue, b)?];
    let (lines, length) =
        (Walk::new(&y.shape, views, 0, |other| other != dim), y.shape.get(dim).map_or(1, |&size| size as u64));
    let arguments = Scanned {
        operands: views.map(|view| view.start),
        lines: lines.packed(),
        steps: views.map(|view| view.strides.get(dim).map_or(0, |&stride| stride as u64)),
        length,
        reverse: reverse.into(),
        ..Scanned::ZERO
    };
    // Parts are rounded up, so the last ones can begin somewhat past the end.
    Ok((arguments, queue.index_type(views.map(View::extent).into_iter().fold(0, usize::max) + (1 << 24))))
}

pub(super) fn scan(queue: &Queue, op: &Scan, y: &View, inputs: [&View; 2]) -> Result<()> {
    match op.kind {
        ScanKind::Sum => running(queue, ReduceKind::Sum, op.dim, op.reverse, y, inputs[0]),
        ScanKind::Prod => running(queue, ReduceKind::Prod, op.dim, op.reverse, y, inputs[0]),
        ScanKind::Recurrence => {
            let (arguments, index_type) = whole_lines(queue, op.dim, op.reverse, [y, inputs[0], inputs[1]])?;
            queue.launch(
                &RECURRENCE,
                &[index_type, Parameter::Type(y.dtype)],
                queue.grid(arguments.lines.count as usize),
                &arguments,
            )
        }
        _ => Err(crate::no_kernel(op)),
    }
}

fn running(queue: &Queue, reduction: ReduceKind, dim: usize, reverse: bool, y: &View, x: &View) -> Result<()> {
    let (mut arguments, index_type) = whole_lines(queue, dim, reverse, [y, x, y])?;
    let (count, length) = (arguments.lines.count as usize, arguments.length as usize);
    let size = if arguments.steps[0] == 1 { length.div_ceil(STEPS).next_power_of_two().min(32) } else { 1 };
    let (team, grid) = Team::of_size(queue, count, size, true);
    let parts = (queue.most_blocks() / grid.blocks as usize).min(length / size / SHORTEST_PART).max(1);
    (arguments.team, arguments.part_length) = (team, length.div_ceil(parts).next_multiple_of(STEPS * size) as u64);
    let launch = |totals_only, arguments: &Scanned| {
        let parameters = [
            index_type,
            fold_of(reduction)?,
            Parameter::Type(y.dtype),
            Parameter::Type(x.dtype),
            Parameter::flag(totals_only),
        ];
        queue.launch(&SCAN, &parameters, Grid { layers: parts as u32, ..grid }, arguments)
    };
    if parts > 1 {
        let totals =
            queue.scratch(if x.dtype.is_floating_point() { DType::F64 } else { DType::I64 }, &[count, parts])?;
        arguments.totals = totals.address();
        launch(true, &arguments)?;
        running(queue, reduction, 1, false, &totals, &totals)?;
    }
    launch(false, &arguments)
}

pub(super) fn nonzero(queue: &Queue, positions: &View, mask: &View) -> Result<()> {
    let (counts, length) = (queue.scratch(DType::I64, &mask.shape)?, mask.numel());
    running(queue, ReduceKind::Sum, 0, false, &counts, mask)?;
    let arguments = Compaction {
        output: positions.address(),
        room: positions.numel() as u64,
        counts: counts.address(),
        length: length as u64,
    };
    queue.launch(&PLACE_POSITIONS, &[queue.index_type(length)], queue.grid(length), &arguments)
}
