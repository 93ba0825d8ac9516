//! A few rows times a matrix that is stored by columns, as a layer's weight is in `x Wᵀ`.
//!
//! Packing would transpose the whole weight, to use each element only a few times. Dot products read it as it lies.

use super::{PANEL_MULTIPLE, TILE_ROWS, Update, task_count};
use crate::matrix::{Mat, MatMut, blocks};
use crate::simd::{Real, Vector, vectorized};

/// With fewer terms, adding up the lanes of each sum costs more than packing.
const LEAST_TERMS: usize = 64;
/// The columns of a tile. With three rows, its sums fill three quarters of AVX2's registers.
const TILE_COLS: usize = 4;
/// The vectors that one pass adds up. In a longer one, each lane's rounding error would grow with the whole length.
const LONGEST_RUN: usize = 256;

pub(super) fn suits<T: Real>(a: Mat<T>, b: Mat<T>) -> bool {
    (2..=TILE_ROWS).contains(&a.rows()) && a.cols() >= LEAST_TERMS && a.col_stride() == 1 && b.row_stride() == 1
}

/// Sets `out` to `a b`. Each element is summed in one order, whatever tile it is in.
pub(super) fn multiply<T: Real>(out: MatMut<T>, a: Mat<T>, b: Mat<T>) {
    let width = b.cols().div_ceil(task_count(1, a.rows(), a.cols(), b.cols())).next_multiple_of(PANEL_MULTIPLE);
    out.for_each_tile(a.rows(), width, |out, _, cols| multiply_serial(out, a, b.block(.., cols).t()));
}

vectorized!(
    fn multiply_serial<T: Real>(out: MatMut<T>, a: Mat<T>, columns: Mat<T>)
    where
        V: Vector<Elem = T>,
    {
        let mut out = out;
        // The columns of a tile lie far apart, for the reason that `bands` gives.
        let band = columns.rows().div_ceil(TILE_COLS);
        for first in 0..band {
            let columns = columns.spaced_rows(first, band);
            for terms in blocks(a.cols(), LONGEST_RUN * V::LANES) {
                // A short tile repeats its last column, and drops the extra results.
                let column = |col: usize| &columns.row(col.min(columns.rows() - 1))[terms.clone()];
                let (columns, update) = (std::array::from_fn(column), Update::Set.after(terms.start));
                let mut row = 0;
                while row < a.rows() {
                    let (out, a) = (out.block(row.., first..), a.block(row.., terms.clone()));
                    row += match a.rows() {
                        2 | 4 => tile::<V, 2>(out, band, a, columns, update),
                        _ => tile::<V, 3>(out, band, a, columns, update),
                    };
                }
            }
        }
    }
);

/// Updates every `band`th element of the first `ROWS` rows of `out`, and returns `ROWS`.
#[inline(always)]
fn tile<V: Vector, const ROWS: usize>(
    mut out: MatMut<V::Elem>,
    band: usize,
    a: Mat<V::Elem>,
    columns: [&[V::Elem]; TILE_COLS],
    update: Update,
) -> usize {
    let (len, zero) = (a.cols(), V::Elem::of(0.0));
    let mut rows = [columns[0]; ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &a.row(index)[..len];
    }
    let mut sums = [[V::zero(); TILE_COLS]; ROWS];
    let mut at = 0;
    while len - at >= V::LANES {
        for (row, sums) in rows.iter().zip(&mut sums) {
            let left = V::load(&row[at..at + V::LANES]);
            for (column, sum) in columns.iter().zip(sums) {
                *sum = left.mul_add(V::load(&column[..len][at..at + V::LANES]), *sum);
            }
        }
        at += V::LANES;
    }
    if at < len {
        for (row, sums) in rows.iter().zip(&mut sums) {
            let left = V::load_or(&row[at..], zero);
            for (column, sum) in columns.iter().zip(sums) {
                *sum = left.mul_add(V::load_or(&column[at..], zero), *sum);
            }
        }
    }
    for (row, sums) in sums.into_iter().enumerate() {
        for (out, sum) in out.row(row).iter_mut().step_by(band).zip(sums) {
            update.apply(out, sum.sum());
        }
    }
    ROWS
}
