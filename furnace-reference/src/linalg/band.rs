//! The implicitly shifted QR iteration, which diagonalises a tridiagonal or bidiagonal matrix by plane rotations.
//!
//! The band is kept in f64 whatever the dtype, and comes from a matrix whose largest element is near one.

use std::ops::RangeInclusive;

use furnace_core::Result;

use super::basis::Basis;
use super::no_convergence;
use crate::operand::Temp;
use crate::simd::Real;

/// Two or three sweeps for each value are typical.
const SWEEPS_PER_VALUE: usize = 60;

/// A diagonal, and the diagonal above it.
pub(super) struct Band {
    pub(super) diagonal: Temp<f64>,
    pub(super) above: Temp<f64>,
}

impl Band {
    pub(super) fn new(n: usize) -> Result<Self> {
        Ok(Band { diagonal: Temp::new(n)?, above: Temp::new(n - 1)? })
    }

    /// Finds the eigenvalues of a symmetric band, and rotates the rows of `basis` into its eigenvectors.
    pub(super) fn diagonalize_symmetric<T: Real>(&mut self, basis: &mut Basis<T>) -> Result<()> {
        self.iterate(T::epsilon().widen(), |d, e, block| {
            let (first, last) = block.into_inner();
            let (mut x, mut bulge) = (d[first] - wilkinson_shift(d[last - 1], e[last - 1], d[last]), e[first]);
            for k in first..last {
                let rotation @ Rotation { cos, sin, length } = Rotation::new(x, bulge);
                if k > first {
                    e[k - 1] = length;
                }
                let turn = sin * (d[k + 1] - d[k]) + 2.0 * cos * e[k];
                d[k] += sin * turn;
                d[k + 1] -= sin * turn;
                e[k] = cos * turn - e[k];
                if k + 1 < last {
                    (x, bulge) = (e[k], sin * e[k + 1]);
                    e[k + 1] *= cos;
                }
                rotation.apply(basis, k, k + 1);
            }
        })
    }

    /// Finds the singular values of an upper bidiagonal band, but for their signs, and rotates the rows of `left` and `right` into its vectors.
    pub(super) fn diagonalize_upper<T: Real>(&mut self, left: &mut Basis<T>, right: &mut Basis<T>) -> Result<()> {
        self.iterate(T::epsilon().widen(), |d, e, block| {
            let (first, last) = block.clone().into_inner();
            let largest = d[block.clone()].iter().chain(&e[first..last]).fold(0.0, |largest, x| x.abs().max(largest));
            // A sweep cannot pass a zero on the diagonal, but rotations can split the band there.
            match block.clone().find(|&k| d[k].abs() <= f64::EPSILON * largest) {
                None => sweep_bidiagonal(d, e, block, left, right),
                Some(zero) if zero < last => {
                    let stray = std::mem::take(&mut e[zero]);
                    chase(d, e, zero, stray, (zero + 1..=last).map(|k| (k, (k < last).then_some(k))), left);
                }
                Some(zero) => {
                    let stray = std::mem::take(&mut e[zero - 1]);
                    chase(d, e, zero, stray, (first..last).rev().map(|k| (k, (k > first).then(|| k - 1))), right);
                }
            }
        })
    }

    /// Calls `sweep` on the last block that has no negligible element above its diagonal, until there is none.
    fn iterate(
        &mut self,
        epsilon: f64,
        mut sweep: impl FnMut(&mut [f64], &mut [f64], RangeInclusive<usize>),
    ) -> Result<()> {
        let (d, e) = (&mut *self.diagonal, &mut *self.above);
        let mut last = d.len() - 1;
        for _ in 0..SWEEPS_PER_VALUE * d.len() {
            let floor = f64::EPSILON * f64::EPSILON;
            let negligible = |k: usize| e[k].abs() <= floor.max(0.25 * epsilon * (d[k].abs() + d[k + 1].abs()));
            while last > 0 && negligible(last - 1) {
                last -= 1;
            }
            if last == 0 {
                return Ok(());
            }
            let first = (0..last).rfind(|&k| negligible(k)).map_or(0, |k| k + 1);
            if first > 0 {
                e[first - 1] = 0.0;
            }
            sweep(d, e, first..=last);
        }
        Err(no_convergence())
    }

