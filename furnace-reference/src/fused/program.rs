//! A kernel made ready to run: its tile functions found, its values given places, and its tile size chosen.

use furnace_core::backend::Elementwise;
use furnace_core::internal::{Across, Instruction, Kernel, Load, MAX_ROW, Producer, Register, Store};
use furnace_core::{DType, Result};
use smallvec::SmallVec;

use crate::cast::{Cast, caster};
use crate::cpu::no_kernel;
use crate::map::{LIGHT, Tile, after_product, kernel};
use crate::reduce::Folder;

/// What the tiles in use should fit in: the first cache.
const TILE_BUDGET: usize = 32 << 10;
/// Below the first, calling a tile function costs as much as running it.
const TILE_RANGE: (usize, usize) = (512, 2048);
/// A sum across tiles adds in an order that their length sets. That must not depend on the kernel's other work, or what the
/// compiler chooses to recompute would change the sum's bits.
const SUMMING_TILE: usize = 1024;

pub(super) const LINE: usize = 64;
/// An operand of this size is not in the caches nearest to the core.
const STREAMED_BYTES: usize = 2 << 20;

/// A result of this size pushes itself out of the last cache, so reading its lines in before writing them is wasted.
const UNCACHED_BYTES: usize = 12 << 20;

/// The places of a tile's values are numbered: the loads, then the outputs, then the registers.
pub(super) struct Program {
    pub(super) len: usize,
    pub(super) row: usize,
    pub(super) producer: Option<Producer>,
    pub(super) loads: Vec<(Load, Access)>,
    /// The size of each output's elements, or 0 if it is reduced.
    pub(super) outputs: Vec<usize>,
    pub(super) registers: usize,
    /// The bytes from one register to the next.
    pub(super) register_bytes: usize,
    pub(super) steps: Vec<Step>,
    pub(super) reductions: Vec<Reduction>,
    pub(super) tile: usize,
    /// The places whose next tile each step asks for a share of, with the size of their elements and the lines in a share.
    pub(super) fetched: Vec<(usize, usize, usize)>,
    /// Whether its results go past the caches.
    pub(super) writes_through: bool,
    pub(super) tiles_per_task: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Contiguous,
    Repeated,
    /// Copied, tile by tile, to this register.
    Gathered(usize),
}

pub(super) struct Step {
    pub(super) work: Work,
    pub(super) target: Place,
    /// The first is always there.
    pub(super) sources: [Option<Place>; 3],
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    Map(Tile),
    Cast(Cast),
    /// Copies the first source to memory, past the caches.
    WriteThrough,
    /// Reduces the first source, as this entry of `reductions` says.
    Reduce(usize),
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) number: u32,
    pub(super) size: u8,
    /// Whether it holds one element for the whole tile.
    pub(super) repeated: bool,
}

pub(super) struct Reduction {
    pub(super) output: usize,
    pub(super) across: Across,
    pub(super) folder: Folder,
}

/// The length after which a load repeats, or the kernel's if it does not.
pub(super) fn period(load: &Load) -> usize {
    load.axes.iter().skip(usize::from(load.axes[0].1 == 0)).map(|axis| axis.0).product()
}

