//! Making tensors of a given shape or range.

use crate::args::{Int, Ints, at_least, sizes};
use crate::backend::{Layout, Triangle};
use crate::dispatch::{Arg, Spec, apply_one};
use crate::error::ensure;
use crate::primitives::create::Progression;
use crate::primitives::view::{View, Write};
use crate::{DType, Device, Scalar, Tensor, where_};

#[track_caller]
fn real_numbers<const N: usize>(operation: &str, numbers: [Scalar; N]) -> [f64; N] {
    let is_real = !numbers.iter().any(|number| number.dtype().is_complex());
    ensure!(is_real, DType, operation, "takes real numbers; multiply its result by a complex one");
    numbers.map(Scalar::to)
}

impl Device {
    /// Makes a tensor of zeros.
    #[track_caller]
    pub fn zeros(&self, shape: impl Ints) -> Tensor {
        self.filled(&sizes("zeros", shape), Scalar::Float(0.0))
    }

    /// Makes a tensor of ones.
    #[track_caller]
    pub fn ones(&self, shape: impl Ints) -> Tensor {
        self.filled(&sizes("ones", shape), Scalar::Float(1.0))
    }

    /// Makes a tensor with `value` everywhere. Unless this handle has a dtype, a float gives `f32` and an integer `i64`.
    #[track_caller]
    pub fn full(&self, shape: impl Ints, value: impl Into<Scalar>) -> Tensor {
        self.filled(&sizes("full", shape), value.into())
    }

    #[track_caller]
    fn filled(&self, shape: &[usize], value: Scalar) -> Tensor {
        let spec = self.spec(value.default_dtype(), shape);
        // As in PyTorch, `u8` takes a negative number for its bits.
        let is_bit_pattern = spec.dtype == DType::U8 && (-255.0..0.0).contains(&value.to::<f64>());
        if !is_bit_pattern {
            spec.dtype.expect_holds("full", value);
        }
        Tensor::number(value).copy_into(spec)
    }

    #[inline]
    #[track_caller]
    fn spec(&self, default: DType, shape: &[usize]) -> Spec {
        Spec { dtype: self.dtype().unwrap_or(default), device: self.without_dtype(), layout: Layout::contiguous(shape) }
    }

    /// Makes the vector `start, start + step, ..` of the values before `end`. It is `i64` if all three are integers.
    #[track_caller]
    pub fn arange(&self, start: impl Into<Scalar>, end: impl Into<Scalar>, step: impl Into<Scalar>) -> Tensor {
        let (start, end, step) = (start.into(), end.into(), step.into());
        let [from, to, by] = real_numbers("arange", [start, end, step]);
        // Large integers that differ can be one float.
        let distance = match (start, end) {
            (Scalar::Int(start), Scalar::Int(end)) => (i128::from(end) - i128::from(start)) as f64,
            _ => to - from,
        };
        let valid = from.is_finite() && to.is_finite() && by != 0.0 && distance * by.signum() >= 0.0;
        ensure!(valid, Value, "arange", "steps of {step} do not lead from {start} to {end}");
        let (len, dtype) = match (start, end, step) {
            (Scalar::Int(start), Scalar::Int(end), Scalar::Int(step)) => {
                (end.abs_diff(start).div_ceil(step.unsigned_abs()), DType::I64)
            }
            _ if distance.is_infinite() => ((to / by - from / by).ceil() as u64, crate::default_dtype()),
            _ => ((distance / by).ceil() as u64, crate::default_dtype()),
        };
        if len > 0 {
            let last = match (start, step) {
                (Scalar::Int(start), Scalar::Int(step)) => {
                    (i128::from(start) + i128::from(len - 1) * i128::from(step)).into()
                }
                _ => Scalar::Float(from + (len - 1) as f64 * by),
            };
            self.expect_holds("arange", [start, last]);
        }
        self.progression(dtype, usize::try_from(len).unwrap_or(usize::MAX), start, step)
    }

    #[track_caller]
    fn progression(&self, default: DType, len: usize, start: Scalar, step: Scalar) -> Tensor {
        if let Some(dtype) = self.dtype().filter(|dtype| dtype.is_complex()) {
            return self.with_dtype(dtype.to_real()).progression(default, len, start, step).cast(dtype);
        }
        // The distance from the start may overflow where no value does. Halving and doubling are exact.
        if (step.to::<f64>() * len.saturating_sub(1) as f64).is_infinite() && step.to::<f64>().is_finite() {
            let [start, step] = [start, step].map(|number| Tensor::number(number.to::<f64>() / 2.0));
            let spec = self.with_dtype(DType::F64).spec(default, &[len]);
            let halves = apply_one(&Progression(spec), [&start, &step]);
            return (halves * 2).cast(self.dtype().unwrap_or(default));
        }
        apply_one(&Progression(self.spec(default, &[len])), [&Tensor::number(start), &Tensor::number(step)])
    }

