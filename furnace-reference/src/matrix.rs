//! Borrowed matrices. Their bounds are checked once, when they are made, so that kernels can follow their strides freely.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

/// A matrix with any strides.
#[derive(Clone, Copy)]
pub(crate) struct Mat<'a, T> {
    first: *const T,
    rows: usize,
    cols: usize,
    row_stride: usize,
    col_stride: usize,
    borrow: PhantomData<&'a [T]>,
}

/// A matrix that can be written: each row is contiguous, and no two overlap.
pub(crate) struct MatMut<'a, T> {
    view: Mat<'a, T>,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a `Mat` is a shared borrow of its elements and a `MatMut` an exclusive one, so `Send + Sync` covers both.
unsafe impl<T: Send + Sync> Send for Mat<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync> Sync for Mat<'_, T> {}

impl<'a, T: Copy> Mat<'a, T> {
    /// The matrix whose element `(i, j)` is `data[offset + i * strides[0] + j * strides[1]]`.
    #[inline(always)]
    pub(crate) fn strided(data: &'a [T], offset: usize, [rows, cols]: [usize; 2], strides: [usize; 2]) -> Self {
        if rows > 0 && cols > 0 {
            let span = (rows - 1).saturating_mul(strides[0]).saturating_add((cols - 1).saturating_mul(strides[1]));
            assert!(offset.saturating_add(span) < data.len(), "a matrix reaches outside its buffer");
        }
        let first = data.as_ptr().wrapping_add(offset);
        Mat { first, rows, cols, row_stride: strides[0], col_stride: strides[1], borrow: PhantomData }
    }

    /// The start of `data`, row by row.
    pub(crate) fn new(data: &'a [T], rows: usize, cols: usize) -> Self {
        Self::strided(data, 0, [rows, cols], [cols, 1])
    }

    pub(crate) fn from_row(data: &'a [T]) -> Self {
        Self::new(data, 1, data.len())
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn cols(&self) -> usize {
        self.cols
    }

    pub(crate) fn row_stride(&self) -> usize {
        self.row_stride
    }

    pub(crate) fn col_stride(&self) -> usize {
        self.col_stride
    }

    pub(crate) fn has_contiguous_rows(&self) -> bool {
        self.col_stride == 1 || self.cols <= 1
    }

    /// The address of an element, which may be followed only if the element exists.
    #[inline(always)]
    pub(crate) fn address(&self, row: usize, col: usize) -> *const T {
        let down = row.wrapping_mul(self.row_stride);
        self.first.wrapping_add(down.wrapping_add(col.wrapping_mul(self.col_stride)))
    }

    #[inline(always)]
    pub(crate) fn at(&self, row: usize, col: usize) -> T {
        assert!(row < self.rows && col < self.cols);
        // SAFETY: the element exists.
        unsafe { *self.address(row, col) }
    }

    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &'a [T] {
        assert!(row < self.rows && self.has_contiguous_rows());
        // SAFETY: the row exists and is contiguous. The address of an empty one is not used.
        if self.cols == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.address(row, 0), self.cols) } }
    }

    pub(crate) fn t(self) -> Self {
        Mat { rows: self.cols, cols: self.rows, row_stride: self.col_stride, col_stride: self.row_stride, ..self }
    }

    /// Every `step`th row, from `first` on.
    #[inline(always)]
    pub(crate) fn spaced_rows(self, first: usize, step: usize) -> Self {
        let rest = self.block(first.., ..);
        Mat { rows: rest.rows.div_ceil(step), row_stride: rest.row_stride.wrapping_mul(step), ..rest }
    }

    #[inline(always)]
    pub(crate) fn block(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Self {
        let (rows, cols) = (within(rows, self.rows), within(cols, self.cols));
        Mat { first: self.address(rows.start, cols.start), rows: rows.len(), cols: cols.len(), ..self }
    }
}

impl<'a, T: Copy> MatMut<'a, T> {
    /// The start of `data`, row by row.
    pub(crate) fn new(data: &'a mut [T], rows: usize, cols: usize) -> Self {
        let view = Mat { first: std::ptr::null(), borrow: PhantomData, ..Mat::new(data, rows, cols) };
        MatMut { view: Mat { first: data.as_mut_ptr(), ..view }, borrow: PhantomData }
    }

    pub(crate) fn from_row(data: &'a mut [T]) -> Self {
        let cols = data.len();
        Self::new(data, 1, cols)
    }

    pub(crate) fn rows(&self) -> usize {
        self.view.rows
    }

    pub(crate) fn cols(&self) -> usize {
        self.view.cols
    }

