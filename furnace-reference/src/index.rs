//! Reading and writing at indices held in a tensor.

use std::ops::Range;

use bytemuck::Pod;
use furnace_core::backend::{Call, Gather, Scatter};
use furnace_core::{DType, Error, ErrorKind, Result};
use smallvec::SmallVec;

use crate::matrix::blocks;
use crate::operand::Operand;
use crate::simd::prefetch;
use crate::view::Widened;
use crate::{movement, parallel};

/// The elements that a task gathers.
const TASK_SIZE: usize = 1 << 14;
/// The rows of a table of more bytes than this are seldom in a core's own cache.
const CACHED_BYTES: usize = 2 << 20;
/// How many rows before its use a row is asked for, and how much of it. The processor fetches the rest of a long row by itself.
const ROWS_AHEAD: usize = 8;
const PREFETCHED_BYTES: usize = 512;
const CACHE_LINE: usize = 64;

pub(crate) fn gather(op: &Gather, call: &mut Call) -> Result<()> {
    match call.tensor(0).dtype().size() {
        1 => gather_bits::<u8>(call, op),
        2 => gather_bits::<u16>(call, op),
        4 => gather_bits::<u32>(call, op),
        _ => gather_bits::<u64>(call, op),
    }
}

fn gather_bits<T: Pod + Send + Sync>(call: &mut Call, op: &Gather) -> Result<()> {
    let (x, index) = (Operand::<T>::new(call.tensor(0))?, Operand::new(call.tensor(1))?);
    let walk = Walk::new(&index, x.shape, &x.strides, &index.strides, op.dim, (op.caller, op.caller_dim));
    let [out] = call.outputs();
    let (out, x, reverses) = (out.into_slice::<T>(), x.data(), walk.reverses());
    let tasks = blocks(out.len(), TASK_SIZE).zip(out.chunks_mut(TASK_SIZE));
    parallel::try_for_each_item(tasks, |(elements, mut rest)| {
        walk.for_each_line(elements, &mut |line| {
            let out = rest.split_off_mut(..line.len).expect("the lines add up to the task");
            if walk.moves_rows() {
                walk.prefetch_later_row(line, x, 0);
                out.copy_from_slice(&x[walk.row_start(line)?..][..line.len]);
            } else if reverses {
                let end = line.indexed + walk.indices[line.index] as usize + 1;
                out.iter_mut().zip(x[end - line.len..end].iter().rev()).for_each(|(slot, &value)| *slot = value);
            } else {
                walk.for_each_place(line, out.iter_mut(), |slot, place| *slot = x[place])?;
            }
            Ok(())
        })
    })
}

pub(crate) fn scatter(op: &Scatter, call: &mut Call) -> Result<()> {
    let dtype = call.tensor(2).dtype();
    match (op.add, dtype, dtype.size()) {
        (false, _, 1) => scatter_with::<u8>(call, op, |_, new| new),
        (false, _, 2) => scatter_with::<u16>(call, op, |_, new| new),
        (false, _, 4) => scatter_with::<u32>(call, op, |_, new| new),
        (false, ..) => scatter_with::<u64>(call, op, |_, new| new),
        (_, DType::Bool, _) => scatter_with::<u8>(call, op, |old, new| old | new),
        (_, DType::U8 | DType::I8, _) => scatter_with(call, op, u8::wrapping_add),
        (_, DType::I16, _) => scatter_with(call, op, u16::wrapping_add),
        (_, DType::I32, _) => scatter_with(call, op, u32::wrapping_add),
        (_, DType::I64, _) => scatter_with(call, op, u64::wrapping_add),
        (_, DType::F64, _) => scatter_with::<f64>(call, op, |old, new| old + new),
        _ => scatter_with::<f32>(call, op, |old, new| old + new),
    }
}

fn scatter_with<T: Pod + Send + Sync>(call: &mut Call, op: &Scatter, combine: impl Fn(T, T) -> T + Sync) -> Result<()> {
    let (index, source) = (Operand::new(call.tensor(1))?, Operand::<T>::new(call.tensor(2))?);
    let layout = call.outputs::<1>()[0].layout().clone();
    let walk = Walk::new(&index, layout.shape(), layout.strides(), &source.strides, op.dim, (op.caller, op.caller_dim));
    if call.tensor(2).dtype().size() == size_of::<T>() {
        movement::convert(call)?;
        let [out] = call.outputs();
        return scatter_lines(&walk, out.into_slice(), source.data(), combine);
    }
    let base = call.input(0);
    let [out] = call.outputs();
    let mut out = Widened::starting_as(base, out)?;
    scatter_lines(&walk, out.get_mut(), source.data(), combine)?;
    out.finish();
    Ok(())
}

