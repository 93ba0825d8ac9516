//! Reductions.

use super::scan::previous;
use super::{one_tangent, tangent};
use crate::backend::{Reduce, ReduceKind, Scan, ScanKind};
use crate::dispatch::{
    Arg, Backward, Batch, Linearity, Masking, Outputs, Plan, Primitive, Saved, Tangents, apply_all, apply_one,
};
use crate::layout::Dims;
use crate::{DType, Tensor, where_};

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
            let x = &x.widened();
            let [before, after] = [false, true].map(|reverse| {
                previous(&apply_one(&Scan { kind: ScanKind::Prod, dim, reverse }, [x]), dim, reverse, 1)
            });
            return before * after;
        }
        // Ties share equally. They may be more than 16 bits can count.
        let chosen = self.chosen(x, y).cast(x.dtype().accumulator());
        let count = self.sum(&chosen, true);
        chosen / count
    }

    /// Where the extremes are.
    fn chosen(&self, x: &Tensor, y: &Tensor) -> Tensor {
        x.eq(y.reshaped(&self.kept_shape(x.shape()))) | x.isnan()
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

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let x = &inputs[0];
        let kept = self.kept_shape(x.shape()).into_iter().enumerate();
        let shape: Dims = kept.filter(|&(dim, _)| self.keepdim || !self.reduces(dim)).map(|(_, size)| size).collect();
        let dtype =
            if matches!(self.reduction, ReduceKind::ArgMax | ReduceKind::ArgMin) { DType::I64 } else { x.dtype() };
        let spec = x.spec().with_shape(&shape).with_dtype(dtype);
        Plan::kernel(self.name(), self.clone(), inputs, [spec])
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let dx = tangent(tangents, 0);
        one_tangent(match self.reduction {
            ReduceKind::Sum => self.sum(dx, self.keepdim),
            ReduceKind::Prod => self.sum(&(self.partials(&inputs[0], &outputs[0]) * dx), self.keepdim).cast(dx.dtype()),
            _ => {
                let shares = self.partials(&inputs[0], &outputs[0]);
                self.sum(&where_(&shares.eq(0), 0, &shares * dx), self.keepdim).cast(dx.dtype())
            }
        })
    }

    fn saves(&self, _: usize) -> Saved {
        if self.reduction == ReduceKind::Sum { Saved::NOTHING } else { Saved::ALL }
    }

    fn vjp(&self, backward: &mut Backward) {
        let (x, y, wants_mask) = (backward.inputs(), backward.outputs(), backward.wants_mask(0));
        let mut cotangent = backward.take_masked(0);
        if !wants_mask && self.reduction == ReduceKind::Sum {
            cotangent = cotangent.into_zeroed().into();
        }
        backward.give(0, |spec| {
            let spread = cotangent.rearranged(|d| d.reshaped(&self.kept_shape(spec.shape())).broadcast(spec.shape()));
            if self.reduction == ReduceKind::Sum {
                return spread;
            }
            let shares = spread.map_value(|d| (self.partials(&x[0], &y[0]) * d).cast(spec.dtype));
            if wants_mask && self.reduction != ReduceKind::Prod {
                shares.restricted(self.chosen(&x[0], &y[0]))
            } else {
                shares
            }
        });
    }

    fn masking(&self, _: &[Arg]) -> Masking {
        if self.reduction == ReduceKind::Prod { Masking::Needed } else { Masking::Passed }
    }

    fn linearity(&self, _: &[bool]) -> Linearity {
        if self.reduction == ReduceKind::Sum { Linearity::Linear } else { Linearity::Nonlinear(self.name()) }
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
        match broadcast_dims(self.shape(), shape) {
            0 => self.reshaped(shape),
            dims => {
                let keepdim = self.ndim() == shape.len();
                apply_one(&Reduce { reduction: ReduceKind::Sum, dims, keepdim }, [&self]).reshaped(shape)
            }
        }
    }
}

/// A bit for each dimension of `large` along which `small` was repeated to give it.
pub(crate) fn broadcast_dims(large: &[usize], small: &[usize]) -> u64 {
    let added = large.len() - small.len();
    let repeated = (0..large.len()).filter(|&dim| large[dim] != 1 && (dim < added || small[dim - added] == 1));
    repeated.fold(0, |dims, dim| dims | 1 << dim)
}

impl Tensor {
    /// Undoes a broadcast of bools from `shape`: an element is true if one of its copies is.
    pub(crate) fn any_to(&self, shape: &[usize]) -> Tensor {
        match broadcast_dims(self.shape(), shape) {
            0 => self.reshaped(shape),
            dims => apply_one(&Reduce { reduction: ReduceKind::Max, dims, keepdim: false }, [self]).reshaped(shape),
        }
    }
}
