//! The QR iteration, which turns a Hessenberg matrix `h` into a triangular one by rotations, and applies those to a `basis` too.
//!
//! Each step works on the last block without a zero below its diagonal, and drives such an element towards zero.

use std::ops::Range;

use super::dense::{C, Dense, Number, length};

/// An iteration that has not split off an eigenvalue after this many steps never will.
const MOST_STEPS: usize = 300;
/// Every so many steps, an arbitrary shift breaks a cycle.
const STEPS_TO_A_JOLT: usize = 10;

/// Runs `step` until no block is larger than 2×2. It is told whether to jolt. The result says whether that was reached.
fn iterate<T: Number>(h: &mut Dense<T>, mut step: impl FnMut(&mut Dense<T>, Range<usize>, bool)) -> bool {
    let (mut end, mut steps) = (h.rows(), 0);
    while end > 0 && steps < MOST_STEPS {
        let start = (1..end).rfind(|&k| is_negligible(h, k)).unwrap_or(0);
        if start > 0 {
            h[(start, start - 1)] = T::zero();
        }
        if end - start <= 2 {
            (end, steps) = (start, 0);
        } else {
            steps += 1;
            step(h, start..end, steps % STEPS_TO_A_JOLT == 0);
        }
    }
    end == 0
}

/// Whether the element left of the diagonal in row `k` is lost in the rounding of its neighbours. The largest element is about 1.
fn is_negligible<T: Number>(h: &Dense<T>, k: usize) -> bool {
    let beside = h[(k - 1, k - 1)].l1_norm() + h[(k, k)].l1_norm();
    let size = if beside == 0.0 { 1.0 } else { beside };
    h[(k, k - 1)].l1_norm() <= (f64::EPSILON * size).max(f64::MIN_POSITIVE.sqrt())
}

/// Francis's steps, which use a conjugate pair of shifts at once, and so stay real.
pub(super) fn iterate_real(h: &mut Dense<f64>, basis: &mut Dense<f64>) -> bool {
    iterate(h, |h, Range { start, end }, jolts| {
        // The shifts are the eigenvalues of a matrix with the diagonal `a, d`, whose other two elements have this product.
        let (mut a, mut d, mut product) =
            (h[(end - 2, end - 2)], h[(end - 1, end - 1)], h[(end - 2, end - 1)] * h[(end - 1, end - 2)]);
        if jolts {
            let size = h[(end - 1, end - 2)].abs() + h[(end - 2, end - 3)].abs();
            (a, d, product) = (d + 0.75 * size, d + 0.75 * size, -0.4375 * size * size);
        }
        let at = |row: usize, col: usize| h[(start + row, start + col)];
        let mut x = [
            ((at(0, 0) - a) * (at(0, 0) - d) - product) / at(1, 0) + at(0, 1),
            (at(0, 0) - a) + (at(1, 1) - d),
            at(2, 1),
        ];
        for k in start..end - 2 {
            reflect(h, basis, x, k, start..end);
            x = [h[(k + 1, k)], h[(k + 2, k)], if k + 3 < end { h[(k + 3, k)] } else { 0.0 }];
        }
        reflect(h, basis, [x[0], x[1]], end - 2, start..end);
    })
}

/// Applies, on both sides and from coordinate `k` on, the reflection that leaves of `x` only its first element.
fn reflect<const N: usize>(h: &mut Dense<f64>, basis: &mut Dense<f64>, x: [f64; N], k: usize, block: Range<usize>) {
    let left = -length(&x).copysign(x[0]);
    if left == 0.0 {
        return;
    }
    let mut v = x.map(|element| element / (x[0] - left));
    v[0] = 1.0;
    let scaled = v.map(|element| element * (left - x[0]) / left);
    let reflected = |y: [f64; N]| -> [f64; N] {
        let along: f64 = (1..N).fold(y[0], |sum, i| sum + v[i] * y[i]);
        std::array::from_fn(|i| y[i] - along * scaled[i])
    };
    if k > block.start {
        h.column(k - 1)[k..k + N].fill(0.0);
        h[(k, k - 1)] = left;
    }
    h.row_group(k, k).for_each(|group| *group = reflected(*group));
    for (rows, matrix) in [(block.end.min(k + N + 1), h), (basis.rows(), basis)] {
        let mut columns = matrix.columns::<N>(std::array::from_fn(|i| k + i)).map(|column| &mut column[..rows]);
        for row in 0..rows {
            let new = reflected(columns.each_ref().map(|column| column[row]));
            columns.iter_mut().zip(new).for_each(|(column, value)| column[row] = value);
        }
    }
}

/// Steps with one shift each.
pub(super) fn iterate_complex(h: &mut Dense<C>, basis: &mut Dense<C>) -> bool {
    iterate(h, |h, Range { start, end }, jolts| {
        let [_, nearer] = eigenvalues_of_pair(h, end - 2);
        let shift = if jolts { h[(end - 1, end - 1)] + 0.75 * h[(end - 1, end - 2)].norm() } else { nearer };
        rotate(h, basis, [h[(start, start)] - shift, h[(start + 1, start)]], start, start);
        for k in start + 1..end - 1 {
            rotate(h, basis, [h[(k, k - 1)], h[(k + 1, k - 1)]], k, k - 1);
            h[(k + 1, k - 1)] = C::ZERO;
        }
    })
}

/// Makes the 2×2 blocks that an iteration has left triangular. A real one gets real eigenvalues, or an exactly conjugate pair.
pub(super) fn split_pairs(h: &mut Dense<C>, basis: &mut Dense<C>) {
    for k in 0..h.rows().saturating_sub(1) {
        if h[(k + 1, k)] != C::ZERO {
            let [first, second] = eigenvalues_of_pair(h, k);
            rotate(h, basis, [first - h[(k + 1, k + 1)], h[(k + 1, k)]], k, k);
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
fn rotate(h: &mut Dense<C>, basis: &mut Dense<C>, x: [C; 2], k: usize, first_col: usize) {
    let size = length(&x);
    if size == 0.0 {
        return;
    }
    let [c, s] = x.map(|element| element / size);
    for pair in h.row_group(k, first_col) {
        let [upper, lower] = *pair;
        *pair = [c.conj() * upper + s.conj() * lower, c * lower - s * upper];
    }
    for (rows, matrix) in [(h.rows().min(k + 3), h), (basis.rows(), basis)] {
        let [left, right] = matrix.columns([k, k + 1]);
        for (left, right) in left[..rows].iter_mut().zip(right) {
            (*left, *right) = (*left * c + *right * s, *right * c.conj() - *left * s.conj());
        }
    }
}
