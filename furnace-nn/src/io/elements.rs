//! Moving a tensor's elements between a file and its buffer, with no copy in between.

use std::io::{self, Write};

use furnace_core::{DType, Tensor, internal};
use furnace_device::cpu;

use super::limits::count_elements;
use super::problem::{Outcome, require};

/// How a file holds an element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Encoding {
    dtype: DType,
    /// Whether it is the unsigned integer of the dtype's size, which is read into a wider signed one.
    unsigned: bool,
    big_endian: bool,
}

impl Encoding {
    pub(super) const fn of(dtype: DType) -> Encoding {
        Encoding { dtype, unsigned: false, big_endian: false }
    }

    pub(super) const fn unsigned(signed: DType) -> Encoding {
        Encoding { unsigned: true, ..Encoding::of(signed) }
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
        let tensor = internal::from_bytes(&cpu(), self.dtype, shape, |bytes| {
            filled = fill(bytes);
            if self.big_endian != cfg!(target_endian = "big") {
                swap_order(bytes, self.dtype);
            }
            if self.dtype == DType::Bool {
                bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
        });
        filled?;
        Ok(match (self.unsigned, self.dtype) {
            (false, _) => tensor,
            (true, DType::I16) => tensor.to(DType::I32).remainder(1 << 16),
            (true, DType::I32) => tensor.to(DType::I64).remainder(1_i64 << 32),
            (true, _) => {
                require!(tensor.ge(0).all().item_as(), "it has u64 values that do not fit in i64");
                tensor
            }
        })
    }
}

fn swap_order(bytes: &mut [u8], dtype: DType) {
    bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
}

/// Writes the elements in row-major order, little-endian.
pub(super) fn write(tensor: &Tensor, out: &mut dyn Write) -> io::Result<()> {
    internal::with_bytes(tensor, |bytes| {
        if cfg!(target_endian = "little") {
            return out.write_all(bytes);
        }
        let mut swapped = bytes.to_vec();
        swap_order(&mut swapped, tensor.dtype());
        out.write_all(&swapped)
    })
}
