//! One elementwise function of eager mode, as the smallest of kernels. That gives it any strides, broadcasts and 16-bit floats, and
//! all threads.

use furnace_core::backend::{Call, Elementwise, Input, Layout, Map};
use furnace_core::internal::backends::Load;
use furnace_core::{DType, Result};
use smallvec::{SmallVec, smallvec};

use super::loads::{Access, access, period, tile_len};
use super::machine::{Loaded, Machine};
use super::rows::{self, common_row};
use super::schedule::{Place, Schedule, Step};
use crate::cast::{Element, caster};
use crate::map::Kernel;
use crate::strided::Route;
use crate::view::{Buffer, Dims, View};

/// The most elements of a tile that has buffers, so that those stay in the first cache.
const TILE: usize = 1024;

#[inline(never)]
pub(crate) fn map_strided(op: &Map, kernel: Kernel, call: &mut Call<'_>) -> Result<()> {
    let inputs: SmallVec<[Input; 3]> = (0..call.input_count()).map(|position| call.input(position)).collect();
    let [output] = call.outputs();
    let (layout, len) = (output.layout(), output.layout().numel());

    let mut copies = [const { Buffer::Borrowed(&[]) }; 3];
    let mut loads = SmallVec::<[Load; 3]>::new();
    for (position, (input, copy)) in inputs.iter().zip(&mut copies).enumerate() {
        let dtype = operand_dtype(op, position);
        loads.push(match input {
            Input::Tensor(tensor) => {
                let load = Load::of(dtype, tensor.layout(), layout);
                match transposing_route(&load, (*tensor).into(), layout) {
                    Some(route) => {
                        *copy = View::from(*tensor).follow(&route)?;
                        Load::contiguous(dtype, len)
                    }
                    None => {
                        *copy = Buffer::Borrowed(View::from(*tensor).bytes);
                        load
                    }
                }
            }
            Input::Scalar(_) => Load::repeated(dtype.accumulator(), len),
            _ => Load::contiguous(dtype, len),
        });
    }
    let loaded = inputs.iter().zip(&copies).zip(&loads).map(|((input, copy), load)| match *input {
        Input::Tensor(_) => Loaded::Tensor(copy.get()),
        Input::Scalar(number) => Loaded::Number(Element::new(number, load.dtype)),
        _ => Loaded::Output(0),
    });
    let loaded: SmallVec<[Loaded; 3]> = loaded.collect();
    if let Some(row) = common_row(&loads, op) {
        return rows::map_rows(op, kernel, &loads, &loaded, row, output);
    }
    let schedule = schedule(op, kernel, loads, output.dtype(), len);
    Machine::new(&schedule, &loaded, &mut [output.into_slice()]).run_all()
}

/// The dtype of a tensor in this position.
#[inline]
pub(crate) fn operand_dtype(op: &Map, position: usize) -> DType {
    if op.function == Elementwise::Where && position == 0 { DType::Bool } else { op.dtype }
}

/// How to copy a whole operand to the output's order, if it is transposed. A tile is too thin a slice of such a matrix to use the
/// cache lines that it would fetch.
fn transposing_route(load: &Load, operand: View, output: &Layout) -> Option<Route> {
    if output.numel() <= TILE || load.axes.last().is_some_and(|&(_, stride)| stride <= 1) {
        return None;
    }
    let mut strides = Dims::from_elem(0, output.shape().len());
    for (stride, (&len, &step)) in strides.iter_mut().rev().zip(operand.shape.iter().zip(operand.strides).rev()) {
        *stride = if len == 1 { 0 } else { step };
    }
    Some(Route::between(output.shape(), output.strides(), &strides)).filter(Route::transposes)
}

/// Operands that are 16-bit floats are widened first, and such a result is rounded last.
fn schedule(op: &Map, kernel: Kernel, loads: SmallVec<[Load; 3]>, result: DType, len: usize) -> Schedule {
    let is_narrow = |dtype: DType| dtype.accumulator() != dtype;
    let (output, mut buffers) = (loads.len(), 0);
    let accessed = |(position, load): (usize, Load)| {
        let is_exponent = op.function == Elementwise::Pow && position == 1;
        let access = access(&load, is_narrow(load.dtype), is_exponent, &mut buffers);
        (load, access)
    };
    let loads: SmallVec<[(Load, Access); 3]> = loads.into_iter().enumerate().map(accessed).collect();
    let mut singles = || {
        buffers += 1;
        Place { number: output + buffers, size: size_of::<f32>(), is_repeated: false }
    };

    let mut steps = SmallVec::new();
    let mut sources = [None; 3];
    for (number, (load, access)) in loads.iter().enumerate() {
        let source = Place { number, size: load.dtype.size(), is_repeated: access.is_repeated() };
        sources[number] = Some(source);
        if is_narrow(load.dtype) {
            let target = *sources[number].insert(singles());
            steps.push(Step::Cast { cast: caster(load.dtype, DType::F32), target, source });
        }
    }
    let stored = Place { number: output, size: result.size(), is_repeated: false };
    let target = if is_narrow(result) { singles() } else { stored };
    steps.push(Step::Map { function: op.function, tile: kernel.tile, target, sources });
    if is_narrow(result) {
        steps.push(Step::Cast { cast: caster(DType::F32, result), target: stored, source: target });
    }

    let gathered = loads.iter().filter(|(_, access)| matches!(access, Access::Gathered(_)));
    let tile = match buffers {
        0 => kernel.grain,
        _ if len <= TILE => len,
        _ => tile_len(gathered.map(|(load, _)| period(load)), 1, TILE),
    };
    Schedule {
        len,
        row: 1,
        producer: None,
        products: None,
        loads,
        outputs: smallvec![result.size()],
        buffers,
        buffer_bytes: (tile * op.dtype.accumulator().size()).next_multiple_of(64),
        steps,
        reductions: Vec::new(),
        tile,
        tiles_per_task: if len < 2 * kernel.grain { len } else { kernel.grain.div_ceil(tile) },
    }
}
