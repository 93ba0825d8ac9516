//! A kernel made ready to run: the steps that compute one tile, the places of their values, and the length of a tile.

use furnace_core::backend::Elementwise;
use furnace_core::internal::backends::{Across, Kernel, Load, Producer, Register};
use furnace_core::{DType, Result};
use smallvec::SmallVec;

use super::loads::{Access, Accesses, accesses, period, tile_len};
use super::native_pass::NativePass;
use super::native_product::NativeProducts;
use super::pass::{Operand, Pass, Role, TOTALS};
use super::stages::{Stage, stages};
use crate::cast::{Cast, caster};
use crate::map::{self, LIGHT, Tile, after_product};
use crate::missing::no_kernel;
use crate::native::{MAX_CHAINS, Shape, Target};
use crate::reduce::Folder;

/// What the tiles in use should fit in: the first cache.
const TILE_BUDGET: usize = 32 << 10;
/// Below the first, starting a step costs as much as running it.
const TILE_RANGE: (usize, usize) = (512, 2048);
/// A sum across tiles adds in an order that their length sets. That must not depend on the kernel's other work, or what the
/// compiler chooses to recompute would change the sum's bits.
const SUMMING_TILE: usize = 1024;
/// A multiple of every native pass's granule.
const GRANULES: usize = 64;
/// A result of this size pushes itself out of the last cache, so reading its lines in before writing them is wasted.
const UNCACHED_BYTES: usize = 12 << 20;

/// The places of a tile's values are numbered: the loads, then the outputs, then the buffers.
pub(super) struct Schedule {
    pub(super) len: usize,
    pub(super) row: usize,
    pub(super) producer: Option<Producer>,
    /// The code that runs the producer and the steps as one, where it is small.
    pub(super) products: Option<Box<NativeProducts>>,
    pub(super) loads: SmallVec<[(Load, Access); 3]>,
    /// The size of each output's elements, or 0 if it is reduced.
    pub(super) outputs: SmallVec<[usize; 2]>,
    /// How many values of a tile are kept between steps.
    pub(super) buffers: usize,
    pub(super) buffer_bytes: usize,
    pub(super) steps: SmallVec<[Step; 1]>,
    pub(super) reductions: Vec<Reduction>,
    pub(super) tile: usize,
    pub(super) tiles_per_task: usize,
}

pub(super) enum Step {
    Map {
        function: Elementwise,
        tile: Tile,
        target: Place,
        sources: [Option<Place>; 3],
    },
    Cast {
        cast: Cast,
        target: Place,
        source: Place,
    },
    Native(Box<NativePass>),
    /// Does an entry of `reductions`. If native code has begun it, the source has only so many `lanes` for each result.
    Reduce {
        reduction: usize,
        source: Place,
        lanes: Option<usize>,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) number: usize,
    /// The size of an element.
    pub(super) size: usize,
    /// Whether it holds one element for the whole tile.
    pub(super) is_repeated: bool,
}

pub(super) struct Reduction {
    pub(super) output: usize,
    pub(super) across: Across,
    pub(super) folder: Folder,
}

struct Scheduler<'a> {
    kernel: &'a Kernel,
    accesses: Accesses,
    /// For each instruction, the outputs that get its result.
    outputs_of: Vec<SmallVec<[usize; 1]>>,
    /// For each instruction, the last one that reads its result, or itself.
    last_reader: Vec<usize>,
    /// Where each result is that a later step reads.
    places: Vec<Option<Place>>,
    buffers: usize,
    free_buffers: Vec<usize>,
    steps: Vec<Step>,
    reductions: Vec<Reduction>,
    /// The time that a position takes, in that of an interpreted addition.
    cost: f64,
}

impl Schedule {
    /// Without a target, every instruction is interpreted.
    pub(super) fn new(kernel: &Kernel, target: Option<Target>) -> Result<Schedule> {
        let stages = stages(kernel, target);
        let mut scheduler = Scheduler::new(kernel, accesses(kernel, &stages));
        let mut rest = &stages[..];
        while let Some(stage) = rest.split_off_first() {
            let first = stage.instructions.start;
            if let (Some(shape), Some(target)) = (stage.shape, target) {
                if !scheduler.add_native(stage, shape, target)? {
                    return Schedule::new(kernel, None);
                }
            } else if rest.first().is_some_and(|next| next.shape.is_none()) && scheduler.add_joined(first)? {
                rest.split_off_first();
            } else {
                scheduler.add_interpreted(first)?;
            }
        }
        let schedule = scheduler.finish();
        Ok(Schedule { products: NativeProducts::new(kernel, &schedule), ..schedule })
    }

