//! Matrix products: the `Matmul` primitive, and the building block of convolution, attention and the factorisations.

mod by_lanes;
mod few_rows;
mod gemm;
mod integer;
mod panels;
mod product;
mod tile;
mod transpose;
mod vector;

use bytemuck::Pod;
use furnace_core::backend::{Call, RawTensor};
use furnace_core::{DType, Result};

pub(crate) use panels::{PANEL_MULTIPLE, Packed, Panels, lanes_and_width};
pub(crate) use product::{is_summed_by_one_tile, multiply, multiply_panels, multiply_panels_serial, tile_shape};
pub(crate) use tile::TILE_ROWS;
pub(crate) use transpose::{copy, copy_rows};
pub(crate) use vector::dot;

use crate::matrix::{Mat, MatMut};
use crate::operand::{Operand, Temp};
use crate::parallel;
use crate::simd::Real;
use crate::view::{Widened, with_real};

/// Goes on with a finished run of a product's result, while that is still in the cache.
pub(crate) type Epilogue<'a> = &'a (dyn Fn(&mut [u8]) -> Result<()> + Sync);

/// What a product does to the elements that are already in its result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Update {
    Set,
    Add,
    Subtract,
}

impl Update {
    /// The update that carries on a sum of which `terms` have been written.
    pub(crate) fn after(self, terms: usize) -> Update {
        if self == Update::Set && terms > 0 { Update::Add } else { self }
    }

    #[inline(always)]
    fn apply<T: Real>(self, target: &mut T, value: T) {
        match self {
            Update::Set => *target = value,
            Update::Add => *target += value,
            Update::Subtract => *target -= value,
        }
    }
}

/// Into how many tasks to cut `batch` products of `m` by `k` and `k` by `n`. The cuts must not change any result.
pub(crate) fn task_count(batch: usize, m: usize, k: usize, n: usize) -> usize {
    // A few microseconds of multiply-adds, to outweigh the hand-off. Moving an element counts as four.
    const LEAST_WORK: usize = 1 << 18;
    // Past this much work for each thread, more tasks cost nothing and let a fast thread relieve a slow one.
    const AMPLE_WORK: usize = 1 << 23;
    let moved = (m * k + k * n + m * n).saturating_mul(4);
    let work = (m * n).saturating_mul(k).saturating_add(moved).saturating_mul(batch);
    if work < 2 * LEAST_WORK {
        return 1;
    }
    match parallel::free_threads() {
        1 => 1,
        threads => (work / LEAST_WORK).min(threads) * (work / threads / AMPLE_WORK).clamp(1, 4),
    }
}

/// The width of the panels for a product of `[m, k]` and `[k, n]`, if packing is a noticeable part of its time.
pub(crate) fn panel_width_for<T: Real>([m, k, n]: [usize; 3]) -> Option<usize> {
    const MOST_ROWS: usize = 256;
    ((TILE_ROWS + 1..=MOST_ROWS).contains(&m) && k > 1 && n > 1).then(|| lanes_and_width(T::zero()).1)
}

pub(crate) fn matmul(call: &mut Call) -> Result<()> {
    fn without_epilogue<T: Real>(call: &mut Call) -> Result<()> {
        let (a, b, [out]) = (call.tensor(0), call.tensor(1), call.outputs());
        multiply_then::<T>(a, b, out.into_slice(), None).map(drop)
    }
    match call.tensor(0).dtype() {
        dtype if is_in_panels(call.tensor(0), call.tensor(1)) => with_real!(dtype, without_epilogue(call)),
        DType::U8 | DType::I8 => batched(call, integer::multiply::<u8>),
        DType::I16 => batched(call, integer::multiply::<u16>),
        DType::I32 => batched(call, integer::multiply::<u32>),
        DType::I64 => batched(call, integer::multiply::<u64>),
        dtype @ (DType::F32 | DType::F64) => with_real!(dtype, without_epilogue(call)),
        DType::F16 | DType::BF16 => batched(call, float::<f32>),
        dtype => unreachable!("there is no product of {dtype}"),
    }
}

/// Whether the compiler has packed the right operand.
fn is_in_panels(a: RawTensor, b: RawTensor) -> bool {
    b.layout().shape().len() > a.layout().shape().len()
}

fn float<T: Real>(out: MatMut<T>, a: Mat<T>, b: Mat<T>) -> Result<()> {
    if few_rows::suits(a, b) {
        few_rows::multiply(out, a, b)
    } else if is_cheaper_transposed(a, b) {
        let mut buffer = Temp::new(a.rows() * b.cols())?;
        let mut transposed = MatMut::new(&mut buffer, b.cols(), a.rows());
        multiply(transposed.reborrow(), b.t(), a.t(), Update::Set);
        copy(out, transposed.view().t());
    } else {
        multiply(out, a, b, Update::Set)
    }
    Ok(())
}