/// Indices may repeat, and the order of the writes decides the result. So each element is written by one thread alone.
fn scatter_lines<T: Copy + Send + Sync>(
    walk: &Walk,
    out: &mut [T],
    source: &[T],
    combine: impl Fn(T, T) -> T + Sync,
) -> Result<()> {
    let (count, step) = (walk.outer.iter().map(|axis| axis.len).product::<usize>() * walk.steps.len, walk.steps.source);
    if !walk.moves_rows() || step != 1 || out.is_empty() {
        // Each step along an outermost dimension that is not indexed has a slab of the output to itself.
        let (slabs, slab_len) = walk.slabs(out.len());
        let per_task = (TASK_SIZE * slabs).div_ceil(count.max(1));
        let mut rest = out;
        let tasks = blocks(slabs, per_task).map(|own| {
            let len = if own.end == slabs { rest.len() } else { own.len() * slab_len };
            (own, rest.split_off_mut(..len).expect("the slabs lie in the output"))
        });
        return parallel::try_for_each_item(tasks, |(own, out)| {
            walk.for_each_line(own.start * (count / slabs)..own.end * (count / slabs), &mut |mut line| {
                line.indexed -= own.start * slab_len;
                let (source, out) = (&source[line.source..], &mut *out);
                walk.for_each_place(line, 0..line.len, |at, place| out[place] = combine(out[place], source[at * step]))
            })
        });
    }
    // Each task goes through all rows, and writes what falls into its own share of the table. That pays only for long rows.
    let is_shared = count >= 4 * TASK_SIZE && walk.steps.len * size_of::<T>() >= 2 * CACHE_LINE;
    let share = out.len().div_ceil(if is_shared { parallel::free_threads() } else { 1 });
    parallel::try_for_each_item(blocks(out.len(), share).zip(out.chunks_mut(share)), |(own, out)| {
        walk.for_each_line(0..count, &mut |line| {
            walk.prefetch_later_row(line, out, own.start);
            let start = walk.row_start(line)?;
            let (first, end) = (start.max(own.start), (start + line.len).min(own.end));
            if first < end {
                let (row, source) =
                    (&mut out[first - own.start..end - own.start], &source[line.source + first - start..]);
                row.iter_mut().zip(source).for_each(|(old, &new)| *old = combine(*old, new));
            }
            Ok(())
        })
    })
}

/// Goes through an index, the tensor that it indexes and a scatter's source together, in lines of even steps.
struct Walk<'a> {
    indices: &'a [i64],
    /// The index's dimensions that lie outside a line, innermost first.
    outer: SmallVec<[Line; 6]>,
    /// The length of a whole line, and the steps along it.
    steps: Line,
    dim_size: usize,
    dim_stride: usize,
    /// The operation and the dimension to name in an error.
    blamed: (&'static str, usize),
}

/// A length, with a position (or a step) in each of the three tensors. The indexed dimension counts for nothing in `indexed`.
#[derive(Clone, Copy)]
struct Line {
    len: usize,
    index: usize,
    indexed: usize,
    source: usize,
}

impl Line {
    fn advance(&mut self, steps: &Line, count: usize) {
        self.index += count * steps.index;
        self.indexed += count * steps.indexed;
        self.source += count * steps.source;
    }
}

impl<'a> Walk<'a> {
    /// Whether every line reads one run of adjacent elements backwards, within range, as a flip does.
    fn reverses(&self) -> bool {
        let Line { len, index, indexed, .. } = self.steps;
        let shared = (index, indexed, self.dim_stride) == (1, 0, 1) && self.outer.iter().all(|axis| axis.index == 0);
        let in_range = || (len as i64 - 1..self.dim_size as i64).contains(&self.indices[0]);
        shared && in_range() && self.indices[..len].windows(2).all(|pair| pair[0].checked_sub(1) == Some(pair[1]))
    }

