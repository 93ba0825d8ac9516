//! Householder's reflections, and the reductions that are made of them. Each leaves real numbers beside the zeros that it makes.

use furnace_core::Result;

use super::dense::{C, Dense, Number, add_multiple, inner_product, length};

/// `I - tau v vᴴ`, on the coordinates from `start` on.
struct Reflection<T> {
    start: usize,
    v: Vec<T>,
    tau: T,
}

impl<T: Number> Reflection<T> {
    /// The one whose adjoint leaves of `x` only a real first element. It does that to `x`.
    fn clearing(x: &mut [T], start: usize) -> Self {
        let (first, rest) = (x[0], length(&x[1..]));
        if rest == 0.0 && first.im() == 0.0 {
            return Reflection { start, v: Vec::new(), tau: T::zero() };
        }
        // With this sign, the difference below does not cancel.
        let left = -first.abs().hypot(rest).copysign(first.re());
        // In two factors, the reciprocal of a tiny length does not overflow.
        let root = left.abs().sqrt().recip();
        let relative = |element: T| element * root * root.copysign(left);
        let tau = T::one() - relative(first);
        let mut v: Vec<T> = x.iter().map(|&element| -relative(element) / tau).collect();
        v[0] = T::one();
        x.fill(T::zero());
        x[0] = left.into();
        Reflection { start, v, tau }
    }

    /// Multiplies the columns from `first` on by `I - tau v vᴴ`.
    fn reflect_columns(&self, tau: T, a: &mut Dense<T>, first: usize) {
        for col in first..a.cols() {
            let column = &mut a.column(col)[self.start..][..self.v.len()];
            add_multiple(column, -tau * inner_product(&self.v, column), &self.v);
        }
    }

    fn adjoint_times(&self, a: &mut Dense<T>, first_col: usize) {
        self.reflect_columns(self.tau.conj(), a, first_col);
    }

    /// Multiplies the rows from `first` on by the reflection, from the right.
    fn reflect_rows(&self, a: &mut Dense<T>, first: usize) {
        let mut along_v = vec![T::zero(); a.rows() - first];
        for (col, &weight) in (self.start..).zip(&self.v) {
            add_multiple(&mut along_v, weight, &a.column(col)[first..]);
        }
        for (col, weight) in (self.start..).zip(&self.v) {
            add_multiple(&mut a.column(col)[first..], -self.tau * weight.conj(), &along_v);
        }
    }
}

/// A unitary matrix, as a product of reflections that each start later than the one before.
pub(super) struct Reflections<T>(Vec<Reflection<T>>);

impl<T: Number> Reflections<T> {
    /// Its first `cols` columns.
    pub(super) fn product(&self, rows: usize, cols: usize) -> Result<Dense<T>> {
        let mut product = Dense::identity(rows, cols)?;
        for reflection in self.0.iter().rev() {
            reflection.reflect_columns(reflection.tau, &mut product, reflection.start);
        }
        Ok(product)
    }
}

/// Makes zeros in a column below the row `start`.
fn clear_column<T: Number>(a: &mut Dense<T>, start: usize, col: usize) -> Reflection<T> {
    let reflection = Reflection::clearing(&mut a.column(col)[start..], start);
    reflection.adjoint_times(a, col + 1);
    reflection
}

/// Turns `a` into the `r` of `q r`, and gives `q`.
pub(super) fn triangularize(a: &mut Dense<C>) -> Reflections<C> {
    Reflections((0..a.rows().min(a.cols())).map(|k| clear_column(a, k, k)).collect())
}

/// Turns `a` into the `h` of `q h qᴴ`, which has zeros below its subdiagonal, and gives `q`.
pub(super) fn to_hessenberg<T: Number>(a: &mut Dense<T>) -> Reflections<T> {
    let mut reflections = Vec::new();
    for k in 1..a.rows() {
        let reflection = clear_column(a, k, k - 1);
        reflection.reflect_rows(a, 0);
        reflections.push(reflection);
    }
    Reflections(reflections)
}

/// Turns a tall `a` into the `b` of `u b vᴴ`, which has only a diagonal and a superdiagonal, and gives `u` and `v`.
pub(super) fn bidiagonalize(a: &mut Dense<C>) -> (Reflections<C>, Reflections<C>) {
    let (n, mut left, mut right) = (a.cols(), Vec::new(), Vec::new());
    for k in 0..n {
        left.push(clear_column(a, k, k));
        if k + 1 < n {
            let mut row: Vec<C> = (k + 1..n).map(|col| a[(k, col)].conj()).collect();
            let reflection = Reflection::clearing(&mut row, k + 1);
            (k + 1..).zip(row).for_each(|(col, element)| a[(k, col)] = element);
            reflection.reflect_rows(a, k + 1);
            right.push(reflection);
        }
    }
    (Reflections(left), Reflections(right))
}
