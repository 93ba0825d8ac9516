//! The QR iteration, which turns a Hessenberg matrix `h` into a triangular one by reflections, and applies those to a `basis` too.
//!
//! Each step works on the last block without a zero below its diagonal, and drives such an element towards zero.

use std::ops::Range;

use super::bulge::Sweep;
use super::dense::{C, Columns, Dense, Number, length};
use crate::parallel;

/// An iteration that has not split off an eigenvalue after this many steps never will.
const MOST_STEPS: usize = 300;
/// Every so many steps, an arbitrary shift breaks a cycle.
const STEPS_TO_A_JOLT: usize = 10;
/// From this size of a block on, a second thread is worth waking.
const LARGE_BLOCK: usize = 48;

/// Goes on until no block is larger than 2×2, and says whether that was reached. If the basis has no rows, only the blocks on the
/// diagonal of `h` are right in the end.
pub(super) fn iterate<T: Number>(h: &mut Dense<T>, basis: &mut Dense<T>) -> bool {
    let (mut end, mut steps) = (h.rows(), 0);
    let mut last = Sweep::NONE;
    while end > 0 && steps < MOST_STEPS {
        let start = (1..end).rfind(|&k| is_negligible(h, k)).unwrap_or(0);
        if start > 0 {
            h[(start, start - 1)] = T::zero();
        }
        if end - start <= 2 {
            (end, steps) = (start, 0);
            continue;
        }
        steps += 1;
        let x = shifted_column(h, start..end, steps % STEPS_TO_A_JOLT == 0);
        let [mut near, mut far] = h.split(end + 1);
        if basis.rows() == 0 {
            Sweep::over(&mut near, x, start..end, start);
            continue;
        }
        // No later step reads the basis, or the columns past the block. So another thread gives them the last sweep meanwhile.
        let owed = std::mem::replace(&mut last, Sweep::NONE);
        let mut sweep = || last = Sweep::over(&mut near, x, start..end, 0);
        let mut pay = || pay(&owed, &mut far, end + 1, basis);
        let jobs: [&mut (dyn FnMut() + Send); 2] = [&mut sweep, &mut pay];
        if end - start >= LARGE_BLOCK {
            parallel::for_each_item(jobs.into_iter(), |job| job());
        } else {
            jobs.into_iter().for_each(|job| job());
        }
    }
    pay(&last, &mut h.whole(), 0, basis);
    end == 0
}

/// Applies a sweep to the basis, and to those columns of `h` that it has not reached. `far` has them from number `first` on.
fn pay<T: Number>(sweep: &Sweep<T>, far: &mut Columns<T>, first: usize, basis: &mut Dense<T>) {
    let (Some(end), rows) = (sweep.end(), basis.rows()) else { return };
    sweep.reflect_rows(far, end - first);
    sweep.reflect_columns(&mut basis.whole(), rows);
}

/// Whether the element left of the diagonal in row `k` is lost in the rounding of its neighbours. The largest element is about 1.
fn is_negligible<T: Number>(h: &Dense<T>, k: usize) -> bool {
    let beside = h[(k - 1, k - 1)].l1_norm() + h[(k, k)].l1_norm();
    let size = if beside == 0.0 { 1.0 } else { beside };
    h[(k, k - 1)].l1_norm() <= (f64::EPSILON * size).max(f64::MIN_POSITIVE.sqrt())
}

/// The direction of the first column of `(h - s)(h - t)`. Francis's two shifts `s` and `t` at once keep a real matrix real.
fn shifted_column<T: Number>(h: &Dense<T>, Range { start, end }: Range<usize>, jolts: bool) -> [T; 3] {
    // The shifts are the eigenvalues of a matrix with the diagonal `a, d`, whose other two elements have this product.
    let (mut a, mut d) = (h[(end - 2, end - 2)], h[(end - 1, end - 1)]);
    let mut product = h[(end - 2, end - 1)] * h[(end - 1, end - 2)];
    if jolts {
        let size = h[(end - 1, end - 2)].l1_norm() + h[(end - 2, end - 3)].l1_norm();
        d = d + (0.75 * size).into();
        (a, product) = (d, (-0.4375 * size * size).into());
    }
    let at = |row: usize, col: usize| h[(start + row, start + col)];
    [((at(0, 0) - a) * (at(0, 0) - d) - product) / at(1, 0) + at(0, 1), (at(0, 0) - a) + (at(1, 1) - d), at(2, 1)]
}

/// Makes the 2×2 blocks that an iteration has left triangular. A real one gets real eigenvalues, or an exactly conjugate pair.
pub(super) fn split_pairs(h: &mut Dense<C>, basis: &mut Dense<C>) {
    for k in 0..h.rows().saturating_sub(1) {
        if h[(k + 1, k)] != C::ZERO {
            let [first, second] = eigenvalues_of_pair(h, k);
            rotate(h, basis, [first - h[(k + 1, k + 1)], h[(k + 1, k)]], k);
            (h[(k, k)], h[(k + 1, k)], h[(k + 1, k + 1)]) = (first, C::ZERO, second);
        }
    }
}

/// The eigenvalues of the 2×2 block from `k` on. The second is the nearer to the block's last element.
fn eigenvalues_of_pair(h: &Dense<C>, k: usize) -> [C; 2] {
    let (a, d, product) = (h[(k, k)], h[(k + 1, k + 1)], h[(k, k + 1)] * h[(k + 1, k)]);
    let half_gap = (a - d) * 0.5;
    let root = (half_gap * half_gap + product).sqrt();
    let root = if (half_gap.conj() * root).re < 0.0 { -root } else { root };
    let (far, is_conjugate_pair) = (half_gap + root, [a, d, product].map(|z| z.im) == [0.0; 3] && root.re == 0.0);
    match d + far {
        first if far == C::ZERO => [first, first],
        first if is_conjugate_pair => [first, first.conj()],
        first => [first, d - product.fdiv(far)],
    }
}

/// Applies, on both sides and to the coordinates `k` and `k + 1`, the rotation that leaves of `x` only its first element.
fn rotate(h: &mut Dense<C>, basis: &mut Dense<C>, x: [C; 2], k: usize) {
    let size = length(&x);
    if size == 0.0 {
        return;
    }
    let [c, s] = x.map(|element| element / size);
    for col in k..h.cols() {
        let (upper, lower) = (h[(k, col)], h[(k + 1, col)]);
        (h[(k, col)], h[(k + 1, col)]) = (c.conj() * upper + s.conj() * lower, c * lower - s * upper);
    }
    for (rows, matrix) in [(h.rows().min(k + 3), h), (basis.rows(), basis)] {
        let [left, right] = matrix.columns([k, k + 1]);
        for (left, right) in left[..rows].iter_mut().zip(right) {
            (*left, *right) = (*left * c + *right * s, *right * c.conj() - *left * s.conj());
        }
    }
}
