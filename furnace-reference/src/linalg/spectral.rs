//! Symmetric eigendecomposition and SVD: reflections leave a band of two diagonals, and rotations finish the job.
//!
//! A matrix that is not finite gives NaN throughout.

use furnace_core::Result;

use super::basis::Basis;
use super::householder::largest_magnitude;
use super::identity;
use super::reduction::{bidiagonalize, tridiagonalize};
use crate::matmul::copy;
use crate::matrix::{Mat, MatMut};
use crate::operand::Temp;
use crate::simd::Real;

/// Writes the ascending eigenvalues and, as columns, the eigenvectors of the matrix whose lower triangle `a` holds.
pub(super) fn eigh<T: Real>(a: Mat<T>, values: &mut [T], vectors: Option<MatMut<T>>) -> Result<()> {
    let n = a.rows();
    let mut buffer = Temp::new(n * n)?;
    let mut work = MatMut::new(&mut buffer, n, n);
    copy(work.reborrow(), a.t());
    (0..n).for_each(|row| work.row(row)[..row].fill(T::zero()));
    let Some(scale) = normalize(&mut work) else {
        values.fill(T::nan());
        vectors.into_iter().for_each(|mut vectors| vectors.fill(T::nan()));
        return Ok(());
    };
    let (mut band, mut reflections) = tridiagonalize(work)?;
    // A basis with no columns costs nothing to rotate.
    let mut basis = identity(&mut buffer, n, if vectors.is_some() { n } else { 0 });
    let mut turned = Basis::new(basis.reborrow())?;
    band.diagonalize_symmetric(&mut turned)?;
    turned.finish(&band.write_sorted(values, |value| value, scale), &|_| T::one());
    if let Some(vectors) = vectors {
        reflections.expand(basis.block(.., 1..));
        copy(vectors, basis.view().t());
    }
    Ok(())
}

/// Writes the reduced factors of `a = u diag(values) vh`, with the values descending.
pub(super) fn svd<T: Real>(a: Mat<T>, values: &mut [T], u_and_vh: Option<[MatMut<T>; 2]>) -> Result<()> {
    let wide = a.rows() < a.cols();
    let tall = if wide { a.t() } else { a };
    let (m, n) = (tall.rows(), tall.cols());
    let (mut left_buffer, mut right_buffer) = (Temp::new(n * m)?, Temp::new(n * n)?);
    let mut columns = MatMut::new(&mut left_buffer, n, m);
    copy(columns.reborrow(), tall.t());
    let Some(scale) = normalize(&mut columns) else {
        values.fill(T::nan());
        u_and_vh.into_iter().flatten().for_each(|mut vectors| vectors.fill(T::nan()));
        return Ok(());
    };

    let (mut band, [mut from_left, mut from_right]) = bidiagonalize(columns)?;
    let (left_len, right_len) = if u_and_vh.is_some() { (m, n) } else { (0, 0) };
    let (mut left, mut right) = (identity(&mut left_buffer, n, left_len), identity(&mut right_buffer, n, right_len));
    let (mut turned_left, mut turned_right) = (Basis::new(left.block(.., ..right_len))?, Basis::new(right.reborrow())?);
    band.diagonalize_upper(&mut turned_left, &mut turned_right)?;
    let order = band.write_sorted(values, |value| -value.abs(), -scale);
    turned_left.finish(&order, &|_| T::one());
    turned_right.finish(&order, &|k| T::of(band.diagonal[k].signum()));
    if let Some([u, vh]) = u_and_vh {
        from_left.expand(left.reborrow());
        from_right.expand(right.block(.., 1..));
        let (left, right) = if wide { (right, left) } else { (left, right) };
        copy(u, left.view().t());
        copy(vh, right.view());
    }
    Ok(())
}

/// Divides `a` by the power of two that brings its largest element near one, and returns that. `None` if it is not finite.
fn normalize<T: Real>(a: &mut MatMut<T>) -> Option<f64> {
    let mut largest = T::min_positive_value();
    for row in 0..a.rows() {
        let own = largest_magnitude(a.row(row));
        if !own.is_finite() {
            return None;
        }
        largest = largest.max(own);
    }
    let scale = f64::from_bits(largest.widen().to_bits() & f64::INFINITY.to_bits());
    for row in 0..a.rows() {
        a.row(row).iter_mut().for_each(|x| *x /= T::of(scale));
    }
    Some(scale)
}
