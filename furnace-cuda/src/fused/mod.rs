//! The kernels that `compile` fuses.

mod product;
mod source;

use furnace_core::Result;
use furnace_core::backend::ReduceKind;
use furnace_core::internal::backends::{Across, Kernel, Load, Operands, Runnable};
use smallvec::SmallVec;

use self::source::Source;
use crate::driver::{Function, Grid};
use crate::gpu::Gpu;
use crate::kernels::{LONGEST_RUN, WORTH_PACKING, full_width, reduce, width_dividing};
use crate::launch::{THREADS, Team, module_source};
use crate::queue::Queue;
use crate::view::View;

/// The most operations in one kernel. More would outgrow a thread's registers, and take NVRTC long.
pub(crate) const LARGEST_GROUP: usize = 32;
/// The most words that a kernel's arguments can have. The operands of the largest group take under half.
const MAX_WORDS: usize = 512;
/// Packs multiply the registers that a kernel needs, so they narrow where its loads and stores would have more elements than this.
const MOST_LANES: usize = 96;

const NAME: &str = "fused_kernel";
const FILES: [&str; 2] = [include_str!("../kernels/functions.cu"), include_str!("../kernels/reducers.cu")];

pub(crate) struct Fused {
    gpu: &'static Gpu,
    kernel: Kernel,
    function: Function,
    grid: Grid,
    words: Vec<u64>,
}

/// How many neighbours a thread takes at once. They must not straddle the end of a `stretch` of positions.
fn pack_width(kernel: &Kernel, stretch: usize) -> usize {
    let (mut lengths, mut element_size, mut tensors) = (stretch, 1, 0);
    for load in kernel.loads.iter().filter(|load| load.axes.iter().any(|&(_, stride)| stride > 0)) {
        match load.axes.last() {
            Some(&(len, 0)) => lengths |= len,
            Some(&(len, 1)) => (lengths, element_size) = (lengths | len, element_size.max(load.dtype.size())),
            _ => return 1,
        }
        tensors += 1;
    }
    for store in kernel.stores.iter().filter(|store| store.reduce.is_none()) {
        element_size = element_size.max(kernel.instructions[store.instruction].result.size());
    }
    let bearable = 1 << (MOST_LANES / (tensors + kernel.stores.len()).max(1)).max(1).ilog2();
    if kernel.len < WORTH_PACKING { 1 } else { width_dividing(lengths, full_width(element_size).min(bearable)) }
}

impl Fused {
    pub(crate) fn new(gpu: &'static Gpu, kernel: &Kernel) -> Result<Fused> {
        Queue::run(gpu, |queue| {
            let extent = |load: &Load| load.axes.iter().map(|(len, stride)| (len - 1) * stride).sum();
            let index_type = queue.index_type(kernel.loads.iter().map(extent).fold(kernel.len, usize::max));
            let (source, grid) = if kernel.stores.iter().any(|store| store.reduce.is_some()) {
                let width = pack_width(kernel, kernel.row);
                let (rows, size) = (kernel.len / kernel.row, (kernel.row / width).next_power_of_two().min(THREADS));
                let (_, grid) = Team::of_size(queue, rows, size, true);
                let for_accuracy = rows.div_ceil(grid.threads as usize / size * LONGEST_RUN);
                let blocks = (grid.blocks as usize).min(queue.most_blocks() / 4).max(for_accuracy);
                (Source::reducing(kernel, index_type, width, size)?, Grid { blocks: blocks as u32, ..grid })
            } else {
                let width = pack_width(kernel, kernel.len);
                (Source::elementwise(kernel, index_type, width), queue.grid(kernel.len / width))
            };
            let text = module_source(NAME, &FILES, |_| format!("Array<u64, {}>", source.words.len()), &source.body);
            Ok(Fused {
                gpu,
                kernel: kernel.clone(),
                function: gpu.load(queue.current, NAME, text)?,
                grid,
                words: source.words,
            })
        })
    }
}

impl Runnable for Fused {
    fn run(&self, operands: Operands<'_>) -> Result<()> {
        Queue::run(self.gpu, |queue| {
            let (inputs, outputs) = operands.into_parts();
            let outputs = outputs
                .iter()
                .map(|output| queue.output(output))
                .collect::<Result<SmallVec<[View; LARGEST_GROUP]>>>()?;
            if let Some(producer) = &self.kernel.producer
                && product::run(queue, &self.kernel, producer, inputs, &outputs)?
            {
                return Ok(());
            }
            let inputs = &inputs[..self.kernel.loads.len()];
            let mut words = SmallVec::<[u64; MAX_WORDS]>::from_slice(&self.words);
            let (for_inputs, for_outputs) = words.split_at_mut(2 * inputs.len());
            for ((words, &input), load) in for_inputs.as_chunks_mut().0.iter_mut().zip(inputs).zip(&self.kernel.loads) {
                let start = queue.input(input, load.dtype, &outputs)?.start;
                *words = [start.value, start.kind];
            }
            // Each block leaves its part of a reduction across rows, and another launch joins them.
            let mut unfinished = SmallVec::<[(ReduceKind, &View, View); 4]>::new();
            for ((word, output), store) in for_outputs.iter_mut().zip(&outputs).zip(&self.kernel.stores) {
                *word = output.address();
                if let Some((reduction, _)) =
                    store.reduce.filter(|&(_, across)| across != Across::Row && self.grid.blocks > 1)
                {
                    let parts = queue.scratch(output.dtype, &[self.grid.blocks as usize, output.numel()])?;
                    *word = parts.address();
                    unfinished.push((reduction, output, parts));
                }
            }
            queue.current.launch(queue.stream, self.function, self.grid, &words[..])?;
            unfinished.iter().try_for_each(|(reduction, output, parts)| reduce(queue, *reduction, 0b01, output, parts))
        })
    }
}
