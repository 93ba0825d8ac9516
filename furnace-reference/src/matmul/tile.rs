//! The innermost loops of a matrix product: a tile of the result stays in registers while the sum runs.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::mem::MaybeUninit;

use super::Update;
use super::panels::{Panels, panel_width};
use crate::matrix::{Mat, MatMut};
use crate::simd::{Real, Vector, prefetch, vectorized};

/// The rows of a full tile. Its columns are one panel, and together they fill three quarters of the registers.
pub(crate) const TILE_ROWS: usize = 6;
/// The most terms that one pass adds up. That many columns of a tile's rows stay in the first-level cache.
pub(super) const MAX_DEPTH: usize = 384;

vectorized!(
    /// Updates `out` with `a b`, for an inner size of at most `MAX_DEPTH`.
    pub(super) fn multiply_block<T: Real>(out: MatMut<T>, a: Mat<T>, b: Panels<T>, update: Update)
    where
        V: Vector<Elem = T>,
    {
        let mut out = out;
        assert!(out.rows() == a.rows() && a.cols() == b.rows() && b.cols() == out.cols() && a.cols() <= MAX_DEPTH);
        let mut row = 0;
        while row < a.rows() {
            row += match a.rows() - row {
                // Eight rows go as two fours: a tile of two rows has too few sums to hide their latency.
                4 | 5 | 8 => strip::<V, 4>(&mut out, a, b, row, update),
                2 | 3 => strip::<V, 2>(&mut out, a, b, row, update),
                1 => strip::<V, 1>(&mut out, a, b, row, update),
                _ => strip::<V, TILE_ROWS>(&mut out, a, b, row, update),
            };
        }
    }
);

/// Computes `ROWS` rows of the result from `row` on, and returns `ROWS`. The caller has checked that the shapes agree.
#[inline(always)]
fn strip<V: Vector, const ROWS: usize>(
    out: &mut MatMut<V::Elem>,
    a: Mat<V::Elem>,
    b: Panels<V::Elem>,
    row: usize,
    update: Update,
) -> usize {
    let (a, width) = (a.block(row..row + ROWS, ..), panel_width::<V>());
    let mut tile = Tile {
        depth: a.cols(),
        a: a.address(0, 0),
        a_strides: [a.row_stride(), a.col_stride()],
        b_stride: b.row_stride(),
        out_stride: out.view().row_stride(),
        update,
    };

    // Columns or rows that lie far apart compete for a few cache sets, so gather them if they will be read often.
    let mut gathered = [const { MaybeUninit::<[V::Elem; ROWS]>::uninit() }; MAX_DEPTH];
    let rereads = if (a.col_stride() * size_of::<V::Elem>()).is_multiple_of(512) { 2 } else { 8 };
    let mut next_rows = 0..0;
    if a.col_stride() != 1 && a.row_stride() != 1 && ROWS > 1 {
        for (col, slot) in gathered[..a.cols()].iter_mut().enumerate() {
            slot.write(std::array::from_fn(|row| a.at(row, col)));
        }
        (tile.a, tile.a_strides) = (gathered.as_ptr().cast(), [1, ROWS]);
    } else if a.row_stride() == 1 && a.col_stride() * size_of::<V::Elem>() >= 256 && b.cols() > rereads * width {
        for (col, slot) in gathered[..a.cols()].iter_mut().enumerate() {
            // SAFETY: the column exists, and its `ROWS` elements are contiguous.
            slot.write(unsafe { a.address(0, col).cast::<[V::Elem; ROWS]>().read() });
        }
        (tile.a, tile.a_strides) = (gathered.as_ptr().cast(), [1, ROWS]);
    } else if a.col_stride() == 1 && a.row_stride() * size_of::<V::Elem>() >= 2048 && b.cols() > 4 * width {
        let copy = gathered.as_mut_ptr().cast::<V::Elem>();
        for row in 0..ROWS {
            // SAFETY: `gathered` has room for `ROWS` rows of `MAX_DEPTH` elements, and the rows of `a` are no longer.
            unsafe { copy.add(row * MAX_DEPTH).copy_from_nonoverlapping(a.row(row).as_ptr(), a.cols()) };
        }
        (tile.a, tile.a_strides, next_rows) = (copy, [MAX_DEPTH, 1], ROWS..2 * ROWS);
    }

    let mut col = 0;
    while col < b.cols() {
        let (b, out, cols) = (b.address::<V>(col), out.address(row, col), out.cols() - col);
        // The processor does not foresee the jump to the next strip's rows, so each tile asks for one of them.
        if let Some(next) = next_rows.next() {
            let start = a.address(0, 0).wrapping_add(next * a.row_stride());
            (0..a.cols()).step_by(64 / size_of::<V::Elem>()).for_each(|col| prefetch(start.wrapping_add(col)));
        }
        // SAFETY: `tile.a` has `ROWS` rows of `depth` elements and `out` has `cols` columns left. Each row of a panel can
        // be read up to the end of the vector that holds its last column, and narrower tiles occur only in the last panel.
        col += unsafe {
            if width == 4 * V::LANES && cols > 3 * V::LANES {
                tile.run::<V, ROWS, 4>(b, out, cols)
            } else if cols > V::LANES {
                tile.run::<V, ROWS, 2>(b, out, cols)
            } else {
                tile.run::<V, ROWS, 1>(b, out, cols)
            }
        };
    }
    ROWS
}

