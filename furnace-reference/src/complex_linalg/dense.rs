//! A matrix of real or complex numbers, stored by columns.

use std::ops::{Index, IndexMut, Mul};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use furnace_core::Result;
use num_complex::{Complex, ComplexFloat};

use crate::matmul::{Update, multiply};
use crate::matrix::{Mat, MatMut};
use crate::operand::Temp;
use crate::parallel;
use crate::simd::vectorized;

pub(super) type C = Complex<f64>;

/// `f64` or [`C`].
pub(super) trait Number:
    ComplexFloat<Real = f64> + Pod + Send + Sync + From<f64> + Mul<f64, Output = Self>
{
    const IS_REAL: bool = size_of::<Self>() == size_of::<f64>();

    fn from_parts(real: f64, imag: f64) -> Self;
}

impl Number for f64 {
    #[inline(always)]
    fn from_parts(real: f64, _: f64) -> f64 {
        real
    }
}

impl Number for C {
    #[inline(always)]
    fn from_parts(real: f64, imag: f64) -> C {
        C::new(real, imag)
    }
}

/// It has a spare row and a spare column of zeros, so that a reflection of three coordinates can serve the last two.
pub(super) struct Dense<T> {
    rows: usize,
    cols: usize,
    elements: Temp<T>,
}

/// The distance between columns. It is an odd number of cache lines, so that the elements of a row do not all compete for one set.
fn stride_for(rows: usize) -> usize {
    (rows + 1).next_multiple_of(8) | 8
}

impl<T: Number> Dense<T> {
    pub(super) fn zeros(rows: usize, cols: usize) -> Result<Self> {
        let mut elements = Temp::new(stride_for(rows) * (cols + 1))?;
        elements.fill(T::zero());
        Ok(Dense { rows, cols, elements })
    }

    fn from_fn(rows: usize, cols: usize, f: impl Fn(usize, usize) -> T) -> Result<Self> {
        let mut matrix = Self::zeros(rows, cols)?;
        for col in 0..cols {
            matrix.column(col).iter_mut().enumerate().for_each(|(row, element)| *element = f(row, col));
        }
        Ok(matrix)
    }

    pub(super) fn from_rows(rows: usize, cols: usize, elements: &[T]) -> Result<Self> {
        Self::from_fn(rows, cols, |row, col| elements[row * cols + col])
    }

    pub(super) fn identity(rows: usize, cols: usize) -> Result<Self> {
        Self::from_fn(rows, cols, |row, col| if row == col { T::one() } else { T::zero() })
    }

    pub(super) fn map<U: Number>(&self, f: impl Fn(T) -> U) -> Result<Dense<U>> {
        Dense::from_fn(self.rows, self.cols, |row, col| f(self[(row, col)]))
    }

    /// The first `count` rows, one after another, with each complex number as its two parts.
    pub(super) fn to_rows(&self, count: usize) -> Result<Temp<f64>> {
        let mut parts = Temp::new(count * self.cols * size_of::<T>() / size_of::<f64>())?;
        for (row, elements) in cast_slice_mut(&mut parts).chunks_mut(self.cols.max(1)).enumerate() {
            elements.iter_mut().enumerate().for_each(|(col, element)| *element = self[(row, col)]);
        }
        Ok(parts)
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn cols(&self) -> usize {
        self.cols
    }

    fn stride(&self) -> usize {
        stride_for(self.rows)
    }

    pub(super) fn elements(&mut self) -> &mut [T] {
        &mut self.elements
    }

    pub(super) fn column(&mut self, col: usize) -> &mut [T] {
        let [column] = self.columns([col]);
        column
    }

    pub(super) fn read_column(&self, col: usize) -> &[T] {
        &self.elements[col * self.stride()..][..self.rows]
    }

    /// Shares the columns among the threads, a few at a time. `f` gets the number of the first, and the columns.
    pub(super) fn for_each_group(&mut self, f: &(dyn Fn(usize, &mut [&mut [T]]) + Sync)) {
        const GROUP: usize = 8;
        let (rows, stride) = (self.rows, self.stride());
        parallel::for_each_chunk(&mut self.elements[..self.cols * stride], GROUP * stride, |group, elements| {
            let mut columns: Vec<&mut [T]> = elements.chunks_mut(stride).map(|column| &mut column[..rows]).collect();
            f(group * GROUP, &mut columns);
        });
    }

    /// The columns before `col`, and those from it on. The spare ones belong to them.
    pub(super) fn split(&mut self, col: usize) -> [Columns<'_, T>; 2] {
        let stride = self.stride();
        <[_; 2]>::from(self.elements.split_at_mut(col * stride)).map(|elements| Columns { elements, stride })
    }

    pub(super) fn whole(&mut self) -> Columns<'_, T> {
        Columns { stride: self.stride(), elements: &mut self.elements }
    }