impl Program {
    pub(super) fn new(source: &Kernel) -> Result<Program> {
        let Kernel { len, row, loads, mut instructions, stores, producer } = source.clone();
        let joined = join_products(&mut instructions, &stores);
        let mut last_reader: Vec<usize> = (0..instructions.len()).collect();
        let mut cast_loads = vec![false; loads.len()];
        for (position, instruction) in instructions.iter().enumerate() {
            for &operand in &instruction.operands {
                match operand {
                    Register::Result(result) => last_reader[result] = position,
                    Register::Load(load) => cast_loads[load] |= instruction.function.is_none(),
                }
            }
        }
        let mut stores_of = vec![SmallVec::<[usize; 1]>::new(); instructions.len()];
        stores.iter().enumerate().for_each(|(output, store)| stores_of[store.instruction].push(output));

        let is_huge = |store: &Store| {
            store.reduce.is_none() && len * instructions[store.instruction].result.size() >= UNCACHED_BYTES
        };
        let writes_through = cfg!(x86_kernels) && producer.is_none() && stores.iter().any(is_huge);
        let mut registers = 0;
        let access = |(load, is_cast): (Load, bool)| match load.axes[..] {
            [(_, 1)] => (load, Access::Contiguous),
            [(_, 0)] if !is_cast => (load, Access::Repeated),
            _ => {
                registers += 1;
                (load, Access::Gathered(registers - 1))
            }
        };
        let loads: Vec<_> = loads.into_iter().zip(cast_loads).map(access).collect();
        let first_register = loads.len() + stores.len();
        let place =
            |number: usize, dtype: DType, repeated| Place { number: number as u32, size: dtype.size() as u8, repeated };

        let (mut steps, mut reductions, mut places, mut free, mut weight) =
            (Vec::new(), Vec::new(), Vec::<Place>::new(), Vec::new(), 0);
        for (position, instruction) in instructions.iter().enumerate() {
            if instruction.operands.is_empty() {
                // Nothing reads a product that was joined to the next instruction.
                places.push(place(0, instruction.result, false));
                continue;
            }
            let source = |operand: &Register| match *operand {
                Register::Load(load) => place(load, loads[load].0.dtype, loads[load].1 == Access::Repeated),
                Register::Result(result) => places[result],
            };
            let sources = std::array::from_fn(|slot| instruction.operands.get(slot).map(source));
            // A stored value is computed straight into its output.
            let stored = stores_of[position]
                .iter()
                .find(|&&output| stores[output].reduce.is_none())
                .map(|output| loads.len() + output);
            let number = stored.filter(|_| !writes_through).or_else(|| free.pop()).unwrap_or_else(|| {
                registers += 1;
                first_register + registers - 1
            });
            let (work, cost) = match joined[position] {
                Some(tile) => (Work::Map(tile), 1),
                None => find_work(instruction.function, instruction.dtype, instruction.result)?,
            };
            let target = place(number, instruction.result, false);
            steps.push(Step { work, target, sources });
            if let Some(output) = stored.filter(|_| writes_through) {
                steps.push(Step {
                    work: Work::WriteThrough,
                    target: place(output, instruction.result, false),
                    sources: [Some(target), None, None],
                });
            }
            places.push(target);
            weight += cost;
            for &output in &stores_of[position] {
                let Some((reduction, across)) = stores[output].reduce else { continue };
                let folder = Folder::new(reduction, instruction.result).ok_or_else(|| no_kernel(&reduction))?;
                steps.push(Step { work: Work::Reduce(reductions.len()), target, sources: [Some(target), None, None] });
                reductions.push(Reduction { output, across, folder });
            }
            for operand in instruction.operands.iter().chain([&Register::Result(position)]) {
                if let &Register::Result(result) = operand
                    && last_reader[result] == position
                    && places[result].number as usize >= first_register
                {
                    free.push(places[result].number as usize);
                    last_reader[result] = usize::MAX;
                }
            }
        }

        let widest = instructions
            .iter()
            .flat_map(|instruction| [instruction.dtype.size(), instruction.result.size()])
            .max()
            .unwrap_or(1);
        // Operands that come from main memory can be fetched during the arithmetic, if there is enough of it.
        // Short tiles spread the fetching of the next one more evenly over the arithmetic.
        let streams = len * widest >= STREAMED_BYTES && weight >= 8;
        let tile = if reductions.iter().any(|reduction| reduction.across != Across::Row) {
            tile_len(&[], row, SUMMING_TILE)
        } else {
            tile_len(&loads, row, if streams { TILE_RANGE.0 } else { TILE_BUDGET / widest / (registers + 2) })
        };
        let tile = tile.min(len);
        let output_size = |store: &Store| {
            if store.reduce.is_some() { 0 } else { instructions[store.instruction].result.size() }
        };
        let read = loads.iter().map(|(load, access)| if *access == Access::Contiguous { load.dtype.size() } else { 0 });
        let sizes = read.chain(stores.iter().filter(|_| !writes_through).map(output_size)).enumerate();
        let share = |(place, size): (usize, usize)| (place, size, (tile * size).div_ceil(steps.len() * LINE));
        let fetched = sizes.filter(|&(_, size)| streams && size > 0).map(share).collect();
        Ok(Program {
            len,
            row,
            producer,
            loads,
            outputs: stores.iter().map(output_size).collect(),
            registers,
            register_bytes: (tile * widest).next_multiple_of(LINE),
            steps,
            reductions,
            tile,
            fetched,
            writes_through,
            // Twice an eager grain of work, and at least a few tiles for a gathered bias to serve.
            tiles_per_task: (2 * LIGHT).div_ceil(weight * tile).max(if streams {
                64
            } else if weight > 64 {
                1
            } else {
                4
            }),
        })
    }

    pub(super) fn tile_count(&self) -> usize {
        self.len.div_ceil(self.tile)
    }
}

/// Moves the operands of each product that only the next instruction uses into that one, which saves a pass over the tile.
/// Gives the tile function of each instruction that took some.
fn join_products(instructions: &mut [Instruction], stores: &[Store]) -> Vec<Option<Tile>> {
    let mut uses = vec![0; instructions.len()];
    let operands = instructions.iter().flat_map(|instruction| &instruction.operands);
    let read = operands.filter_map(|operand| if let Register::Result(result) = *operand { Some(result) } else { None });
    read.chain(stores.iter().map(|store| store.instruction)).for_each(|result| uses[result] += 1);
    let mut joined = vec![None; instructions.len()];
    for position in 1..instructions.len() {
        let [product, next] = &mut instructions[position - 1..=position] else { unreachable!("the range has two") };
        if product.function == Some(Elementwise::Mul)
            && joined[position - 1].is_none()
            && uses[position - 1] == 1
            && let Some(slot) = next.operands.iter().position(|&operand| operand == Register::Result(position - 1))
            && let Some(tile) = next.function.and_then(|function| after_product(function, next.dtype))
        {
            // Both functions are commutative.
            product.operands.push(next.operands[1 - slot]);
            (next.operands, joined[position]) = (std::mem::take(&mut product.operands), Some(tile));
        }
    }
    joined
}

/// An instruction's tile function, and its cost in additions.
fn find_work(function: Option<Elementwise>, dtype: DType, result: DType) -> Result<(Work, usize)> {
    let Some(function) = function else { return Ok((Work::Cast(caster(dtype, result)), 1)) };
    let found = kernel(function, dtype).ok_or_else(|| no_kernel(&function))?;
    Ok((Work::Map(found.tile), LIGHT.div_ceil(found.grain)))
}

/// A length near `wanted` that is whole rows. Where it can, it is whole periods and vectors too, so that a gathered load is the
/// same in every tile.
fn tile_len(loads: &[(Load, Access)], row: usize, wanted: usize) -> usize {
    let periods =
        loads.iter().filter(|(_, access)| matches!(access, Access::Gathered(_))).map(|(load, _)| period(load));
    let unit = periods
        .chain([16])
        .fold(row, |unit, period| (unit..=MAX_ROW).step_by(unit).find(|len| len % period == 0).unwrap_or(unit));
    (wanted.clamp(TILE_RANGE.0, TILE_RANGE.1) / unit).max(1) * unit
}