    /// Refuses the ends of a range that would wrap around in this handle's dtype.
    #[track_caller]
    fn expect_holds(&self, operation: &str, ends: [Scalar; 2]) {
        for end in ends {
            self.dtype().unwrap_or(DType::F64).expect_holds(operation, end);
        }
    }

    /// The `i64` vector `0, 1, .., len - 1`.
    #[track_caller]
    pub(crate) fn indices(&self, len: usize) -> Tensor {
        self.without_dtype().arange(0, len, 1)
    }

    /// Makes a vector of `steps` evenly spaced values from `start` to `end`, both included.
    #[track_caller]
    pub fn linspace(&self, start: impl Into<Scalar>, end: impl Into<Scalar>, steps: impl Int) -> Tensor {
        let [start, end] = real_numbers("linspace", [start.into(), end.into()]);
        let steps = at_least("linspace", "number of steps", 0, steps);
        self.expect_holds("linspace", [start.into(), end.into()]);
        let step = match (steps.saturating_sub(1) as f64, end - start) {
            // With two values, the last is set below.
            (0.0 | 1.0, _) => 0.0,
            (gaps, distance) if distance.is_infinite() => end / gaps - start / gaps,
            (gaps, distance) => distance / gaps,
        };
        let mut values = self.progression(crate::default_dtype(), steps, start.into(), step.into());
        if steps > 1 {
            values.set(-1, end);
        }
        values
    }

    /// Makes a vector of `base` raised to each value of [`linspace`](Self::linspace).
    #[track_caller]
    pub fn logspace(
        &self,
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        steps: impl Int,
        base: impl Into<Scalar>,
    ) -> Tensor {
        let wide = self.with_dtype(DType::F64);
        wide.full((), base).pow(wide.linspace(start, end, steps)).cast(self.dtype().unwrap_or(crate::default_dtype()))
    }

    /// Makes the identity matrix of size `n`, or, given `(n, m)`, a matrix with ones on its diagonal.
    #[track_caller]
    pub fn eye(&self, size: impl Ints) -> Tensor {
        let size = sizes("eye", size);
        ensure!(matches!(size.len(), 1 | 2), Shape, "eye", "needs one or two sizes, but got {size:?}");
        let mut zeros = self.zeros([size[0], size[size.len() - 1]]);
        let write = Write { view: View::Diagonal { offset: 0 }, shape: zeros.shape().into(), add: false };
        write.apply(Arg::Spare(&mut zeros), &Tensor::number(1))
    }
}

impl Tensor {
    /// A handle that makes tensors on this one's device, in its dtype: `x.like().zeros([3])`.
    pub fn like(&self) -> Device {
        self.device().with_dtype(self.dtype())
    }

    /// Makes zeros with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn zeros_like(&self) -> Tensor {
        self.full_like(0)
    }

    /// Makes ones with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn ones_like(&self) -> Tensor {
        self.full_like(1)
    }

    /// Makes a tensor of `value` with this one's shape, dtype and device.
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Scalar>) -> Tensor {
        self.like().filled(self.shape(), value.into())
    }

    /// Gives the matrices in the last two dimensions with zeros above diagonal number `diagonal`. The main one is 0.
    #[track_caller]
    pub fn tril(&self, diagonal: impl Int) -> Tensor {
        self.triangle("tril", false, diagonal.to_i64())
    }

    /// Gives the matrices in the last two dimensions with zeros below diagonal number `diagonal`. The main one is 0.
    #[track_caller]
    pub fn triu(&self, diagonal: impl Int) -> Tensor {
        self.triangle("triu", true, diagonal.to_i64())
    }

    #[track_caller]
    fn triangle(&self, operation: &str, upper: bool, diagonal: i64) -> Tensor {
        let (rows, columns) = (self.expect_rank(operation, 2.., "matrices").size(-2) as i64, self.size(-1) as i64);
        let diagonal = diagonal.clamp(-rows, columns);
        if super::shortcut::is_open(Triangle { upper, diagonal }, &[self]) {
            return apply_one(&Triangle { upper, diagonal }, [self]);
        }
        let device = self.device().with_dtype(if rows.max(columns) < 1 << 30 { DType::I32 } else { DType::I64 });
        // For each row, the column in which the diagonal meets it.
        let (columns, diagonal) =
            (device.arange(0, columns, 1), device.arange(diagonal, diagonal + rows, 1).unsqueeze(1));
        where_(&if upper { columns.ge(diagonal) } else { columns.le(diagonal) }, self, false)
    }
}
