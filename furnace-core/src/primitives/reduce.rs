//! Reductions.

use super::scan::previous;
use super::{one_tangent, tangent};
use crate::backend::{Reduce, ReduceKind, Scan, ScanKind};
use crate::dispatch::{Arg, Outputs, Primitive, Tangents, apply_all, apply_one, launch};
use crate::layout::Dims;
use crate::transforms::batch::Batch;
use crate::transforms::tape::{Backward, Saved};
use crate::{DType, Tensor};

impl Reduce {
    fn reduces(&self, dim: usize) -> bool {
        self.dims >> dim & 1 == 1
    }

    /// The input's shape, with size 1 in the reduced dimensions.
    fn kept_shape(&self, input: &[usize]) -> Dims {
        input.iter().enumerate().map(|(dim, &size)| if self.reduces(dim) { 1 } else { size }).collect()
    }

    fn sum(&self, x: &Tensor, keepdim: bool) -> Tensor {
        apply_one(&Reduce { reduction: ReduceKind::Sum, dims: self.dims, keepdim }, [x])
    }

    /// The derivative of the result by each element of `x`.
    fn partials(&self, x: &Tensor, y: &Tensor) -> Tensor {
        if self.reduction == ReduceKind::Prod {
            // The product of the others, without a division, so that zeros need no special case.
            let dim = self.dims.trailing_zeros() as usize;
            let [before, after] = [false, true].map(|reverse| {
                previous(&apply_one(&Scan { kind: ScanKind::Prod, dim, reverse }, [x]), dim, reverse, 1)
            });
            return before * after;
        }
        // Ties share equally.
        let chosen = (x.eq(y.reshaped(&self.kept_shape(x.shape()))) | x.isnan()).cast(x.dtype());
        let count = self.sum(&chosen, true);
        chosen / count
    }
}

impl Primitive for Reduce {
    fn name(&self) -> &'static str {
        match self.reduction {
            ReduceKind::Sum => "sum",
            ReduceKind::Prod => "prod",
            ReduceKind::Max => "amax",
            ReduceKind::Min => "amin",
            ReduceKind::ArgMax => "argmax",
            ReduceKind::ArgMin => "argmin",
        }
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        let x = &inputs[0];
        let kept = self.kept_shape(x.shape()).into_iter().enumerate();
        let shape: Dims = kept.filter(|&(dim, _)| self.keepdim || !self.reduces(dim)).map(|(_, size)| size).collect();
        let dtype =
            if matches!(self.reduction, ReduceKind::ArgMax | ReduceKind::ArgMin) { DType::I64 } else { x.dtype() };
        let spec = x.spec().with_shape(&shape).with_dtype(dtype);
        launch(self.name(), self.clone(), inputs, [spec])
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &[Option<Tensor>]) -> Tangents {
        let dx = tangent(tangents, 0);
        one_tangent(match self.reduction {
            ReduceKind::Sum => self.sum(dx, self.keepdim),
            _ => self.sum(&(self.partials(&inputs[0], &outputs[0]) * dx), self.keepdim),
        })
    }

    fn saves(&self, _: usize) -> Saved {
        if self.reduction == ReduceKind::Sum { Saved::NOTHING } else { Saved::ALL }
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, x, y) = (backward.take(0), backward.inputs(), backward.outputs());
        backward.give(0, |spec| {
            let spread = cotangent.reshaped(&self.kept_shape(spec.shape()));
            if self.reduction == ReduceKind::Sum {
                spread.broadcast(spec.shape())
            } else {
                self.partials(&x[0], &y[0]) * spread
            }
        });
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(&Reduce { dims: self.dims << 1, ..*self }, &batch.all())
    }
}

impl Tensor {
    /// Undoes a broadcast from `shape` by summing.
    #[inline]
    pub(crate) fn sum_to(self, shape: &[usize]) -> Tensor {
        if self.shape().iter().eq(shape) { self } else { self.sum_broadcast(shape) }
    }

    fn sum_broadcast(self, shape: &[usize]) -> Tensor {
        let added = self.ndim() - shape.len();
        let broadcast =
            (0..self.ndim()).filter(|&dim| self.shape()[dim] != 1 && (dim < added || shape[dim - added] == 1));
        match broadcast.fold(0, |dims, dim| dims | 1 << dim) {
            0 => self.reshaped(shape),
            dims => {
                apply_one(&Reduce { reduction: ReduceKind::Sum, dims, keepdim: added == 0 }, [&self]).reshaped(shape)
            }
        }
    }
}
