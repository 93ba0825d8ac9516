//! Comparing whole tensors, as `assert_eq!` and the `approx` macros do.

use approx::{AbsDiffEq, RelativeEq, UlpsEq};

use crate::dispatch::Parts;
use crate::{DType, Tensor};

/// Whether the shapes are equal and `close` holds for each pair of elements, or for both parts of complex ones.
fn all_pairs<T: crate::Element>(a: &Tensor, b: &Tensor, close: impl Fn(T, T) -> bool) -> bool {
    if a.is_complex() || b.is_complex() {
        let (a, b) = (Parts::of(a), Parts::of(b));
        return all_real_pairs(&a.real, &b.real, &close) && all_real_pairs(&a.imag, &b.imag, &close);
    }
    all_real_pairs(a, b, &close)
}

fn all_real_pairs<T: crate::Element>(a: &Tensor, b: &Tensor, close: &impl Fn(T, T) -> bool) -> bool {
    a.shape() == b.shape() && a.to_vec().into_iter().zip(b.to_vec()).all(|(a, b)| close(a, b))
}

/// As `torch.equal`: the same shape and the same values, whatever the dtypes and devices. NaN equals nothing.
/// The method [`Tensor::eq`] compares element by element instead.
impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        if self.dtype().promote(other.dtype()).to_real().is_floating_point() {
            all_pairs::<f64>(self, other, |a, b| a == b)
        } else {
            all_pairs::<i64>(self, other, |a, b| a == b)
        }
    }
}

/// The default tolerance is the precision of `f32`, the default dtype.
impl AbsDiffEq for Tensor {
    type Epsilon = f64;

    fn default_epsilon() -> f64 {
        f32::EPSILON.into()
    }

    fn abs_diff_eq(&self, other: &Tensor, epsilon: f64) -> bool {
        all_pairs::<f64>(self, other, |a, b| a == b || a.abs_diff_eq(&b, epsilon))
    }
}

impl RelativeEq for Tensor {
    fn default_relative_epsilon() -> f64 {
        f32::EPSILON.into()
    }

    fn default_max_relative() -> f64 {
        f32::EPSILON.into()
    }

    fn relative_eq(&self, other: &Tensor, epsilon: f64, max_relative: f64) -> bool {
        all_pairs::<f64>(self, other, |a, b| a.relative_eq(&b, epsilon, max_relative))
    }
}

/// Units in the last place are those of the dtype that the two tensors promote to.
impl UlpsEq for Tensor {
    fn default_max_ulps() -> u32 {
        f32::default_max_ulps()
    }

    fn ulps_eq(&self, other: &Tensor, epsilon: f64, max_ulps: u32) -> bool {
        let bits: fn(f64) -> u64 = match self.dtype().promote(other.dtype()) {
            DType::F16 => |x| half::f16::from_f64(x).to_bits().into(),
            DType::BF16 => |x| half::bf16::from_f64(x).to_bits().into(),
            DType::F32 | DType::C64 => |x| (x as f32).to_bits().into(),
            DType::F64 | DType::C128 | DType::Bool | DType::U8 | DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
                f64::to_bits
            }
        };
        all_pairs::<f64>(self, other, |a, b| {
            a.abs_diff_eq(&b, epsilon) || (a.signum() == b.signum() && bits(a).abs_diff(bits(b)) <= max_ulps.into())
        })
    }
}
