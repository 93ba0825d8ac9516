//! How each load of a kernel reaches the instructions that read it.

use furnace_core::DType;
use furnace_core::backend::Elementwise;
use furnace_core::internal::backends::{Across, Kernel, Load, MAX_ROW, Register};

use super::pass::TOTALS;
use super::stages::Stage;

/// A shorter run is not worth a tile of its own.
const LONG_RUN: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Contiguous,
    /// One element serves all positions.
    Repeated,
    /// It has long runs that are contiguous, or that repeat one element. A tile ends where such a run does.
    InRuns {
        is_repeated: bool,
    },
    /// Native code reads it where it lies, row by row.
    ByRows,
    /// It is copied, tile by tile, to this buffer.
    Gathered(usize),
}

pub(super) struct Accesses {
    pub(super) of_loads: Vec<Access>,
    /// The length of the rows by which native code goes, where it does.
    pub(super) row: Option<usize>,
    pub(super) gathered: usize,
}

/// What the readers of a load need.
#[derive(Clone, Copy)]
struct Readers {
    /// A cast takes only a run of elements.
    has_cast: bool,
    has_power: bool,
    /// The most lanes that one of them has. `None` if one is interpreted.
    lanes: Option<usize>,
}

pub(super) fn accesses(kernel: &Kernel, stages: &[Stage]) -> Accesses {
    let readers = readers(kernel, stages);
    let own_row = |(load, readers): (&Load, &Readers)| {
        row_of(load).filter(|row| readers.lanes.is_some_and(|lanes| row % lanes == 0))
    };
    let rows: Vec<Option<usize>> = kernel.loads.iter().zip(&readers).map(own_row).collect();
    // A load that repeats is cheap to gather, since one copy serves many tiles. So another gets the first choice.
    let repeats = |load: &usize| kernel.loads[*load].axes[0].1 == 0;
    let first_choice = (0..rows.len()).filter(|load| !repeats(load)).find_map(|load| rows[load]);
    let row = first_choice.or_else(|| reduced_row(kernel, stages)).or_else(|| rows.iter().find_map(|row| *row));

    let mut accesses = Accesses { of_loads: Vec::new(), row, gathered: 0 };
    // The partial results of a reduction go by whole tiles.
    let has_whole_tiles = kernel.stores.iter().any(|store| store.reduce.is_some());
    for (position, load) in kernel.loads.iter().enumerate() {
        let Readers { has_cast, has_power, .. } = readers[position];
        accesses.of_loads.push(match load.axes.len() {
            2 if row.is_some() && rows[position] == row => Access::ByRows,
            2.. if has_whole_tiles => gathered(&mut accesses.gathered),
            _ => access(load, has_cast, has_power, &mut accesses.gathered),
        });
    }
    accesses
}

/// How tile functions get a load. A cast takes only a run of elements. A power has other formulas for an exponent that is repeated,
/// so whether it is must not depend on where the tiles end.
pub(super) fn access(load: &Load, is_cast: bool, is_exponent: bool, buffers: &mut usize) -> Access {
    match load.axes[..] {
        _ if load.rotation.is_some() => gathered(buffers),
        [(_, 1)] => Access::Contiguous,
        [(_, 0)] if !is_cast => Access::Repeated,
        [.., (LONG_RUN.., 1)] => Access::InRuns { is_repeated: false },
        [.., (LONG_RUN.., 0)] if !is_cast && !is_exponent => Access::InRuns { is_repeated: true },
        _ => gathered(buffers),
    }
}

fn gathered(buffers: &mut usize) -> Access {
    *buffers += 1;
    Access::Gathered(*buffers - 1)
}

impl Access {
    /// Whether one element serves a whole tile.
    pub(super) fn is_repeated(self) -> bool {
        matches!(self, Access::Repeated | Access::InRuns { is_repeated: true })
    }
}

fn readers(kernel: &Kernel, stages: &[Stage]) -> Vec<Readers> {
    let mut readers = vec![Readers { has_cast: false, has_power: false, lanes: Some(1) }; kernel.loads.len()];
    for stage in stages {
        for instruction in &kernel.instructions[stage.instructions.clone()] {
            for &operand in &instruction.operands {
                if let Register::Load(load) = operand {
                    let readers = &mut readers[load];
                    readers.has_cast |= instruction.function.is_none();
                    readers.has_power |=
                        instruction.function == Some(Elementwise::Pow) && operand == instruction.operands[1];
                    readers.lanes = readers.lanes.zip(stage.shape).map(|(lanes, shape)| lanes.max(shape.lanes));
                }
            }
        }
    }
    readers
}

/// The length of a load's rows, if each is contiguous or is one float.
fn row_of(load: &Load) -> Option<usize> {
    match load.axes[..] {
        [_, (row, 1)] => Some(row),
        [_, (row, 0)] if matches!(load.dtype, DType::F32 | DType::F64) => Some(row),
        _ => None,
    }
}

/// The length of the rows that a kernel reduces, if native code can do that.
fn reduced_row(kernel: &Kernel, stages: &[Stage]) -> Option<usize> {
    let lanes = stages.iter().filter_map(|stage| stage.shape).map(|shape| shape.lanes).max()?;
    let reduces_rows = kernel.stores.iter().any(|store| matches!(store.reduce, Some((_, Across::Row))));
    (reduces_rows && kernel.row.is_multiple_of(TOTALS * lanes)).then_some(kernel.row)
}

/// The length after which a load repeats, or the kernel's if it does not.
pub(super) fn period(load: &Load) -> usize {
    load.axes.iter().skip(usize::from(load.axes[0].1 == 0)).map(|axis| axis.0).product()
}

/// A length near `wanted` that is whole rows. Where it can, it is whole periods too, so that a gathered load is the same in
/// every tile, and then whole vectors.
pub(super) fn tile_len(periods: impl Iterator<Item = usize>, row: usize, wanted: usize) -> usize {
    let mut unit = row;
    for period in periods {
        let (mut divisor, mut rest) = (unit, period);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        unit = (unit / divisor).checked_mul(period).filter(|&multiple| multiple <= MAX_ROW).unwrap_or(unit);
    }
    (wanted / unit).max(1) * unit
}
