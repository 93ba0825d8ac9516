//! The eigenvalues and eigenvectors of any square matrix, from its Schur form.

use furnace_core::Result;

use super::dense::{C, Dense, Number, add_multiple, length};
use super::{reflections, schur};

/// The values, and the vectors if they are wanted. It is `None` if the matrix is not finite, or the iteration does not converge.
pub(super) fn eig(mut a: Dense<C>, wants_vectors: bool) -> Result<Option<(Vec<C>, Dense<C>)>> {
    if !a.elements().iter().all(|element| element.is_finite()) {
        return Ok(None);
    }
    let is_real = a.elements().iter().all(|element| element.im == 0.0);
    let scales = balance(&mut a);
    let largest = a.elements().iter().fold(f64::MIN_POSITIVE, |largest, z| largest.max(z.re.abs()).max(z.im.abs()));
    let unit = largest.log2().floor().min(1023.0).exp2();
    a.elements().iter_mut().for_each(|element| *element *= unit.recip());

    let (mut triangle, mut basis, has_converged) = if is_real {
        let (mut h, mut basis) = hessenberg(a.map(|element| element.re)?, wants_vectors)?;
        let has_converged = schur::iterate(&mut h, &mut basis);
        (h.map(C::from)?, basis.map(C::from)?, has_converged)
    } else {
        let (mut h, mut basis) = hessenberg(a, wants_vectors)?;
        let has_converged = schur::iterate(&mut h, &mut basis);
        (h, basis, has_converged)
    };
    if !has_converged {
        return Ok(None);
    }
    schur::split_pairs(&mut triangle, &mut basis);
    let values: Vec<C> = (0..triangle.rows()).map(|k| triangle[(k, k)]).collect();
    if wants_vectors {
        basis = vectors(&triangle, basis, &scales, is_real)?;
    }
    Ok(Some((values.iter().map(|value| value * unit).collect(), basis)))
}

/// The eigenvectors of the matrix that is `triangle` in this basis, before it was balanced by these scales.
fn vectors(triangle: &Dense<C>, mut basis: Dense<C>, scales: &[f64], is_real: bool) -> Result<Dense<C>> {
    // In a real matrix, the values that are not real come as neighbouring conjugates. Only the second of each pair is solved for.
    let is_paired = |k: usize| is_real && triangle[(k, k)].im != 0.0;
    let (mut solved, mut next) = (Vec::new(), 0);
    while next < triangle.rows() {
        next += if is_paired(next) { 2 } else { 1 };
        solved.push(next - 1);
    }
    let mut coordinates = Dense::zeros(triangle.rows(), solved.len())?;
    coordinates.for_each_group(&|first, columns| {
        for (column, &k) in columns.iter_mut().zip(&solved[first..]) {
            back_substitute(triangle, &mut column[..=k]);
        }
    });
    let mut vectors = basis.times(&coordinates)?;
    for (col, &k) in solved.iter().enumerate() {
        let vector = vectors.column(col);
        normalize(vector, scales, is_real && !is_paired(k));
        basis.column(k).copy_from_slice(vector);
        if is_paired(k) {
            basis.column(k - 1).iter_mut().zip(vector).for_each(|(twin, element)| *twin = element.conj());
        }
    }
    Ok(basis)
}

/// A basis that is not wanted has no rows.
fn hessenberg<T: Number>(mut a: Dense<T>, wants_basis: bool) -> Result<(Dense<T>, Dense<T>)> {
    let (n, reflections) = (a.rows(), reflections::to_hessenberg(&mut a));
    let basis = if wants_basis { reflections.product(n, n) } else { Dense::identity(0, n) };
    Ok((a, basis?))
}

/// Scales the coordinates by powers of two until each row is about as long as its column, and gives the scales.
///
/// That changes no eigenvalue, but shrinks the matrix and with it their rounding errors.
fn balance(a: &mut Dense<C>) -> Vec<f64> {
    const MOST_SWEEPS: usize = 100;
    let (n, mut scales) = (a.rows(), vec![1.0; a.rows()]);
    for _ in 0..MOST_SWEEPS {
        let mut has_changed = false;
        for (k, scale) in scales.iter_mut().enumerate() {
            let row: Vec<C> = (0..n).map(|col| a[(k, col)]).collect();
            let (row, column) = (length(&row), length(a.column(k)));
            let factor = ((row.log2() - column.log2()) / 2.0).round().exp2();
            if (*scale * factor).is_normal() && column * factor + row / factor < 0.95 * (column + row) {
                (0..n).for_each(|col| a[(k, col)] /= factor);
                a.column(k).iter_mut().for_each(|element| *element *= factor);
                (*scale, has_changed) = (*scale * factor, true);
            }
        }
        if !has_changed {
            break;
        }
    }
    scales
}

/// Writes the first `k + 1` elements of eigenvector `k` of a triangular matrix. The rest are 0.
fn back_substitute(triangle: &Dense<C>, x: &mut [C]) {
    const HUGE: f64 = 1e100;
    let k = x.len() - 1;
    let value = triangle[(k, k)];
    let least_gap = (f64::EPSILON * value.l1_norm()).max(1.0 / HUGE);
    x.copy_from_slice(&triangle.read_column(k)[..=k]);
    x[k] = C::ONE;
    for j in (0..k).rev() {
        let gap = value - triangle[(j, j)];
        let element = x[j] * if gap.l1_norm() < least_gap { least_gap.into() } else { gap }.inv();
        x[j] = element;
        add_multiple(&mut x[..j], element, triangle.read_column(j));
        if element.l1_norm() > HUGE {
            x.iter_mut().for_each(|other| *other /= element.l1_norm());
        }
    }
}

/// Undoes the balancing, and gives the vector a length of 1 and a largest element that is real and positive.
fn normalize(vector: &mut [C], scales: &[f64], is_real: bool) {
    let size = length(vector);
    for (element, scale) in vector.iter_mut().zip(scales) {
        *element = C::new(element.re, if is_real { 0.0 } else { element.im }) / size * scale;
    }
    let size = length(vector);
    vector.iter_mut().for_each(|element| *element /= size);
    let largest = vector.iter().copied().max_by(|a, b| a.norm_sqr().total_cmp(&b.norm_sqr())).unwrap_or(C::ONE);
    let turn = largest.conj() / largest.norm();
    vector.iter_mut().for_each(|element| *element *= turn);
}
