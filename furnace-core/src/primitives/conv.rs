//! Convolution. Its three maps are each other's transposes, so one rule differentiates them all.

use super::{bilinear_jvp, channels_last};
use crate::Tensor;
use crate::backend::{Conv, ConvPart, Layout};
use crate::dispatch::{Arg, Backward, Batch, Linearity, Outputs, Plan, Primitive, Saved, Tangents, apply_one, single};
use crate::layout::Dims;

/// `[outer, inner, ..]` with the last sizes of `spatial`, for a tensor of `rank` dimensions.
pub(super) fn image_shape(outer: usize, inner: usize, spatial: [usize; 3], rank: usize) -> Dims {
    [outer, inner].iter().chain(&spatial[5 - rank..]).copied().collect()
}

impl Conv {
    fn input_parts(&self) -> [ConvPart; 2] {
        match self.solve_for {
            ConvPart::Features => [ConvPart::Image, ConvPart::Kernel],
            ConvPart::Image => [ConvPart::Features, ConvPart::Kernel],
            ConvPart::Kernel => [ConvPart::Image, ConvPart::Features],
        }
    }
}

impl Primitive for Conv {
    fn name(&self) -> &'static str {
        "conv"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let (a, b, window) = (inputs[0].shape(), inputs[1].shape(), self.window);
        let layout = match self.solve_for {
            ConvPart::Features => channels_last(&image_shape(a[0], b[0], window.count, a.len())),
            ConvPart::Image => channels_last(&image_shape(a[0], b[1] * self.groups, window.image, a.len())),
            ConvPart::Kernel => Layout::contiguous(&image_shape(b[1], a[1] / self.groups, window.kernel, a.len())),
        };
        let spec = inputs[0].spec().with_layout(layout);
        Plan::kernel(self.name(), self.clone(), inputs, [spec])
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        bilinear_jvp(self, inputs, tangents)
    }

    fn saves(&self, wanted: usize) -> Saved {
        Saved::input(1 - wanted)
    }

    fn vjp(&self, backward: &mut Backward) {
        let (cotangent, inputs) = (backward.take(0), backward.inputs());
        for (input, solve_for) in self.input_parts().into_iter().enumerate() {
            // The cotangent stands in for this map's output, and the other input for itself.
            let transposed = Conv { solve_for, ..*self };
            let operand = |part| if part == self.solve_for { &cotangent } else { &inputs[1 - input] };
            backward.give(input, |_| apply_one(&transposed, transposed.input_parts().map(operand)));
        }
    }

    fn linearity(&self, varied: &[bool]) -> Linearity {
        super::bilinear(self, varied)
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        let size = batch.size;
        if self.solve_for != ConvPart::Kernel && !batch.is_batched(1) {
            let output = apply_one(self, [&batch.input(0).flatten(0, 1), batch.input(1)]);
            return single(output.unflatten(0, [size, batch.example_shape(0)[0]]));
        }
        if size == 0 {
            let [a, b] =
                [0, 1].map(|input| batch.input(input).spec().with_shape(batch.example_shape(input)).constant(0));
            return single(apply_one(self, [&a, &b]).unsqueeze(0).narrow(0, 0, 0));
        }
        // Each example becomes groups of its own.
        let (inputs, parts) = (batch.all(), self.input_parts());
        let channels = |part| usize::from(part != ConvPart::Kernel);
        let [a, b] = [0, 1].map(|input| {
            let dim = channels(parts[input]);
            inputs[input].movedim(0, dim).flatten(dim, dim + 1)
        });
        let (output, dim) =
            (apply_one(&Conv { groups: self.groups * size, ..*self }, [&a, &b]), channels(self.solve_for));
        single(output.unflatten(dim, [size, output.shape()[dim] / size]).movedim(dim, 0))
    }
}
