//! Rolling. As a primitive, its transpose is one more roll, which a fused kernel can read in place.

use super::copy::Join;
use super::{moves_elements, one_tangent, tangent};
use crate::Tensor;
use crate::dispatch::{Arg, Backward, Batch, Outputs, Plan, Primitive, Tangents, apply_all, apply_one};
use crate::layout::Span;

/// Moves the last `shift` of the `size` slices along `dim` to the front. Neither part is empty.
#[derive(Clone, Debug)]
pub(crate) struct Roll {
    pub(crate) dim: usize,
    pub(crate) size: usize,
    pub(crate) shift: usize,
}

impl Primitive for Roll {
    fn name(&self) -> &'static str {
        "roll"
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Expansion
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        let Roll { dim, size, shift } = *self;
        let pieces =
            [Span::new(size - shift, shift), Span::new(0, size - shift)].map(|span| inputs[0].sliced(dim, span));
        apply_all(&Join { dim, sizes: pieces.iter().map(|piece| piece.shape()[dim]).collect() }, &pieces)
    }

    fn jvp(&self, _: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        one_tangent(apply_one(self, [tangent(tangents, 0)]))
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, back) = (backward.take_masked(0), Roll { shift: self.size - self.shift, ..*self });
        backward.give(0, |_| cotangent.rearranged(|d| apply_one(&back, [d])));
    }

    moves_elements!();

    fn batch(&self, batch: &Batch) -> Outputs {
        apply_all(&Roll { dim: self.dim + 1, ..*self }, &batch.all())
    }
}
