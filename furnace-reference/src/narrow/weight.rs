//! A weight as it is stored, and how to widen a part of it.

use std::ops::Range;

use furnace_core::{DType, Quantization};
use half::{bf16, f16};

use super::stream::Stored;
use crate::matrix::{Mat, MatMut};
use crate::simd::vectorized;
use crate::view::Buffer;

/// The elements in a block of either format that has kernels.
pub(super) const BLOCK: usize = 32;

/// The right operand of a product.
#[derive(Clone, Copy)]
pub(super) struct Weight<'a> {
    pub(super) rows: Rows<'a>,
    /// Whether the stored rows are the operand's columns, as a layer's are in `x Wᵀ`.
    pub(super) is_transposed: bool,
}

/// A matrix whose rows are contiguous.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    F16(Mat<'a, f16>),
    BF16(Mat<'a, bf16>),
    Blocks(Quantization, Mat<'a, u8>),
}

impl<'a> Weight<'a> {
    /// One of the strides is 1, and for blocks it is the second.
    pub(super) fn new(
        buffer: &'a Buffer,
        dtype: DType,
        format: Option<Quantization>,
        mut shape: [usize; 2],
        mut strides: [usize; 2],
        mut is_transposed: bool,
    ) -> Self {
        if strides[1] != 1 {
            shape.reverse();
            strides.reverse();
            is_transposed = !is_transposed;
        }
        let rows = match (format, dtype) {
            (Some(format), _) => Rows::Blocks(format, Mat::strided(buffer.get(), 0, shape, strides)),
            (None, DType::F16) => Rows::F16(Mat::strided(buffer.get(), 0, shape, strides)),
            (None, _) => Rows::BF16(Mat::strided(buffer.get(), 0, shape, strides)),
        };
        Weight { rows, is_transposed }
    }
}

impl Rows<'_> {
    /// Writes a block of the matrix to the start of `buffer`. Its columns must not cut a quantised block.
    pub(super) fn widen<'b>(self, rows: Range<usize>, cols: Range<usize>, buffer: &'b mut [f32]) -> Mat<'b, f32> {
        let (height, width) = (rows.len(), cols.len());
        let mut out = MatMut::new(buffer, height, width);
        match self {
            Rows::F16(matrix) => widen_rows(out, matrix.block(rows, cols)),
            Rows::BF16(matrix) => widen_rows(out, matrix.block(rows, cols)),
            Rows::Blocks(format, bytes) => {
                for (at, row) in rows.enumerate() {
                    decode_blocks(out.row(at), &bytes.row(row)[cols.start / BLOCK * format.block_bytes()..], format);
                }
            }
        }
        Mat::new(buffer, height, width)
    }
}

vectorized!(
    fn widen_rows<W: Stored>(out: MatMut<f32>, source: Mat<W>)
    where
        V: Vector<Elem = f32>,
    {
        let mut out = out;
        for row in 0..source.rows() {
            let (mut targets, mut sources) =
                (out.row(row).chunks_exact_mut(V::LANES), source.row(row).chunks_exact(V::LANES));
            for (target, source) in targets.by_ref().zip(sources.by_ref()) {
                W::load::<V>(source).store(target);
            }
            for (target, source) in targets.into_remainder().iter_mut().zip(sources.remainder()) {
                *target = source.widen();
            }
        }
    }
);

vectorized!(
    /// Fills `out` from the first blocks of `bytes`.
    pub(super) fn decode_blocks(out: &mut [f32], bytes: &[u8], format: Quantization)
    where
        V: Vector<Elem = f32>,
    {
        for (out, block) in out.as_chunks_mut::<BLOCK>().0.iter_mut().zip(bytes.chunks_exact(format.block_bytes())) {
            let mut integers = [0i8; BLOCK];
            if format == Quantization::Q8_0 {
                integers.copy_from_slice(bytemuck::cast_slice(&block[2..][..BLOCK]));
            } else {
                for (at, &pair) in block[2..][..BLOCK / 2].iter().enumerate() {
                    (integers[at], integers[at + BLOCK / 2]) = ((pair & 15) as i8 - 8, (pair >> 4) as i8 - 8);
                }
            }
            let scale = f16::load::<V>(&[f16::from_le_bytes([block[0], block[1]]); 16]).to_array().as_ref()[0];
            *out = integers.map(|integer| f32::from(integer) * scale);
        }
    }
);
