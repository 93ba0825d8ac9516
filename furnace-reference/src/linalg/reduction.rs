//! Reflections that leave a band of two diagonals.
//!
//! Each step needs a product with what the last step has left, so the steps cannot be merged into matrix products. Instead a step's
//! update waits for the next step's product, and the two share one pass over the matrix.

use furnace_core::Result;

use super::band::Band;
use super::householder::Reflections;
use crate::matmul::{Update, multiply};
use crate::matrix::{Mat, MatMut};
use crate::operand::Temp;
use crate::simd::{Real, Vector, for_each_span, vectorized};

fn zeros<T: Real>(len: usize) -> Result<Temp<T>> {
    let mut buffer = Temp::new(len)?;
    buffer.fill(T::zero());
    Ok(buffer)
}

/// Reduces the symmetric matrix whose upper triangle `a` holds.
pub(super) fn tridiagonalize<T: Real>(mut a: MatMut<T>) -> Result<(Band, Reflections<T>)> {
    let n = a.rows();
    let (mut band, mut reflections) = (Band::new(n)?, Reflections::new(n - 1, n - 1, n)?);
    // `H A H = A - v wᵀ - w vᵀ`. These are the `v` and `w` of the update that is still owed.
    let (mut owed_v, mut owed_w, mut product) = (zeros::<T>(n)?, zeros::<T>(n)?, zeros::<T>(n)?);
    for j in 0..n {
        let row = &mut a.row(j)[j..];
        for ((element, &v), &w) in row.iter_mut().zip(&owed_v[j..]).zip(&owed_w[j..]) {
            *element -= owed_v[j] * w + owed_w[j] * v;
        }
        band.diagonal[j] = row[0].widen();
        if j + 1 == n {
            break;
        }
        band.above[j] = reflections.choose(j, Mat::from_row(&row[1..])).widen();
        let ((tau, v), product) = (reflections.get(j), &mut product[j + 1..]);
        update_and_multiply(&mut a.block(j + 1.., j + 1..), [&owed_v[j + 1..], &owed_w[j + 1..]], v, product);
        let along: f64 = product.iter().zip(v).map(|(w, v)| w.widen() * v.widen()).sum();
        let along = T::of(0.5 * tau.widen() * along);
        owed_w[j + 1..]
            .iter_mut()
            .zip(product.iter().zip(v))
            .for_each(|(w, (&product, &v))| *w = tau * (product - along * v));
        owed_v[j + 1..].copy_from_slice(v);
    }
    Ok((band, reflections))
}

vectorized!(
    /// Subtracts `v wᵀ + w vᵀ` from the symmetric matrix whose upper triangle `a` holds, and multiplies the result by `x`.
    fn update_and_multiply<T: Real>(a: &mut MatMut<T>, owed: [&[T]; 2], x: &[T], product: &mut [T])
    where
        V: Vector<Elem = T>,
    {
        let [v, w] = owed;
        product.fill(T::zero());
        for i in 0..x.len() {
            let (diagonal, row) = a.row(i)[i..].split_first_mut().expect("the row has a diagonal element");
            *diagonal -= v[i] * w[i] + w[i] * v[i];
            let (minus_v, minus_w, factor) = (V::splat(-v[i]), V::splat(-w[i]), V::splat(x[i]));
            let len = row.len();
            let (later_v, later_w, later_x) = (&v[i + 1..][..len], &w[i + 1..][..len], &x[i + 1..][..len]);
            let (later, mut sum) = (&mut product[i + 1..][..len], V::zero());
            for_each_span::<V>(
                len,
                #[inline(always)]
                |span| {
                    let updated =
                        minus_v.mul_add(span.load(later_w), minus_w.mul_add(span.load(later_v), span.load(row)));
                    span.store(updated, row);
                    // The element serves its own row, and that of its mirror image.
                    sum = updated.mul_add(span.load(later_x), sum);
                    span.store(updated.mul_add(factor, span.load(later)), later);
                },
            );
            product[i] += *diagonal * x[i] + sum.sum();
        }
    }
);

