//! The circular functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use super::coefficients::{ASIN, ATAN, COS, SIN};
use super::{either, infinity, is_sign_negative, rounder};
use crate::simd::{Lanewise, Real};

/// An angle as a whole number of quarter turns, and a remainder of at most about an eighth of a turn.
pub(super) struct Angle<V> {
    /// The number of quarter turns plus `rounder()`, so that the low bits hold it.
    quarters: V,
    remainder: V,
}

impl<V: Lanewise> Angle<V> {
    /// Right for all but `too_large` angles.
    #[inline(always)]
    fn of_radians(x: V) -> Self {
        // π/2 in pieces. Without a fused multiply-add they must be short, so that the products are exact.
        let pieces: &[f64] = match (V::Elem::IS_DOUBLE, V::FUSED) {
            (false, true) => &[1.5707963705062866, -4.371138828673793e-8, -1.7151245100058819e-15],
            (true, true) => &[FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33],
            (false, false) => &[1.57080078125, -4.453584551811218e-6, -8.706138032721356e-10, 6.223371969669989e-14],
            (true, false) => &[1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32],
        };
        let quarters = x.mul_add(V::of(FRAC_2_PI), rounder());
        let count = quarters - rounder();
        let mut remainder = x;
        for &piece in pieces {
            remainder = count.mul_add(V::of(-piece), remainder);
        }
        Self { quarters, remainder }
    }

    #[inline(always)]
    fn too_large(x: V) -> V::Mask {
        x.abs().gt(if V::FUSED { either(1e5, 1e12) } else { either(6e3, 1e6) })
    }

    /// The angle `π x`, less any whole number of half turns.
    #[inline(always)]
    pub(super) fn of_half_turns(x: V) -> Self {
        let x = x - x.round();
        let quarters = x + x + rounder();
        Self { quarters, remainder: (quarters - rounder()).mul_add(V::of(-0.5), x) * V::of(PI) }
    }

    /// Bit `bit` of the number of quarter turns, as a sign bit.
    #[inline(always)]
    fn sign_from(&self, bit: u32) -> V {
        self.quarters.shift_bits_left(8 * size_of::<V::Elem>() as u32 - 1 - bit).sign_bit()
    }

    /// The sine and the cosine of the remainder, swapped if the number of quarter turns is odd.
    #[inline(always)]
    fn legs(&self) -> (V, V) {
        let (r, square) = (self.remainder, self.remainder * self.remainder);
        let (sine, cosine) = ((r * square).mul_add(SIN.at(square), r), square.mul_add(COS.at(square), V::of(1.0)));
        let odd = self.quarters.and(V::with_bits(1)).or(V::of(1.0)).gt(V::of(1.0));
        (V::select(odd, cosine, sine), V::select(odd, sine, cosine))
    }

    #[inline(always)]
    pub(super) fn sin(self) -> V {
        self.legs().0.xor(self.sign_from(1))
    }

    #[inline(always)]
    fn cos(self) -> V {
        Self { quarters: self.quarters + V::of(1.0), ..self }.sin()
    }

    #[inline(always)]
    pub(super) fn tan(self) -> V {
        let (opposite, adjacent) = self.legs();
        (opposite / adjacent).xor(self.sign_from(0))
    }
}

#[inline(always)]
pub(crate) fn sin<V: Lanewise>(x: V) -> V {
    Angle::of_radians(x.abs()).sin().xor(x.sign_bit()).patch(Angle::too_large(x), x, x, |x, _| libm::sin(x))
}

#[inline(always)]
pub(crate) fn cos<V: Lanewise>(x: V) -> V {
    Angle::of_radians(x).cos().patch(Angle::too_large(x), x, x, |x, _| libm::cos(x))
}

#[inline(always)]
pub(crate) fn tan<V: Lanewise>(x: V) -> V {
    Angle::of_radians(x.abs()).tan().xor(x.sign_bit()).patch(Angle::too_large(x), x, x, |x, _| libm::tan(x))
}

/// Where `|x| > ½`, half of `acos |x|`; elsewhere `asin |x|`. Also gives that condition.
#[inline(always)]
fn folded_asin<V: Lanewise>(x: V) -> (V, V::Mask) {
    let (magnitude, half) = (x.abs(), V::of(0.5));
    let folded = magnitude.gt(half);
    let square = V::select(folded, magnitude.mul_add(-half, half), x * x);
    let sine = V::select(folded, square.sqrt(), magnitude);
    ((sine * square).mul_add(ASIN.at(square), sine), folded)
}

/// What rounding takes from π/2.
#[inline(always)]
fn right_angle_rest<V: Lanewise>() -> V {
    either(-4.371138828673793e-8, 6.123233995736766e-17)
}

#[inline(always)]
pub(crate) fn asin<V: Lanewise>(x: V) -> V {
    let (angle, folded) = folded_asin(x);
    V::select(folded, V::of(FRAC_PI_2) - (angle + angle - right_angle_rest()), angle).or(x.sign_bit())
}

#[inline(always)]
pub(crate) fn acos<V: Lanewise>(x: V) -> V {
    let (angle, folded) = folded_asin(x);
    let outer = V::select(x.lt(V::zero()), V::of(PI) - (angle + angle), angle + angle);
    V::select(folded, outer, V::of(FRAC_PI_2) - (angle.or(x.sign_bit()) - right_angle_rest()))
}

/// `atan(ratio)` for a ratio from 0 to 1, or its complement where `steep`.
#[inline(always)]
fn first_quadrant<V: Lanewise>(ratio: V, steep: V::Mask) -> V {
    let square = ratio * ratio;
    let angle = (ratio * square).mul_add(ATAN.at(square), ratio);
    V::select(steep, V::of(FRAC_PI_2) - (angle - right_angle_rest()), angle)
}

#[inline(always)]
pub(crate) fn atan<V: Lanewise>(x: V) -> V {
    let (magnitude, one) = (x.abs(), V::of(1.0));
    let steep = magnitude.gt(one);
    first_quadrant(V::select(steep, one / magnitude, magnitude), steep).or(x.sign_bit())
}

#[inline(always)]
pub(crate) fn atan2<V: Lanewise>(y: V, x: V) -> V {
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise.gt(run);
    let ratio = V::select(steep, run, rise) / V::select(steep, rise, run);
    let ratio = V::select(rise.eq(infinity()) & run.eq(infinity()), V::of(1.0), ratio);
    let angle = first_quadrant(V::select((rise + run).eq(V::zero()), V::zero(), ratio), steep);
    V::select(is_sign_negative(x), V::of(PI) - angle, angle).or(y.sign_bit())
}
