//! Products of a matrix and a vector. They read each element once, so packing would only double their cost.

use super::Update;
use crate::matrix::{Mat, blocks};
use crate::simd::{Real, Vector, vectorized};

/// Rows that share one pass over the vector. Threads must cut between such groups, or the order of the sums would change.
pub(super) const GROUP: usize = 4;

vectorized!(
    /// Updates `out[i]` with the dot product of `x` and row `i` of `matrix`, whose rows are contiguous and not empty.
    pub(super) fn dot_rows<T: Real>(out: &mut [T], matrix: Mat<T>, x: &[T], update: Update)
    where
        V: Vector<Elem = T>,
    {
        // The rows of a group lie far apart, for the reason that `bands` gives.
        let band = out.len() / GROUP;
        let (grouped, rest) = out.split_at_mut(band * GROUP);
        for first in 0..band {
            let mut group: [T; GROUP] = std::array::from_fn(|index| grouped[first + index * band]);
            dot_in_runs::<V, GROUP, 2>(&mut group, matrix.spaced_rows(first, band), x, update);
            group.into_iter().enumerate().for_each(|(index, sum)| grouped[first + index * band] = sum);
        }
        for (index, single) in rest.iter_mut().enumerate() {
            dot_in_runs::<V, 1, 4>(std::array::from_mut(single), matrix.block(band * GROUP + index.., ..), x, update);
        }
    }
);

/// The dot product of two slices of one length, for use inside a vectorised kernel.
#[inline(always)]
pub(crate) fn dot<V: Vector>(a: &[V::Elem], b: &[V::Elem]) -> V::Elem {
    let mut sum = [Real::of(0.0)];
    dot_group::<V, 1, 2>(&mut sum, Mat::from_row(a), b, Update::Set);
    sum[0]
}

/// Sums a long row in runs. In one run, each lane's rounding error would grow with the whole length.
#[inline(always)]
fn dot_in_runs<V: Vector, const ROWS: usize, const CHAINS: usize>(
    out: &mut [V::Elem; ROWS],
    matrix: Mat<V::Elem>,
    x: &[V::Elem],
    update: Update,
) {
    for terms in blocks(x.len(), 256 * CHAINS * V::LANES) {
        let update = update.after(terms.start);
        dot_group::<V, ROWS, CHAINS>(out, matrix.block(.., terms.clone()), &x[terms], update);
    }
}

/// Keeps `CHAINS` independent sums for each row, to hide the latency of an addition.
#[inline(always)]
fn dot_group<V: Vector, const ROWS: usize, const CHAINS: usize>(
    out: &mut [V::Elem; ROWS],
    matrix: Mat<V::Elem>,
    x: &[V::Elem],
    update: Update,
) {
    let (zero, step) = (V::Elem::of(0.0), CHAINS * V::LANES);
    let mut rows = [x; ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &matrix.row(index)[..x.len()];
    }
    let mut sums = [[V::zero(); CHAINS]; ROWS];
    let mut at = 0;
    while x.len() - at >= step {
        for (row, sums) in rows.iter().zip(&mut sums) {
            let (row, x) = (&row[at..at + step], &x[at..at + step]);
            for (chain, sum) in sums.iter_mut().enumerate() {
                *sum = V::load(&row[chain * V::LANES..]).mul_add(V::load(&x[chain * V::LANES..]), *sum);
            }
        }
        at += step;
    }
    while at < x.len() {
        let x = V::load_or(&x[at..], zero);
        for (row, sums) in rows.iter().zip(&mut sums) {
            sums[0] = V::load_or(&row[at..], zero).mul_add(x, sums[0]);
        }
        at += V::LANES;
    }
    for (out, sums) in out.iter_mut().zip(sums) {
        let mut total = sums[0];
        for &sum in &sums[1..] {
            total += sum;
        }
        update.apply(out, total.sum());
    }
}

vectorized!(
    /// Updates `out` with the sum of the contiguous rows of `matrix`, weighted by the one row of `x`.
    pub(super) fn combine_rows<T: Real>(out: &mut [T], x: Mat<T>, matrix: Mat<T>, update: Update)
    where
        V: Vector<Elem = T>,
    {
        if update == Update::Set {
            out.fill(T::zero());
        }
        let sign = if update == Update::Subtract { -T::one() } else { T::one() };
        let grouped = matrix.rows() / GROUP * GROUP;
        for first in (0..grouped).step_by(GROUP) {
            add_rows::<V, GROUP>(out, x, matrix, first, sign);
        }
        for first in grouped..matrix.rows() {
            add_rows::<V, 1>(out, x, matrix, first, sign);
        }
    }
);

#[inline(always)]
fn add_rows<V: Vector, const ROWS: usize>(
    out: &mut [V::Elem],
    x: Mat<V::Elem>,
    matrix: Mat<V::Elem>,
    first: usize,
    sign: V::Elem,
) {
    let mut terms: [(V, &[V::Elem]); ROWS] = [(V::zero(), &[]); ROWS];
    for (index, term) in terms.iter_mut().enumerate() {
        *term = (V::splat(sign * x.at(0, first + index)), &matrix.row(first + index)[..out.len()]);
    }
    let mut at = 0;
    while out.len() - at >= V::LANES {
        let mut sum = V::load(&out[at..]);
        for (weight, row) in terms {
            sum = weight.mul_add(V::load(&row[at..]), sum);
        }
        sum.store(&mut out[at..]);
        at += V::LANES;
    }
    for (at, sum) in out.iter_mut().enumerate().skip(at) {
        for (index, (_, row)) in terms.iter().enumerate() {
            *sum += sign * x.at(0, first + index) * row[at];
        }
    }
}