/// What the tiles of one strip have in common.
struct Tile<T> {
    depth: usize,
    a: *const T,
    /// One of them is 1, unless there is a single row.
    a_strides: [usize; 2],
    b_stride: usize,
    out_stride: usize,
    update: Update,
}

impl<T: Real> Tile<T> {
    /// Computes one tile, and returns its width.
    ///
    /// # Safety
    /// `ROWS` rows of `depth` elements must be readable at `self.a`, and `depth` rows of `VECTORS` vectors at `b`.
    /// `ROWS` rows of `cols` elements must be writable at `out`, where `cols` reaches into the last vector or beyond.
    #[inline(always)]
    unsafe fn run<V: Vector<Elem = T>, const ROWS: usize, const VECTORS: usize>(
        &self,
        b: *const T,
        out: *mut T,
        cols: usize,
    ) -> usize {
        for row in 0..ROWS {
            for line in (0..VECTORS * V::LANES).step_by(64 / size_of::<T>()) {
                prefetch(out.wrapping_add(row * self.out_stride + line));
            }
        }
        // Each way of addressing has a loop of its own. Sharing one makes each row's address wait for the row before.
        let [row_stride, col_stride] = self.a_strides;
        // SAFETY: promised by the caller.
        let sums: [[V; VECTORS]; ROWS] = unsafe {
            if col_stride == 1 && ROWS > 1 {
                // Hiding how the pointers are related keeps each in a register.
                let rows: [*const T; ROWS] =
                    black_box(std::array::from_fn(|row| self.a.wrapping_add(row * row_stride)));
                self.sum(
                    b,
                    #[inline(always)]
                    |row, term| rows[row].add(term),
                )
            } else {
                self.sum(
                    b,
                    #[inline(always)]
                    |row, term| self.a.add(term * col_stride + row),
                )
            }
        };

        let width = VECTORS * V::LANES;
        if cols < width {
            let mut lanes = [[V::zero().to_array(); VECTORS]; ROWS];
            for (lanes, sum) in lanes.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                *lanes = sum.to_array();
            }
            // SAFETY: promised by the caller.
            unsafe { self.finish_partial(lanes.as_flattened(), VECTORS, out, cols) };
            return width;
        }
        let sign = V::of(if self.update == Update::Subtract { -1.0 } else { 1.0 });
        for (row, sums) in sums.into_iter().enumerate() {
            for (vector, mut sum) in sums.into_iter().enumerate() {
                // SAFETY: promised by the caller, since the tile has its full width.
                unsafe {
                    let target = out.add(row * self.out_stride + vector * V::LANES).cast::<V::Array>();
                    if self.update != Update::Set {
                        sum = sign.mul_add(sum, V::from_array(target.read_unaligned()));
                    }
                    target.write_unaligned(sum.to_array());
                }
            }
        }
        width
    }

    /// Adds up the terms of a tile. `address` gives the place of an element of the left operand.
    ///
    /// # Safety
    /// It must be readable for each row and term, and so must `depth` rows of `VECTORS` vectors at `b`.
    #[inline(always)]
    unsafe fn sum<V: Vector<Elem = T>, const ROWS: usize, const VECTORS: usize>(
        &self,
        mut b: *const T,
        address: impl Fn(usize, usize) -> *const T,
    ) -> [[V; VECTORS]; ROWS] {
        let mut sums = [[V::zero(); VECTORS]; ROWS];
        for term in 0..self.depth {
            let mut factors = [V::zero(); VECTORS];
            for (vector, factor) in factors.iter_mut().enumerate() {
                // SAFETY: promised by the caller.
                *factor = V::from_array(unsafe { b.add(vector * V::LANES).cast::<V::Array>().read_unaligned() });
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                // SAFETY: promised by the caller.
                let left = V::splat(unsafe { *address(row, term) });
                for (sum, factor) in sums.iter_mut().zip(factors) {
                    *sum = left.mul_add(factor, *sum);
                }
            }
            b = b.wrapping_add(self.b_stride);
        }
        sums
    }

    /// Writes the first `cols` columns of a tile that has `vectors` vectors to a row.
    ///
    /// # Safety
    /// That many elements must be writable at `out`, for each row of `sums`.
    #[inline(never)]
    unsafe fn finish_partial<Lanes: bytemuck::Pod>(&self, sums: &[Lanes], vectors: usize, out: *mut T, cols: usize) {
        for (row, sums) in sums.chunks_exact(vectors).enumerate() {
            // SAFETY: promised by the caller.
            let target = unsafe { std::slice::from_raw_parts_mut(out.add(row * self.out_stride), cols) };
            for (target, &sum) in target.iter_mut().zip(bytemuck::cast_slice(sums)) {
                self.update.apply(target, sum);
            }
        }
    }
}
