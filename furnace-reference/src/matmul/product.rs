//! One product of float matrices: chooses the kernel, and cuts the work for the caches and the threads.
//!
//! Only the result is ever cut among threads, so each element's sum runs in one order whatever their number.

use std::cell::Cell;
use std::sync::LazyLock;

use super::panels::{PANEL_MULTIPLE, Panels, lanes_and_width};
use super::tile::{MAX_DEPTH, TILE_ROWS, multiply_block};
use super::vector::{combine_rows, dot_rows};
use super::{Update, gemm, task_count};
use crate::matrix::{Mat, MatMut, blocks};
use crate::parallel;
use crate::simd::{Real, second_cache_bytes};

/// The size of the part of the right operand that is read over and over. It must stay in the second-level cache, and past
/// the upper limit a larger one has nothing left to save.
static BLOCK_BYTES: LazyLock<usize> = LazyLock::new(|| (second_cache_bytes() / 2).clamp(128 << 10, 512 << 10));
/// Up to this many multiplications, plain loops finish before a kernel has started.
const TINY: usize = 64;

/// Whether each element of a product of `[m, k]` and `[k, n]` is one chain of multiply-adds, from the first term to the last.
pub(crate) fn is_summed_by_one_tile([m, k, n]: [usize; 3]) -> bool {
    m > TILE_ROWS && n > 1 && k <= MAX_DEPTH && (m * n).saturating_mul(k) > TINY
}

/// Updates `out` with the product `a b`.
pub(crate) fn multiply<T: Real>(mut out: MatMut<T>, a: Mat<T>, b: Mat<T>, update: Update) {
    let (m, k, n) = (a.rows(), a.cols(), b.cols());
    assert!(out.rows() == m && out.cols() == n && b.rows() == k);
    if (m * n).saturating_mul(k) <= TINY {
        return multiply_tiny(out, a, b, update);
    }
    let tasks = task_count(1, m, k, n);
    if k > 1
        && let Some(out) = out.as_vector()
    {
        let (x, matrix) = if m == 1 { (a, b) } else { (b.t(), a.t()) };
        let len = out.len().div_ceil(tasks).next_multiple_of(PANEL_MULTIPLE);
        let part = |index: usize, out: &[T]| matrix.block(.., index * len..index * len + out.len());
        if matrix.row_stride() == 1 && x.col_stride() == 1 {
            return parallel::for_each_chunk(out, len, |i, out| dot_rows(out, part(i, out).t(), x.row(0), update));
        } else if matrix.col_stride() == 1 {
            return parallel::for_each_chunk(out, len, |i, out| combine_rows(out, x, part(i, out), update));
        }
    }
    if gemm::is_faster(a, b) {
        return gemm::multiply(out, a, b, update);
    }
    if tasks == 1 {
        return multiply_serial(out, a, b, update);
    }
    let (height, width) = tile_shape::<T>(m, n, tasks);
    out.for_each_tile(height, width, |out, rows, cols| {
        multiply_serial(out, a.block(rows, ..), b.block(.., cols), update)
    });
}

fn multiply_tiny<T: Real>(mut out: MatMut<T>, a: Mat<T>, b: Mat<T>, update: Update) {
    for row in 0..a.rows() {
        for (col, out) in out.row(row).iter_mut().enumerate() {
            update.apply(out, (0..a.cols()).fold(T::zero(), |sum, k| sum + a.at(row, k) * b.at(k, col)));
        }
    }
}

/// Cuts a result into about `tasks` tiles, so that the largest costs the least.
pub(crate) fn tile_shape<T: Real>(m: usize, n: usize, tasks: usize) -> (usize, usize) {
    let (_, panel) = lanes_and_width(T::zero());
    let shapes = (1..=tasks).filter(|down| tasks.is_multiple_of(*down)).map(|down| {
        (m.div_ceil(down).next_multiple_of(2).min(m), n.div_ceil(tasks / down).next_multiple_of(panel).min(n))
    });
    // Packing a column of `b` costs about as much as eight more rows would, and fetching a row of `a` half that.
    shapes.min_by_key(|&(height, width)| (height + 8) * (width + 4)).expect("there is a task")
}