    /// Sorts the keys of the diagonal's elements, writes them times `scale`, and gives their order.
    pub(super) fn write_sorted<T: Real>(&self, values: &mut [T], key: fn(f64) -> f64, scale: f64) -> Vec<usize> {
        let mut order: Vec<usize> = (0..values.len()).collect();
        order.sort_unstable_by(|&a, &b| key(self.diagonal[a]).total_cmp(&key(self.diagonal[b])).then(a.cmp(&b)));
        values.iter_mut().zip(&order).for_each(|(value, &k)| *value = T::of(key(self.diagonal[k]) * scale));
        order
    }
}

/// One step of Golub and Kahan: a QR sweep over `BᵀB`, carried out on `B`.
fn sweep_bidiagonal<T: Real>(
    d: &mut [f64],
    e: &mut [f64],
    block: RangeInclusive<usize>,
    left: &mut Basis<T>,
    right: &mut Basis<T>,
) {
    let (first, last) = block.into_inner();
    let column_square = |k: usize| d[k] * d[k] + if k > first { e[k - 1] * e[k - 1] } else { 0.0 };
    let shift = wilkinson_shift(column_square(last - 1), d[last - 1] * e[last - 1], column_square(last));
    let (mut x, mut bulge) = (d[first] * d[first] - shift, d[first] * e[first]);
    for k in first..last {
        let columns = Rotation::new(x, bulge);
        if k > first {
            e[k - 1] = columns.length;
        }
        (x, e[k]) = columns.turn(d[k], e[k]);
        (bulge, d[k + 1]) = columns.turn(0.0, d[k + 1]);
        columns.apply(right, k, k + 1);

        let rows = Rotation::new(x, bulge);
        d[k] = rows.length;
        (x, d[k + 1]) = rows.turn(e[k], d[k + 1]);
        if k + 1 < last {
            (bulge, e[k + 1]) = rows.turn(0.0, e[k + 1]);
        }
        rows.apply(left, k, k + 1);
    }
    e[last - 1] = x;
}

/// Drives `stray`, the one element left in row or column `zero`, out of the block. Each step of `path` names the
/// diagonal element that absorbs it, and the element above the diagonal that makes the next one.
fn chase<T: Real>(
    d: &mut [f64],
    e: &mut [f64],
    zero: usize,
    mut stray: f64,
    path: impl Iterator<Item = (usize, Option<usize>)>,
    basis: &mut Basis<T>,
) {
    d[zero] = 0.0;
    for (k, next) in path {
        let rotation = Rotation::new(d[k], stray);
        d[k] = rotation.length;
        if let Some(next) = next {
            (e[next], stray) = rotation.turn(e[next], 0.0);
        }
        rotation.apply(basis, k, zero);
    }
}

/// The eigenvalue of `[[a, b], [b, c]]` that is nearer to `c`. `b` is not zero.
fn wilkinson_shift(a: f64, b: f64, c: f64) -> f64 {
    let half_gap = 0.5 * (a - c);
    c - b * b / (half_gap + half_gap.hypot(b).copysign(half_gap))
}

/// The plane rotation that takes a vector to `(length, 0)`.
#[derive(Clone, Copy)]
struct Rotation {
    cos: f64,
    sin: f64,
    length: f64,
}

impl Rotation {
    fn new(x: f64, y: f64) -> Self {
        let square = x * x + y * y;
        if square > 1e-280 {
            // The next rotation waits for this one. In this form the division runs beside the root, instead of after it.
            let (length, inverse) = (square.sqrt(), square.recip());
            return Rotation { cos: x * inverse * length, sin: y * inverse * length, length };
        }
        let length = x.hypot(y);
        if length < f64::MIN_POSITIVE {
            return Rotation { cos: 1.0, sin: 0.0, length: x };
        }
        Rotation { cos: x / length, sin: y / length, length }
    }

    fn turn(self, x: f64, y: f64) -> (f64, f64) {
        (self.cos * x + self.sin * y, self.cos * y - self.sin * x)
    }

    fn apply<T: Real>(self, basis: &mut Basis<T>, first: usize, second: usize) {
        basis.rotate(first, second, self.cos, self.sin);
    }
}
