//! How complex elements move to and from the host, where their parts alternate.

use crate::backend::{Layout, Storage};
use crate::dispatch::{Content, Parts, Spec, apply_one, untraced};
use crate::error::OrRaise;
use crate::primitives::view::Restride;
use crate::{DType, Tensor};

impl Tensor {
    /// A complex tensor from a buffer in which real and imaginary parts alternate.
    #[track_caller]
    pub(super) fn from_interleaved(spec: &Spec, storage: Storage) -> Tensor {
        let both = spec.with_shape(&[spec.layout.numel(), 2]).with_dtype(spec.dtype.to_real());
        let both = Tensor::from_parts(both, Content::Data(storage));
        let part = |position: usize| {
            let packed = both.select(1, position).copied();
            apply_one(&Restride(spec.layout.clone()), [&packed])
        };
        untraced(|| Tensor::complex(part(0), part(1)))
    }

    /// A host buffer with the elements, in row-major order and cast to a complex `dtype`.
    #[track_caller]
    pub(super) fn download_interleaved(&self, operation: &str, dtype: DType) -> Storage {
        let mut host = Storage::host(Layout::contiguous(self.shape()).numel() * dtype.size()).or_raise();
        let elements: &mut [u8] = host.as_mut_slice().expect("a new buffer has one owner");
        let (Parts { real, imag }, size) = (untraced(|| Parts::of(self)), dtype.to_real().size());
        for (part, start) in [(real, 0), (imag, size)] {
            part.read(operation, dtype.to_real(), |bytes| {
                for (element, value) in elements.chunks_exact_mut(2 * size).zip(bytes.chunks_exact(size)) {
                    element[start..][..size].copy_from_slice(value);
                }
            });
        }
        host
    }
}