    pub(super) fn tile_count(&self) -> usize {
        self.len.div_ceil(self.tile)
    }

    pub(super) fn native_passes(&self) -> impl Iterator<Item = &NativePass> {
        self.steps.iter().filter_map(|step| if let Step::Native(native) = step { Some(&**native) } else { None })
    }
}

impl<'a> Scheduler<'a> {
    fn new(kernel: &'a Kernel, accesses: Accesses) -> Self {
        let count = kernel.instructions.len();
        let mut last_reader: Vec<usize> = (0..count).collect();
        for (position, instruction) in kernel.instructions.iter().enumerate() {
            for result in instruction.operands.iter().filter_map(|operand| operand.as_result()) {
                last_reader[result] = position;
            }
        }
        let mut outputs_of = vec![SmallVec::new(); count];
        for (output, store) in kernel.stores.iter().enumerate() {
            outputs_of[store.instruction].push(output);
        }
        Scheduler {
            kernel,
            buffers: accesses.gathered,
            accesses,
            outputs_of,
            last_reader,
            places: vec![None; count],
            free_buffers: Vec::new(),
            steps: Vec::new(),
            reductions: Vec::new(),
            cost: 0.0,
        }
    }

    fn first_buffer(&self) -> usize {
        self.kernel.loads.len() + self.kernel.stores.len()
    }

    fn place_of(&self, register: Register) -> Place {
        match register {
            Register::Load(load) => {
                let is_repeated = self.accesses.of_loads[load].is_repeated();
                Place { number: load, size: self.kernel.loads[load].dtype.size(), is_repeated }
            }
            Register::Result(result) => self.places[result].expect("an earlier step has written it"),
        }
    }

    fn new_buffer(&mut self, dtype: DType) -> Place {
        let number = self.free_buffers.pop().unwrap_or_else(|| {
            self.buffers += 1;
            self.first_buffer() + self.buffers - 1
        });
        Place { number, size: dtype.size(), is_repeated: false }
    }

    /// The output that gets an instruction's result as it is.
    fn plain_output(&self, position: usize) -> Option<usize> {
        self.outputs_of[position].iter().copied().find(|&output| self.kernel.stores[output].reduce.is_none())
    }

    /// Gives an instruction's result a place. One that is stored is computed straight into its output.
    fn place_result(&mut self, position: usize) -> Place {
        let dtype = self.kernel.instructions[position].result;
        let place = match self.plain_output(position) {
            Some(output) => Place { number: self.kernel.loads.len() + output, size: dtype.size(), is_repeated: false },
            None => self.new_buffer(dtype),
        };
        *self.places[position].insert(place)
    }

    /// Frees the buffers that these instructions are the last to need.
    fn release(&mut self, instructions: std::ops::Range<usize>) {
        let read = self.kernel.instructions[instructions.clone()].iter().flat_map(|instruction| &instruction.operands);
        for result in read.filter_map(|operand| operand.as_result()).chain(instructions.clone()) {
            if self.last_reader[result] < instructions.end
                && let Some(place) = self.places[result].take()
                && place.number >= self.first_buffer()
            {
                self.free_buffers.push(place.number);
            }
        }
    }

    fn add_interpreted(&mut self, position: usize) -> Result<()> {
        let instruction = &self.kernel.instructions[position];
        let Some(function) = instruction.function else {
            let (source, target) = (self.place_of(instruction.operands[0]), self.place_result(position));
            self.steps.push(Step::Cast { cast: caster(instruction.dtype, instruction.result), target, source });
            self.cost += 1.0;
            return self.finish_interpreted(position..position + 1);
        };
        let found = map::kernel(function, instruction.dtype).ok_or_else(|| no_kernel(&function))?;
        self.add_map(position, found.tile, &instruction.operands);
        self.cost += (LIGHT / found.grain) as f64;
        self.finish_interpreted(position..position + 1)
    }

    /// Makes one step of a product and the next instruction, if only that uses it. This saves a pass over the tile.
    fn add_joined(&mut self, position: usize) -> Result<bool> {
        let [product, next] = [position, position + 1].map(|position| &self.kernel.instructions[position]);
        let others: SmallVec<[Register; 3]> =
            next.operands.iter().copied().filter(|&operand| operand != Register::Result(position)).collect();
        let is_private = self.last_reader[position] == position + 1 && self.outputs_of[position].is_empty();
        let tile = next.function.and_then(|function| after_product(function, next.dtype));
        let (Some(Elementwise::Mul), Some(tile), &[other], true) = (product.function, tile, &others[..], is_private)
        else {
            return Ok(false);
        };
        // Both functions are commutative.
        self.add_map(position + 1, tile, &[product.operands[0], product.operands[1], other]);
        self.cost += 1.0;
        self.finish_interpreted(position..position + 2).map(|()| true)
    }

