//! One step of the QR iteration: a reflection makes a bulge below the subdiagonal, and others chase it down and out.
//!
//! The matrix is stored by columns, so reflecting three of its rows at once would touch every column for three elements. Instead a
//! column waits until the bulge is near, and then takes all the reflections that it has missed, from top to bottom.

use std::cell::Cell;
use std::ops::Range;

use super::dense::{Columns, Number, length};
use crate::simd::{Pair, Vector, vectorized};

/// The columns that catch up together. Each has a lane of its own.
const GROUP: usize = 8;

/// `I - scaled vᴴ`, on three neighbouring coordinates. The first element of `v` is 1.
#[derive(Clone, Copy)]
struct Reflection<T> {
    conjugate_v: [T; 2],
    scaled: [T; 3],
}

impl<T: Number> Reflection<T> {
    /// The one that leaves of `x` only its first element, and that element.
    fn clearing(x: [T; 3]) -> (Self, T) {
        let (size, head) = (length(&x), length(&x[..1]));
        if size < f64::MIN_POSITIVE {
            return (Reflection { conjugate_v: [T::zero(); 2], scaled: [T::zero(); 3] }, x[0]);
        }
        let direction = if head < f64::MIN_POSITIVE { T::one() } else { x[0] * head.recip() };
        let (tau, factor) = (1.0 + head / size, direction.conj() * (head + size).recip());
        let v = [T::one(), x[1] * factor, x[2] * factor];
        (Reflection { conjugate_v: [v[1].conj(), v[2].conj()], scaled: v.map(|v| v * tau) }, direction * -size)
    }

    #[inline(always)]
    fn times(&self, y: [T; 3]) -> [T; 3] {
        let along = y[0] + (self.conjugate_v[0] * y[1] + self.conjugate_v[1] * y[2]);
        [y[0] - along * self.scaled[0], y[1] - along * self.scaled[1], y[2] - along * self.scaled[2]]
    }

    /// Multiplies these rows of a matrix by the reflection of the coordinates from `k` on, from the right.
    fn reflect_columns(&self, matrix: &mut Columns<T>, k: usize, rows: Range<usize>) {
        let transposed = Reflection { conjugate_v: self.conjugate_v.map(T::conj), scaled: self.scaled.map(T::conj) };
        let ranges = [k, k + 1, k + 2].map(|col| col * matrix.stride + rows.start..col * matrix.stride + rows.end);
        let [first, second, third] = matrix.elements.get_disjoint_mut(ranges).expect("there is a spare column");
        reflect_across(transposed, first, second, third);
    }
}

vectorized!(
    fn reflect_across<T: Number>(reflection: Reflection<T>, first: &mut [T], second: &mut [T], third: &mut [T]) {
        for ((first, second), third) in first.iter_mut().zip(second).zip(third) {
            [*first, *second, *third] = reflection.times([*first, *second, *third]);
        }
    }
);

/// One row of several columns, as its real and its imaginary parts. Real numbers leave the second unused.
#[derive(Clone, Copy)]
struct Row<V>([V; 2]);

impl<V: Vector<Elem = f64>> Row<V> {
    #[inline(always)]
    fn read<T: Number>(columns: &[&[Cell<T>]], row: usize) -> Self {
        let mut parts = [V::zero().to_array(); 2];
        for (lane, column) in columns[..V::LANES].iter().enumerate() {
            let element = column[row].get();
            (parts[0].as_mut()[lane], parts[1].as_mut()[lane]) = (element.re(), element.im());
        }
        Row([V::from_array(parts[0]), V::from_array(parts[1])])
    }

    #[inline(always)]
    fn write<T: Number>(self, columns: &[&[Cell<T>]], row: usize) {
        let (real, imag) = (self.0[0].to_array(), self.0[1].to_array());
        for (lane, column) in columns[..V::LANES].iter().enumerate() {
            column[row].set(T::from_parts(real.as_ref()[lane], imag.as_ref()[lane]));
        }
    }

