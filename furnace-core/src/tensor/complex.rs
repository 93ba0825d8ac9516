//! How a tensor holds the [`Parts`] of complex numbers, and how those move to and from the host, where they alternate.

use super::{Content, Node, Repr, Rewrites, Spec, Tensor};
use crate::backend::{Layout, Storage};
use crate::complex::Parts;
use crate::dispatch::untraced;
use crate::error::OrRaise;
use crate::memory::Shared;
use crate::primitives::view::Restride;
use crate::{DType, dispatch};

impl Tensor {
    /// Whether the dtype is one of the complex types.
    #[inline]
    pub fn is_complex(&self) -> bool {
        self.parts().is_some()
    }

    /// Joins two tensors or two numbers, without any check. The result is frozen if they are.
    pub(crate) fn complex(real: Tensor, imag: Tensor) -> Tensor {
        let Some(&Node { ref spec, frozen, .. }) = real.node() else {
            return Tensor(Repr::Complex(Shared::new(Parts { real, imag })));
        };
        let spec = spec.clone().with_dtype(spec.dtype.to_complex());
        let content = Content::Complex(Parts { real, imag });
        Tensor(Repr::Node(Shared::new(Node { spec, frozen, tie: None, rewrites: Rewrites::No, content })))
    }

    #[inline]
    pub(crate) fn parts(&self) -> Option<&Parts> {
        match &self.0 {
            Repr::Node(node) => {
                if let Content::Complex(parts) = &node.content {
                    Some(parts)
                } else {
                    None
                }
            }
            Repr::Complex(parts) => Some(parts),
            _ => None,
        }
    }

    /// Lets `change` replace the parts of a complex tensor. They have no other owner if the tensor has none, so it can work in place.
    pub(crate) fn change_parts(&mut self, change: &mut dyn FnMut(&mut Parts)) {
        /// Joins the parts again, also after a failure.
        struct Open<'a>(&'a mut Tensor, Parts);

        impl Drop for Open<'_> {
            fn drop(&mut self) {
                *self.0 = Tensor::complex(self.1.real.clone(), self.1.imag.clone());
            }
        }

        let parts = self.parts().expect("the tensor is complex").clone();
        *self = Tensor::VACANT;
        change(&mut Open(self, parts).1);
    }

    /// A complex tensor from a buffer in which real and imaginary parts alternate.
    #[track_caller]
    pub(super) fn from_interleaved(spec: &Spec, storage: Storage) -> Tensor {
        let both = spec.with_shape(&[spec.layout.numel(), 2]).with_dtype(spec.dtype.to_real());
        let both = Tensor::from_parts(both, Content::Data(storage));
        let part = |position: usize| {
            let packed = both.select(1, position).copied();
            dispatch::apply_one(&Restride(spec.layout.clone()), [&packed])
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
