//! Floats of eight bits. Furnace has no such dtype, but `f32` holds each of them exactly.

use furnace_core::internal::bytes;
use furnace_core::{DType, Tensor};
use furnace_device::cpu;

/// The formats, by PyTorch's names. `E` and `M` count the bits of the exponent and of the mantissa.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Float8 {
    /// It has no infinities, and is NaN if all bits but the sign are set.
    E4m3fn,
    /// It has no infinities, and its only NaN stands in the place of -0.
    E4m3fnuz,
    /// It follows IEEE 754's rules.
    E5m2,
    E5m2fnuz,
    /// It is a power of two, without a sign.
    E8m0fnu,
}

impl Float8 {
    fn value(self, bits: u8) -> f64 {
        let sign = if bits < 0x80 { 1.0 } else { -1.0 };
        let magnitude = bits & 0x7F;
        let finite = |mantissa_bits: i32, bias: i32| {
            let exponent = i32::from(magnitude >> mantissa_bits);
            let fraction = f64::from(magnitude) / 2f64.powi(mantissa_bits) - f64::from(exponent);
            let leading = if exponent == 0 { 0.0 } else { 1.0 };
            sign * (leading + fraction) * 2f64.powi(exponent.max(1) - bias)
        };
        match self {
            Float8::E4m3fn if magnitude == 0x7F => f64::NAN,
            Float8::E4m3fn => finite(3, 7),
            Float8::E4m3fnuz | Float8::E5m2fnuz if bits == 0x80 => f64::NAN,
            Float8::E4m3fnuz => finite(3, 8),
            Float8::E5m2fnuz => finite(2, 16),
            Float8::E5m2 if magnitude == 0x7C => sign * f64::INFINITY,
            Float8::E5m2 if magnitude > 0x7C => f64::NAN,
            Float8::E5m2 => finite(2, 15),
            Float8::E8m0fnu if bits == 0xFF => f64::NAN,
            Float8::E8m0fnu => 2f64.powi(i32::from(bits) - 127),
        }
    }

    /// Gives the `f32` values that a tensor of `u8` stands for.
    pub(super) fn widen(self, bits: &Tensor) -> Tensor {
        let values: [_; 256] = std::array::from_fn(|bits| (self.value(bits as u8) as f32).to_ne_bytes());
        bytes::with_bytes(bits, |narrow| {
            bytes::from_bytes(&cpu(), DType::F32, bits.shape(), |wide| {
                for (wide, &bits) in wide.as_chunks_mut().0.iter_mut().zip(narrow) {
                    *wide = values[usize::from(bits)];
                }
            })
        })
    }
}
