//! Householder reflections, and the QR factorisation that they give.
//!
//! Vectors are stored as rows throughout, so that they are contiguous.

use furnace_core::Result;

use super::identity;
use crate::matmul::{Update, copy, multiply};
use crate::matrix::{Mat, MatMut, blocks};
use crate::operand::Temp;
use crate::simd::{Real, sum_spans, vectorized};

/// Reflections applied together, by two matrix products.
const BLOCK: usize = 24;

/// The reflections `Hⱼ = I - τⱼ vⱼ vⱼᵀ`, where `vⱼ` is zero before element `j` and one at it.
pub(super) struct Reflections<T> {
    len: usize,
    vectors: Temp<T>,
    taus: Temp<T>,
    /// Room for the products of one vector with each row or column of a target.
    products: Temp<T>,
}

impl<T: Real> Reflections<T> {
    /// Room for `count` vectors of `len` elements, to be applied to at most `targets` vectors.
    pub(super) fn new(count: usize, len: usize, targets: usize) -> Result<Self> {
        let products = Temp::new(BLOCK.min(count) * targets)?;
        let mut vectors = Temp::new(count * len)?;
        vectors.fill(T::zero());
        Ok(Reflections { len, vectors, taus: Temp::new(count)?, products })
    }

    /// Chooses `Hⱼ` to map the one row of `x`, which stands for elements `j..`, to `(β, 0, 0, ...)`. Returns `β`.
    pub(super) fn choose(&mut self, j: usize, x: Mat<T>) -> T {
        let v = &mut self.vectors[j * self.len..][j..self.len];
        copy(MatMut::from_row(v), x);
        let head = std::mem::replace(&mut v[0], T::one());
        let tail = &mut v[1..];
        if tail.iter().all(T::is_zero) {
            self.taus[j] = T::zero();
            return head;
        }
        // Dividing by the largest element keeps the squares from overflowing or vanishing.
        let scale = largest_magnitude(tail).max(head.abs());
        let head = head.widen() / scale.widen();
        let beta = -(head * head + divide_and_add_squares(tail, scale).widen()).sqrt().copysign(head);
        let factor = T::of((head - beta).recip());
        tail.iter_mut().for_each(|x| *x *= factor);
        self.taus[j] = T::of((beta - head) / beta);
        T::of(beta * scale.widen())
    }

    /// `τⱼ`, and `vⱼ` from element `j` on.
    pub(super) fn get(&self, j: usize) -> (T, &[T]) {
        (self.taus[j], &self.vectors[j * self.len..][j..self.len])
    }

    /// Applies `Hⱼ` to each row of `target`, which holds elements `j..`.
    pub(super) fn reflect_rows(&mut self, j: usize, target: MatMut<T>) {
        self.reflect_rows_by_block(j..j + 1, false, target);
    }

    /// Replaces each row `x` of `target` by `H₀ H₁ ... x`.
    pub(super) fn expand(&mut self, mut target: MatMut<T>) {
        for block in blocks(self.taus.len(), BLOCK).rev() {
            self.reflect_rows_by_block(block.clone(), true, target.block(.., block.start..));
        }
    }

    fn reflect_rows_by_block(&mut self, block: std::ops::Range<usize>, last_first: bool, target: MatMut<T>) {
        let count = block.len();
        let vectors = Mat::new(&self.vectors, self.taus.len(), self.len).block(block.clone(), block.start..);
        let mut weights = MatMut::new(&mut self.products, count, target.rows());
        multiply(weights.reborrow(), vectors, target.view().t(), Update::Set);
        // Each reflection sees a target that the earlier ones have changed, by as much as their vectors overlap its own.
        let mut overlaps = [T::zero(); BLOCK];
        for step in 0..count {
            let (j, earlier) = if last_first { (count - 1 - step, count - step..count) } else { (step, 0..step) };
            let overlaps = &mut overlaps[..step];
            multiply(MatMut::from_row(overlaps), vectors.block(j..=j, ..), vectors.block(earlier, ..).t(), Update::Set);
            let (above, rest) = weights.reborrow().split_rows(j);
            let (mut own, below) = rest.split_rows(1);
            let earlier = if last_first { below.view() } else { above.view() };
            multiply(own.reborrow(), Mat::from_row(overlaps), earlier, Update::Subtract);
            own.row(0).iter_mut().for_each(|weight| *weight *= self.taus[block.start + j]);
        }
        multiply(target, weights.view().t(), vectors, Update::Subtract);
    }
}

vectorized!(
    /// It is NaN if an element is.
    pub(super) fn largest_magnitude<T: Real>(values: &[T]) -> T {
        // The bits of magnitudes are in the order of their values, with infinity and NaN last.
        T::with_bits(values.iter().fold(0, |largest, x| largest.max(x.abs().bits())))
    }
);

vectorized!(
    fn divide_and_add_squares<T: Real>(values: &mut [T], divisor: T) -> T
    where
        V: Vector<Elem = T>,
    {
        let [sum] = sum_spans::<V, 1>(
            values.len(),
            #[inline(always)]
            |span| {
                let quotient = span.load::<V>(values) / V::splat(divisor);
                span.store(quotient, values);
                [quotient * quotient]
            },
        );
        sum
    }
);

/// Writes the reduced factors of `a = q r`.
pub(super) fn qr<T: Real>(a: Mat<T>, q: MatMut<T>, mut r: MatMut<T>) -> Result<()> {
    let (m, n, k) = (a.rows(), a.cols(), r.rows());
    let mut buffer = Temp::new(n * m)?;
    let mut columns = MatMut::new(&mut buffer, n, m);
    copy(columns.reborrow(), a.t());
    let mut reflections = Reflections::new(k, m, n)?;
    for block in blocks(k, BLOCK) {
        for j in block.clone() {
            columns.row(j)[j] = reflections.choose(j, columns.view().block(j..=j, j..));
            columns.row(j)[j + 1..].fill(T::zero());
            reflections.reflect_rows(j, columns.block(j + 1..block.end, j..));
        }
        reflections.reflect_rows_by_block(block.clone(), false, columns.block(block.end.., block.start..));
    }
    copy(r.reborrow(), columns.view().block(.., ..k).t());
    let mut basis = identity(&mut buffer, k, m);
    reflections.expand(basis.reborrow());
    copy(q, basis.view().t());
    Ok(())
}
