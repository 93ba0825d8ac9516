//! Powers and exponentials of matrices.

use super::{MatrixNorm, inv, matrix_norm, product, square};
use crate::args::Int;
use crate::{DType, Tensor, where_, while_loop};

/// Multiplies each matrix by itself `n` times, or its inverse if `n` is negative.
#[track_caller]
pub fn matrix_power(a: &Tensor, n: impl Int) -> Tensor {
    let (a, n) = (square("matrix_power", a), n.to_i64());
    if n == 0 {
        return a.identity_like().contiguous();
    }
    let base = if n < 0 { inv(a) } else { a.unchanged() };
    let (n, mut power) = (n.unsigned_abs(), base.clone());
    for bit in (0..n.ilog2()).rev() {
        power = power.matmul(&power);
        if n >> bit & 1 == 1 {
            power = power.matmul(&base);
        }
    }
    power
}

/// Computes the exponential of each matrix: the sum of `aᵏ / k!`.
///
/// ```
/// use furnace::{linalg, tensor};
///
/// assert_eq!(linalg::matrix_exp(&tensor([[0.0, 3.0], [0.0, 0.0]])), tensor([[1.0, 3.0], [0.0, 1.0]]));
/// ```
#[track_caller]
pub fn matrix_exp(a: &Tensor) -> Tensor {
    let wide = square("matrix_exp", a).widened();
    // Each matrix is halved until its norm is at most 1, and its exponential is squared as often.
    let norm = matrix_norm(&wide.detach(), MatrixNorm::One).with_ones_at(a.ndim() - 2, 2);
    let halvings = where_(&(norm.gt(1) & norm.isfinite()), norm.log2().ceil(), 0);
    let mut exponential = taylor_sum(&(&wide * (-&halvings).exp2()), if norm.dtype() == DType::F64 { 5 } else { 3 });
    let squared = |x: &Tensor, left: &Tensor| where_(&left.gt(0), product(x, x), x);
    if let Some(most) = halvings.seen_largest() {
        for done in 0..most {
            exponential = squared(&exponential, &(&halvings - done));
        }
    } else {
        let step = |(x, left): &(Tensor, Tensor)| (squared(x, left), left - 1);
        exponential = while_loop(|(_, left): &(Tensor, Tensor)| left.gt(0).any(), step, &(exponential, halvings)).0;
    }
    exponential.cast(a.dtype().or_float())
}

/// The first `4 * groups` terms of the exponential's series, as a polynomial in `a⁴` (Paterson and Stockmeyer).
#[track_caller]
fn taylor_sum(a: &Tensor, groups: usize) -> Tensor {
    let second = product(a, a);
    let (third, fourth) = (product(&second, a), product(&second, &second));
    let identity = a.identity_like();
    let group = |number: usize| {
        let factor = |power: usize| 1.0 / (1..=4 * number + power).map(|k| k as f64).product::<f64>();
        &third * factor(3) + &second * factor(2) + a * factor(1) + &identity * factor(0)
    };
    let mut sum = group(groups - 1);
    for number in (0..groups - 1).rev() {
        sum = product(&sum, &fourth) + group(number);
    }
    sum
}
