//! Primitives that only move elements: casts, moves between devices, and joining.

use super::create::Fill;
use super::{moves_elements, one_tangent, tangent};
use crate::backend::{Cat, Convert, Layout};
use crate::dispatch::{
    Arg, Backward, Batch, Content, Effects, Host, Launch, Outputs, Parts, Plan, Primitive, Spec, Tangents, Type,
    apply_all, apply_one, single,
};
use crate::error::{OrRaise, fail};
use crate::layout::{Dims, Span};
use crate::{DType, Device, Tensor};

/// A copy in `dtype`.
#[derive(Clone, Debug)]
pub(crate) struct Cast {
    pub(crate) dtype: DType,
    pub(crate) order: Order,
}

/// How a copy lies in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    AsInput,
    RowMajor,
    /// The input itself if that is row-major, and otherwise a row-major copy. The dtype stays.
    Contiguous,
}

impl Primitive for Cast {
    fn name(&self) -> &'static str {
        if self.order == Order::AsInput { "to" } else { "contiguous" }
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let x = inputs[0].spec();
        let layout = match self.order {
            Order::AsInput => x.layout.packed(),
            Order::Contiguous if x.layout.is_contiguous() => return Plan::View(x.layout.clone()),
            Order::RowMajor | Order::Contiguous => Layout::contiguous(x.shape()),
        };
        Plan::Kernel(Launch::new(Convert {}.into(), 1, [x.with_layout(layout).with_dtype(self.dtype)]))
    }

    fn jvp(&self, _: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        one_tangent(apply_one(self, [tangent(tangents, 0)]))
    }

    fn vjp(&self, backward: &mut Backward) {
        if let Some(cotangent) = backward.try_take_wide(0) {
            backward.give(0, |spec| cotangent.cast(spec.dtype));
        }
    }

    moves_elements!();
}

/// A copy on another device.
#[derive(Clone, Debug)]
pub(crate) struct Transfer(pub(crate) Device);

impl Primitive for Transfer {
    fn name(&self) -> &'static str {
        "to"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = Spec { dtype: inputs[0].dtype(), device: self.0, layout: Layout::contiguous(inputs[0].shape()) };
        Plan::Host(Host { outputs: vec![Type::Tensor(spec)], effects: Effects::MayFail })
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let x = &inputs[0];
        let (host, start) = x.download("to", x.dtype());
        let bytes = x.numel() * x.dtype().size();
        let layout = Layout::contiguous(x.shape());
        single(if host.as_slice::<u8>().len() == bytes {
            let storage = self.0.backend().upload(host).or_raise();
            Tensor::from_parts(Spec { dtype: x.dtype(), device: self.0, layout }, Content::Data(storage))
        } else {
            self.0.fill_host(x.dtype(), layout, |out| {
                out.copy_from_slice(&host.as_slice()[start * x.dtype().size()..][..bytes])
            })
        })
    }

    fn jvp(&self, _: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        one_tangent(tangent(tangents, 0).to(self.0))
    }

    fn vjp(&self, backward: &mut Backward) {
        let cotangent = backward.take_masked(0);
        backward.give(0, |spec| cotangent.rearranged(|x| x.to(spec.device)));
    }

    moves_elements!();
}

/// Joins tensors along `dim`, in which they have these sizes.
#[derive(Clone, Debug)]
pub(crate) struct Join {
    pub(crate) dim: usize,
    pub(crate) sizes: Dims,
}

impl Primitive for Join {
    fn name(&self) -> &'static str {
        "cat"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let mut shape = Dims::from_slice(inputs[0].shape());
        shape[self.dim] = self.sizes.iter().fold(0, |total, &size| size.saturating_add(total));
        let spec = inputs[0].spec().with_shape(&shape);
        Plan::kernel(self.name(), Cat { dim: self.dim }, inputs, [spec])
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let pieces = inputs.iter().zip(tangents).map(|(x, dx)| dx.clone().unwrap_or_else(|| x.spec().constant(0)));
        apply_all(self, &pieces.collect::<Vec<_>>()).into_iter().map(Some).collect()
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, mut start) = (backward.take_masked(0).simplified(), 0);
        for (input, &size) in self.sizes.iter().enumerate() {
            backward.give(input, |_| cotangent.clone().rearranged(|x| x.sliced(self.dim, Span::new(start, size))));
            start += size;
        }
    }

    moves_elements!();

    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(&Join { dim: self.dim + 1, sizes: self.sizes.clone() }, &batch.all())
    }
}

#[cold]
#[track_caller]
pub(crate) fn lost_imaginary_parts(dtype: DType) -> ! {
    fail!(
        DType,
        "cast",
        "this needs {dtype}, but got complex numbers; take `.real()` or `.abs()`, or make all operands complex"
    )
}

impl Tensor {
    /// The tensor in `dtype`, sharing its buffer if it has that already. A number stays as it is.
    #[inline]
    #[track_caller]
    pub(crate) fn cast(&self, dtype: DType) -> Tensor {
        if self.dtype() == dtype || self.is_number() { self.unchanged() } else { self.cast_to_other(dtype) }
    }

    /// Only [`to`](Self::to) drops imaginary parts, so that no operation can lose them in silence.
    #[track_caller]
    fn cast_to_other(&self, dtype: DType) -> Tensor {
        match (self.parts(), dtype) {
            (None, DType::C64 | DType::C128) => {
                let Parts { real, imag } = Parts::of(&self.dequantize().cast(dtype.to_real()));
                Tensor::complex(real, imag)
            }
            (Some(_), DType::Bool) => self.ne(0),
            (Some(_), dtype) if !dtype.is_complex() => lost_imaginary_parts(dtype),
            _ => apply_one(&Cast { dtype, order: Order::AsInput }, [self]),
        }
    }

    /// The tensor as floats of at least 32 bits, in which compositions work so that they round only once.
    #[track_caller]
    pub(crate) fn widened(&self) -> Tensor {
        self.cast(self.dtype().or_float().accumulator())
    }

    /// The tensor in a buffer of its own.
    #[track_caller]
    pub(crate) fn copied(&self) -> Tensor {
        apply_one(&Cast { dtype: self.dtype(), order: Order::RowMajor }, [self])
    }

    /// A copy of an untracked tensor, with a dense layout of the same shape.
    #[track_caller]
    pub(crate) fn copy_as(&self, dtype: DType, layout: Layout) -> Tensor {
        self.copy_into(Spec { dtype, device: self.device(), layout })
    }

    /// A copy of an untracked tensor, or a tensor filled with a number.
    #[inline]
    #[track_caller]
    pub(crate) fn copy_into(&self, spec: Spec) -> Tensor {
        if spec.dtype.is_complex() || self.is_complex() {
            return self.copy_parts_into(spec);
        }
        apply_one(&Fill(spec), [self])
    }

    #[cold]
    #[track_caller]
    fn copy_parts_into(&self, spec: Spec) -> Tensor {
        let (dtype, Parts { real, imag }) = (spec.dtype, Parts::of(self));
        if !dtype.is_complex() {
            lost_imaginary_parts(dtype);
        }
        let spec = spec.with_dtype(dtype.to_real());
        Tensor::complex(real.copy_into(spec.clone()), imag.copy_into(spec))
    }

    /// An untracked tensor with the strides of `layout`, copied only if it has others.
    #[track_caller]
    pub(crate) fn laid_out_as(&self, layout: &Layout) -> Tensor {
        if self.layout().same_steps(layout) { self.unchanged() } else { self.copy_as(self.dtype(), layout.clone()) }
    }
}
