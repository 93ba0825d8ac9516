//! Each primitive on complex operands, by way of the same or other primitives on their parts.

use std::mem;

use super::functions::refuse;
use super::linalg;
use crate::backend::{Conv, Gather, Map, Matmul, Reduce, ReduceKind, Scan, ScanKind, Solve};
use crate::dispatch::{Arg, Args, Outputs, Parts, Primitive, apply, apply_all, only, single};
use crate::layout::Span;
use crate::primitives::copy::{Cast, Join, Transfer, lost_imaginary_parts};
use crate::primitives::roll::Roll;
use crate::primitives::view::View;
use crate::{Tensor, cat};

impl dyn Primitive {
    /// Applies the primitive to operands of which some are complex.
    #[cold]
    #[track_caller]
    pub(crate) fn apply_on_parts(&self, inputs: &mut [Arg]) -> Outputs {
        if let Some(map) = self.downcast::<Map>() {
            single(map.function.apply_on_parts(inputs))
        } else if let Some(cast) = self.downcast::<Cast>() {
            single(on_each_part(&Cast { dtype: cast.dtype.to_real(), ..*cast }, inputs))
        } else if self.as_update(1).is_some() {
            single(update(self, inputs))
        } else if is_linear(self) {
            single(on_each_part(self, inputs))
        } else if self.is::<Matmul>() || self.is::<Conv>() {
            single(bilinear(self, &inputs[0], &inputs[1]))
        } else if let Some(&Reduce { reduction: ReduceKind::Prod, dims, keepdim }) = self.downcast() {
            let dim = dims.trailing_zeros() as usize;
            let product = product_along(&inputs[0], dim);
            single(if keepdim { product } else { product.squeeze(dim) })
        } else if let Some(&Scan { kind: ScanKind::Prod, dim, reverse: false }) = self.downcast() {
            single(running_product(&inputs[0], dim))
        } else if let Some(solve) = self.downcast::<Solve>() {
            single(linalg::solve(solve, &inputs[0], &inputs[1]))
        } else {
            linalg::factor(self, &inputs[0]).unwrap_or_else(|| refuse(self.name()))
        }
    }
}

/// Whether it only moves or adds up elements, and so treats each part by itself.
fn is_linear(primitive: &dyn Primitive) -> bool {
    primitive.is::<View>()
        || primitive.is::<Join>()
        || primitive.is::<Roll>()
        || primitive.is::<Gather>()
        || primitive.is::<Transfer>()
        || primitive.downcast::<Reduce>().is_some_and(|reduce| reduce.reduction == ReduceKind::Sum)
        || primitive.downcast::<Scan>().is_some_and(|scan| scan.kind == ScanKind::Sum)
}

/// The operands for the real part of a result, and those for its imaginary part. Both get an index as it is.
#[track_caller]
fn split(inputs: &[Arg]) -> [Vec<Tensor>; 2] {
    let is_index = |input: &Arg| !input.is_number() && input.dtype().is_integer();
    let pair = |input: &Arg| match is_index(input) {
        true => (Tensor::clone(input), Tensor::clone(input)),
        false => {
            let Parts { real, imag } = Parts::of(input);
            (real, imag)
        }
    };
    let (real, imag) = inputs.iter().map(pair).unzip();
    [real, imag]
}

#[track_caller]
fn on_each_part(primitive: &dyn Primitive, inputs: &[Arg]) -> Tensor {
    let [real, imag] = split(inputs);
    Tensor::complex(only(apply_all(primitive, &real)), only(apply_all(primitive, &imag)))
}

/// A write to a part of the first input, which is in place if that is spare.
#[track_caller]
fn update(primitive: &dyn Primitive, inputs: &mut [Arg]) -> Tensor {
    if !inputs[0].is_number() && !inputs[0].is_complex() {
        lost_imaginary_parts(inputs[0].dtype());
    }
    let [Arg::Spare(base), rest @ ..] = inputs else { return on_each_part(primitive, inputs) };
    if base.is_number() {
        return on_each_part(primitive, inputs);
    }
    let [real, imag] = split(rest);
    base.change_parts(&mut |parts| {
        for (part, operands) in [(&mut parts.real, &real), (&mut parts.imag, &imag)] {
            let mut inputs: Args = [Arg::Spare(part)].into_iter().chain(operands.iter().map(Arg::Kept)).collect();
            let updated = only(apply(primitive, &mut inputs));
            drop(inputs);
            *part = updated;
        }
    });
    mem::replace(base, Tensor::VACANT)
}

#[track_caller]
fn bilinear(primitive: &dyn Primitive, left: &Tensor, right: &Tensor) -> Tensor {
    let times = |a: &Tensor, b: &Tensor| only(apply(primitive, &mut [Arg::Kept(a), Arg::Kept(b)]));
    let (Parts { real: a, imag: b }, Parts { real: c, imag: d }) = (Parts::of(left), Parts::of(right));
    Tensor::complex(times(&a, &c) - times(&b, &d), times(&a, &d) + times(&b, &c))
}

/// Multiplies the two halves until one slice is left.
#[track_caller]
fn product_along(x: &Tensor, dim: usize) -> Tensor {
    let size = x.shape()[dim];
    if size <= 1 {
        return if size == 0 { x.sum_keepdim(dim) + 1 } else { x.clone() };
    }
    let half = |start: usize| x.sliced(dim, Span::new(start, size / 2));
    let product = product_along(&(half(0) * half(size / 2)), dim);
    if size % 2 == 1 { product * x.sliced(dim, Span::new(size - 1, 1)) } else { product }
}

/// The running product of the neighbouring pairs gives every other result, and one more factor gives the rest.
#[track_caller]
fn running_product(x: &Tensor, dim: usize) -> Tensor {
    let size = x.shape()[dim];
    if size <= 1 {
        return x.clone();
    }
    let every_other = |start: usize, len: usize| x.sliced(dim, Span { start, len, step: 2 });
    let (pairs, later_evens) = (size / 2, (size - 1) / 2);
    let odd = running_product(&(every_other(0, pairs) * every_other(1, pairs)), dim);
    let later = odd.sliced(dim, Span::new(0, later_evens)) * every_other(2, later_evens);
    let even = cat([every_other(0, 1), later], dim);
    let alternating = crate::stack([even.sliced(dim, Span::new(0, pairs)), odd], dim + 1).flatten(dim, dim + 1);
    cat([alternating, even.sliced(dim, Span::new(pairs, size % 2))], dim)
}
