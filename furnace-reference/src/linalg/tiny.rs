//! LU of matrices whose size is fixed when compiling, for large batches of them. The arithmetic is that of `triangular`.

use crate::matrix::{Mat, MatMut};
use crate::simd::Real;

/// `U` and, below the diagonal, `L`. Step `k` swapped row `k` with row `pivots[k]`.
pub(super) struct Lu<T, const N: usize> {
    pub(super) factors: [[T; N]; N],
    pub(super) pivots: [usize; N],
}

impl<T: Real, const N: usize> Lu<T, N> {
    #[inline]
    pub(super) fn of(a: Mat<T>) -> Self {
        let mut factors: [[T; N]; N] = std::array::from_fn(|row| std::array::from_fn(|col| a.at(row, col)));
        let mut pivots = [0; N];
        for col in 0..N {
            let (mut pivot_row, mut largest) = (col, T::zero());
            for (row, elements) in factors.iter().enumerate().skip(col) {
                let size = elements[col].abs();
                if size > largest || size.is_nan() {
                    (pivot_row, largest) = (row, size);
                }
            }
            factors.swap(col, pivot_row);
            pivots[col] = pivot_row;
            if largest != T::zero() {
                let pivot = factors[col];
                for row in &mut factors[col + 1..] {
                    let factor = row[col] / pivot[col];
                    row[col] = factor;
                    (col + 1..N).for_each(|later| row[later] -= factor * pivot[later]);
                }
            }
        }
        Lu { factors, pivots }
    }

    /// Sets `x` to the solution of `a x = b`.
    #[inline]
    pub(super) fn solve(&self, mut x: MatMut<T>, b: Mat<T>) {
        for col in 0..b.cols() {
            let mut values: [T; N] = std::array::from_fn(|row| b.at(row, col));
            (0..N).for_each(|row| values.swap(row, self.pivots[row]));
            for row in 0..N {
                values[row] = (0..row).fold(values[row], |rest, other| rest - self.factors[row][other] * values[other]);
            }
            for row in (0..N).rev() {
                let rest =
                    (row + 1..N).fold(values[row], |rest, other| rest - self.factors[row][other] * values[other]);
                values[row] = rest / self.factors[row][row];
            }
            (0..N).for_each(|row| x.row(row)[col] = values[row]);
        }
    }
}
