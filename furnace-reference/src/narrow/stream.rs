//! A few rows of `f32` times a matrix that is read once, as it lies, and widened in registers.

use bytemuck::Pod;
use half::{bf16, f16};

use crate::matrix::{Mat, MatMut, bands, blocks};
use crate::simd::{Vector, load_f16, vectorized};

/// The sums that a tile has for each of its rows. With three rows, they fill three quarters of AVX2's registers.
const TILE_COLS: usize = 4;
/// The vectors that one pass adds up. In a longer one, each lane's rounding error would grow with the whole length.
const LONGEST_RUN: usize = 256;

/// An element of such a matrix.
pub(crate) trait Stored: Pod + Send + Sync {
    /// Reads the first `V::LANES` values.
    fn load<V: Vector<Elem = f32>>(values: &[Self]) -> V;
    fn widen(self) -> f32;
}

impl Stored for f32 {
    #[inline(always)]
    fn load<V: Vector<Elem = f32>>(values: &[f32]) -> V {
        V::load(values)
    }

    fn widen(self) -> f32 {
        self
    }
}

impl Stored for f16 {
    #[inline(always)]
    fn load<V: Vector<Elem = f32>>(values: &[f16]) -> V {
        load_f16(values)
    }

    fn widen(self) -> f32 {
        self.to_f32()
    }
}

impl Stored for bf16 {
    #[inline(always)]
    fn load<V: Vector<Elem = f32>>(values: &[bf16]) -> V {
        let mut lanes = V::zero().to_array();
        for (lane, value) in lanes.as_mut().iter_mut().zip(&values[..V::LANES]) {
            *lane = value.widen();
        }
        V::from_array(lanes)
    }

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

vectorized!(
    /// Sets `out` to `a matrixᵀ`. All rows are contiguous. Each element is summed in one order, whatever tile it is in.
    pub(crate) fn dot_rows<W: Stored>(out: MatMut<f32>, a: Mat<f32>, matrix: Mat<W>)
    where
        V: Vector<Elem = f32>,
    {
        let mut out = out;
        for cols in bands::<TILE_COLS>(matrix.rows()) {
            let mut columns: [&[W]; TILE_COLS] = [&[]; TILE_COLS];
            for (column, col) in columns.iter_mut().zip(cols) {
                *column = matrix.row(col);
            }
            let mut row = 0;
            while row < a.rows() {
                let (out, a) = (out.block(row.., ..), a.block(row.., ..));
                row += match a.rows() {
                    1 | 2 => dot_tile::<V, W, 1>(out, cols, a, columns),
                    _ => dot_tile::<V, W, 3>(out, cols, a, columns),
                };
            }
        }
    }
);

/// Sets the first `ROWS` rows of `out` at `cols`, and returns `ROWS`.
#[inline(always)]
fn dot_tile<V: Vector<Elem = f32>, W: Stored, const ROWS: usize>(
    mut out: MatMut<f32>,
    cols: [usize; TILE_COLS],
    a: Mat<f32>,
    columns: [&[W]; TILE_COLS],
) -> usize {
    let (len, mut totals) = (a.cols(), [[0.0; TILE_COLS]; ROWS]);
    let (whole, mut rows) = (len / V::LANES * V::LANES, [&[][..]; ROWS]);
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &a.row(index)[..len];
    }
    let mut at = 0;
    while at < whole {
        let (end, mut sums) = (whole.min(at + LONGEST_RUN * V::LANES), [[V::zero(); TILE_COLS]; ROWS]);
        while at < end && len - at >= V::LANES {
            for (col, column) in columns.iter().enumerate() {
                let right = W::load::<V>(&column[..len][at..at + V::LANES]);
                for (row, sums) in rows.iter().zip(&mut sums) {
                    sums[col] = V::load(&row[at..at + V::LANES]).mul_add(right, sums[col]);
                }
            }
            at += V::LANES;
        }
        for (total, sum) in totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
            *total += sum.sum();
        }
    }
    for at in whole..len {
        for (row, totals) in rows.iter().zip(&mut totals) {
            totals.iter_mut().zip(columns).for_each(|(total, column)| *total += row[at] * column[at].widen());
        }
    }
    for (row, totals) in totals.iter().enumerate() {
        let out = out.row(row);
        for (&col, &total) in cols.iter().zip(totals) {
            out[col] = total;
        }
    }
    ROWS
}

vectorized!(
    /// Sets `out` to `a matrix`, whose rows are contiguous. Threads must cut between whole tiles of every tier.
    pub(crate) fn combine_rows<W: Stored>(out: MatMut<f32>, a: Mat<f32>, matrix: Mat<W>)
    where
        V: Vector<Elem = f32>,
    {
        // The processor follows only so many rows at once, unless they lie close together.
        let depth = if matrix.row_stride() <= 256 { 64 } else { 8 };
        let (mut out, width) = (out, TILE_COLS * V::LANES);
        let whole = matrix.cols() / width * width;
        out.fill(0.0);
        for terms in blocks(matrix.rows(), depth) {
            let (a, matrix) = (a.block(.., terms.clone()), matrix.block(terms, ..));
            for cols in blocks(whole, width) {
                let (matrix, mut row) = (matrix.block(.., cols.clone()), 0);
                while row < a.rows() {
                    let (out, a) = (out.block(row.., cols.clone()), a.block(row.., ..));
                    row += match a.rows() {
                        1 | 2 => combine_tile::<V, W, 1>(out, a, matrix),
                        _ => combine_tile::<V, W, 3>(out, a, matrix),
                    };
                }
            }
            for row in 0..a.rows() {
                for (col, out) in out.row(row).iter_mut().enumerate().skip(whole) {
                    *out += (0..a.cols()).map(|term| a.at(row, term) * matrix.at(term, col).widen()).sum::<f32>();
                }
            }
        }
    }
);

/// Adds to the first `ROWS` rows of `out`, and returns `ROWS`.
#[inline(always)]
fn combine_tile<V: Vector<Elem = f32>, W: Stored, const ROWS: usize>(
    mut out: MatMut<f32>,
    a: Mat<f32>,
    matrix: Mat<W>,
) -> usize {
    let mut sums = [[V::zero(); TILE_COLS]; ROWS];
    for term in 0..a.cols() {
        let values = &matrix.row(term)[..TILE_COLS * V::LANES];
        let mut factors = [V::zero(); ROWS];
        for (row, factor) in factors.iter_mut().enumerate() {
            *factor = V::splat(a.at(row, term));
        }
        for col in 0..TILE_COLS {
            let right = W::load::<V>(&values[col * V::LANES..]);
            for (factor, sums) in factors.iter().zip(&mut sums) {
                sums[col] = factor.mul_add(right, sums[col]);
            }
        }
    }
    for (row, sums) in sums.into_iter().enumerate() {
        for (out, sum) in out.row(row).chunks_exact_mut(V::LANES).zip(sums) {
            (V::load(out) + sum).store(out);
        }
    }
    ROWS
}
