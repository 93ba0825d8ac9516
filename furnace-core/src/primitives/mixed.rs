//! Products with a weight that is stored in fewer bits than it is computed in, and dequantising.

use super::sum_terms;
use crate::backend::{Dequantize, Matmul, MixedMatmul, Support};
use crate::dispatch::{Arg, Backward, Batch, Linearity, Outputs, Plan, Primitive, Saved, Tangents, apply_one, single};
use crate::ops::shape::spliced;
use crate::quantization::decode::decode;
use crate::{DType, Tensor};

impl MixedMatmul {
    /// `a b` in `dtype`, if `b` is a quantised or 16-bit matrix that need not be widened first. The inner sizes agree.
    #[inline]
    #[track_caller]
    pub(crate) fn try_product(a: &Tensor, b: &Tensor, dtype: DType) -> Option<Tensor> {
        if b.ndim() != 2 || (b.dtype() == dtype && b.quantized().is_none()) {
            return None;
        }
        let (product, weight) = match b.quantized() {
            Some(quantized) => {
                let (format, transposed) = (Some(quantized.packing.format), quantized.packing.is_transposed);
                (MixedMatmul { format, transposed, may_round: true }, &quantized.blocks)
            }
            None => (MixedMatmul::for_halves(b.device(), b.dtype(), dtype)?, b),
        };
        dtype.is_floating_point().then(|| product.of_rows(&a.cast(dtype), weight))
    }

    /// The product of rows of `dtype` and a matrix of a 16-bit `stored` type, if the device has a kernel for it.
    pub(crate) fn for_halves(device: crate::Device, stored: DType, dtype: DType) -> Option<MixedMatmul> {
        let product = MixedMatmul { format: None, transposed: false, may_round: false };
        let is_mixed = matches!(stored, DType::F16 | DType::BF16) && dtype == DType::F32;
        (is_mixed && device.backend().support(&product.clone().into(), dtype) == Support::Kernel).then_some(product)
    }

    /// The product for rows with any leading dimensions.
    #[track_caller]
    fn of_rows(&self, rows: &Tensor, weight: &Tensor) -> Tensor {
        let (leading, last) = rows.shape().split_at(rows.ndim() - 1);
        let product = apply_one(self, [&rows.reshaped(&[leading.iter().product(), last[0]]), weight]);
        product.reshaped(&spliced(product.shape(), 0..1, leading))
    }

    /// The right operand as ordinary matrices of `dtype`.
    #[track_caller]
    fn widened(&self, weight: &Tensor, dtype: DType) -> Tensor {
        let values = self.format.map_or_else(|| weight.clone(), |format| apply_one(&Dequantize { format }, [weight]));
        if self.transposed { values.cast(dtype).t() } else { values.cast(dtype) }
    }

    /// Derivatives are those of the dequantised matrix, so their rows are never rounded.
    fn exact(&self) -> MixedMatmul {
        MixedMatmul { may_round: false, ..*self }
    }
}

impl Primitive for MixedMatmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let stored = inputs[1].shape();
        let weight = self.format.map_or_else(|| stored.into(), |format| format.shape_of(stored));
        let spec = inputs[0].spec().with_shape(&[inputs[0].shape()[0], weight[usize::from(!self.transposed)]]);
        Plan::fused(self.name(), self.clone(), inputs, [spec])
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        single(apply_one(&Matmul { tf32: false }, [&inputs[0], &self.widened(&inputs[1], inputs[0].dtype())]))
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        sum_terms([
            tangents[0].as_ref().map(|drows| apply_one(&self.exact(), [drows, &inputs[1]])),
            tangents[1].as_ref().map(|dweight| apply_one(&self.exact(), [&inputs[0], dweight])),
        ])
    }

    fn saves(&self, wanted: usize) -> Saved {
        Saved::input(1 - wanted)
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, inputs) = (backward.take(0), backward.inputs());
        let back = MixedMatmul { transposed: !self.transposed, ..self.exact() };
        backward.give(0, |_| apply_one(&back, [&cotangent, &inputs[1]]));
        backward.give(1, |spec| {
            let (left, right) = if self.transposed { (&cotangent, &inputs[0]) } else { (&inputs[0], &cotangent) };
            Matmul { tf32: false }.product_like(spec, &left.t(), right).cast(spec.dtype)
        });
    }

    fn linearity(&self, varied: &[bool]) -> Linearity {
        super::bilinear(self, varied)
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        let (rows, weight) = (batch.input(0), batch.input(1));
        single(match batch.is_batched(1) {
            true => Matmul { tf32: false }.broadcasting(rows, &self.widened(weight, rows.dtype())),
            false => self.of_rows(rows, weight),
        })
    }
}

impl Primitive for Dequantize {
    fn name(&self) -> &'static str {
        "dequantize"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let spec = inputs[0].spec().with_shape(&self.format.shape_of(inputs[0].shape())).with_dtype(DType::F32);
        Plan::fused(self.name(), self.clone(), inputs, [spec])
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        single(decode(self.format, &inputs[0]))
    }
}
