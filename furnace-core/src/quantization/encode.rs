//! Rounding floats to blocks, with the results that llama.cpp gets.

use half::f16;

use super::Quantization;
use crate::error::{ensure, fail};

const BLOCK: usize = 32;

/// Fills `bytes` with the blocks of `values`. A block with a NaN or an infinity becomes NaN throughout.
#[track_caller]
pub(crate) fn encode(format: Quantization, values: &[f32], bytes: &mut [u8]) {
    let write_integers = match format {
        Quantization::Q8_0 => eight_bits,
        Quantization::Q4_0 => four_bits,
        _ => fail!(Unsupported, "quantize", "{format} can be loaded but not made; use q8_0 or q4_0"),
    };
    for (values, block) in values.as_chunks().0.iter().zip(bytes.chunks_exact_mut(format.block_bytes())) {
        let extreme = values.iter().fold(0f32, |extreme, &x| if x.abs() > extreme.abs() { x } else { extreme });
        let mut scale = f16::from_f32(write_integers(values, extreme, &mut block[2..]));
        if !values.iter().all(|value| value.is_finite()) {
            scale = f16::NAN;
        }
        ensure!(
            !scale.is_infinite(),
            Value,
            "quantize",
            "the element {extreme:e} is too large for {format}; leave this matrix out of the selector"
        );
        block[..2].copy_from_slice(&scale.to_le_bytes());
    }
}

/// Writes the integers, and gives their scale. `extreme` is the value of the largest magnitude.
fn eight_bits(values: &[f32; BLOCK], extreme: f32, integers: &mut [u8]) -> f32 {
    let scale = extreme.abs() / 127.0;
    let factor = inverse(scale);
    for (integer, value) in integers.iter_mut().zip(values) {
        *integer = ((value * factor).round() as i8).cast_unsigned();
    }
    scale
}

/// The integers run from -8 to 7, so the scale takes the sign that makes the extreme -8.
fn four_bits(values: &[f32; BLOCK], extreme: f32, integers: &mut [u8]) -> f32 {
    let scale = extreme / -8.0;
    let factor = inverse(scale);
    let rounded = |at: usize| ((values[at] * factor + 8.5) as u8).min(15);
    for (at, pair) in integers.iter_mut().enumerate() {
        *pair = rounded(at) | rounded(at + BLOCK / 2) << 4;
    }
    scale
}

fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.recip() }
}
