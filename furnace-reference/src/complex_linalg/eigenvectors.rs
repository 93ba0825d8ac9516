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
    a.elements().iter_mut().for_each(|element| *element /= unit);

    let (mut triangle, mut basis, has_converged) = if is_real {
        let (mut h, mut basis) = hessenberg(a.map(|element| element.re)?, wants_vectors)?;
        let has_converged = schur::iterate_real(&mut h, &mut basis);
        (h.map(C::from)?, basis.map(C::from)?, has_converged)
    } else {
        let (mut h, mut basis) = hessenberg(a, wants_vectors)?;
        let has_converged = schur::iterate_complex(&mut h, &mut basis);
        (h, basis, has_converged)
    };
    if !has_converged {
        return Ok(None);
    }
    schur::split_pairs(&mut triangle, &mut basis);
    let values: Vec<C> = (0..triangle.rows()).map(|k| triangle[(k, k)]).collect();
    if wants_vectors {
        // Vector `k` needs only the basis up to `k`, so from the last one down, each can take its place there.
        for k in (0..values.len()).rev() {
            let is_paired = is_real && values[k].im != 0.0;
            let vector: Vec<C> = if is_paired && is_first_of_pair(&values, k) {
                basis.column(k + 1).iter().map(C::conj).collect()
            } else {
                let coordinates = back_substitute(&mut triangle, k);
                normalized(combination(&mut basis, &coordinates), &scales, is_real && !is_paired)
            };
            basis.column(k).copy_from_slice(&vector);
        }
    }
    Ok(Some((values.iter().map(|value| value * unit).collect(), basis)))
}

/// In a real matrix, the values that are not real come as neighbouring conjugates.
fn is_first_of_pair(values: &[C], k: usize) -> bool {
    values[..k].iter().filter(|value| value.im != 0.0).count() % 2 == 0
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

/// The first `k + 1` elements of eigenvector `k` of a triangular matrix. The rest are 0.
fn back_substitute(triangle: &mut Dense<C>, k: usize) -> Vec<C> {
    const HUGE: f64 = 1e100;
    let value = triangle[(k, k)];
    let least_gap = (f64::EPSILON * value.l1_norm()).max(1.0 / HUGE);
    let mut x: Vec<C> = triangle.column(k)[..k].iter().copied().chain([C::ONE]).collect();
    for j in (0..k).rev() {
        let gap = value - triangle[(j, j)];
        let element = x[j].fdiv(if gap.l1_norm() < least_gap { least_gap.into() } else { gap });
        x[j] = element;
        add_multiple(&mut x[..j], element, &triangle.column(j)[..j]);
        if element.l1_norm() > HUGE {
            x.iter_mut().for_each(|other| *other /= element.l1_norm());
        }
    }
    x
}

fn combination(basis: &mut Dense<C>, coordinates: &[C]) -> Vec<C> {
    let mut sum = vec![C::ZERO; basis.rows()];
    for (col, &coordinate) in coordinates.iter().enumerate() {
        add_multiple(&mut sum, coordinate, basis.column(col));
    }
    sum
}

/// Undoes the balancing, and gives the vector a length of 1 and a largest element that is real and positive.
fn normalized(mut vector: Vec<C>, scales: &[f64], is_real: bool) -> Vec<C> {
    let size = length(&vector);
    for (element, scale) in vector.iter_mut().zip(scales) {
        *element = C::new(element.re, if is_real { 0.0 } else { element.im }) / size * scale;
    }
    let largest = vector.iter().copied().max_by(|a, b| a.norm().total_cmp(&b.norm())).unwrap_or(C::ONE);
    let (turn, size) = (largest.conj() / largest.norm(), length(&vector));
    vector.iter().map(|element| element * turn / size).collect()
}
