//! How a tensor holds the [`Parts`] of complex numbers.

use super::tensor::Repr;
use super::{Content, Node, Rewrites, Tensor};
use crate::memory::Shared;
use crate::{Complex, Scalar};

/// What a complex tensor or number holds. The two have one shape, one device, and both `f32` or both `f64`.
#[derive(Clone)]
pub(crate) struct Parts {
    pub(crate) real: Tensor,
    pub(crate) imag: Tensor,
}

impl Parts {
    /// The parts of any tensor or number. Those of a real one are itself, and zeros that take no memory.
    #[track_caller]
    pub(crate) fn of(x: &Tensor) -> Parts {
        match x.parts() {
            Some(parts) => parts.clone(),
            None if x.is_number() => Parts { real: x.clone(), imag: Tensor::number(0) },
            None => Parts { real: x.unchanged(), imag: x.spec().constant(0) },
        }
    }

    #[cold]
    pub(crate) fn as_number(&self) -> Option<Scalar> {
        Some(Complex::<f64>::new(self.real.as_number()?.to(), self.imag.as_number()?.to()).into())
    }

    /// The complex tensor with `f` applied to each part.
    pub(crate) fn map(&self, mut f: impl FnMut(&Tensor) -> Tensor) -> Tensor {
        Tensor::complex(f(&self.real), f(&self.imag))
    }
}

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
}