    /// `self + factor * other`
    #[inline(always)]
    fn plus<T: Number>(self, factor: T, Row([real, imag]): Self) -> Self {
        let (a, b) = (V::splat(factor.re()), V::splat(factor.im()));
        if T::IS_REAL {
            return Row([a.mul_add(real, self.0[0]), self.0[1]]);
        }
        Row([a.mul_add(real, (-b).mul_add(imag, self.0[0])), a.mul_add(imag, b.mul_add(real, self.0[1]))])
    }
}

vectorized!(
    /// Applies reflections, which start at the row `top` and each a row further down, to some columns.
    fn catch_up<T: Number>(h: &mut Columns<T>, cols: Range<usize>, top: usize, reflections: &[Reflection<T>])
    where
        V: Vector<Elem = f64>,
    {
        // Cells let the last column stand in for those that the lanes lack.
        let (stride, cells) = (h.stride, Cell::from_mut(&mut *h.elements).as_slice_of_cells());
        for first in cols.clone().step_by(Pair::<V>::LANES) {
            let mut columns = [&cells[..0]; 16];
            for (col, column) in (first..).zip(&mut columns[..Pair::<V>::LANES]) {
                *column = &cells[col.min(cols.end - 1) * stride + top..][..reflections.len() + 2];
            }
            let mut held = [Row::<Pair<V>>::read(&columns, 0), Row::read(&columns, 1)];
            for (row, Reflection { conjugate_v, scaled }) in reflections.iter().enumerate() {
                let third = Row::read(&columns, row + 2);
                let along = held[0].plus(conjugate_v[1], third).plus(conjugate_v[0], held[1]);
                held[0].plus(-scaled[0], along).write(&columns, row);
                held = [held[1].plus(-scaled[1], along), third.plus(-scaled[2], along)];
            }
            held[0].write(&columns, reflections.len());
            held[1].write(&columns, reflections.len() + 1);
        }
    }
);

/// The reflections of one step, of which the first starts at the coordinate `first`.
pub(super) struct Sweep<T> {
    first: usize,
    reflections: Vec<Reflection<T>>,
}

impl<T: Number> Sweep<T> {
    pub(super) const NONE: Self = Sweep { first: 0, reflections: Vec::new() };

    /// Sweeps over a block of `h`, starting with the reflection that clears `x`. It leaves out the rows above `top`.
    pub(super) fn over(h: &mut Columns<T>, mut x: [T; 3], block: Range<usize>, top: usize) -> Self {
        let (mut reflections, mut ready, count) = (Vec::with_capacity(block.len()), block.start, h.count());
        for k in block.start..block.end - 1 {
            let (reflection, left) = Reflection::clearing(x);
            if k > block.start {
                *h.three(k, k - 1) = [left, T::zero(), T::zero()];
            }
            while ready < k + 3 {
                catch_up(h, ready..count.min(ready + GROUP), block.start, &reflections);
                ready = count.min(ready + GROUP);
            }
            for col in k..ready {
                let three = h.three(k, col);
                *three = reflection.times(*three);
            }
            reflection.reflect_columns(h, k, top..block.end.min(k + 4));
            reflections.push(reflection);
            x = [1, 2, 3]
                .map(|down| if k + down < block.end { h.elements[k * h.stride + k + down] } else { T::zero() });
        }
        Sweep { first: block.start, reflections }
    }

    /// Applies it from the left to the columns from `col` on.
    pub(super) fn reflect_rows(&self, columns: &mut Columns<T>, col: usize) {
        for first in (col..columns.count()).step_by(GROUP) {
            catch_up(columns, first..columns.count().min(first + GROUP), self.first, &self.reflections);
        }
    }

    /// Applies it from the right to the first `rows` rows of a matrix.
    pub(super) fn reflect_columns(&self, matrix: &mut Columns<T>, rows: usize) {
        for (k, reflection) in (self.first..).zip(&self.reflections) {
            reflection.reflect_columns(matrix, k, 0..rows);
        }
    }

    /// The first column that it has not reached, if it is a sweep at all.
    pub(super) fn end(&self) -> Option<usize> {
        (!self.reflections.is_empty()).then(|| self.first + self.reflections.len() + 2)
    }
}
