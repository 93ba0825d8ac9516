//! A matrix of real or complex numbers, stored by columns.

use std::ops::{Index, IndexMut, Mul};

use bytemuck::Pod;
use furnace_core::{Error, ErrorKind, Result};
use num_complex::{Complex, ComplexFloat};

pub(super) type C = Complex<f64>;

/// `f64` or [`C`].
pub(super) trait Number: ComplexFloat<Real = f64> + Pod + From<f64> + Mul<f64, Output = Self> {}

impl Number for f64 {}
impl Number for C {}

pub(super) struct Dense<T> {
    rows: usize,
    cols: usize,
    elements: Vec<T>,
}

fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(len).map_err(|error| Error::new(ErrorKind::OutOfMemory, "linalg", error))?;
    elements.resize(len, value);
    Ok(elements)
}

impl<T: Number> Dense<T> {
    fn from_fn(rows: usize, cols: usize, f: &dyn Fn(usize, usize) -> T) -> Result<Self> {
        let mut matrix = Dense { rows, cols, elements: filled((rows | 1) * cols, T::zero())? };
        for col in 0..cols {
            matrix.column(col).iter_mut().enumerate().for_each(|(row, element)| *element = f(row, col));
        }
        Ok(matrix)
    }

    pub(super) fn from_rows(rows: usize, cols: usize, elements: &[T]) -> Result<Self> {
        Self::from_fn(rows, cols, &|row, col| elements[row * cols + col])
    }

    pub(super) fn identity(rows: usize, cols: usize) -> Result<Self> {
        Self::from_fn(rows, cols, &|row, col| if row == col { T::one() } else { T::zero() })
    }

    pub(super) fn map<U: Number>(&self, f: impl Fn(T) -> U) -> Result<Dense<U>> {
        Dense::from_fn(self.rows, self.cols, &|row, col| f(self[(row, col)]))
    }

    /// The first `count` rows, one after another, with each complex number as its two parts.
    pub(super) fn to_rows(&self, count: usize) -> Result<Vec<f64>> {
        let mut parts = filled(count * self.cols * size_of::<T>() / size_of::<f64>(), 0.0)?;
        for (position, element) in bytemuck::cast_slice_mut(&mut parts).iter_mut().enumerate() {
            *element = self[(position / self.cols, position % self.cols)];
        }
        Ok(parts)
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn cols(&self) -> usize {
        self.cols
    }

    /// It is odd, so that the elements of a row do not all compete for one set of the cache.
    fn stride(&self) -> usize {
        self.rows | 1
    }

    pub(super) fn elements(&mut self) -> &mut [T] {
        &mut self.elements
    }

    pub(super) fn column(&mut self, col: usize) -> &mut [T] {
        let [column] = self.columns([col]);
        column
    }

    /// Different columns at once.
    pub(super) fn columns<const N: usize>(&mut self, cols: [usize; N]) -> [&mut [T]; N] {
        let ranges = cols.map(|col| col * self.stride()..col * self.stride() + self.rows);
        self.elements.get_disjoint_mut(ranges).expect("the columns exist, and differ")
    }

    /// The rows `first..first + N` of each column from `col` on.
    pub(super) fn row_group<const N: usize>(&mut self, first: usize, col: usize) -> impl Iterator<Item = &mut [T; N]> {
        let stride = self.stride();
        self.elements[col * stride..]
            .chunks_exact_mut(stride)
            .filter_map(move |column| column[first..].first_chunk_mut())
    }

    /// Makes the matrix Hermitian.
    pub(super) fn mirror_lower_triangle(&mut self) {
        for col in 0..self.cols {
            self[(col, col)] = self[(col, col)].re().into();
            (0..col).for_each(|row| self[(row, col)] = self[(col, row)].conj());
        }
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

pub(super) fn add_multiple<T: Number>(target: &mut [T], factor: T, source: &[T]) {
    for (target, &source) in target.iter_mut().zip(source) {
        *target = *target + factor * source;
    }
}

/// The inner product, with `a` conjugated. Several sums at once keep the adder busy.
pub(super) fn inner_product<T: Number>(a: &[T], b: &[T]) -> T {
    let ((a_fours, a_rest), (b_fours, b_rest)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
    let mut sums = [T::zero(); 4];
    for (a, b) in a_fours.iter().zip(b_fours) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane].conj() * b[lane]);
    }
    a_rest.iter().zip(b_rest).map(|(a, &b)| a.conj() * b).chain(sums).fold(T::zero(), |sum, term| sum + term)
}

/// The Euclidean length, without overflow or underflow on the way.
pub(super) fn length<T: Number>(x: &[T]) -> f64 {
    let parts: &[f64] = bytemuck::cast_slice(x);
    let unit = parts.iter().fold(f64::MIN_POSITIVE, |largest, part| largest.max(part.abs()));
    unit * parts.iter().map(|part| (part / unit).powi(2)).sum::<f64>().sqrt()
}
