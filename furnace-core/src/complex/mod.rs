//! Complex tensors, each of which is a pair of real ones.
//!
//! The pair is the outermost thing about a tensor: it is the parts that transformations track. A primitive that meets a complex
//! operand is done on parts ([`rules`]), and a tree shows its transformations two real leaves for each complex one. So tapes,
//! programs and backends see only real tensors, and a derivative is that of the real view, which is PyTorch's convention.

mod functions;
pub(crate) mod linalg;
pub(crate) mod rules;

pub(crate) use functions::{map, sign};

use crate::{Complex, Scalar, Tensor};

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
