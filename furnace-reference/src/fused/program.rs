//! A kernel made ready to run: its tile functions found, its values given places, and its tile size chosen.

use furnace_core::backend::Elementwise;
use furnace_core::internal::{Across, Kernel, Load, MAX_ROW, Producer, Register};
use furnace_core::{DType, Result};
use smallvec::SmallVec;

use crate::cast::{Cast, caster};
use crate::cpu::no_kernel;
use crate::map::{LIGHT, Tile, kernel};
use crate::reduce::Folder;

/// What the tiles in use should fit in: the first cache.
const TILE_BUDGET: usize = 32 << 10;
/// Below the first, calling a tile function costs as much as running it.
const TILE_RANGE: (usize, usize) = (512, 2048);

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
    pub(super) sources: [Place; 3],
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    Map(Tile),
    Cast(Cast),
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
        let Kernel { len, row, loads, instructions, stores, producer } = source.clone();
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
            let source = |operand: &Register| match *operand {
                Register::Load(load) => place(load, loads[load].0.dtype, loads[load].1 == Access::Repeated),
                Register::Result(result) => places[result],
            };
            let sources =
                std::array::from_fn(|slot| source(instruction.operands.get(slot).unwrap_or(&instruction.operands[0])));
            // A stored value is computed straight into its output.
            let number = stores_of[position]
                .iter()
                .find(|&&output| stores[output].reduce.is_none())
                .map(|output| loads.len() + output);
            let number = number.or_else(|| free.pop()).unwrap_or_else(|| {
                registers += 1;
                first_register + registers - 1
            });
            let (work, cost) = find_work(instruction.function, instruction.dtype, instruction.result)?;
            let target = place(number, instruction.result, false);
            steps.push(Step { work, target, sources });
            places.push(target);
            weight += cost;
            for &output in &stores_of[position] {
                let Some((reduction, across)) = stores[output].reduce else { continue };
                let folder = Folder::new(reduction, instruction.result).ok_or_else(|| no_kernel(&reduction))?;
                steps.push(Step { work: Work::Reduce(reductions.len()), target, sources: [target; 3] });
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
        let tile = tile_len(&loads, row, TILE_BUDGET / widest / (registers + 2)).min(len);
        let output_size = |store: &furnace_core::internal::Store| {
            if store.reduce.is_some() { 0 } else { instructions[store.instruction].result.size() }
        };
        Ok(Program {
            len,
            row,
            producer,
            loads,
            outputs: stores.iter().map(output_size).collect(),
            registers,
            register_bytes: (tile * widest).next_multiple_of(64),
            steps,
            reductions,
            tile,
            // Twice an eager grain of work, and at least a few tiles for a gathered bias to serve.
            tiles_per_task: (2 * LIGHT).div_ceil(weight * tile).max(if weight > 64 { 1 } else { 4 }),
        })
    }

    pub(super) fn tile_count(&self) -> usize {
        self.len.div_ceil(self.tile)
    }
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
