//! Primitives that only move elements: casts, moves between devices, and joining.

use super::view::Span;
use super::{moves_elements, one_tangent, tangent};
use crate::backend::{Cat, Convert, Layout};
use crate::compile::graph::Work;
use crate::compile::trace::trace_of;
use crate::dispatch::{Arg, Outputs, Primitive, Tangents, apply_all, apply_one, launch, launch_in_place, single};
use crate::error::OrRaise;
use crate::layout::Dims;
use crate::tape::Backward;
use crate::tensor::{Content, Spec};
use crate::transforms::batch::Batch;
use crate::{DType, Device, Tensor};

/// A copy in `dtype`.
#[derive(Clone)]
pub(crate) struct Cast {
    pub(crate) dtype: DType,
    /// Whether the copy is row-major, instead of lying in memory as the input does.
    pub(crate) contiguous: bool,
}

impl Primitive for Cast {
    fn name(&self) -> &'static str {
        if self.contiguous { "contiguous" } else { "to" }
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let x = &inputs[0];
        single(x.copy_as(self.dtype, if self.contiguous { Layout::contiguous(x.shape()) } else { x.layout().packed() }))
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
#[derive(Clone)]
pub(crate) struct Transfer(pub(crate) Device);

impl Primitive for Transfer {
    fn name(&self) -> &'static str {
        "to"
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let x = &inputs[0];
        if let Some(trace) = trace_of("to", x) {
            let spec = Spec { dtype: x.dtype(), device: self.0, layout: Layout::contiguous(x.shape()) };
            return if x.numel() == 0 {
                single(spec.constant(0))
            } else {
                Outputs::from_buf(trace.record(Work::Transfer, inputs, [spec], [0]))
            };
        }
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
#[derive(Clone)]
pub(crate) struct Join {
    pub(crate) dim: usize,
    pub(crate) sizes: Dims,
}

impl Primitive for Join {
    fn name(&self) -> &'static str {
        "cat"
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let mut shape = Dims::from_slice(inputs[0].shape());
        shape[self.dim] = self.sizes.iter().fold(0, |total, &size| size.saturating_add(total));
        let spec = inputs[0].spec().with_shape(&shape);
        launch(self.name(), Cat { dim: self.dim }, inputs, [spec])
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

impl Tensor {
    /// The tensor in `dtype`, sharing its buffer if it has that already. A number stays as it is.
    #[inline]
    #[track_caller]
    pub(crate) fn cast(&self, dtype: DType) -> Tensor {
        if self.dtype() == dtype || self.is_number() {
            self.unchanged()
        } else {
            apply_one(&Cast { dtype, contiguous: false }, [self])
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
        apply_one(&Cast { dtype: self.dtype(), contiguous: true }, [self])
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
        let [copy] = launch_in_place(Convert {}.into(), &mut [Arg::Kept(self)], [spec], [0]);
        copy
    }

    /// An untracked tensor with the strides of `layout`, copied only if it has others.
    #[track_caller]
    pub(crate) fn laid_out_as(&self, layout: &Layout) -> Tensor {
        if self.layout().same_steps(layout) { self.unchanged() } else { self.copy_as(self.dtype(), layout.clone()) }
    }
}
