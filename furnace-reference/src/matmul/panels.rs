//! The right operand of a product, laid out as the tiles read it: in panels a few vectors wide.

use std::ops::Range;

use furnace_core::Result;

use super::transpose::copy;
use crate::matrix::{Mat, MatMut};
use crate::operand::Temp;
use crate::simd::{Real, Vector, vectorized};

/// A multiple of the width of a panel, in every tier and dtype.
pub(crate) const PANEL_MULTIPLE: usize = 64;

#[inline(always)]
pub(super) const fn panel_width<V: Vector>() -> usize {
    V::LANES * V::REGISTERS / 8
}

vectorized!(
    /// The lanes of a vector and the width of a panel, in the chosen tier.
    pub(crate) fn lanes_and_width<T: Real>(_elem: T) -> (usize, usize)
    where
        V: Vector<Elem = T>,
    {
        (V::LANES, panel_width::<V>())
    }
);

/// A borrowed matrix, cut into panels of columns. Every row of a panel can be read as whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Panels<'a, T> {
    /// The memory of the first panel, and so the origin of all addresses.
    origin: Mat<'a, T>,
    first_row: usize,
    first_panel: usize,
    rows: usize,
    cols: usize,
    panel_stride: usize,
}

impl<'a, T: Real> Panels<'a, T> {
    /// Reads `b` where it lies, if its rows are whole vectors.
    pub(crate) fn in_place(b: Mat<'a, T>) -> Option<Self> {
        let (lanes, width) = lanes_and_width(T::zero());
        (b.col_stride() == 1 && b.cols() & (lanes - 1) == 0).then(|| Self::new(b, b.rows(), b.cols(), width))
    }

    /// Copies `b` into `buffer`, which has room for its columns rounded up to whole panels.
    pub(crate) fn pack(b: Mat<T>, buffer: &'a mut [T]) -> Self {
        fill_panels(b, buffer);
        Self::packed(buffer, b.rows(), b.cols())
    }

    /// A matrix whose panels lie one after another.
    pub(crate) fn packed(buffer: &'a [T], rows: usize, cols: usize) -> Self {
        let (_, width) = lanes_and_width(T::zero());
        Self::new(Mat::new(buffer, rows * cols.div_ceil(width), width), rows, cols, rows * width)
    }

    fn new(origin: Mat<'a, T>, rows: usize, cols: usize, panel_stride: usize) -> Self {
        Panels { origin, first_row: 0, first_panel: 0, rows, cols, panel_stride }
    }

    /// A part whose first column is the first of a panel.
    pub(crate) fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        let (_, width) = lanes_and_width(T::zero());
        assert!(rows.end <= self.rows && cols.end <= self.cols && cols.start & (width - 1) == 0);
        let (first_row, first_panel) = (self.first_row + rows.start, self.first_panel + cols.start / width);
        Panels { first_row, first_panel, rows: rows.len(), cols: cols.len(), ..self }
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn cols(&self) -> usize {
        self.cols
    }

    pub(crate) fn row_stride(&self) -> usize {
        self.origin.row_stride()
    }

    pub(crate) fn panel_stride(&self) -> usize {
        self.panel_stride
    }

    /// The address of the first element.
    pub(crate) fn first(&self) -> *const T {
        self.origin.address(self.first_row, 0).wrapping_add(self.first_panel * self.panel_stride)
    }

    /// The address of the first row's element in column `col`.
    #[inline(always)]
    pub(super) fn address<V: Vector>(&self, col: usize) -> *const T {
        let (panel, within) = (self.first_panel + col / panel_width::<V>(), col % panel_width::<V>());
        self.origin.address(self.first_row, 0).wrapping_add(panel * self.panel_stride + within)
    }
}

/// A right operand that is packed once for many products.
pub(crate) struct Packed<T> {
    buffer: Temp<T>,
    rows: usize,
    cols: usize,
}

impl<T: Real> Packed<T> {
    pub(crate) fn new(b: Mat<T>) -> Result<Self> {
        let (_, width) = lanes_and_width(T::zero());
        let mut buffer = Temp::new(b.rows() * b.cols().next_multiple_of(width))?;
        fill_panels(b, &mut buffer);
        Ok(Packed { buffer, rows: b.rows(), cols: b.cols() })
    }

    pub(crate) fn panels(&self) -> Panels<'_, T> {
        Panels::packed(&self.buffer, self.rows, self.cols)
    }
}

vectorized!(
    fn fill_panels<T: Real>(b: Mat<T>, buffer: &mut [T])
    where
        V: Vector<Elem = T>,
    {
        let (rows, width) = (b.rows(), panel_width::<V>());
        let whole = if b.col_stride() == 1 { b.cols() / width } else { 0 };
        // A few rows at a time: the source is then read nearly in order, and no write leaves a cache line half full.
        for top in (0..rows).step_by(8) {
            for panel in 0..whole {
                for row in top..rows.min(top + 8) {
                    let source = &b.row(row)[panel * width..][..width];
                    buffer[(panel * rows + row) * width..][..width].copy_from_slice(source);
                }
            }
        }
        for panel in whole..b.cols().div_ceil(width) {
            let source = b.block(.., panel * width..b.cols().min((panel + 1) * width));
            let target = &mut buffer[panel * rows * width..][..rows * width];
            if source.cols() < width {
                // The padding never reaches a result, but a stale subnormal in it would slow the arithmetic.
                target.fill(T::zero());
            }
            copy(MatMut::new(target, rows, width).block(.., ..source.cols()), source);
        }
    }
);
