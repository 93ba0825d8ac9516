//! Products of integer matrices. They wrap, so one unsigned kernel serves both signs of each width.

use bytemuck::Pod;
use furnace_core::Result;
use num_traits::{WrappingAdd, WrappingMul, Zero};

use super::task_count;
use super::transpose::copy;
use crate::matrix::{Mat, MatMut, blocks};
use crate::operand::Temp;
use crate::parallel;
use crate::simd::vectorized;

/// The shape of the tile that the compiler keeps in vector registers.
const ROWS: usize = 4;
const COLS: usize = 16;

pub(super) trait Word: Pod + Zero + WrappingAdd + WrappingMul + Send + Sync {}
impl<T: Pod + Zero + WrappingAdd + WrappingMul + Send + Sync> Word for T {}

pub(super) fn multiply<T: Word>(mut out: MatMut<T>, a: Mat<T>, b: Mat<T>) -> Result<()> {
    let (m, k, n) = (a.rows(), a.cols(), b.cols());
    if m == 1 && b.col_stride() != 1 || n == 1 || (m * n).saturating_mul(k) <= 128 {
        multiply_by_dots(&mut out, a, b);
        return Ok(());
    }
    let mut panels = Temp::<[T; COLS]>::new(k * n.div_ceil(COLS))?;
    for (panel, cols) in panels.chunks_exact_mut(k.max(1)).zip(blocks(n, COLS)) {
        copy(MatMut::new(panel.as_flattened_mut(), k, COLS).block(.., ..cols.len()), b.block(.., cols));
    }
    let height = m.div_ceil(task_count(1, m, k, n)).next_multiple_of(ROWS);
    parallel::try_for_each_item(out.row_blocks(height).zip(blocks(m, height)), |(out, rows)| {
        let (a, mut strip) = (a.block(rows, ..), Temp::<[T; ROWS]>::new(k)?);
        for (mut out, rows) in out.row_blocks(ROWS).zip(blocks(a.rows(), ROWS)) {
            copy(MatMut::new(strip.as_flattened_mut(), k, ROWS).block(.., ..rows.len()), a.block(rows, ..).t());
            multiply_strip(&mut out, &strip, &panels);
        }
        Ok(())
    })
}

fn multiply_by_dots<T: Word>(out: &mut MatMut<T>, a: Mat<T>, b: Mat<T>) {
    let add_product = |sum: T, (a, b): (T, T)| sum.wrapping_add(&a.wrapping_mul(&b));
    let contiguous = a.has_contiguous_rows() && b.t().has_contiguous_rows();
    for row in 0..a.rows() {
        for (col, out) in out.row(row).iter_mut().enumerate() {
            *out = if contiguous {
                a.row(row).iter().copied().zip(b.t().row(col).iter().copied()).fold(T::zero(), add_product)
            } else {
                (0..a.cols()).map(|k| (a.at(row, k), b.at(k, col))).fold(T::zero(), add_product)
            };
        }
    }
}

vectorized!(
    /// The last strip and the last panel are padded with any values, whose products are dropped.
    fn multiply_strip<T: Word>(out: &mut MatMut<T>, strip: &[[T; ROWS]], panels: &[[T; COLS]])
    where
        V: Vector<Elem = f32>,
    {
        for (panel, cols) in panels.chunks_exact(strip.len()).zip(blocks(out.cols(), COLS)) {
            // With AVX-512 the compiler would vectorise a loop over the rows or the terms, with gathers, instead of each row.
            // So the rows are named, and the loop over the terms has a barrier.
            let [mut first, mut second, mut third, mut fourth] = [[T::zero(); COLS]; ROWS];
            for (&[a, b, c, d], terms) in strip.iter().zip(panel) {
                if V::LANES == 16 {
                    std::hint::black_box(());
                }
                add_multiple(&mut first, a, terms);
                add_multiple(&mut second, b, terms);
                add_multiple(&mut third, c, terms);
                add_multiple(&mut fourth, d, terms);
            }
            for (row, sums) in (0..out.rows()).zip([first, second, third, fourth]) {
                out.row(row)[cols.clone()].copy_from_slice(&sums[..cols.len()]);
            }
        }
    }
);

#[inline(always)]
fn add_multiple<T: Word>(sums: &mut [T; COLS], factor: T, terms: &[T; COLS]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum = sum.wrapping_add(&factor.wrapping_mul(term));
    }
}
