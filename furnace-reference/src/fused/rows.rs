//! An eager elementwise function on a matrix of which some operands repeat or have gaps, such as a bias or a slice.
//!
//! The tile function gets each row where it lies. A machine would take longer to find the operands than the function to use them.

use furnace_core::Result;
use furnace_core::backend::{Elementwise, Map, Output};
use furnace_core::internal::backends::Load;

use super::machine::Loaded;
use crate::map::{Kernel, Source};
use crate::parallel;

/// Shorter rows are better gathered into long tiles.
const SHORTEST_ROW: usize = 64;

/// The length of the rows, if each load is contiguous or one element within them, and a task can take whole ones.
pub(super) fn common_row(loads: &[Load], op: &Map) -> Option<usize> {
    let &(row, _) = loads.iter().find(|load| load.axes.len() == 2)?.axes.last()?;
    let fits = |load: &Load| match load.axes[..] {
        [(_, step)] => step <= 1,
        [_, (len, step)] => len == row && step <= 1,
        _ => false,
    };
    // A power has other formulas for a repeated exponent, and 16-bit floats need casts.
    let is_plain = op.function != Elementwise::Pow && op.dtype.accumulator() == op.dtype;
    (is_plain && (SHORTEST_ROW..crate::map::LIGHT).contains(&row) && loads.iter().all(fits)).then_some(row)
}

pub(super) fn map_rows(
    op: &Map,
    kernel: Kernel,
    loads: &[Load],
    loaded: &[Loaded],
    row: usize,
    output: Output,
) -> Result<()> {
    let (row_bytes, count) = (row * output.dtype().size(), output.layout().numel() / row);
    let per_task = if count * row < 2 * kernel.grain { count } else { kernel.grain.div_ceil(row) };
    // Each operand's first row, and the bytes from one row to the next.
    let mut operands = [(Source::UNUSED, 0); 3];
    for ((operand, load), loaded) in operands.iter_mut().zip(loads).zip(loaded) {
        let (down, across) = match load.axes[..] {
            [(_, down), (_, across)] => (down, across),
            _ => (load.axes[0].1 * row, load.axes[0].1),
        };
        let first = match loaded {
            Loaded::Tensor(bytes) if across == 1 => Source::Run(bytes),
            Loaded::Tensor(bytes) => Source::Repeated(bytes),
            Loaded::Number(number) => Source::Repeated(&number.0),
            Loaded::Output(_) => Source::Output,
        };
        *operand = (first, down * load.dtype.size());
    }
    let tasks = output.into_slice::<u8>().chunks_mut(per_task.max(1) * row_bytes).enumerate();
    parallel::try_for_each_item(tasks, |(task, rows)| {
        for (number, target) in (task * per_task..).zip(rows.chunks_exact_mut(row_bytes)) {
            let sources = operands.map(|(first, step)| match first {
                Source::Run(bytes) => Source::Run(&bytes[number * step..]),
                Source::Repeated(bytes) => Source::Repeated(&bytes[number * step..]),
                Source::Output => Source::Output,
            });
            (kernel.tile)(target, &sources).map_err(|error| error.during(op.function))?;
        }
        Ok(())
    })
}