    fn add_map(&mut self, position: usize, tile: Tile, operands: &[Register]) {
        let sources = std::array::from_fn(|slot| operands.get(slot).map(|&operand| self.place_of(operand)));
        let target = self.place_result(position);
        let function = self.kernel.instructions[position].function.expect("it is no cast");
        self.steps.push(Step::Map { function, tile, target, sources });
    }

    fn finish_interpreted(&mut self, instructions: std::ops::Range<usize>) -> Result<()> {
        let last = instructions.end - 1;
        for output in self.outputs_of[last].clone() {
            self.add_reduction(output, self.place_of(Register::Result(last)), None)?;
        }
        self.release(instructions);
        Ok(())
    }

    /// Adds the step for an output, if that is reduced.
    fn add_reduction(&mut self, output: usize, source: Place, lanes: Option<usize>) -> Result<()> {
        let store = self.kernel.stores[output];
        let Some((kind, across)) = store.reduce else { return Ok(()) };
        let folder =
            Folder::new(kind, self.kernel.instructions[store.instruction].result).ok_or_else(|| no_kernel(&kind))?;
        self.steps.push(Step::Reduce { reduction: self.reductions.len(), source, lanes });
        self.reductions.push(Reduction { output, across, folder });
        Ok(())
    }

    /// Says whether the system has allowed it.
    fn add_native(&mut self, stage: &Stage, shape: Shape, target: Target) -> Result<bool> {
        let mut operands = self.native_reads(stage);
        let goes_by_rows =
            operands.iter().any(|operand| matches!(operand.role, Role::Rows { .. } | Role::PerRow { .. }));
        let stored = stage.instructions.clone().flat_map(|position| &self.outputs_of[position]);
        let reduces_rows =
            stored.clone().any(|&output| matches!(self.kernel.stores[output].reduce, Some((_, Across::Row))));
        let row = self.accesses.row.filter(|row| (goes_by_rows || reduces_rows) && row.is_multiple_of(shape.lanes));

        let mut reductions = Vec::new();
        for position in stage.instructions.clone() {
            let (register, dtype) = (Register::Result(position), self.kernel.instructions[position].result);
            let mut is_read_later = self.last_reader[position] >= stage.instructions.end;
            for output in self.outputs_of[position].clone() {
                let Some((kind, across)) = self.kernel.stores[output].reduce else { continue };
                let totals = self.can_reduce(across, row, shape).then(|| self.new_buffer(dtype));
                operands.extend(totals.map(|totals| Operand {
                    register,
                    dtype,
                    place: totals.number,
                    role: Role::Reduce(kind),
                }));
                is_read_later |= totals.is_none();
                reductions.push((output, register, totals));
            }
            if is_read_later || self.plain_output(position).is_some() {
                let role = if !is_read_later && self.is_streamed(dtype) { Role::WriteUncached } else { Role::Write };
                operands.push(Operand { register, dtype, place: self.place_result(position).number, role });
            }
        }

        let heavy = self.heavy_count(stage);
        self.cost += 0.3 * operands.len() as f64 + 0.1 * stage.instructions.len() as f64 + 2.5 * heavy as f64;
        let chains =
            self.chains(shape, row, if target == Target::Avx512 && (1..=8).contains(&heavy) { MAX_CHAINS } else { 2 });
        let pass = Pass { instructions: stage.instructions.clone(), shape, chains, row, operands };
        let Some(native) = NativePass::new(pass, self.kernel, target) else { return Ok(false) };
        self.steps.push(Step::Native(Box::new(native)));
        for (output, register, totals) in reductions {
            self.add_reduction(output, totals.unwrap_or_else(|| self.place_of(register)), totals.map(|_| shape.lanes))?;
            self.free_buffers.extend(totals.map(|totals| totals.number));
        }
        self.release(stage.instructions.clone());
        Ok(true)
    }

    /// The values that a stage reads and does not make.
    fn native_reads(&self, stage: &Stage) -> Vec<Operand> {
        let read =
            self.kernel.instructions[stage.instructions.clone()].iter().flat_map(|instruction| &instruction.operands);
        let mut registers: Vec<Register> = read
            .copied()
            .filter(|read| read.as_result().is_none_or(|result| result < stage.instructions.start))
            .collect();
        registers.sort_unstable();
        registers.dedup();
        let operand = |register: Register| {
            let (dtype, role) = match register {
                Register::Result(result) => (self.kernel.instructions[result].result, Role::Read),
                Register::Load(load) => {
                    let Load { dtype, axes, .. } = &self.kernel.loads[load];
                    let role = match (self.accesses.of_loads[load], &axes[..]) {
                        (access, _) if access.is_repeated() => Role::Repeated,
                        (Access::ByRows, &[(_, stride), (_, 0)]) => Role::PerRow { stride },
                        (Access::ByRows, &[(_, stride), _]) => Role::Rows { stride },
                        _ => Role::Read,
                    };
                    (*dtype, role)
                }
            };
            Operand { register, dtype, place: self.place_of(register).number, role }
        };
        registers.into_iter().map(operand).collect()
    }