    fn new(
        index: &'a Operand<i64>,
        shape: &[usize],
        strides: &[usize],
        source: &[usize],
        dim: usize,
        blamed: (&'static str, usize),
    ) -> Self {
        let mut outer = SmallVec::<[Line; 6]>::new();
        for d in (0..shape.len()).rev().filter(|&d| index.shape[d] != 1) {
            let indexed = if d == dim { 0 } else { strides[d] };
            let axis = Line { len: index.shape[d], index: index.strides[d], indexed, source: source[d] };
            let steps = |line: &Line| [line.index, line.indexed, line.source];
            match outer.last_mut() {
                Some(inner) if steps(inner).map(|step| step * inner.len) == steps(&axis) => inner.len *= axis.len,
                _ => outer.push(axis),
            }
        }
        let steps = if outer.is_empty() { Line { len: 1, index: 0, indexed: 0, source: 0 } } else { outer.remove(0) };
        Walk { indices: index.data(), outer, steps, dim_size: shape[dim], dim_stride: strides[dim], blamed }
    }

    /// Whether a line is one index and one contiguous row, as in an embedding.
    fn moves_rows(&self) -> bool {
        self.steps.index == 0 && self.steps.indexed == 1
    }

    /// Into how many slabs the index cuts an indexed tensor of `len` elements, so that each part of it stays in one, and their length.
    fn slabs(&self, len: usize) -> (usize, usize) {
        let Some((outermost, inner)) = self.outer.split_last() else { return (1, len) };
        let span = |axis: &Line| axis.len.saturating_sub(1) * axis.indexed;
        let reach = inner.iter().chain([&self.steps]).map(span).sum::<usize>()
            + self.dim_size.saturating_sub(1) * self.dim_stride;
        if len > 0 && outermost.len > 0 && reach < outermost.indexed {
            (outermost.len, outermost.indexed)
        } else {
            (1, len)
        }
    }

    /// Visits the lines, or parts of lines, that hold these elements of the index.
    fn for_each_line(&self, elements: Range<usize>, visit: &mut dyn FnMut(Line) -> Result<()>) -> Result<()> {
        if elements.is_empty() {
            return Ok(());
        }
        let (mut number, mut skip, mut left) =
            (elements.start / self.steps.len, elements.start % self.steps.len, elements.len());
        while left > 0 {
            let mut line = Line { len: left.min(self.steps.len - skip), index: 0, indexed: 0, source: 0 };
            line.advance(&self.steps, skip);
            let mut rest = number;
            for axis in &self.outer {
                let at;
                (rest, at) = if rest < axis.len { (0, rest) } else { (rest / axis.len, rest % axis.len) };
                line.advance(axis, at);
            }
            visit(line)?;
            (number, skip, left) = (number + 1, 0, left - line.len);
        }
        Ok(())
    }

    /// Asks for a row that a later line moves, if it lies in this part of the table. In a large table each row is a cache miss, and
    /// this lets several overlap.
    #[inline]
    fn prefetch_later_row<T>(&self, line: Line, part: &[T], part_start: usize) {
        let Some(next) = self.outer.first().filter(|_| size_of_val(part) > CACHED_BYTES) else { return };
        let Some(&index) = self.indices.get(line.index + ROWS_AHEAD * next.index) else { return };
        // The index is not checked yet.
        let start =
            (index as usize).wrapping_mul(self.dim_stride).wrapping_add(line.indexed + ROWS_AHEAD * next.indexed);
        let Some(row) = part.get(start.wrapping_sub(part_start)..) else { return };
        let row = row.as_ptr().cast::<u8>();
        for offset in (0..PREFETCHED_BYTES.min(line.len * size_of::<T>())).step_by(CACHE_LINE) {
            prefetch(row.wrapping_add(offset));
        }
    }

    /// Where the first element of a line lies in the indexed tensor.
    fn row_start(&self, line: Line) -> Result<usize> {
        let mut start = 0;
        self.for_each_place(line, 0..1, |_, place| start = place)?;
        Ok(start)
    }

    /// Pairs each item with the position in the indexed tensor of one element of a line.
    #[inline(always)]
    fn for_each_place<I: Iterator>(
        &self,
        mut line: Line,
        items: I,
        mut visit: impl FnMut(I::Item, usize),
    ) -> Result<()> {
        let Walk { indices, steps, dim_size, dim_stride, .. } = *self;
        if (steps.index, steps.indexed, dim_stride) == (1, 0, 1) {
            // Along a last dimension, which is most common, the loop needs half the instructions.
            for (item, &index) in items.zip(&indices[line.index..]) {
                if index as u64 >= dim_size as u64 {
                    return Err(self.out_of_range(index));
                }
                visit(item, line.indexed + index as usize);
            }
            return Ok(());
        }
        for item in items {
            // As unsigned, a negative index is too large.
            let index = indices[line.index];
            if index as u64 >= dim_size as u64 {
                return Err(self.out_of_range(index));
            }
            visit(item, line.indexed + index as usize * dim_stride);
            line.advance(&steps, 1);
        }
        Ok(())
    }

    #[cold]
    fn out_of_range(&self, index: i64) -> Error {
        let Walk { blamed: (caller, dim), dim_size, .. } = self;
        let problem = format_args!("index {index} is out of range for dimension {dim} of size {dim_size}");
        Error::new(ErrorKind::Index, caller, problem)
    }
}
