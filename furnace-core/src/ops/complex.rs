//! Making complex tensors, and taking them apart.

use std::f64::consts::PI;

use crate::args::broadcast_shapes;
use crate::dispatch::Parts;
use crate::error::ensure;
use crate::promotion::result_type;
use crate::{Tensor, stack, where_};

/// Makes complex numbers from real and imaginary parts, which broadcast. It gives `c128` from `f64`, and otherwise `c64`.
///
/// ```
/// use furnace::{Complex, complex, tensor};
///
/// let z = complex(&tensor([3.0, 0.0]), &tensor([4.0, 1.0]));
/// assert_eq!(z.abs(), tensor([5.0, 1.0]));
/// assert_eq!((&z * &z).i(1).item_as::<Complex<f64>>(), Complex::new(-1.0, 0.0));
/// ```
#[track_caller]
pub fn complex(real: &Tensor, imag: &Tensor) -> Tensor {
    let [real, imag] = alike("complex", real, imag);
    Tensor::complex(real, imag)
}

/// Makes complex numbers from their magnitudes and angles, as [`complex`] does from parts.
#[track_caller]
pub fn polar(abs: &Tensor, angle: &Tensor) -> Tensor {
    let [abs, angle] = alike("polar", abs, angle);
    Tensor::complex(&abs * angle.cos(), abs * angle.sin())
}

/// Two real tensors, with one shape and the dtype of a complex number's parts.
#[track_caller]
fn alike(operation: &str, a: &Tensor, b: &Tensor) -> [Tensor; 2] {
    let dtype = result_type([a, b]);
    ensure!(!dtype.is_complex(), DType, operation, "needs real numbers, but got {dtype}; take `.real()` of them");
    let (ours, theirs) = (a.device(), b.device());
    ensure!(
        ours == theirs,
        Device,
        operation,
        "the operands are on {ours} and on {theirs}; move one with `.to(&device)`"
    );
    let (shape, dtype) = (broadcast_shapes(operation, a.shape(), b.shape()), dtype.or_float().to_complex().to_real());
    [a.cast(dtype).broadcast(&shape), b.cast(dtype).broadcast(&shape)]
}

impl Tensor {
    /// Gives the real parts, without a copy. A real tensor stays as it is.
    #[track_caller]
    pub fn real(&self) -> Tensor {
        self.parts().map_or(self, |parts| &parts.real).unchanged()
    }

    /// Gives the imaginary parts of a complex tensor, without a copy.
    #[track_caller]
    pub fn imag(&self) -> Tensor {
        self.expect_complex("imag").imag.unchanged()
    }

    /// Gives the complex conjugates. A real tensor stays as it is.
    #[must_use]
    #[track_caller]
    pub fn conj(&self) -> Tensor {
        if self.is_complex() { Tensor::complex(self.real(), -self.imag()) } else { self.unchanged() }
    }

    /// Gives the conjugate transposes of the matrices in the last two dimensions: PyTorch's `adjoint` and `mH`.
    #[must_use]
    #[track_caller]
    pub fn adjoint(&self) -> Tensor {
        self.expect_rank("adjoint", 2.., "matrices").t().conj()
    }

    /// Gives the angles, from -π to π. On the negative real axis, the sign of the imaginary zero picks the end.
    #[track_caller]
    pub fn angle(&self) -> Tensor {
        if self.is_complex() {
            return self.imag().atan2(self.real());
        }
        let x = self.detach().cast(self.dtype().or_float());
        where_(&x.lt(0), PI, x.masked_fill(&x.ge(0), 0))
    }

    /// Computes `x / |x|`, and 0 at 0. For a real tensor that is [`sign`](Self::sign).
    #[must_use]
    #[track_caller]
    pub fn sgn(&self) -> Tensor {
        if self.is_complex() { crate::complex::sign(self.expect_complex("sgn")) } else { self.sign() }
    }

    /// Gives a real tensor with the parts of a complex one in a new last dimension. Unlike PyTorch's, it is a copy.
    #[track_caller]
    pub fn view_as_real(&self) -> Tensor {
        let Parts { real, imag } = self.expect_complex("view_as_real");
        stack([real, imag], -1)
    }

    /// Undoes [`view_as_real`](Self::view_as_real), without a copy.
    #[track_caller]
    pub fn view_as_complex(&self) -> Tensor {
        let shape = self.expect_float("view_as_complex").shape();
        ensure!(shape.last() == Some(&2), Shape, "view_as_complex", "needs a last size of 2, but got shape {shape:?}");
        complex(&self.select(-1, 0), &self.select(-1, 1))
    }

    /// Gives the inner product of two vectors, with the first conjugated.
    #[track_caller]
    pub fn vdot(&self, other: &Tensor) -> Tensor {
        let ours = self.expect_rank("vdot", 1..=1, "vectors");
        ours.conj().matmul(other.expect_shape("vdot", "second vector", ours.shape()))
    }

    #[track_caller]
    fn expect_complex(&self, operation: &str) -> &Parts {
        let dtype = self.dtype();
        let mend = "cast with `.to(DType::C64)`";
        ensure!(self.is_complex(), DType, operation, "needs complex numbers, but got {dtype}; {mend}");
        self.parts().expect("it is complex")
    }
}