    /// Different columns at once.
    pub(super) fn columns<const N: usize>(&mut self, cols: [usize; N]) -> [&mut [T]; N] {
        let ranges = cols.map(|col| col * self.stride()..col * self.stride() + self.rows);
        self.elements.get_disjoint_mut(ranges).expect("the columns exist, and differ")
    }

    /// Makes the matrix Hermitian.
    pub(super) fn mirror_lower_triangle(&mut self) {
        for col in 0..self.cols {
            self[(col, col)] = self[(col, col)].re().into();
            (0..col).for_each(|row| self[(row, col)] = self[(col, row)].conj());
        }
    }
}

/// Some neighbouring columns of a [`Dense`].
pub(super) struct Columns<'a, T> {
    pub(super) elements: &'a mut [T],
    pub(super) stride: usize,
}

impl<T> Columns<'_, T> {
    pub(super) fn count(&self) -> usize {
        self.elements.len() / self.stride
    }

    /// Three elements of a column, from a row on.
    pub(super) fn three(&mut self, row: usize, col: usize) -> &mut [T; 3] {
        self.elements[col * self.stride + row..].first_chunk_mut().expect("there is a spare row")
    }
}

impl Dense<C> {
    /// The matrix product, from one real product for each part of `other`.
    pub(super) fn times(&self, other: &Self) -> Result<Self> {
        let columns = Mat::strided(cast_slice(&self.elements), 0, [self.cols, 2 * self.rows], [2 * self.stride(), 1]);
        let with_part = |part: usize| -> Result<Self> {
            let weights =
                Mat::strided(cast_slice(&other.elements), part, [other.cols, other.rows], [2 * other.stride(), 2]);
            let mut product = Self::zeros(self.rows, other.cols)?;
            let mut sums = MatMut::new(cast_slice_mut(&mut product.elements), other.cols, 2 * self.stride());
            multiply::<f64>(sums.block(.., ..2 * self.rows), weights, columns, Update::Set);
            Ok(product)
        };
        let mut product = with_part(0)?;
        add_multiple(&mut product.elements, C::I, &with_part(1)?.elements);
        Ok(product)
    }
}

impl<T: Number> Index<(usize, usize)> for Dense<T> {
    type Output = T;

    fn index(&self, (row, col): (usize, usize)) -> &T {
        &self.elements[col * self.stride() + row]
    }
}

impl<T: Number> IndexMut<(usize, usize)> for Dense<T> {
    fn index_mut(&mut self, (row, col): (usize, usize)) -> &mut T {
        let position = col * self.stride() + row;
        &mut self.elements[position]
    }
}

vectorized!(
    pub(super) fn add_multiple<T: Number>(target: &mut [T], factor: T, source: &[T]) {
        for (target, &source) in target.iter_mut().zip(source) {
            *target = *target + factor * source;
        }
    }
);

vectorized!(
    /// The inner product, with `a` conjugated. Several sums at once keep the adder busy.
    pub(super) fn inner_product<T: Number>(a: &[T], b: &[T]) -> T {
        let ((a_groups, a_rest), (b_groups, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
        let mut sums = [T::zero(); 8];
        for (a, b) in a_groups.iter().zip(b_groups) {
            for lane in 0..8 {
                sums[lane] = sums[lane] + a[lane].conj() * b[lane];
            }
        }
        a_rest.iter().zip(b_rest).map(|(a, &b)| a.conj() * b).chain(sums).fold(T::zero(), |sum, term| sum + term)
    }
);

/// The Euclidean length, without overflow or underflow on the way.
#[inline]
pub(super) fn length<T: Number>(x: &[T]) -> f64 {
    let parts: &[f64] = cast_slice(x);
    let squares: f64 = parts.iter().map(|part| part * part).sum();
    if (1e-280..1e280).contains(&squares) {
        return squares.sqrt();
    }
    let unit = parts.iter().fold(f64::MIN_POSITIVE, |largest, part| largest.max(part.abs()));
    unit * parts.iter().map(|part| (part / unit).powi(2)).sum::<f64>().sqrt()
}
