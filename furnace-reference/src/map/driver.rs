//! Runs a tile function over operands with any strides, broadcasts and 16-bit floats, on all threads.
//!
//! The output is walked in memory order, a tile at a time. A tile is a few whole rows when rows are short, and otherwise
//! a piece of one. An operand that is neither contiguous nor constant across a tile is copied to a buffer first, and the
//! copy is kept while it stays the same: a bias is spread over the rows of a tile only once.

use std::cmp::Reverse;
use std::sync::OnceLock;

use furnace_core::backend::{Call, Elementwise, Input, Layout, Map};
use furnace_core::{DType, Result};
use smallvec::SmallVec;

use super::functions::Kernel;
use super::tile::Source;
use crate::cast::{Element, caster};
use crate::parallel;
use crate::strided::{Axis, Route};
use crate::view::{Buffer, Dims, Scratch, View};

/// The most elements in a buffered tile, so that all its buffers stay in the first cache.
const TILE: usize = 1024;
/// Longer rows are tiles of their own.
const SHORT_ROW: usize = TILE / 4;
/// Room for a tile of any dtype, or for one of 16-bit floats and its widened copy.
const BUFFER_BYTES: usize = TILE * 8;

/// The dtype of a tensor in this position.
#[inline]
pub(super) fn operand_dtype(op: &Map, position: usize) -> DType {
    if op.function == Elementwise::Where && position == 0 { DType::Bool } else { op.dtype }
}

/// A dimension of the output, with each operand's stride along it.
#[derive(Clone, Copy)]
struct Dimension {
    len: usize,
    strides: [usize; 3],
}

/// How an operand's elements lie across a tile.
enum Access {
    Output,
    Constant,
    Contiguous,
    Scattered,
}

struct Operand<'a> {
    dtype: DType,
    bytes: &'a [u8],
    access: Access,
}

struct Plan<'a> {
    op: &'a Map,
    kernel: Kernel,
    output_dtype: DType,
    operands: SmallVec<[Operand<'a>; 3]>,
    /// The dimensions that number the rows. A tile takes some steps along the last.
    outer: &'a [Dimension],
    /// The dimensions inside a row, which has one element if there are none.
    inner: &'a [Dimension],
    row_len: usize,
    buffered: bool,
}

