//! Symmetric eigendecomposition and SVD: reflections leave a band of two diagonals, and rotations finish the job.
//!
//! A matrix that is not finite gives NaN throughout.

use furnace_core::Result;

use super::band::Band;
use super::householder::Reflections;
use super::identity;
use crate::matmul::{Update, copy, multiply};
use crate::matrix::{Mat, MatMut};
use crate::operand::Temp;
use crate::simd::Real;

/// Writes the ascending eigenvalues and, as columns, the eigenvectors of the matrix whose lower triangle `a` holds.
pub(super) fn eigh<T: Real>(a: Mat<T>, values: &mut [T], vectors: Option<MatMut<T>>) -> Result<()> {
    let n = a.rows();
    let mut buffer = Temp::new(n * n)?;
    let mut work = MatMut::new(&mut buffer, n, n);
    copy(work.reborrow(), a.t());
    (0..n).for_each(|row| copy(work.block(row..=row, ..row), a.block(row..=row, ..row)));
    let Some(scale) = normalize(&mut work) else {
        values.fill(T::nan());
        vectors.into_iter().for_each(|mut vectors| vectors.fill(T::nan()));
        return Ok(());
    };
    let (mut band, mut reflections) = tridiagonalize(work)?;
    // A basis with no columns costs nothing to rotate.
    let mut basis = identity(&mut buffer, n, if vectors.is_some() { n } else { 0 });
    band.diagonalize_symmetric(&mut basis)?;
    band.sort(|a, b| a < b, &mut [basis.reborrow()]);
    if let Some(vectors) = vectors {
        reflections.expand(basis.block(.., 1..));
        copy(vectors, basis.view().t());
    }
    band.write_diagonal(values, scale);
    Ok(())
}

fn tridiagonalize<T: Real>(mut a: MatMut<T>) -> Result<(Band, Reflections<T>)> {
    let n = a.rows();
    let (mut band, mut reflections) = (Band::new(n)?, Reflections::new(n - 1, n - 1, n)?);
    let mut buffer = Temp::new(3 * n)?;
    for j in 0..n - 1 {
        band.diagonal[j] = a.view().at(j, j).widen();
        band.above[j] = reflections.choose(j, a.view().block(j..=j, j + 1..)).widen();
        let (tau, v) = reflections.get(j);
        let rest = a.block(j + 1.., j + 1..);
        // H A H = A - v wᵀ - w vᵀ. With the rows v, w, v, that is the first two transposed times the last two.
        let mut vwv = MatMut::new(&mut buffer, 3, v.len());
        multiply(vwv.block(1..2, ..), Mat::from_row(v), rest.view().t(), Update::Set);
        let along: f64 = vwv.row(1).iter().zip(v).map(|(w, v)| w.widen() * v.widen()).sum();
        let along = T::of(0.5 * tau.widen() * along);
        vwv.row(1).iter_mut().zip(v).for_each(|(w, &v)| *w = tau * (*w - along * v));
        vwv.row(0).copy_from_slice(v);
        vwv.row(2).copy_from_slice(v);
        multiply(rest, vwv.view().block(..2, ..).t(), vwv.view().block(1.., ..), Update::Subtract);
    }
    band.diagonal[n - 1] = a.view().at(n - 1, n - 1).widen();
    Ok((band, reflections))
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

    let mut band = Band::new(n)?;
    let (mut from_left, mut from_right) = (Reflections::new(n, m, n)?, Reflections::new(n - 1, n - 1, m)?);
    for j in 0..n {
        band.diagonal[j] = from_left.choose(j, columns.view().block(j..=j, j..)).widen();
        if j + 1 < n {
            from_left.reflect_rows(j, columns.block(j + 1.., j..));
            band.above[j] = from_right.choose(j, columns.view().block(j + 1.., j..=j).t()).widen();
            from_right.reflect_columns(j, columns.block(j + 1.., j + 1..));
        }
    }

    let (left_len, right_len) = if u_and_vh.is_some() { (m, n) } else { (0, 0) };
    let (mut left, mut right) = (identity(&mut left_buffer, n, left_len), identity(&mut right_buffer, n, right_len));
    band.diagonalize_upper(&mut left.block(.., ..right_len), &mut right)?;
    band.sort(|a, b| a > b, &mut [left.block(.., ..right_len), right.reborrow()]);
    if let Some([u, vh]) = u_and_vh {
        from_left.expand(left.reborrow());
        from_right.expand(right.block(.., 1..));
        let (left, right) = if wide { (right, left) } else { (left, right) };
        copy(u, left.view().t());
        copy(vh, right.view());
    }
    band.write_diagonal(values, scale);
    Ok(())
}

/// Divides `a` by the power of two that brings its largest element near one, and returns that. `None` if it is not finite.
fn normalize<T: Real>(a: &mut MatMut<T>) -> Option<f64> {
    let mut largest = T::min_positive_value();
    for row in 0..a.rows() {
        largest = a.row(row).iter().try_fold(largest, |largest, x| x.is_finite().then(|| largest.max(x.abs())))?;
    }
    let scale = f64::from_bits(largest.widen().to_bits() & f64::INFINITY.to_bits());
    for row in 0..a.rows() {
        a.row(row).iter_mut().for_each(|x| *x /= T::of(scale));
    }
    Some(scale)
}
