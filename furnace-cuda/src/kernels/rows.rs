//! The launch of a kernel in which a team works through each row along one dimension, in packs.

use furnace_core::Result;

use super::pack::{PACK_BYTES, full_width};
use super::walk::{Axes, Walk};
use crate::driver::Grid;
use crate::fault::Reporter;
use crate::launch::{Argument, Kernel, Parameter, Team, arguments};
use crate::queue::Queue;
use crate::view::{Operand, View};

/// The packs of each input that a thread should hold: enough to keep memory busy, and few enough to leave room for other threads.
const USUAL_TURNS: usize = 4;

arguments! {
    pub(super) struct Rows<N> {
        operands: [Operand; N],
        rows: Axes<N>,
        /// The operands' strides along a row.
        steps: [u64; N],
        length: u64,
        team: Team,
        eps: f64,
        /// Where each block leaves its part of the sums down the columns.
        parts: u64,
        reporter: Reporter,
    }
}

/// A launch, which a kernel's own code can adjust before it is made.
pub(super) struct RowLaunch<const N: usize> {
    pub(super) arguments: Rows<N>,
    pub(super) grid: Grid,
    pub(super) width: usize,
    /// Whether a row fits its team's registers.
    pub(super) is_held: bool,
    turns: usize,
    index_type: Parameter,
    dtype: Parameter,
}

impl<const N: usize> RowLaunch<N> {
    /// The first `along` operands run along the rows, or are numbers. Operand 0 has the whole shape. The others have one
    /// element for each row.
    pub(super) fn new(queue: &Queue, dim: usize, views: [&View; N], along: usize) -> RowLaunch<N> {
        RowLaunch::holding(queue, dim, views, along, usize::MAX)
    }

    /// For a kernel that has so much state for each element that a thread should take no more than `elements`.
    pub(super) fn holding(queue: &Queue, dim: usize, views: [&View; N], along: usize, elements: usize) -> RowLaunch<N> {
        let (shape, dtype) = (&views[0].shape, views[0].dtype);
        let (rows, length) = (Walk::new(shape, views, 0, |other| other != dim), shape.get(dim).copied().unwrap_or(1));
        let steps = views.map(|view| if length > 1 { view.broadcast_stride(shape.len(), dim) } else { 0 });
        let full = full_width(dtype.size());
        let has_packs = |k: usize| {
            let is_aligned = views[k].address().is_multiple_of(PACK_BYTES as u64)
                && rows.0.iter().all(|(_, strides)| strides[k].is_multiple_of(full));
            views[k].is_number() || (steps[k] == 1 && is_aligned)
        };
        let width = if length.is_multiple_of(full) && (0..along).all(has_packs) { full } else { 1 };
        let (packs, usual) = (length / width, USUAL_TURNS.min(elements / width));
        let (team, grid) = Team::sharing(queue, rows.count(), packs, usual, steps[0] == 1);
        let needed = packs.div_ceil(team.size());
        let is_held = needed <= 2 * usual;
        let turns = if needed > usual && (is_held || width == 1) { 2 * usual } else { usual };
        let arguments = Rows {
            operands: views.map(|view| view.start),
            rows: rows.packed(),
            steps: steps.map(|step| step as u64),
            length: length as u64,
            team,
            ..Rows::ZERO
        };
        let index_type = queue.index_type(rows.largest() + length * steps.into_iter().fold(1, usize::max));
        RowLaunch { arguments, grid, width, is_held, turns, index_type, dtype: Parameter::Type(dtype) }
    }

    /// The kernel's parameters are the four of `Row` in `rows.cu`, operand 0's dtype, and `flag`.
    pub(super) fn run(&self, queue: &Queue, kernel: &'static Kernel<Rows<N>>, flag: bool) -> Result<()> {
        let [width, turns] = [self.width, self.turns].map(|number| Parameter::Number(number as u8));
        let parameters =
            [self.index_type, width, turns, Parameter::flag(self.is_held), self.dtype, Parameter::flag(flag)];
        queue.launch(kernel, &parameters, self.grid, &self.arguments)
    }
}
