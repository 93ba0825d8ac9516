//! Products of many tiny matrices, with one in each lane.

use furnace_core::Result;

use crate::lanes::{LEAST_BATCH, Lanes, WIDTH, for_each_block, load, store};
use crate::operand::Operand;
use crate::simd::{Real, vectorized};

const MOST_MULTIPLICATIONS: usize = 64;

/// Multiplies the matrices if they are many and tiny, and says whether it has.
pub(super) fn try_multiply<T: Real>(out: &mut [T], a: &Operand<T>, b: &Operand<T>) -> Result<bool> {
    let (&[.., m, k], &[.., n]) = (a.shape, b.shape) else { return Ok(false) };
    let dims = a.shape.len() - 2;
    // With one right operand for all, the batch is one tall product.
    let is_tiny = (1..=MOST_MULTIPLICATIONS).contains(&(m * n).saturating_mul(k));
    if !is_tiny || out.len() < LEAST_BATCH * m * n || b.merged_stride(0..dims) == Some(0) {
        return Ok(false);
    }
    for_each_block(out, m * n, m * k + k * n + m * n, &|out, scratch, first| {
        let (left, rest) = scratch.split_at_mut(m * k);
        let (right, product) = rest.split_at_mut(k * n);
        load(left, k, a, first, out.len() / (m * n));
        load(right, n, b, first, out.len() / (m * n));
        multiply(product, left, right, k);
        store(out, product);
    })?;
    Ok(true)
}

vectorized!(
    fn multiply<T: Real>(product: &mut [Lanes<T>], a: &[Lanes<T>], b: &[Lanes<T>], k: usize) {
        let n = b.len() / k;
        for (product, a) in product.chunks_exact_mut(n).zip(a.chunks_exact(k)) {
            for (col, sum) in product.iter_mut().enumerate() {
                *sum = [T::zero(); WIDTH];
                for (term, a) in a.iter().enumerate() {
                    for ((sum, &a), &b) in sum.iter_mut().zip(a).zip(&b[term * n + col]) {
                        *sum += a * b;
                    }
                }
            }
        }
    }
);
