//! The uniform distribution.

use furnace_core::internal::context::batches_of;
use furnace_core::internal::formulas::is_seen_within;
use furnace_core::internal::numbers::operand;
use furnace_core::{DType, Ints, Operand, Tensor, Tree, where_};

use super::checks::{Checks, constructors};
use super::interface::{distribution, of_numbers};
use super::parameter::{Parameter, parameters};
use super::precision::{ORDINARY, promoted, result_dtype, widened};
use super::support::{drawn_shape, tail_quotient};
use crate::float_limits::FloatLimits;

/// The uniform distribution on `[low, high)`.
#[derive(Clone, Debug, Tree)]
pub struct Uniform {
    pub(super) low: Parameter,
    pub(super) high: Parameter,
}

distribution!(Uniform, reparameterized, |this| of_numbers(&this.low));

constructors! { Uniform:
    /// Makes it from its two ends.
    new, new_ex = checked(low: impl Operand, high: impl Operand);
}

/// The lower end and the width in a `unit` that is 1, or 2 where the width itself would overflow.
pub(super) struct Interval {
    unit: Tensor,
    low: Tensor,
    width: Tensor,
}

impl Interval {
    pub(super) fn new(low: &Tensor, high: &Tensor) -> Interval {
        let overflows = (high.detach() - low.detach()).eq(f64::INFINITY);
        let unit = overflows.to(low.dtype()) + 1;
        let low = low / &unit;
        Interval { width: high / &unit - &low, unit, low }
    }

    pub(super) fn log_width(&self) -> Tensor {
        self.width.log() + self.unit.log()
    }
}

impl Uniform {
    #[track_caller]
    fn checked(checks: &mut Checks, low: impl Operand, high: impl Operand) -> Uniform {
        let [low, high] = parameters(checks.distribution, [operand(low), operand(high)]);
        let mut low = checks.finite(1, "low", low);
        let mut high = checks.finite(2, "high", high);
        let in_order = checks.require(2, low.lt(&high.tensor), "`low` must be less than `high`");
        low.tensor = in_order.or(&low, 0);
        high.tensor = in_order.or(&high, 1);
        Uniform { low, high }
    }

    /// The parameter `low`.
    pub fn low(&self) -> &Tensor {
        &self.low
    }

    /// The parameter `high`.
    pub fn high(&self) -> &Tensor {
        &self.high
    }

    /// Draws `[..shape, ..batch]`, differentiably by the parameters.
    #[track_caller]
    pub fn rsample(&self, shape: impl Ints) -> Tensor {
        let ([low, high], dtype) = widened([&self.low, &self.high]);
        let _batches = batches_of(&[&low, &high]);
        let fractions = low.like().rand(drawn_shape(shape, &low));
        let draws = &fractions * (&high - &low) + &low;
        if dtype == draws.dtype() && is_seen_within(&(&high - &draws), f64::MIN_POSITIVE..=*ORDINARY.end()) {
            return draws;
        }
        let Interval { unit, low, width } = Interval::new(&low, &high);
        let draws = (fractions * width + low) * unit;
        // Rounding can reach the end that is left out.
        let last = float_below(&high, dtype);
        where_(&draws.le(&last), draws, last).to(dtype)
    }

    /// The logarithm of the density at each value.
    #[track_caller]
    pub fn log_prob(&self, value: &Tensor) -> Tensor {
        // The ends are rounded as in a comparison, so that the `f32` nearest to 0.7 lies in `[0.7, 1)`.
        let ([low, high, x], compared) = widened([&self.low, &self.high, value]);
        let x = x.to(compared);
        let inside = x.ge(low.to(compared)) & x.lt(high.to(compared));
        let dtype = result_dtype(&[&self.low, &promoted(value, &self.low)]);
        where_(&inside, -self.interval(dtype).log_width(), f64::NEG_INFINITY).to(dtype)
    }

    /// The probability of a draw that is at most each value.
    #[track_caller]
    pub fn cdf(&self, value: &Tensor) -> Tensor {
        let ([low, high, x], dtype) = widened([&self.low, &self.high, value]);
        let Interval { unit, low, width } = Interval::new(&low, &high);
        tail_quotient(&(x / unit - low), &width).clamp(0, 1).to(dtype)
    }

    /// The mean.
    pub fn mean(&self) -> Tensor {
        let ([low, high], dtype) = widened([&self.low, &self.high]);
        (low * 0.5 + high * 0.5).to(dtype)
    }

    /// The variance.
    pub fn variance(&self) -> Tensor {
        let ([low, high], dtype) = widened([&self.low, &self.high]);
        let width = high - low;
        (&width / 12 * width).to(dtype)
    }

    /// The entropy, in nats.
    pub fn entropy(&self) -> Tensor {
        let dtype = result_dtype(&[&self.low]);
        self.interval(dtype).log_width().to(dtype)
    }

    /// The interval, in the dtype in which results of `dtype` are computed.
    fn interval(&self, dtype: DType) -> Interval {
        Interval::new(&self.low.cast(dtype.accumulator()), &self.high.cast(dtype.accumulator()))
    }
}

/// The greatest value of `dtype` that is less than `x` rounded to it, in the dtype of `x`.
fn float_below(x: &Tensor, dtype: DType) -> Tensor {
    let FloatLimits { epsilon, smallest, .. } = FloatLimits::of(dtype);
    let rounded = x.to(dtype).to(x.dtype());
    // This is between 5/8 and 5/4 of the distance to that value, so the difference rounds to it.
    let step = (rounded.detach().abs() * (0.625 * epsilon)).clamp_min(smallest);
    (rounded - step).to(dtype).to(x.dtype())
}
