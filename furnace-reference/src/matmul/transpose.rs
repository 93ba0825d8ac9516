//! Copies matrices, transposing small squares in registers where the source is stored by columns.
#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::matrix::{Mat, MatMut};
use crate::simd::{dispatch, vectorized};

/// Copies `source` to `target`, which has its shape.
pub(crate) fn copy<T: Pod>(mut target: MatMut<T>, source: Mat<T>) {
    let (rows, cols) = (source.rows(), source.cols());
    assert!(target.rows() == rows && target.cols() == cols);
    if source.has_contiguous_rows() {
        return copy_rows_in_tier(&mut target, source);
    }
    let (mut done_rows, mut done_cols) = (0, 0);
    if source.row_stride() == 1 && size_of::<T>() >= 4 {
        (done_rows, done_cols) = dispatch::<f32, _, _>(
            (&mut target, source),
            |_, (target, source)| by_squares(target, source, 4, portable_square),
            #[inline(always)]
            |_, (target, source)| by_squares(target, source, 32 / size_of::<T>(), avx_square),
            #[inline(always)]
            |_, (target, source)| by_squares(target, source, 32 / size_of::<T>(), avx_square),
        );
    }
    for row in if done_cols == cols { done_rows } else { 0 }..rows {
        let first = if row < done_rows { done_cols } else { 0 };
        for (col, slot) in target.row(row).iter_mut().enumerate().skip(first) {
            *slot = source.at(row, col);
        }
    }
}

vectorized!(
    fn copy_rows_in_tier<T: Pod>(target: &mut MatMut<T>, source: Mat<T>) {
        copy_rows(target, source);
    }
);

/// [`copy`] for contiguous rows, which are often so short that a call of `memcpy` for each would cost more than the copying.
#[inline(always)]
pub(crate) fn copy_rows<T: Pod>(target: &mut MatMut<T>, source: Mat<T>) {
    match source.cols() {
        0 => {}
        1 => copy_rows_in_pieces::<T, 1>(target, source),
        2..4 => copy_rows_in_pieces::<T, 2>(target, source),
        4..8 => copy_rows_in_pieces::<T, 4>(target, source),
        8..16 => copy_rows_in_pieces::<T, 8>(target, source),
        16..32 => copy_rows_in_pieces::<T, 16>(target, source),
        32..=64 => copy_rows_in_pieces::<T, 32>(target, source),
        _ => (0..source.rows()).for_each(|row| target.row(row).copy_from_slice(source.row(row))),
    }
}

/// Copies the first and the last `N` elements of each row, which may overlap.
#[inline(always)]
fn copy_rows_in_pieces<T: Pod, const N: usize>(target: &mut MatMut<T>, source: Mat<T>) {
    let (mut target, last) = (target.block(..source.rows(), ..source.cols()), source.cols() - N);
    for row in 0..source.rows() {
        let (target, source) = (target.row(row), source.row(row));
        target[..N].copy_from_slice(&source[..N]);
        if last > 0 {
            target[last..].copy_from_slice(&source[last..][..N]);
        }
    }
}

/// Transposes a square. Its rows are read at the second address and written at the first, each with its stride.
type Square<T> = unsafe fn(*mut T, usize, *const T, usize);

/// Copies all whole squares of `side`, and returns how many rows and columns they cover.
#[inline(always)]
fn by_squares<T: Pod>(target: &mut MatMut<T>, source: Mat<T>, side: usize, square: Square<T>) -> (usize, usize) {
    let (rows, cols) = (source.rows() / side * side, source.cols() / side * side);
    let stride = target.view().row_stride();
    // Bands of columns keep the cache lines of the source in use until all their elements are copied.
    for band in (0..cols).step_by(16) {
        for row in (0..rows).step_by(side) {
            for col in (band..cols.min(band + 16)).step_by(side) {
                // SAFETY: `copy` has checked that the shapes agree and that the source's columns are contiguous, and the
                // square lies inside both. It passes `avx_square` only in the tiers that have AVX.
                unsafe { square(target.address(row, col), stride, source.address(row, col), source.col_stride()) };
            }
        }
    }
    (rows, cols)
}

/// A [`Square`] of side 4.
#[inline(always)]
unsafe fn portable_square<T: Pod>(target: *mut T, target_stride: usize, source: *const T, source_stride: usize) {
    // SAFETY: the caller promises four rows of four elements at each address.
    unsafe {
        let rows = [0, 1, 2, 3].map(|row| source.add(row * source_stride).cast::<[T; 4]>().read());
        for col in 0..4 {
            target.add(col * target_stride).cast::<[T; 4]>().write(rows.map(|row| row[col]));
        }
    }
}

/// A [`Square`] whose rows are 32 bytes, of elements that have 4 or 8.
#[inline(always)]
unsafe fn avx_square<T: Pod>(target: *mut T, target_stride: usize, source: *const T, source_stride: usize) {
    #[cfg(not(target_arch = "x86_64"))]
    unreachable!("no AVX tier is chosen here: {:?}", (target, target_stride, source, source_stride));
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller promises AVX, and the square at each address.
    unsafe {
        use std::arch::x86_64::*;
        let half = 16 / size_of::<T>();
        for start in [0, half] {
            // Loading halves of two rows into one register does the step of the transpose that crosses its middle.
            let mut rows = [_mm256_setzero_ps(); 4];
            for (row, pair) in rows.iter_mut().enumerate().take(half) {
                let low = source.add(row * source_stride + start);
                *pair = _mm256_loadu2_m128(low.add(half * source_stride).cast(), low.cast());
            }
            let [a, b, c, d] = rows;
            let [a, b, c, d] = match half {
                4 => [
                    _mm256_unpacklo_ps(a, b),
                    _mm256_unpacklo_ps(c, d),
                    _mm256_unpackhi_ps(a, b),
                    _mm256_unpackhi_ps(c, d),
                ],
                _ => [a, b, c, d],
            };
            let (ab_low, ab_high) = (_mm256_shuffle_ps::<0x44>(a, b), _mm256_shuffle_ps::<0xee>(a, b));
            let columns = [ab_low, ab_high, _mm256_shuffle_ps::<0x44>(c, d), _mm256_shuffle_ps::<0xee>(c, d)];
            for (col, &column) in columns.iter().enumerate().take(half) {
                _mm256_storeu_ps(target.add((start + col) * target_stride).cast(), column);
            }
        }
    }
}
