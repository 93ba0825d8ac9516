//! Products with a weight of 16-bit floats or of quantised blocks, which is never widened as a whole.
//!
//! A few rows read the weight once, at the speed of memory, and widen it in registers (`stream`). Many rows widen one
//! cache-sized block at a time for the kernel of `f32` (`widening`). Where the rows may be rounded too, x86 processors multiply
//! quantised weights in integers instead (`integer`), and some have instructions for rows of `bf16` (`pairs`).

#[cfg(x86_kernels)]
mod integer;
#[cfg(x86_kernels)]
mod pairs;
pub(crate) mod stream;
#[cfg(x86_kernels)]
mod trial;
mod weight;
mod widening;

use furnace_core::backend::{Call, Dequantize, MixedMatmul, RawTensor};
use furnace_core::{DType, Quantization, Result};

use self::weight::Weight;
use crate::matmul::TILE_ROWS;
use crate::matrix::{Mat, MatMut};
use crate::operand::Operand;
use crate::parallel;
use crate::view::{Buffer, View, Widened, widened};

pub(crate) fn has_kernel(format: Quantization) -> bool {
    matches!(format, Quantization::Q8_0 | Quantization::Q4_0)
}

pub(crate) fn can_multiply(op: &MixedMatmul, rows: DType) -> bool {
    rows.accumulator() == DType::F32 && op.format.is_none_or(has_kernel)
}

/// Whether the right operand of a plain product is a matrix of 16-bit floats that is too large to widen first.
pub(crate) fn suits(right: RawTensor) -> bool {
    const LEAST_ELEMENTS: usize = 1024;
    matches!(right.dtype(), DType::F16 | DType::BF16)
        && right.layout().shape().len() == 2
        && right.layout().numel() >= LEAST_ELEMENTS
}

pub(crate) fn matmul(call: &mut Call) -> Result<()> {
    multiply(call, None, false, false)
}

pub(crate) fn mixed_matmul(op: &MixedMatmul, call: &mut Call) -> Result<()> {
    multiply(call, op.format, op.transposed, op.may_round)
}

#[cfg_attr(not(x86_kernels), expect(unused_variables))]
fn multiply(call: &mut Call, format: Option<Quantization>, transposed: bool, may_round: bool) -> Result<()> {
    let (rows, stored, [out]) = (call.tensor(0), View::from(call.tensor(1)), call.outputs());
    let (m, k, n) = (rows.layout().shape()[0], rows.layout().shape()[1], out.layout().shape()[1]);
    if k == 0 {
        out.into_slice::<u8>().fill(0);
        return Ok(());
    }
    let (buffer, strides) = match *stored.strides {
        [down, 1] => (Buffer::Borrowed(stored.bytes), [down, 1]),
        [1, across] if format.is_none() => (Buffer::Borrowed(stored.bytes), [1, across]),
        _ => (stored.contiguous(stored.dtype)?, [stored.shape[1], 1]),
    };
    let weight = Weight::new(&buffer, stored.dtype, format, [stored.shape[0], stored.shape[1]], strides, transposed);
    let mut product = Widened::blank(out)?;
    let out = MatMut::new(product.get_mut(), m, n);
    #[cfg(x86_kernels)]
    let out = {
        let mut out = out;
        let is_done = (may_round && integer::multiply(out.reborrow(), rows, weight)?)
            || (m > TILE_ROWS && pairs::multiply(out.reborrow(), rows, weight)?);
        if is_done {
            product.finish();
            return Ok(());
        }
        out
    };
    if m <= TILE_ROWS {
        widening::few_rows(out, Mat::new(widened(rows)?.get(), m, k), weight)?;
    } else {
        widening::many_rows(out, Operand::new(rows)?.matrix(0), weight)?;
    }
    product.finish();
    Ok(())
}

pub(crate) fn dequantize(&Dequantize { format, .. }: &Dequantize, call: &mut Call) -> Result<()> {
    const BLOCKS_IN_TASK: usize = 1024;
    let (blocks, [out]) = (View::from(call.tensor(0)).contiguous(DType::U8)?, call.outputs());
    parallel::for_each_chunk(out.into_slice(), BLOCKS_IN_TASK * format.block_len(), |task, out| {
        weight::decode_blocks(out, &blocks.get()[task * BLOCKS_IN_TASK * format.block_bytes()..], format);
    });
    Ok(())
}