/// Packing a weight that is stored by columns transposes it. For a small batch, transposing that and the result is less work.
fn is_cheaper_transposed<T: Real>(a: Mat<T>, b: Mat<T>) -> bool {
    let (m, k, n) = (a.rows(), a.cols(), b.cols());
    b.row_stride() == 1
        && a.col_stride() == 1
        && m.is_multiple_of(lanes_and_width(T::zero()).1)
        && 2 * m * (k + n) < k * n
}

/// Says whether `epilogue` has had all of the result. If not, it has had none.
pub(crate) fn multiply_then<T: Real>(
    a: RawTensor,
    b: RawTensor,
    out: &mut [T],
    epilogue: Option<Epilogue>,
) -> Result<bool> {
    // A block of the result should stay in the second cache, beside the packed right operand.
    const BLOCK_BYTES: usize = 96 << 10;
    let (in_panels, a, b) = (is_in_panels(a, b), Operand::<T>::new(a)?, Operand::new(b)?);
    let (left, right) = (a.matrix(0), b.matrix(0));
    let (m, k, n) = (left.rows(), left.cols(), right.cols());
    if in_panels {
        let n = b.shape[0] * n;
        multiply_panels(MatMut::new(out, m, n), left, Panels::packed(b.data(), k, n), Update::Set);
        return Ok(false);
    }
    if by_lanes::try_multiply(out, &a, &b)? {
        return Ok(false);
    }
    // Only a tall product is cut by rows anyway. Any other is faster whole, and its result is small beside its work.
    let tall = out.len() == m * n && m >= n.max(8 * TILE_ROWS) && n >= PANEL_MULTIPLE / 2 && (1..=m).contains(&k);
    let Some(epilogue) = epilogue.filter(|_| tall) else { return multiply_batch(out, &a, &b, float).map(|()| false) };
    let (packed, height) = (Packed::new(right)?, (BLOCK_BYTES / size_of::<T>() / n).max(4 * TILE_ROWS));
    let parts = m.div_ceil(height).next_multiple_of(parallel::free_threads());
    let height = m.div_ceil(parts).next_multiple_of(TILE_ROWS);
    parallel::try_for_each_item(out.chunks_mut(height * n).zip((0..).step_by(height)), |(block, first)| {
        let rows = block.len() / n;
        multiply_panels(MatMut::new(block, rows, n), left.block(first..first + rows, ..), packed.panels(), Update::Set);
        epilogue(bytemuck::cast_slice_mut(block))
    })?;
    Ok(true)
}

type Product<T> = fn(MatMut<T>, Mat<T>, Mat<T>) -> Result<()>;

fn batched<T: Pod + Send + Sync>(call: &mut Call, product: Product<T>) -> Result<()> {
    let (a, b) = (Operand::new(call.tensor(0))?, Operand::new(call.tensor(1))?);
    let [out] = call.outputs();
    let mut out = Widened::blank(out)?;
    multiply_batch(out.get_mut(), &a, &b, product)?;
    out.finish();
    Ok(())
}

fn multiply_batch<T: Pod + Send + Sync>(
    out: &mut [T],
    a: &Operand<T>,
    b: &Operand<T>,
    product: Product<T>,
) -> Result<()> {
    let (first_a, first_b) = (a.matrix(0), b.matrix(0));
    let (m, k, n, dims) = (first_a.rows(), first_a.cols(), first_b.cols(), a.shape.len() - 2);
    if out.len() == m * n {
        return product(MatMut::new(out, m, n), first_a, first_b);
    }
    let batch = out.len() / (m * n);
    if let (Some(0), Some(row_stride)) = (b.merged_stride(0..dims), a.merged_stride(0..dims + 1)) {
        // One `b` serves the whole batch, so the batch is one tall matrix.
        let a = Mat::strided(a.data(), 0, [batch * m, k], [row_stride, first_a.col_stride()]);
        return product(MatMut::new(out, batch * m, n), a, first_b);
    }
    // A few large products are better cut up one after the other.
    let tasks = task_count(batch, m, k, n);
    let per_task = if batch < 4 * tasks && task_count(1, m, k, n) >= tasks { batch } else { batch.div_ceil(tasks) };
    parallel::try_for_each_item(out.chunks_mut(per_task * m * n).enumerate(), |(task, outs)| {
        let mut outs = (task * per_task..).zip(outs.chunks_mut(m * n));
        outs.try_for_each(|(index, out)| product(MatMut::new(out, m, n), a.matrix(index), b.matrix(index)))
    })
}