#[inline(never)]
pub(super) fn run(op: &Map, kernel: Kernel, call: &mut Call<'_>) -> Result<()> {
    let inputs: SmallVec<[Input; 3]> = (0..call.input_count()).map(|position| call.input(position)).collect();
    let [output] = call.outputs();
    let layout = output.layout();

    let mut numbers = [Element([0; 8]); 3];
    let mut buffers = [const { Buffer::Borrowed(&[]) }; 3];
    let mut strides: [Dims; 3] = std::array::from_fn(|_| Dims::from_elem(0, layout.shape().len()));
    for (position, input) in inputs.iter().enumerate() {
        match *input {
            Input::Tensor(tensor) => buffers[position] = broadcast(tensor.into(), layout, &mut strides[position])?,
            Input::Scalar(number) => {
                numbers[position] = Element::new(number, operand_dtype(op, position).accumulator())
            }
            _ => {}
        }
    }

    let dimensions = merged_dimensions(layout, &strides);
    let (mut split, mut row_len) = (dimensions.len(), 1);
    while split > 1 && row_len * dimensions[split - 1].len <= SHORT_ROW {
        split -= 1;
        row_len *= dimensions[split].len;
    }
    let (outer, inner) = dimensions.split_at(split);
    let output_dtype = output.dtype();
    let mut plan = Plan { op, kernel, output_dtype, operands: SmallVec::new(), outer, inner, row_len, buffered: false };
    for (position, input) in inputs.iter().enumerate() {
        let dtype = operand_dtype(op, position);
        plan.operands.push(match input {
            Input::Tensor(_) => Operand { dtype, bytes: buffers[position].get(), access: plan.access(position) },
            Input::Scalar(_) => {
                Operand { dtype: dtype.accumulator(), bytes: &numbers[position].0, access: Access::Constant }
            }
            _ => Operand { dtype, bytes: &[], access: Access::Output },
        });
    }
    plan.buffered = op.dtype.accumulator() != op.dtype
        || plan.operands.iter().any(|operand| matches!(operand.access, Access::Scattered));

    if layout.numel() < 2 * kernel.grain {
        return plan.run_rows(0, output.into_slice());
    }
    let (rows, failure) = (kernel.grain.div_ceil(row_len), OnceLock::new());
    parallel::for_each_chunk(output.into_slice(), rows * row_len * output_dtype.size(), |task, target| {
        if let Err(error) = plan.run_rows(task * rows, target) {
            failure.get_or_init(|| error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Sets an operand's strides along the output's dimensions, and gives the bytes that they index.
fn broadcast<'a>(view: View<'a>, output: &Layout, strides: &mut Dims) -> Result<Buffer<'a>> {
    for ((stride, &len), &step) in strides.iter_mut().rev().zip(view.shape.iter().rev()).zip(view.strides.iter().rev())
    {
        *stride = if len == 1 { 0 } else { step };
    }
    if output.numel() > TILE {
        let route = Route::between(output.shape(), output.strides(), strides);
        if route.transposes() {
            // A tile is too thin a slice of a transposed matrix to use the cache lines that it would fetch.
            *strides = Dims::from_slice(output.strides());
            return view.follow(&route);
        }
    }
    Ok(Buffer::Borrowed(view.bytes))
}

/// The output's dimensions in memory order, with those merged that every operand can walk as one. There is at least one.
fn merged_dimensions(output: &Layout, strides: &[Dims; 3]) -> SmallVec<[Dimension; 6]> {
    let mut order: Dims = (0..output.shape().len()).filter(|&dim| output.shape()[dim] > 1).collect();
    order.sort_unstable_by_key(|&dim| Reverse(output.strides()[dim]));
    let mut merged = SmallVec::<[Dimension; 6]>::new();
    for dim in order {
        let (len, strides) = (output.shape()[dim], strides.each_ref().map(|strides| strides[dim]));
        match merged.last_mut() {
            Some(outer) if outer.strides == strides.map(|stride| stride * len) => {
                *outer = Dimension { len: outer.len * len, strides };
            }
            _ => merged.push(Dimension { len, strides }),
        }
    }
    if merged.is_empty() {
        merged.push(Dimension { len: 1, strides: [0; 3] });
    }
    merged
}

impl Plan<'_> {
    fn stepped(&self) -> Dimension {
        self.outer[self.outer.len() - 1]
    }

    /// The route from an operand to a tile of so many rows.
    fn route(&self, position: usize, rows: usize) -> Route {
        let mut step = 1;
        let stepped = Dimension { len: rows, ..self.stepped() };
        Route::new(self.inner.iter().rev().chain([&stepped]).map(|&Dimension { len, strides }| {
            let to = step;
            step *= len;
            Axis { len, to, from: strides[position] }
        }))
    }

    fn access(&self, position: usize) -> Access {
        let (mut step, mut contiguous, mut constant) = (1, true, true);
        for Dimension { len, strides } in self.inner.iter().rev().chain([&self.stepped()]) {
            contiguous &= strides[position] == step;
            constant &= strides[position] == 0;
            step *= len;
        }
        match (contiguous, constant) {
            (true, _) => Access::Contiguous,
            (_, true) => Access::Constant,
            _ => Access::Scattered,
        }
    }

    /// Where each operand has the start of a row, and how many rows are left along the stepped dimension.
    fn locate(&self, row: usize) -> ([usize; 3], usize) {
        let (mut offsets, mut rest, mut rows_left) = ([0; 3], row, None);
        for Dimension { len, strides } in self.outer.iter().rev() {
            let index;
            (rest, index) = if rest < *len { (0, rest) } else { (rest / len, rest % len) };
            rows_left.get_or_insert(len - index);
            offsets = std::array::from_fn(|position| offsets[position] + index * strides[position]);
        }
        (offsets, rows_left.unwrap_or(1))
    }

    /// Computes the rows of `target`, of which the first is `row`.
    fn run_rows(&self, mut row: usize, mut target: &mut [u8]) -> Result<()> {
        let mut scratch = if self.buffered { Some(Scratch::new(4 * BUFFER_BYTES)?) } else { None };
        let buffers = scratch.as_mut().map_or(&mut [][..], Scratch::get_mut::<u8>);
        let most_rows = if self.buffered { TILE / self.row_len } else { usize::MAX };
        let row_bytes = self.row_len * self.output_dtype.size();
        let end = row + target.len() / row_bytes;
        // For each operand, the offset and the number of rows of what its buffer holds.
        let mut held = [(0, 0); 3];
        while row < end {
            let (offsets, rows_left) = self.locate(row);
            let rows = rows_left.min(most_rows).min(end - row);
            let len = rows * self.row_len;
            let tile;
            (tile, target) = target.split_at_mut(rows * row_bytes);

            let mut buffers = buffers.as_chunks_mut::<BUFFER_BYTES>().0.iter_mut();
            let mut sources = [Source::UNUSED; 3];
            for (position, Operand { dtype, bytes, access }) in self.operands.iter().enumerate() {
                let buffer = buffers.next().map_or(&mut [][..], |buffer| buffer);
                let is_half = dtype.accumulator() != *dtype;
                let (gathered, singles) = buffer.split_at_mut(if is_half { BUFFER_BYTES / 2 } else { buffer.len() });
                let bytes = &bytes[offsets[position] * dtype.size()..];
                let source = match access {
                    Access::Output => Source::Output,
                    Access::Constant => Source::Repeated(bytes),
                    Access::Contiguous => Source::Run(bytes),
                    Access::Scattered => {
                        if held[position].0 != offsets[position] || held[position].1 < rows {
                            self.route(position, rows).copy(dtype.size(), gathered, bytes);
                            held[position] = (offsets[position], rows);
                        }
                        Source::Run(gathered)
                    }
                };
                sources[position] = if is_half { widen(source, *dtype, tile, &mut singles[..4 * len]) } else { source };
            }

            if self.output_dtype.accumulator() == self.output_dtype {
                (self.kernel.tile)(tile, &sources).map_err(|error| error.during(self.op))?;
            } else {
                let singles = &mut buffers.next().expect("one buffer is left")[..4 * len];
                (self.kernel.tile)(singles, &sources).map_err(|error| error.during(self.op))?;
                caster(DType::F32, self.output_dtype)(tile, singles);
            }
            row += rows;
        }
        Ok(())
    }
}

/// Converts a source of 16-bit floats to `f32`.
fn widen<'a>(source: Source<'_>, dtype: DType, output: &[u8], singles: &'a mut [u8]) -> Source<'a> {
    let cast = caster(dtype, DType::F32);
    match source {
        Source::Repeated(bytes) => {
            cast(&mut singles[..4], &bytes[..2]);
            return Source::Repeated(singles);
        }
        Source::Run(bytes) => cast(singles, &bytes[..singles.len() / 2]),
        Source::Output => cast(singles, output),
    }
    Source::Run(singles)
}