    pub(crate) fn view(&self) -> Mat<'_, T> {
        self.view
    }

    /// The address of an element, which may be followed only if the element exists.
    #[inline(always)]
    pub(crate) fn address(&mut self, row: usize, col: usize) -> *mut T {
        self.view.address(row, col).cast_mut()
    }

    pub(crate) fn reborrow(&mut self) -> MatMut<'_, T> {
        MatMut { view: self.view, borrow: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn block(&mut self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> MatMut<'_, T> {
        MatMut { view: self.view.block(rows, cols), borrow: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn row(&mut self, row: usize) -> &mut [T] {
        self.reborrow().into_row(row)
    }

    #[inline(always)]
    fn into_row(mut self, row: usize) -> &'a mut [T] {
        assert!(row < self.rows());
        let cols = self.cols();
        // SAFETY: the row exists, is contiguous and is borrowed exclusively. The address of an empty one is not used.
        if cols == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(self.address(row, 0), cols) } }
    }

    /// All the elements, if they make one row or one contiguous column.
    pub(crate) fn as_vector(&mut self) -> Option<&mut [T]> {
        let view = if self.rows() == 1 { self.view } else { self.view.t() };
        (view.rows == 1 && view.has_contiguous_rows()).then(|| MatMut { view, borrow: PhantomData }.into_row(0))
    }

    /// Two different rows at once.
    pub(crate) fn two_rows(&mut self, first: usize, second: usize) -> (&mut [T], &mut [T]) {
        let (top, bottom) = self.reborrow().split_rows(first.max(second));
        let (upper, lower) = (top.into_row(first.min(second)), bottom.into_row(0));
        if first < second { (upper, lower) } else { (lower, upper) }
    }

    pub(crate) fn swap_rows(&mut self, first: usize, second: usize) {
        if first != second {
            let (first, second) = self.two_rows(first, second);
            first.swap_with_slice(second);
        }
    }

    pub(crate) fn split_rows(self, at: usize) -> (Self, Self) {
        (MatMut { view: self.view.block(..at, ..), ..self }, MatMut { view: self.view.block(at.., ..), ..self })
    }

    pub(crate) fn split_cols(self, at: usize) -> (Self, Self) {
        (MatMut { view: self.view.block(.., ..at), ..self }, MatMut { view: self.view.block(.., at..), ..self })
    }

    /// Consecutive blocks of `height` rows, the last of which may have fewer.
    pub(crate) fn row_blocks(self, height: usize) -> impl Iterator<Item = Self> {
        blocks(self.rows(), height).map(move |rows| MatMut { view: self.view.block(rows, ..), borrow: PhantomData })
    }

    /// Consecutive blocks of `width` columns, the last of which may have fewer.
    pub(crate) fn col_blocks(self, width: usize) -> impl Iterator<Item = Self> {
        blocks(self.cols(), width).map(move |cols| MatMut { view: self.view.block(.., cols), borrow: PhantomData })
    }

    /// Exactly `count` blocks of equally many columns.
    pub(crate) fn col_parts(self, count: usize) -> impl Iterator<Item = Self> {
        let width = self.cols() / count;
        (0..count).map(move |part| MatMut {
            view: self.view.block(.., part * width..(part + 1) * width),
            borrow: PhantomData,
        })
    }

    #[inline(always)]
    pub(crate) fn fill(&mut self, value: T) {
        (0..self.rows()).for_each(|row| self.row(row).fill(value));
    }

    /// Cuts the matrix into tiles and shares them among the threads, column by column. `f` gets each with its place.
    pub(crate) fn for_each_tile(
        self,
        height: usize,
        width: usize,
        f: impl Fn(MatMut<T>, Range<usize>, Range<usize>) + Sync,
    ) where
        T: Send + Sync,
    {
        let whole = self.view;
        let down = whole.rows.div_ceil(height);
        crate::parallel::for_each(down * whole.cols.div_ceil(width), |task| {
            let (top, left) = (task % down * height, task / down * width);
            let (rows, cols) = (top..whole.rows.min(top + height), left..whole.cols.min(left + width));
            // Tiles do not overlap and each task runs once, so this borrow is exclusive.
            f(MatMut { view: whole.block(rows.clone(), cols.clone()), borrow: PhantomData }, rows, cols);
        });
    }

    /// [`for_each_tile`](Self::for_each_tile) for work that can fail.
    pub(crate) fn try_for_each_tile(
        self,
        height: usize,
        width: usize,
        f: impl Fn(MatMut<T>, Range<usize>, Range<usize>) -> furnace_core::Result<()> + Sync,
    ) -> furnace_core::Result<()>
    where
        T: Send + Sync,
    {
        let failure = std::sync::OnceLock::new();
        self.for_each_tile(height, width, |tile, rows, cols| {
            if let Err(error) = f(tile, rows, cols) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

#[inline(always)]
fn within(range: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end + 1,
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    assert!(start <= end && end <= len, "a block reaches outside its matrix");
    start..end
}

/// `0..len` in groups of `N` that have one position from each of `N` bands. The last band repeats its end, if it is short.
///
/// A matrix that is read by such groups of rows is read as `N` long streams, which the processor fetches ahead by itself. With
/// neighbouring rows, the streams keep ending, and memory gives half as much.
#[inline(always)]
pub(crate) fn bands<const N: usize>(len: usize) -> impl Iterator<Item = [usize; N]> {
    let band = len.div_ceil(N);
    (0..band).map(move |first| std::array::from_fn(|index| (first + index * band).min(len - 1)))
}

/// `0..len` in consecutive ranges of `step`, the last of which may be shorter.
pub(crate) fn blocks(len: usize, step: usize) -> impl DoubleEndedIterator<Item = Range<usize>> + Clone {
    (0..len.div_ceil(step)).map(move |index| index * step..len.min((index + 1) * step))
}
