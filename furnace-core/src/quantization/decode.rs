//! What each format's bytes mean, in plain operations, so that it works on every backend.

use std::ops::Range;

use half::f16;

use super::Quantization;
use crate::backend::Gather;
use crate::dispatch::apply_one;
use crate::{DType, Tensor, cat, where_};

/// What the four bits of `Iq4Nl` and `Iq4Xs` stand for.
const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// The elements, in `f32`, of bytes whose last dimension runs through whole blocks.
#[track_caller]
pub(crate) fn decode(format: Quantization, bytes: &Tensor) -> Tensor {
    let block = Blocks(bytes.reshaped(&[bytes.numel() / format.block_bytes(), format.block_bytes()]));
    let elements = match format {
        Quantization::Q8_0 => block.signed(2..34) * block.half(0),
        Quantization::Q4_0 => (block.fields(2..18, 4, 16) - 8) * block.half(0),
        Quantization::Q4_1 => block.fields(4..20, 4, 16) * block.half(0) + block.half(2),
        Quantization::Q5_0 => (block.fields(6..22, 4, 16) + block.fields(2..6, 1, 1) * 16 - 16) * block.half(0),
        Quantization::Q5_1 => {
            (block.fields(8..24, 4, 16) + block.fields(4..8, 1, 1) * 16) * block.half(0) + block.half(2)
        }
        Quantization::Q2K => {
            let scales = block.masked(0..16, 0x0f) * block.half(80);
            let offsets = block.masked(0..16, 0xf0) / 16 * block.half(82);
            scaled(&block.fields(16..80, 2, 32), &scales) - offsets.unsqueeze(2)
        }
        Quantization::Q3K => {
            let scales = block.fields(96..104, 4, 8) + block.fields(104..108, 2, 4) * 16 - 32;
            let integers = block.fields(32..96, 2, 32) + block.fields(0..32, 1, 32) * 4 - 4;
            scaled(&integers, &(scales * block.half(108)))
        }
        Quantization::Q4K => block.with_six_bit_scales(&block.fields(16..144, 4, 32)),
        Quantization::Q5K => {
            block.with_six_bit_scales(&(block.fields(48..176, 4, 32) + block.fields(16..48, 1, 32) * 16))
        }
        Quantization::Q6K => {
            let integers = block.fields(0..128, 4, 64) + block.fields(128..192, 2, 32) * 16 - 32;
            scaled(&integers, &(block.signed(192..208) * block.half(208)))
        }
        Quantization::Iq4Nl => look_up(&LEVELS.map(f32::from), &block.fields(2..18, 4, 16)) * block.half(0),
        Quantization::Iq4Xs => {
            let scales = block.fields(4..8, 4, 1) + block.fields(2..4, 2, 1) * 16 - 32;
            scaled(&look_up(&LEVELS.map(f32::from), &block.fields(8..136, 4, 16)), &(scales * block.half(0)))
        }
    };
    elements.reshaped(&format.shape_of(bytes.shape()))
}

/// Bytes, with one block in each row. Each method gives a matrix of `f32` with as many rows.
struct Blocks(Tensor);

impl Blocks {
    fn bytes(&self, bytes: Range<usize>) -> Tensor {
        self.0.narrow(1, bytes.start, bytes.len())
    }

    fn signed(&self, bytes: Range<usize>) -> Tensor {
        self.bytes(bytes).cast(DType::I8).cast(DType::F32)
    }

    fn masked(&self, bytes: Range<usize>, mask: u8) -> Tensor {
        (self.bytes(bytes) & mask).cast(DType::F32)
    }

    /// Unpacks fields of `bits` bits. Each `run` of bytes gives the lowest field of all its bytes, then the next, and so on.
    fn fields(&self, bytes: Range<usize>, bits: usize, run: usize) -> Tensor {
        let (count, device) = (self.0.size(0), self.0.device());
        let shifts = (0..8).step_by(bits);
        let masks: Vec<[u8; 1]> = shifts.clone().map(|shift| [((1 << bits) - 1) << shift]).collect();
        let units: Vec<[f32; 1]> = shifts.map(|shift| [f32::from(1u8 << shift).recip()]).collect();
        let runs = self.bytes(bytes.clone()).reshaped(&[count, bytes.len() / run, 1, run]);
        let fields = (runs & device.tensor(masks)).cast(DType::F32) * device.tensor(units);
        fields.reshaped(&[count, bytes.len() * 8 / bits])
    }

    /// The `f16` that starts at this byte. Its high byte gives a value and the step by which the low byte adds to that.
    fn half(&self, at: usize) -> Tensor {
        let value = |high: usize, low: u8| f16::from_le_bytes([low, high as u8]).to_f32();
        let starts: [f32; 256] = std::array::from_fn(|high| value(high, 0));
        let steps: [f32; 256] = std::array::from_fn(|high| value(high, 1) - starts[high]);
        let (low, high) = (self.bytes(at..at + 1).cast(DType::F32), self.bytes(at + 1..at + 2));
        // The step after an infinity is NaN.
        look_up(&starts, &high) + where_(&low.eq(0), 0, look_up(&steps, &high) * &low)
    }

    /// `Q4K` and `Q5K` have 8 scales and 8 offsets of six bits. The last four of each are made of the bits that the first leave.
    fn with_six_bit_scales(&self, integers: &Tensor) -> Tensor {
        let unpack = |first: Range<usize>, low_bits: Tensor| {
            cat([self.masked(first.clone(), 0x3f), self.masked(first, 0xc0) / 4 + low_bits], 1)
        };
        let scales = unpack(4..8, self.masked(12..16, 0x0f)) * self.half(0);
        let offsets = unpack(8..12, self.masked(12..16, 0xf0) / 16) * self.half(2);
        scaled(integers, &scales) - offsets.unsqueeze(2)
    }
}

/// Cuts each row of integers into one group for each of its scales, and multiplies them.
fn scaled(integers: &Tensor, scales: &Tensor) -> Tensor {
    integers.unflatten(1, [scales.size(1), integers.size(1) / scales.size(1)]) * scales.unsqueeze(2)
}

fn look_up(table: &[f32], positions: &Tensor) -> Tensor {
    let gather = Gather { in_range: true, ..Gather::new("dequantize", 0) };
    let table = positions.device().tensor(table);
    apply_one(&gather, [&table, &positions.cast(DType::I64).ravel()]).reshaped(positions.shape())
}