    /// Whether each of a pass's rows is all that goes into one result, and is whole granules.
    fn can_reduce(&self, across: Across, row: Option<usize>, shape: Shape) -> bool {
        let is_whole = |len: usize| len.is_multiple_of(TOTALS * shape.lanes);
        match across {
            Across::All => row.is_none() && is_whole(self.kernel.len) && is_whole(self.summing_tile()),
            Across::Row => row == Some(self.kernel.row) && is_whole(self.kernel.row),
            Across::Column => false,
        }
    }

    /// Whether an output is to be written past the caches. Each tile must then begin on a vector's edge.
    fn is_streamed(&self, dtype: DType) -> bool {
        let is_plain = |access: &Access| matches!(access, Access::Contiguous | Access::Repeated | Access::ByRows);
        let is_aligned =
            self.kernel.producer.is_none() && self.kernel.row == 1 && self.accesses.of_loads.iter().all(is_plain);
        is_aligned && matches!(dtype, DType::F32 | DType::F64) && self.kernel.len * dtype.size() >= UNCACHED_BYTES
    }

    /// How many of a stage's functions are long formulas.
    fn heavy_count(&self, stage: &Stage) -> usize {
        let instructions = self.kernel.instructions[stage.instructions.clone()].iter();
        let kernels = instructions.filter_map(|instruction| map::kernel(instruction.function?, instruction.dtype));
        kernels.filter(|kernel| kernel.grain < LIGHT).count()
    }

    /// The most chains, up to `wanted`, with which little of the work is padding.
    fn chains(&self, shape: Shape, row: Option<usize>, wanted: usize) -> usize {
        let fits = |chains: &usize| match row {
            Some(row) => row.is_multiple_of(chains * shape.lanes),
            None => {
                self.kernel.len.div_ceil(shape.lanes).is_multiple_of(*chains)
                    || self.kernel.len >= 8 * chains * shape.lanes
            }
        };
        [wanted, wanted / 2].into_iter().find(fits).unwrap_or(1)
    }

    fn summing_tile(&self) -> usize {
        tile_len([16, GRANULES].into_iter(), self.kernel.row, SUMMING_TILE)
    }

    fn finish(self) -> Schedule {
        let Kernel { len, row, ref loads, ref instructions, ref stores, ref producer } = *self.kernel;
        let loads: SmallVec<[(Load, Access); 3]> =
            loads.iter().cloned().zip(self.accesses.of_loads.iter().copied()).collect();
        let widest =
            instructions.iter().map(|instruction| instruction.dtype.size().max(instruction.result.size())).max();
        let widest = widest.expect("a kernel has instructions");
        // Twice an eager grain of work.
        let task = (2.0 * LIGHT as f64 / self.cost) as usize;

        let tile = if self.reductions.iter().any(|reduction| reduction.across != Across::Row) {
            self.summing_tile()
        } else {
            let fitting = (TILE_BUDGET / widest / (self.buffers + 2)).clamp(TILE_RANGE.0, TILE_RANGE.1);
            let is_one_pass = self.steps.len() == 1 && self.buffers == 0;
            let gathered = loads.iter().filter(|(_, access)| matches!(access, Access::Gathered(_)));
            let periods = gathered.map(|(load, _)| period(load)).chain([16, GRANULES]).chain(self.accesses.row);
            tile_len(periods, row, if is_one_pass { task.max(fitting) } else { fitting })
        };
        let tile = tile.min(len);
        // A gathered bias should serve a few tiles.
        let fewest_tiles = if self.accesses.gathered > 0 && self.cost < 64.0 { 4 } else { 1 };
        let output_size = |store: &furnace_core::internal::backends::Store| match store.reduce {
            Some(_) => 0,
            None => instructions[store.instruction].result.size(),
        };
        Schedule {
            len,
            row,
            producer: producer.clone(),
            products: None,
            loads,
            outputs: stores.iter().map(output_size).collect(),
            buffers: self.buffers,
            buffer_bytes: (tile * widest).next_multiple_of(64),
            steps: self.steps.into(),
            reductions: self.reductions,
            tile,
            tiles_per_task: task.div_ceil(tile).max(fewest_tiles),
        }
    }
}
