//! Sweeps: launches in which teams work through the elements that belong to each of some results, such as sums or channels.

use std::ops::Range;

use furnace_core::Result;

use super::pack::{PACK_BYTES, WORTH_PACKING, full_width, width_dividing};
use super::reduce::LONGEST_RUN;
use super::walk::{Axes, Walk};
use crate::driver::Grid;
use crate::launch::{Argument, Kernel, Parameter, Team, arguments};
use crate::queue::Queue;
use crate::view::{Operand, View};

/// The fewest packs for a thread that make another part worth its launch.
const SHORTEST_RUN: usize = 16;
const MAX_LAYERS: usize = 65_535;
/// With the loads that each thread has in flight, these keep memory busy.
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

arguments! {
    pub(super) struct Swept<N> {
        operands: [Operand; N],
        /// It is laid out as operand 0.
        second_output: u64,
        kept: Axes<N>,
        reduced: Axes<N>,
        /// The operands' strides from one element of a pack to the next.
        lane_steps: [u64; N],
        /// The results that each item of `kept` stands for.
        results_in_pack: u64,
        team: Team,
        parts: u64,
        part_length: u64,
        eps: f64,
    }
}

/// A launch, which a kernel's own code can adjust before it is made.
pub(super) struct Sweep<const N: usize> {
    pub(super) arguments: Swept<N>,
    pub(super) grid: Grid,
    pub(super) index_type: Parameter,
    width: usize,
    /// Whether a result's elements are neighbours in memory.
    along: bool,
}

impl<const N: usize> Sweep<N> {
    /// A result's elements differ in the dimensions whose bits are set in `dims`. Operand 1 has the whole shape, and so have
    /// the others that are `packed`.
    pub(super) fn new(queue: &Queue, dims: u64, views: [&View; N], packed: Range<usize>) -> Sweep<N> {
        let [mut kept, mut reduced] =
            [0, 1].map(|bit| Walk::new(&views[1].shape, views, 1, |dim| dims >> dim & 1 == bit));
        let index_type = queue.index_type(kept.largest() + reduced.largest() + MAX_LAYERS);
        let along = kept.0[0].1[1].wrapping_sub(1) > reduced.0[0].1[1].wrapping_sub(1);
        let (inner, other) = if along { (&mut reduced, &kept) } else { (&mut kept, &reduced) };
        let (size, lane_steps) = inner.0[0];
        let has_packs = |k: usize| lane_steps[k] == 1 && views[k].address().is_multiple_of(PACK_BYTES as u64);
        let mut width = 1;
        if views[1].numel() >= WORTH_PACKING && packed.clone().all(has_packs) {
            let outer_strides = inner.0[1..].iter().chain(&other.0).flat_map(|(_, strides)| &strides[packed.clone()]);
            width =
                width_dividing(outer_strides.fold(size, |all, stride| all | stride), full_width(views[1].dtype.size()));
            inner.take_in_packs(width);
        }
        let length = reduced.count();
        let (team, grid) = Team::arrange(queue, kept.count(), length, along);
        let run = length.div_ceil(team.size());
        let busy = BLOCKS_PER_MULTIPROCESSOR * queue.gpu.context.multiprocessors;
        let to_fill_the_device = (busy / grid.blocks.max(1) as usize).min(run / SHORTEST_RUN);
        let layers = to_fill_the_device.max(run.div_ceil(LONGEST_RUN)).clamp(1, MAX_LAYERS);
        let arguments = Swept {
            operands: views.map(|view| view.start),
            kept: kept.packed(),
            reduced: reduced.packed(),
            lane_steps: lane_steps.map(|step| step as u64),
            results_in_pack: if along { 1 } else { width as u64 },
            team,
            // Whole turns of a team keep each warp's accesses aligned.
            part_length: length.div_ceil(layers).next_multiple_of(team.size()) as u64,
            ..Swept::ZERO
        };
        Sweep { arguments, grid: Grid { layers: layers as u32, ..grid }, index_type, width, along }
    }

    pub(super) fn results(&self) -> usize {
        (self.arguments.kept.count * self.arguments.results_in_pack) as usize
    }

    /// Describes results that are one vector, of which another kernel has left parts in packs of `width`.
    pub(super) fn set_vector_of_results(&mut self, length: usize, width: usize) {
        self.arguments.kept = Walk::single(length / width, [width; N]).packed();
        (self.arguments.lane_steps, self.arguments.results_in_pack) = ([1; N], width as u64);
    }

    /// The kernel's parameters are the three of `Sweep` in `sweep.cu`, and then its own.
    pub(super) fn run(
        &self,
        queue: &Queue,
        kernel: &'static Kernel<Swept<N>>,
        own_parameters: &[Parameter],
    ) -> Result<()> {
        let mut parameters = [self.index_type; 8];
        (parameters[1], parameters[2]) = (Parameter::Number(self.width as u8), Parameter::flag(self.along));
        parameters[3..][..own_parameters.len()].copy_from_slice(own_parameters);
        queue.launch(kernel, &parameters[..own_parameters.len() + 3], self.grid, &self.arguments)
    }
}
