//! The launch of a kernel in which a team works through each line along one dimension.

use furnace_core::Result;

use super::walk::{Axes, Walk};
use crate::launch::{Kernel, Parameter, Team, arguments};
use crate::queue::Queue;
use crate::view::{Operand, View};

arguments! {
    pub(super) struct Lines<N> {
        operands: [Operand; N],
        lines: Axes<N>,
        /// The operands' strides along a line.
        steps: [u64; N],
        length: u64,
        team: Team,
        /// A scale or an epsilon, for a kernel that has one.
        constant: f64,
    }
}

/// Operand 0 has the whole shape, and the others broadcast to it. The kernel's parameters are the index type, operand 0's
/// dtype and `flag`.
pub(super) fn launch<const N: usize>(
    queue: &Queue,
    kernel: &'static Kernel<Lines<N>>,
    flag: bool,
    constant: f64,
    dim: usize,
    views: [&View; N],
) -> Result<()> {
    let shape = &views[0].shape;
    let (lines, length) = (Walk::new(shape, views, 0, |other| other != dim), shape.get(dim).copied().unwrap_or(1));
    let steps = views.map(|view| if length > 1 { view.broadcast_stride(shape.len(), dim) } else { 0 });
    let (team, grid) = Team::arrange(queue, lines.count(), length, steps[0] == 1);
    let largest = lines.largest() + length * steps.into_iter().fold(1, usize::max);
    let arguments = Lines {
        operands: views.map(|view| view.start),
        lines: lines.packed(),
        steps: steps.map(|step| step as u64),
        length: length as u64,
        team,
        constant,
    };
    queue.launch(
        kernel,
        &[queue.index_type(largest), Parameter::Type(views[0].dtype), Parameter::flag(flag)],
        grid,
        &arguments,
    )
}
