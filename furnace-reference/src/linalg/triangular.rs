//! Triangular solves, and the two factorisations into triangles: LU and Cholesky.
//!
//! Each splits its matrix in two and recurses, so nearly all the arithmetic is done by matrix products.

use crate::matmul::{Update, multiply};
use crate::matrix::{Mat, MatMut};
use crate::simd::Real;

/// At this size plain loops are faster than another split.
const SMALL: usize = 8;

/// The part of a square matrix that a solve reads.
#[derive(Clone, Copy)]
pub(super) struct Triangle {
    pub(super) upper: bool,
    pub(super) unit_diagonal: bool,
}

impl Triangle {
    const UPPER: Self = Triangle { upper: true, unit_diagonal: false };
    const LOWER: Self = Triangle { upper: false, unit_diagonal: false };
    const UNIT_LOWER: Self = Triangle { upper: false, unit_diagonal: true };
}

/// Overwrites `b` with the solution of `a x = b`.
pub(super) fn solve<T: Real>(a: Mat<T>, triangle: Triangle, b: MatMut<T>) {
    let n = a.rows();
    if n <= SMALL {
        return substitute(a, triangle, b);
    }
    let half = split_point(n);
    let (top, bottom) = b.split_rows(half);
    let (upper, lower) = ((0..half, top), (half..n, bottom));
    let ((first, mut known), (second, mut rest)) = if triangle.upper { (lower, upper) } else { (upper, lower) };
    solve(a.block(first.clone(), first.clone()), triangle, known.reborrow());
    multiply(rest.reborrow(), a.block(second.clone(), first), known.view(), Update::Subtract);
    solve(a.block(second.clone(), second), triangle, rest);
}

fn substitute<T: Real>(a: Mat<T>, triangle: Triangle, mut b: MatMut<T>) {
    let n = a.rows();
    for step in 0..n {
        let (row, solved) = if triangle.upper { (n - 1 - step, n - step..n) } else { (step, 0..step) };
        for other in solved {
            let (target, known) = b.two_rows(row, other);
            subtract_multiple(target, a.at(row, other), known);
        }
        if !triangle.unit_diagonal {
            divide(b.row(row), a.at(row, row));
        }
    }
}

/// Overwrites `a` with `U` and, below the diagonal, `L`. Step `k` swapped row `k` with row `pivots[k]`.
///
/// A singular matrix leaves a zero on the diagonal.
pub(super) fn lu<T: Real>(a: &mut MatMut<T>, pivots: &mut [usize]) {
    lu_columns(a, 0, pivots.len(), pivots);
    if a.cols() > a.rows() {
        let (square, rest) = a.reborrow().split_cols(pivots.len());
        solve(square.view(), Triangle::UNIT_LOWER, rest);
    }
}

fn lu_columns<T: Real>(a: &mut MatMut<T>, start: usize, end: usize, pivots: &mut [usize]) {
    if end - start <= SMALL {
        return (start..end).for_each(|col| pivots[col] = eliminate(a, col, end));
    }
    let half = split_point(end - start);
    lu_columns(a, start, start + half, pivots);
    let (left, right) = a.block(start.., start..end).split_cols(half);
    let (mut upper, rest) = right.split_rows(half);
    solve(left.view().block(..half, ..), Triangle::UNIT_LOWER, upper.reborrow());
    multiply(rest, left.view().block(half.., ..), upper.view(), Update::Subtract);
    lu_columns(a, start + half, end, pivots);
}

/// Clears column `col` below the diagonal, updates the columns before `end`, and returns the pivot's row.
fn eliminate<T: Real>(a: &mut MatMut<T>, col: usize, end: usize) -> usize {
    let (mut pivot_row, mut largest) = (col, T::zero());
    for row in col..a.rows() {
        let size = a.view().at(row, col).abs();
        if size > largest || size.is_nan() {
            (pivot_row, largest) = (row, size);
        }
    }
    a.swap_rows(col, pivot_row);
    if largest != T::zero() {
        let (top, mut below) = a.block(col.., col..end).split_rows(1);
        let pivot = top.view().row(0);
        for row in 0..below.rows() {
            let row = below.row(row);
            let factor = row[0] / pivot[0];
            row[0] = factor;
            subtract_multiple(&mut row[1..], factor, &pivot[1..]);
        }
    }
    pivot_row
}

/// Overwrites `b` with the solution of `a x = b`, given what `lu` made of `a`.
pub(super) fn lu_solve<T: Real>(factors: Mat<T>, pivots: &[usize], mut b: MatMut<T>) {
    pivots.iter().enumerate().for_each(|(row, &pivot)| b.swap_rows(row, pivot));
    solve(factors, Triangle::UNIT_LOWER, b.reborrow());
    solve(factors, Triangle::UPPER, b);
}

/// Overwrites the upper triangle of `a` with the `U` of `a = UᵀU`. What lies below has no effect, and is left spoiled.
///
/// The error is the order of the first leading minor that is not positive definite.
pub(super) fn cholesky<T: Real>(mut a: MatMut<T>) -> Result<(), usize> {
    let n = a.rows();
    if n <= SMALL {
        for k in 0..n {
            let pivot = a.view().at(k, k);
            if pivot <= T::zero() || pivot.is_nan() {
                return Err(k + 1);
            }
            a.row(k)[k] = pivot.sqrt();
            divide(&mut a.row(k)[k + 1..], pivot.sqrt());
            for row in k + 1..n {
                let (target, known) = a.two_rows(row, k);
                subtract_multiple(&mut target[row..], known[row], &known[row..]);
            }
        }
        return Ok(());
    }
    let half = split_point(n);
    let (top, bottom) = a.split_rows(half);
    let ((mut corner, mut side), (_, mut rest)) = (top.split_cols(half), bottom.split_cols(half));
    cholesky(corner.reborrow())?;
    solve(corner.view().t(), Triangle::LOWER, side.reborrow());
    multiply(rest.reborrow(), side.view().t(), side.view(), Update::Subtract);
    cholesky(rest).map_err(|order| half + order)
}

/// About half of `n`, on a boundary that keeps whole vectors.
fn split_point(n: usize) -> usize {
    (n / 2).next_multiple_of(SMALL)
}

fn subtract_multiple<T: Real>(target: &mut [T], factor: T, source: &[T]) {
    target.iter_mut().zip(source).for_each(|(target, &source)| *target -= factor * source);
}

fn divide<T: Real>(target: &mut [T], divisor: T) {
    target.iter_mut().for_each(|target| *target /= divisor);
}
