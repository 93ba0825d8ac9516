//! Reductions.
//!
//! The input is taken in memory order, so that neighbouring dimensions merge. What is left is reduced one dimension at a
//! time, each as the middle of three. A long dimension takes several passes, and each pass combines only short blocks:
//! that bounds the rounding error of a sum, and gives threads work that does not depend on how many they are.

mod arg;
mod fold;

use std::cmp::Reverse;

use furnace_core::backend::{Call, Reduce, ReduceKind};
use furnace_core::{DType, Result};
use smallvec::SmallVec;

pub(crate) use self::fold::Folder;
use crate::missing::no_kernel;
use crate::parallel;
use crate::simd::Real;
use crate::view::{Buffer, Dims, Scratch, View, dense_strides, fill};

/// Contiguous elements, seen as `[outer, len, inner]`.
#[derive(Clone, Copy)]
pub(crate) struct Around {
    pub(crate) outer: usize,
    pub(crate) len: usize,
    pub(crate) inner: usize,
}

impl Around {
    /// A shape without dimensions counts as one of `[1]`.
    pub(crate) fn dim(shape: &[usize], dim: usize) -> Self {
        let (len, inner) = (shape.get(dim).copied().unwrap_or(1), shape.iter().skip(dim + 1).product());
        Self { outer: shape.iter().take(dim).product(), len, inner }
    }
}

pub(crate) fn reduce(op: &Reduce, call: &mut Call<'_>) -> Result<()> {
    let input = call.tensor(0);
    let (view, dtype) = (View::from(input), input.dtype().accumulator());
    let folder = Folder::new(op.reduction, dtype).ok_or_else(|| no_kernel(op))?;
    let [output] = call.outputs();
    let target = output.into_slice();
    if matches!(op.reduction, ReduceKind::ArgMax | ReduceKind::ArgMin) {
        return arg::locate_extremes(
            folder,
            input,
            op.dims.trailing_zeros() as usize,
            bytemuck::cast_slice_mut(target),
        );
    }
    if input.layout().numel() == 0 {
        fill(target, view.dtype, i64::from(op.reduction == ReduceKind::Prod).into());
        return Ok(());
    }

    let is_reduced = |dim: usize| op.dims >> dim & 1 == 1;
    let mut order: Dims = (0..view.shape.len()).filter(|&dim| view.shape[dim] > 1).collect();
    if !input.layout().is_contiguous() {
        // Broadcast dimensions go outermost, where copying them is cheapest.
        order.sort_unstable_by_key(|&dim| (Reverse(view.strides[dim].wrapping_sub(1)), dim));
    }
    let values = view.arranged(dtype, &dense_strides(view.shape, order.iter().copied()))?;
    let mut runs = SmallVec::<[(usize, bool); 6]>::new();
    for &dim in &order {
        match runs.last_mut() {
            Some((len, reduced)) if *reduced == is_reduced(dim) => *len *= view.shape[dim],
            _ => runs.push((view.shape[dim], is_reduced(dim))),
        }
    }

    order.retain(|dim| !is_reduced(*dim));
    if order.is_sorted() && dtype == view.dtype {
        return reduce_runs(folder, values, &mut runs, target);
    }
    let mut result = Scratch::new(target.len() / view.dtype.size() * dtype.size())?;
    reduce_runs(folder, values, &mut runs, result.get_mut())?;
    let shape: Dims = view.shape.iter().enumerate().map(|(dim, &len)| if is_reduced(dim) { 1 } else { len }).collect();
    let result = View { dtype, bytes: result.get(), shape: &shape, strides: &dense_strides(&shape, order.into_iter()) };
    result.write(target, view.dtype, &dense_strides(&shape, 0..shape.len()))
}

/// Reduces the dimensions that are marked, the longest first so that the later passes are small.
fn reduce_runs(folder: Folder, mut values: Buffer<'_>, runs: &mut [(usize, bool)], target: &mut [u8]) -> Result<()> {
    while let Some(longest) = (0..runs.len()).filter(|&run| runs[run].1).max_by_key(|&run| runs[run].0) {
        let around = Around::dim(&runs.iter().map(|run| run.0).collect::<Dims>(), longest);
        runs[longest] = (1, false);
        if runs.iter().all(|run| !run.1) {
            return reduce_middle(folder, values.get(), around, target);
        }
        let mut partial = Scratch::new(around.outer * around.inner * folder.size)?;
        reduce_middle(folder, values.get(), around, partial.get_mut())?;
        values = Buffer::Owned(partial);
    }
    target.copy_from_slice(values.get());
    Ok(())
}

/// Sums the middle dimension of contiguous floats.
pub(crate) fn sum_middle<T: Real>(values: &[T], around: Around, target: &mut [T]) -> Result<()> {
    if around.len == 0 || target.is_empty() {
        target.fill(T::zero());
        return Ok(());
    }
    let folder = Folder::new(ReduceKind::Sum, if T::IS_DOUBLE { DType::F64 } else { DType::F32 }).expect("floats add");
    reduce_middle(folder, bytemuck::cast_slice(values), around, bytemuck::cast_slice_mut(target))
}

pub(crate) fn reduce_middle(folder: Folder, values: &[u8], around: Around, target: &mut [u8]) -> Result<()> {
    // A contiguous block is spread over many lanes, so it can be longer.
    let block = if around.inner == 1 { 1024 } else { 128 };
    if around.len <= block {
        reduce_blocks(folder, values, around, around.len, target);
        return Ok(());
    }
    let blocks = around.len.div_ceil(block);
    let mut partial = Scratch::new(around.outer * blocks * around.inner * folder.size)?;
    reduce_blocks(folder, values, around, block, partial.get_mut());
    reduce_middle(folder, partial.get(), Around { len: blocks, ..around }, target)
}

/// Reduces each `block` steps of the middle dimension to one.
fn reduce_blocks(folder: Folder, values: &[u8], Around { len, inner, .. }: Around, block: usize, target: &mut [u8]) {
    const TASK_ELEMENTS: usize = 1 << 15;
    const WIDEST: usize = 1024;
    let (size, blocks) = (folder.size, len.div_ceil(block));
    let per_task = (TASK_ELEMENTS / block).next_multiple_of(inner.min(WIDEST));
    parallel::for_each_chunk(target, per_task * size, |task, mut target| {
        let first = task * per_task;
        if inner == 1 && blocks == 1 {
            return (folder.rows)(target, &values[first * len * size..], len);
        }
        let (mut outer, mut step, mut column) = (first / inner / blocks, first / inner % blocks * block, first % inner);
        while !target.is_empty() {
            let (values, steps) = (&values[((outer * len + step) * inner + column) * size..], block.min(len - step));
            let results;
            (results, target) = target.split_at_mut(target.len().min((inner - column) * size));
            if inner == 1 {
                (folder.rows)(results, values, steps);
            } else {
                (folder.columns)(results, values, steps, inner);
            }
            (outer, step, column) = if step + block < len { (outer, step + block, 0) } else { (outer + 1, 0, 0) };
        }
    });
}
