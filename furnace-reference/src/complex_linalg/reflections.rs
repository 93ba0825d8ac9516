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

    /// Multiplies a column by `I - tau v vᴴ`.
    fn reflect(&self, tau: T, column: &mut [T]) {
        let part = &mut column[self.start..][..self.v.len()];
        add_multiple(part, -tau * inner_product(&self.v, part), &self.v);
    }

    /// The element of `v` for a coordinate.
    fn weight(&self, coordinate: usize) -> T {
        self.v.get(coordinate - self.start).copied().unwrap_or(T::zero())
    }

    /// Turns column `col` of a matrix into that of its product with the reflection. `along_v` is the matrix times `v`.
    fn reflect_from_right(&self, col: usize, column: &mut [T], along_v: &[T]) {
        add_multiple(column, -self.tau * self.weight(col).conj(), along_v);
    }

    /// Multiplies the rows from `first` on by the reflection, from the right.
    fn reflect_rows(&self, a: &mut Dense<T>, first: usize) {
        let mut along_v = vec![T::zero(); a.rows() - first];
        for col in self.start..a.cols() {
            add_multiple(&mut along_v, self.weight(col), &a.column(col)[first..]);
        }
        for col in self.start..a.cols() {
            self.reflect_from_right(col, &mut a.column(col)[first..], &along_v);
        }
    }
}

/// A unitary matrix, as a product of reflections that each start later than the one before.
pub(super) struct Reflections<T>(Vec<Reflection<T>>);

impl<T: Number> Reflections<T> {
    /// Its first `cols` columns.
    pub(super) fn product(&self, rows: usize, cols: usize) -> Result<Dense<T>> {
        let mut product = Dense::identity(rows, cols)?;
        product.for_each_group(&|first, columns| {
            for reflection in self.0.iter().rev() {
                for column in columns.iter_mut().skip(reflection.start.saturating_sub(first)) {
                    reflection.reflect(reflection.tau, column);
                }
            }
        });
        Ok(product)
    }
}

/// Makes zeros in a column below the row `start`.
fn clear_column(a: &mut Dense<C>, start: usize, col: usize) -> Reflection<C> {
    let reflection = Reflection::clearing(&mut a.column(col)[start..], start);
    (col + 1..a.cols()).for_each(|later| reflection.reflect(reflection.tau.conj(), a.column(later)));
    reflection
}

/// Turns `a` into the `r` of `q r`, and gives `q`.
pub(super) fn triangularize(a: &mut Dense<C>) -> Reflections<C> {
    Reflections((0..a.rows().min(a.cols())).map(|k| clear_column(a, k, k)).collect())
}

/// Turns `a` into the `h` of `q h qᴴ`, which has zeros below its subdiagonal, and gives `q`.
///
/// A product from the right needs the whole matrix times `v` first. So it is owed until the next step, and they share one pass.
pub(super) fn to_hessenberg<T: Number>(a: &mut Dense<T>) -> Reflections<T> {
    let (n, mut reflections) = (a.rows(), Vec::<Reflection<T>>::new());
    let mut owed = Vec::new();
    for k in 1..=n {
        let pay = |col: usize, column: &mut [T]| {
            if let Some(last) = reflections.last() {
                last.reflect_from_right(col, column, &owed);
            }
        };
        pay(k - 1, a.column(k - 1));
        if k == n {
            break;
        }
        let reflection = Reflection::clearing(&mut a.column(k - 1)[k..], k);
        let mut along_v = vec![T::zero(); n];
        for col in k..n {
            let column = a.column(col);
            pay(col, column);
            reflection.reflect(reflection.tau.conj(), column);
            add_multiple(&mut along_v, reflection.weight(col), column);
        }
        reflections.push(reflection);
        owed = along_v;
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
