//! The discrete Fourier transform. It is linear, and its transpose is a transform in the other direction.

use std::f64::consts::TAU;

use smallvec::smallvec;

use super::linear_in_all;
use crate::backend::{Fourier, FourierKind, Matmul};
use crate::dispatch::{Arg, Backward, Linearity, Outputs, Parts, Plan, Primitive, Tangents, apply_all};
use crate::layout::{Dims, Span};
use crate::{DType, Tensor, cat, polar, where_};

/// The definition transforms up to this many elements by one matrix product.
const LARGEST_RADIX: usize = 64;

impl Fourier {
    /// Transforms the last dimension of a tensor, which is complex unless the transform is `FromReal`.
    #[track_caller]
    pub(crate) fn of(&self, x: &Tensor) -> Tensor {
        joined(&apply_all(self, &parts(x)))
    }

    fn result_len(&self) -> usize {
        if self.kind == FourierKind::FromReal { self.len / 2 + 1 } else { self.len }
    }

    /// Where, among the first half of the frequencies, are those that have no mirror image: 0 and exactly `len / 2`.
    fn unpaired(&self, like: &Tensor) -> Tensor {
        let doubled = like.device().indices(self.len / 2 + 1) * 2;
        doubled.eq(0) | doubled.eq(self.len)
    }

    /// How often each of those frequencies occurs in the whole spectrum.
    fn multiplicities(&self, like: &Tensor) -> Tensor {
        where_(&self.unpaired(like), 1, 2).cast(like.dtype().to_real())
    }

    fn transposed(&self, cotangent: &Tensor) -> Tensor {
        let with = |kind: FourierKind| Fourier { kind, ..*self };
        match self.kind {
            FourierKind::Forward => with(FourierKind::Inverse).of(cotangent),
            FourierKind::Inverse => with(FourierKind::Forward).of(cotangent),
            FourierKind::FromReal => with(FourierKind::ToReal).of(&(cotangent / self.multiplicities(cotangent))),
            FourierKind::ToReal => with(FourierKind::FromReal).of(cotangent) * self.multiplicities(cotangent),
        }
    }
}

fn parts(x: &Tensor) -> Outputs {
    match x.parts() {
        Some(Parts { real, imag }) => smallvec![real.clone(), imag.clone()],
        None => smallvec![x.clone()],
    }
}

fn joined(parts: &[Tensor]) -> Tensor {
    match parts {
        [real, imag] => Tensor::complex(real.clone(), imag.clone()),
        _ => parts[0].clone(),
    }
}

/// Joins the derivatives of the parts, of which one may be missing.
fn joined_or_zero(derivatives: &[Option<Tensor>]) -> Option<Tensor> {
    let given = derivatives.iter().flatten().next()?;
    let or_zero = |part: &Option<Tensor>| part.clone().unwrap_or_else(|| given.spec().constant(0));
    Some(joined(&derivatives.iter().map(or_zero).collect::<Vec<_>>()))
}

impl Primitive for Fourier {
    fn name(&self) -> &'static str {
        "fft"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let mut shape = Dims::from_slice(inputs[0].shape());
        *shape.last_mut().expect("there is a dimension to transform") = self.result_len();
        let spec = inputs[0].spec().with_shape(&shape);
        match self.kind {
            FourierKind::ToReal => Plan::fused(self.name(), self.clone(), inputs, [spec]),
            _ => Plan::fused(self.name(), self.clone(), inputs, [spec.clone(), spec]),
        }
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let x = joined(&inputs.iter().map(|input| Tensor::clone(input)).collect::<Vec<_>>());
        let (last, half) = (x.ndim() - 1, self.len / 2 + 1);
        let result = match self.kind {
            FourierKind::Forward => by_products(&x, -1.0),
            FourierKind::Inverse => by_products(&x, 1.0),
            FourierKind::FromReal => {
                let spectrum = by_products(&x.cast(x.dtype().to_complex()), -1.0).sliced(last, Span::new(0, half));
                Tensor::complex(spectrum.real(), spectrum.imag().masked_fill(&self.unpaired(&x), 0))
            }
            FourierKind::ToReal => {
                let x = Tensor::complex(x.real(), x.imag().masked_fill(&self.unpaired(&x), 0));
                let mirrored = x.sliced(last, Span::new(1, self.len - half)).flip(last).conj();
                by_products(&cat([x, mirrored], last), 1.0).real()
            }
        };
        parts(&(result * self.scale).contiguous())
    }

    fn jvp(&self, _: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let tangent = joined_or_zero(tangents).expect("an input has a tangent");
        parts(&self.of(&tangent)).into_iter().map(Some).collect()
    }

    fn vjp(&self, backward: &mut Backward) {
        let count = if self.kind == FourierKind::ToReal { 1 } else { 2 };
        let cotangents: Vec<Option<Tensor>> = (0..count).map(|output| backward.try_take(output)).collect();
        let Some(cotangent) = joined_or_zero(&cotangents) else { return };
        for (input, part) in parts(&self.transposed(&cotangent)).into_iter().enumerate() {
            backward.give(input, |_| part);
        }
    }

    fn linearity(&self, varied: &[bool]) -> Linearity {
        linear_in_all(varied)
    }
}

/// `exp(sign * 2πi * exponents / period)`, for integer exponents, in the dtype of `like`.
fn roots_of_unity(exponents: Tensor, period: usize, sign: f64, like: &Tensor) -> Tensor {
    let angles = (exponents % period).cast(DType::F64) * (sign * TAU / period as f64);
    polar(&angles.spec().constant(1), &angles).cast(like.dtype())
}

/// The transform with this sign in its exponent, by Cooley and Tukey's method with a matrix product for each factor of the length.
fn by_products(x: &Tensor, sign: f64) -> Tensor {
    let len = x.size(-1);
    if len == 1 {
        return x.clone();
    }
    let Some(radix) = (2..=LARGEST_RADIX).rfind(|&radix| len.is_multiple_of(radix)) else {
        return by_convolution(x, sign);
    };
    let rest = len / radix;
    let (digits, others) = (x.device().indices(radix), x.device().indices(rest));
    let matrix = roots_of_unity(digits.outer(&digits), radix, sign, x);
    let short = Matmul { tf32: false }.broadcasting(&x.unflatten(-1, [radix, rest]).t(), &matrix);
    let twiddled = short * roots_of_unity(others.outer(&digits), len, sign, x);
    by_products(&twiddled.t(), sign).t().flatten(-2, -1)
}

/// Bluestein's method, for a length without small factors: the transform is a convolution, which can be padded to a power of two.
fn by_convolution(x: &Tensor, sign: f64) -> Tensor {
    let (len, last) = (x.size(-1), x.ndim() - 1);
    let padded = (2 * len - 1).next_power_of_two();
    let chirp = roots_of_unity(x.device().indices(len).square(), 2 * len, sign, x);
    let backwards = chirp.sliced(0, Span::new(1, len - 1)).flip(0);
    let kernel = cat([chirp.pad([0, padded + 1 - 2 * len], 0), backwards], 0).conj();
    let spectrum = by_products(&(x * &chirp).pad([0, padded - len], 0), -1.0) * by_products(&kernel, -1.0);
    by_products(&spectrum, 1.0).sliced(last, Span::new(0, len)) * (chirp / padded)
}
