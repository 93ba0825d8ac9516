//! Products in `f32`, for which the weight is widened a little at a time.

use furnace_core::Result;

use super::stream::{combine_rows, dot_rows};
use super::weight::{BLOCK, Rows, Weight};
use crate::matmul::{PANEL_MULTIPLE, Panels, Update, multiply_panels_serial, task_count, tile_shape};
use crate::matrix::{Mat, MatMut, blocks};
use crate::operand::Temp;
use crate::simd::second_cache_bytes;

/// The most terms of a block, which is what the kernel of `f32` adds up in one pass.
const DEPTH: usize = 384;

/// Sets `out` to the product, for contiguous rows of `a` that are too few to repay packing.
pub(super) fn few_rows(out: MatMut<f32>, a: Mat<f32>, weight: Weight) -> Result<()> {
    let (m, k, n) = (a.rows(), a.cols(), out.cols());
    let width = n.div_ceil(task_count(1, m, k, n)).next_multiple_of(PANEL_MULTIPLE);
    out.try_for_each_tile(m, width, |mut out, _, cols| {
        match (weight.rows, weight.is_transposed) {
            (Rows::F16(matrix), true) => dot_rows(out, a, matrix.block(cols, ..)),
            (Rows::BF16(matrix), true) => dot_rows(out, a, matrix.block(cols, ..)),
            (Rows::F16(matrix), false) => combine_rows(out, a, matrix.block(.., cols)),
            (Rows::BF16(matrix), false) => combine_rows(out, a, matrix.block(.., cols)),
            (Rows::Blocks(..), true) => {
                const ROWS: usize = 4;
                let mut buffer = Temp::new(ROWS * k)?;
                for part in blocks(cols.len(), ROWS) {
                    let matrix = weight.rows.widen(cols.start + part.start..cols.start + part.end, 0..k, &mut buffer);
                    dot_rows(out.block(.., part), a, matrix);
                }
            }
            (Rows::Blocks(..), false) => by_panels(out, a, weight, cols.start)?,
        }
        Ok(())
    })
}

/// Sets `out` to the product.
pub(super) fn many_rows(out: MatMut<f32>, a: Mat<f32>, weight: Weight) -> Result<()> {
    let (height, width) = tile_shape::<f32>(a.rows(), out.cols(), task_count(1, a.rows(), a.cols(), out.cols()));
    out.try_for_each_tile(height, width.next_multiple_of(BLOCK), |out, rows, cols| {
        by_panels(out, a.block(rows, ..), weight, cols.start)
    })
}

/// Computes the columns from `first` on, from blocks of the weight that stay in the second cache.
fn by_panels(mut out: MatMut<f32>, a: Mat<f32>, weight: Weight, first: usize) -> Result<()> {
    let (k, n) = (a.cols(), out.cols());
    let depth = k.div_ceil(k.div_ceil(DEPTH)).next_multiple_of(BLOCK);
    let widest = (second_cache_bytes().min(1 << 20) / 2 / size_of::<f32>() / depth).max(PANEL_MULTIPLE);
    let width = n.div_ceil(n.div_ceil(widest / PANEL_MULTIPLE * PANEL_MULTIPLE)).next_multiple_of(PANEL_MULTIPLE);
    let (mut strip, mut packed) = (Temp::new(depth * PANEL_MULTIPLE)?, Temp::new(depth * width)?);
    for cols in blocks(n, width) {
        for terms in blocks(k, depth) {
            for part in blocks(cols.len(), PANEL_MULTIPLE) {
                let own = first + cols.start + part.start..first + cols.start + part.end;
                let widened = match weight.is_transposed {
                    true => weight.rows.widen(own, terms.clone(), &mut strip).t(),
                    false => weight.rows.widen(terms.clone(), own, &mut strip),
                };
                Panels::pack(widened, &mut packed[part.start * terms.len()..]);
            }
            let (panels, update) = (Panels::packed(&packed, terms.len(), cols.len()), Update::Set.after(terms.start));
            multiply_panels_serial(out.block(.., cols.clone()), a.block(.., terms), panels, update);
        }
    }
    Ok(())
}
