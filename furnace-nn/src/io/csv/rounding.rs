//! From a number's plain text to its value, and what a narrow dtype would lose of that.

use furnace_core::DType;

/// A difference between two rows is blurred if rounding changes it by more than this share.
const BLUR: f64 = 0.01;
/// A few rows of any column may lie close together by chance. In a count or a clock, more than this share of them do.
const BY_CHANCE: f64 = 0.1;

pub(super) fn float(number: &str) -> Option<f64> {
    number.parse().ok()
}

/// Reads an integer, which may be written like `12.0` or `1e3` as long as an `f64` holds it exactly.
pub(super) fn whole(number: &str) -> Option<i64> {
    let exact = |float: &f64| float.fract() == 0.0 && float.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
    number.parse().ok().or_else(|| number.parse().ok().filter(exact).map(|float: f64| float as i64))
}

/// Finds a column that is mostly a large offset, as timestamps and serial numbers are. It gives the first row whose difference from
/// the one above is blurred in `dtype`, among numbers so large that this lacks some integers. Large amounts, such as populations,
/// differ by far more than they are rounded.
pub(super) fn first_blurred_step(values: &[f64], dtype: DType) -> Option<usize> {
    let eps = dtype.finfo().eps;
    let rounded = |value: f64| {
        let spacing = value.abs().log2().floor().exp2() * eps;
        if spacing > 1.0 { (value / spacing).round_ties_even() * spacing } else { value }
    };
    let steps = (1..values.len()).filter(|&row| values[row] != values[row - 1]);
    let is_blurred = |&row: &usize| {
        let (above, value) = (values[row - 1], values[row]);
        let is_large = above.abs().max(value.abs()) * eps >= 2.0;
        is_large && (rounded(value) - rounded(above) - (value - above)).abs() > BLUR * (value - above).abs()
    };
    let is_common = steps.clone().filter(is_blurred).count() as f64 > BY_CHANCE * steps.clone().count() as f64;
    steps.clone().find(is_blurred).filter(|_| is_common)
}
