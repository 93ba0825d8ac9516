//! A tensor's elements as bytes, for files.

use crate::{DType, Device, Tensor};

/// Makes a contiguous tensor whose bytes `fill` writes. Bools must be written as 0 or 1.
#[track_caller]
pub fn from_bytes(device: &Device, dtype: DType, shape: &[usize], fill: impl FnOnce(&mut [u8])) -> Tensor {
    let layout = crate::backend::Layout::contiguous(shape);
    let len = layout.numel() * dtype.size();
    device.fill_host(dtype, layout, |bytes| fill(&mut bytes[..len]))
}

/// Lends the tensor's bytes in row-major order.
#[track_caller]
pub fn with_bytes<R>(tensor: &Tensor, read: impl FnOnce(&[u8]) -> R) -> R {
    tensor.read("save", tensor.dtype(), read)
}