/// Reduces the tall matrix whose columns are the rows of `columns`. It gives the reflections from the left, and those from the right.
pub(super) fn bidiagonalize<T: Real>(mut columns: MatMut<T>) -> Result<(Band, [Reflections<T>; 2])> {
    let (n, m) = (columns.rows(), columns.cols());
    let (mut band, mut from_left, mut from_right) =
        (Band::new(n)?, Reflections::new(n, m, n)?, Reflections::new(n - 1, n - 1, m)?);
    // The last reflection from the right still has to subtract `owed_factors[k] * owed` from column `k`.
    let (mut owed_factors, mut owed, mut combined) = (zeros::<T>(n)?, zeros::<T>(m)?, zeros::<T>(m)?);
    for j in 0..n {
        let column = &mut columns.row(j)[j..];
        column.iter_mut().zip(&owed[j..]).for_each(|(element, &owed)| *element -= owed_factors[j] * owed);
        band.diagonal[j] = from_left.choose(j, Mat::from_row(column)).widen();
        if j + 1 == n {
            break;
        }
        let (tau, v) = from_left.get(j);
        let mut rest = columns.block(j + 1.., j..);
        update_and_reflect(&mut rest, [&owed_factors[j + 1..], &owed[j..]], tau, v, &mut combined[j..]);

        let (heads, tails) = (rest.view().block(.., ..1).t(), rest.view().block(.., 1..));
        let beta = from_right.choose(j, heads);
        band.above[j] = beta.widen();
        let ((tau, u), divisor) = (from_right.get(j), heads.at(0, 0) - beta);
        // `u` is the heads, less `β` at the start, over that divisor. So the product with `u` follows from that with the heads,
        // unless those are so small that it has lost digits to underflow.
        if divisor.abs() > T::min_positive_value().sqrt() {
            for ((owed, &combined), &first) in owed[j + 1..].iter_mut().zip(&combined[j + 1..]).zip(tails.row(0)) {
                *owed = (combined - beta * first) / divisor;
            }
        } else {
            multiply(MatMut::from_row(&mut owed[j + 1..]), Mat::from_row(u), tails, Update::Set);
        }
        owed_factors[j + 1..].iter_mut().zip(u).for_each(|(factor, &u)| *factor = tau * u);
    }
    Ok((band, [from_left, from_right]))
}

vectorized!(
    /// Subtracts the owed multiples of a vector from the rows, and reflects each by `I - τ v vᵀ`. Then `combined` is their sum, each
    /// times its first element.
    fn update_and_reflect<T: Real>(rows: &mut MatMut<T>, owed: [&[T]; 2], tau: T, v: &[T], combined: &mut [T])
    where
        V: Vector<Elem = T>,
    {
        let len = v.len();
        let (factors, owed, combined) = (owed[0], &owed[1][..len], &mut combined[..len]);
        combined.fill(T::zero());
        for (i, &factor) in factors.iter().enumerate() {
            let row = &mut rows.row(i)[..len];
            let along = -tau * subtract_and_dot::<V>(row, factor, owed, v);
            let (head, along) = (V::splat(row[0] + along), V::splat(along));
            for_each_span::<V>(
                len,
                #[inline(always)]
                |span| {
                    let reflected = along.mul_add(span.load(v), span.load(row));
                    span.store(reflected, row);
                    span.store(reflected.mul_add(head, span.load(combined)), combined);
                },
            );
        }
    }
);

/// Subtracts `factor * owed` from `row`, and gives the result's product with `v`.
#[inline(always)]
fn subtract_and_dot<V: Vector>(row: &mut [V::Elem], factor: V::Elem, owed: &[V::Elem], v: &[V::Elem]) -> V::Elem {
    // Two sums take turns, so that neither waits for its last addition.
    let (minus_factor, mut sums) = (V::splat(-factor), (V::zero(), V::zero()));
    for_each_span::<V>(
        row.len(),
        #[inline(always)]
        |span| {
            let updated = minus_factor.mul_add(span.load(owed), span.load(row));
            span.store(updated, row);
            sums = (sums.1, updated.mul_add(span.load(v), sums.0));
        },
    );
    (sums.0 + sums.1).sum()
}
