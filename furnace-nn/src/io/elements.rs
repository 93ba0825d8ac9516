//! Moving a tensor's elements between a file and its buffer, with no copy in between.

use std::io::{self, Write};

use furnace_core::internal::bytes;
use furnace_core::{DType, Tensor};
use furnace_device::cpu;

use super::contents::Stored;
use super::float8::Float8;
use super::limits::count_elements;
use super::problem::Outcome;

/// How a file holds an element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Encoding {
    /// The dtype that its bits are read into.
    dtype: DType,
    meaning: Meaning,
    big_endian: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Meaning {
    Same,
    Unsigned,
    Float8(Float8),
}

impl Encoding {
    pub(super) const fn of(dtype: DType) -> Encoding {
        Encoding { dtype, meaning: Meaning::Same, big_endian: false }
    }

    pub(super) const fn unsigned(signed: DType) -> Encoding {
        Encoding { meaning: Meaning::Unsigned, ..Encoding::of(signed) }
    }

    pub(super) const fn float8(format: Float8) -> Encoding {
        Encoding { meaning: Meaning::Float8(format), ..Encoding::of(DType::U8) }
    }

    /// The bytes of one element.
    pub(super) fn size(self) -> usize {
        self.dtype.size()
    }

    pub(super) fn big_endian(self, big_endian: bool) -> Encoding {
        Encoding { big_endian, ..self }
    }

    /// The bytes that a tensor of this shape takes.
    pub(super) fn bytes(self, shape: &[usize]) -> Outcome<u64> {
        Ok((count_elements(shape)? * self.dtype.size()) as u64)
    }

    /// Makes a tensor on the CPU from the bytes that `fill` writes. The caller has checked that the file has that many.
    pub(super) fn read(self, shape: &[usize], fill: impl FnOnce(&mut [u8]) -> io::Result<()>) -> Outcome<Tensor> {
        let mut filled = Ok(());
        let tensor = bytes::from_bytes(&cpu(), self.dtype, shape, |bytes| {
            filled = fill(bytes);
            if self.big_endian != cfg!(target_endian = "big") {
                swap_order(bytes, self.dtype);
            }
            if self.dtype == DType::Bool {
                bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
        });
        filled?;
        Ok(tensor)
    }

    /// Says what the bits of a tensor that [`read`](Self::read) made, or of a view of one, stand for.
    pub(super) fn stored(self, bits: Tensor) -> Stored {
        match self.meaning {
            Meaning::Same => Stored::Ready(bits),
            Meaning::Unsigned => Stored::Unsigned(bits),
            Meaning::Float8(format) => Stored::Float8(bits, format),
        }
    }
}

fn swap_order(bytes: &mut [u8], dtype: DType) {
    bytes.chunks_exact_mut(dtype.to_real().size()).for_each(<[u8]>::reverse);
}

/// Writes the elements in row-major order, little-endian.
pub(super) fn write(tensor: &Tensor, out: &mut dyn Write) -> io::Result<()> {
    bytes::with_bytes(tensor, |bytes| {
        if cfg!(target_endian = "little") {
            return out.write_all(bytes);
        }
        let mut swapped = bytes.to_vec();
        swap_order(&mut swapped, tensor.dtype());
        out.write_all(&swapped)
    })
}