fn multiply_serial<T: Real>(mut out: MatMut<T>, a: Mat<T>, b: Mat<T>, update: Update) {
    let (depth, width) = block_shape::<T>(b.rows(), b.cols());
    // Packing does not pay if `b` is read only once, or is so narrow that its rows already lie close together.
    let leave_in_place = a.rows() <= TILE_ROWS || b.row_stride() <= 64;
    for cols in blocks(b.cols(), width) {
        for terms in blocks(b.rows(), depth) {
            let update = update.after(terms.start);
            let (out, a, b) = (out.block(.., cols.clone()), a.block(.., terms.clone()), b.block(terms, cols.clone()));
            match Panels::in_place(b).filter(|_| leave_in_place) {
                Some(panels) => multiply_block(out, a, panels, update),
                None => with_pack_buffer(|buffer| multiply_block(out, a, Panels::pack(b, buffer), update)),
            }
        }
    }
}

/// Updates `out` with the product `a b`, where `b` is packed already and is not empty.
pub(crate) fn multiply_panels<T: Real>(out: MatMut<T>, a: Mat<T>, b: Panels<T>, update: Update) {
    match task_count(1, a.rows(), b.rows(), b.cols()) {
        1 => multiply_panels_serial(out, a, b, update),
        tasks => {
            let (height, width) = tile_shape::<T>(a.rows(), b.cols(), tasks);
            out.for_each_tile(height, width, |out, rows, cols| {
                multiply_panels_serial(out, a.block(rows, ..), b.block(0..b.rows(), cols), update);
            });
        }
    }
}

/// [`multiply_panels`] on this thread.
pub(crate) fn multiply_panels_serial<T: Real>(mut out: MatMut<T>, a: Mat<T>, b: Panels<T>, update: Update) {
    if b.rows() <= MAX_DEPTH && b.rows() * b.cols() * size_of::<T>() <= *BLOCK_BYTES {
        return multiply_block(out, a, b, update);
    }
    let (depth, width) = block_shape::<T>(b.rows(), b.cols());
    for cols in blocks(b.cols(), width) {
        for terms in blocks(b.rows(), depth) {
            let (out, update) = (out.block(.., cols.clone()), update.after(terms.start));
            multiply_block(out, a.block(.., terms.clone()), b.block(terms, cols.clone()), update);
        }
    }
}

/// The rows and columns of the blocks, all of about one size, into which a `k` by `n` right operand is cut.
fn block_shape<T>(k: usize, n: usize) -> (usize, usize) {
    let depth = k.div_ceil(k.div_ceil(MAX_DEPTH));
    let widest = (*BLOCK_BYTES / size_of::<T>() / depth / PANEL_MULTIPLE).max(1) * PANEL_MULTIPLE;
    (depth, n.div_ceil(n.div_ceil(widest).max(1)).max(1).next_multiple_of(PANEL_MULTIPLE))
}

/// Lends this thread's buffer for one block. Keeping one, instead of asking the pool, keeps it in this core's cache.
fn with_pack_buffer<T: Real>(f: impl FnOnce(&mut [T])) {
    const LINE: usize = 64;
    thread_local!(static BUFFER: Cell<Vec<u64>> = const { Cell::new(Vec::new()) });
    // `try_with` fails only while the thread is ending.
    let mut buffer = BUFFER.try_with(Cell::take).unwrap_or_default();
    buffer.resize((BLOCK_BYTES.max(MAX_DEPTH * PANEL_MULTIPLE * size_of::<f64>()) + LINE) / size_of::<u64>(), 0);
    let skip = buffer.as_ptr().addr().wrapping_neg() % LINE / size_of::<u64>();
    f(bytemuck::cast_slice_mut(&mut buffer[skip..]));
    let _ = BUFFER.try_with(|slot| slot.set(buffer));
}
