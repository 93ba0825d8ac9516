//! `x^y`, as `exp(y ln x)`.

use super::coefficients::LOG_TAIL;
use super::exp::{exp_of_sum, ln_2_parts};
use super::log::split;
use super::{either, infinity, is_sign_negative, two_product, two_sum};
use crate::simd::{Lanewise, if_any};

/// `ln x` as a sum of two numbers. The exponential multiplies its error by up to 709, so one number is not enough.
#[inline(always)]
fn long_log<V: Lanewise>(x: V) -> (V, V) {
    let (exponent, f) = split(x);
    // ln(1 + f) = 2s + 2s³/3 + .., where s = f / (2 + f). The first two terms need their rounding errors.
    let (divisor, divisor_low) = two_sum(V::of(2.0), f);
    let reciprocal = V::of(1.0) / divisor;
    let s = f * reciprocal;
    let (back, back_low) = two_product(s, divisor);
    let s_low = (f - back - s.mul_add(divisor_low, back_low)) * reciprocal;

    let (square, square_low) = two_product(s, s);
    let (cube, cube_low) = two_product(square, s);
    let (term, term_low) = two_product(cube, V::of(2.0 / 3.0));
    let two_thirds_low = either(-1.9868215517249155e-8, 3.700743415417188e-17);
    let small = square_low.mul_add(s, cube_low).mul_add(V::of(2.0 / 3.0), term_low);
    let small = (s_low + s_low).mul_add(square.mul_add(square, square) + V::of(1.0), small);
    let small = cube.mul_add(square.mul_add(LOG_TAIL.at(square), two_thirds_low), small);

    let (ln_2, ln_2_rest) = ln_2_parts::<V>();
    let (sum, first_loss) = two_sum(exponent * ln_2, s + s);
    let (sum, second_loss) = two_sum(sum, term);
    let (high, low) = two_sum(sum, exponent.mul_add(ln_2_rest, first_loss + second_loss + small));
    (V::select(exponent.abs().lt(infinity()), high, exponent), low)
}

#[inline(always)]
pub(crate) fn pow<V: Lanewise>(x: V, y: V) -> V {
    let one = V::of(1.0);
    let (log, log_low) = long_log(x.abs());
    let (product, product_low) = two_product(y, log);
    let tail = V::select(product.abs().lt(V::of(750.0)), y.mul_add(log_low, product_low), V::zero());
    let power = exp_of_sum(product, tail);

    let [power] = if_any!(is_sign_negative(x) => {
        let (whole, half) = (y.trunc().eq(y), y * V::of(0.5));
        let power = V::select(whole & !half.trunc().eq(half), power.or(x.sign_bit()), power);
        let power = V::select(!whole & x.lt(V::zero()) & x.gt(-infinity::<V>()), V::of(f64::NAN), power);
        // Every huge exponent is even.
        [V::select(x.eq(-one) & y.abs().gt(V::of(1e18)), one, power)]
    } else {
        [power]
    });
    V::select(x.eq(one) | y.eq(V::zero()), one, power)
}

/// `pow(x, 0.5)`, which differs from the square root at -0 and at negative infinity.
#[inline(always)]
pub(crate) fn half_power<V: Lanewise>(x: V) -> V {
    V::select(x.eq(-infinity::<V>()), infinity(), x.sqrt().abs())
}
