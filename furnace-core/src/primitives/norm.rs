//! Layer and batch normalisation, which differ only in the dimensions of their statistics and of their weights.
//!
//! The kernels pass statistics from the forward to the backward pass. The definitions compute them again instead, so
//! that derivatives flow only through the normalised output.

use smallvec::smallvec;

use super::image_layout;
use crate::Tensor;
use crate::backend::{BatchNorm, BatchNormBackward, LayerNorm, LayerNormBackward};
use crate::dispatch::{Arg, Backward, Outputs, Plan, Primitive, Saved, Transform, apply, apply_all};
use crate::layout::Dims;
use crate::ops::reduce::Over;
use crate::ops::statistics::{Squares, unscaled};

/// Normalisation over `dims`, with weights that run along `weight_dim`, in plain operations.
struct Plain {
    dims: Dims,
    weight_dim: usize,
    eps: f64,
    center: bool,
}

struct Statistics {
    normalized: Tensor,
    mean: Tensor,
    variance: Tensor,
    rstd: Tensor,
}

impl Plain {
    fn layer(x: &Tensor, eps: f64, center: bool) -> Plain {
        Plain { dims: smallvec![x.ndim() - 1], weight_dim: x.ndim() - 1, eps, center }
    }

    fn batch(x: &Tensor, eps: f64) -> Plain {
        Plain { dims: (0..x.ndim()).filter(|&dim| dim != 1).collect(), weight_dim: 1, eps, center: true }
    }

    fn mean(&self, x: &Tensor) -> Tensor {
        x.mean_keepdim(&self.dims[..])
    }

    fn statistics(&self, x: &Tensor) -> Statistics {
        let x = x.widened();
        let mean = self.center.then(|| self.mean(&x));
        let centered = mean.as_ref().map_or(x.clone(), |mean| x - mean);
        let dims: Vec<i64> = self.dims.iter().map(|&dim| dim as i64).collect();
        let over = Over::new("norm", &centered, Some(&dims), true);
        // What is small beside `eps` need not be scaled up.
        let Squares { terms, sum, scale } = over.squares(&centered, self.eps.sqrt().recip());
        let variance = sum / over.count(&centered);
        let rstd = (&variance + &scale * self.eps * &scale).rsqrt();
        Statistics {
            normalized: terms * &rstd,
            mean: mean.unwrap_or_else(|| variance.zeros_like()),
            variance: unscaled(unscaled(variance, &scale), &scale),
            rstd: if scale.is_number() { rstd } else { rstd * scale },
        }
    }

    /// A weight or bias, shaped to broadcast against `x`.
    fn align(&self, weight: &Tensor, x: &Tensor) -> Tensor {
        if weight.is_number() { weight.clone() } else { weight.with_ones_at(1, x.ndim() - self.weight_dim - 1) }
    }

    fn forward(&self, inputs: &[Arg]) -> (Tensor, Statistics) {
        let (x, statistics) = (&inputs[0], self.statistics(&inputs[0]));
        ((&statistics.normalized * self.align(&inputs[1], x) + self.align(&inputs[2], x)).cast(x.dtype()), statistics)
    }

    fn backward(&self, inputs: &[Arg]) -> Outputs {
        let (dy, x) = (inputs[0].widened(), &inputs[1]);
        let Statistics { normalized, rstd, .. } = self.statistics(x);
        let scaled = &dy * self.align(&inputs[2], x);
        let mut dx = &scaled - &normalized * self.mean(&(&scaled * &normalized));
        if self.center {
            dx -= self.mean(&scaled);
        }
        let others: Dims = (0..x.ndim()).filter(|&dim| dim != self.weight_dim).collect();
        let results = [dx * rstd, (normalized * &dy).sum_dim(&others[..]), dy.sum_dim(&others[..])];
        results.iter().map(|result| result.cast(x.dtype())).collect()
    }
}

/// The bias and the output itself are not read.
const FOR_BACKWARD: Saved = Saved::input(0).and(Saved::input(1)).and(Saved::output(1)).and(Saved::output(2));

fn pull_back(kernel: &impl Primitive, backward: &mut Backward) {
    let (dy, x, y) = (backward.take(0), backward.inputs(), backward.outputs());
    for (input, cotangent) in
        apply(kernel, &mut [&dy, &x[0], &x[1], &y[1], &y[2]].map(Arg::Kept)).into_iter().enumerate()
    {
        backward.give(input, |_| cotangent);
    }
}

impl Primitive for LayerNorm {
    fn name(&self) -> &'static str {
        if self.center { "layer_norm" } else { "rms_norm" }
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let x = &inputs[0];
        let rows = [&x.shape()[..x.ndim() - 1], &[1]].concat();
        let statistic = x.spec().with_shape(&rows).with_dtype(x.dtype().accumulator());
        let specs = [x.spec().with_shape(x.shape()), statistic.clone(), statistic];
        Plan::fused(self.name(), self.clone(), inputs, specs)
    }

    fn has_rule(&self, transform: Transform) -> bool {
        transform == Transform::Reverse
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let (y, Statistics { mean, rstd, .. }) = Plain::layer(&inputs[0], self.eps, self.center).forward(inputs);
        smallvec![y, mean, rstd]
    }

    fn saves(&self, _: usize) -> Saved {
        FOR_BACKWARD
    }

    fn vjp(&self, backward: &mut Backward) {
        pull_back(&LayerNormBackward { eps: self.eps, center: self.center }, backward);
    }
}

impl Primitive for LayerNormBackward {
    fn name(&self) -> &'static str {
        "layer_norm_backward"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let x = inputs[1].spec();
        let weight = x.with_shape(&x.shape()[x.shape().len() - 1..]);
        let specs = [x.with_shape(x.shape()), weight.clone(), weight];
        Plan::fused(self.name(), self.clone(), inputs, specs)
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        Plain::layer(&inputs[1], self.eps, self.center).backward(inputs)
    }
}

/// A kernel of batch normalisation takes its first `images` inputs in one layout, so this copies them and tries again. If they
/// have it already, the backend has declined.
#[track_caller]
fn with_images_laid_out(kernel: &impl Primitive, inputs: &[Arg], images: usize) -> Outputs {
    let x = &inputs[images - 1];
    let layout = image_layout(x.shape(), x);
    if inputs[..images].iter().all(|image| image.layout().same_steps(&layout)) {
        return kernel.definition(inputs);
    }
    let mut operands: Vec<Tensor> = inputs.iter().map(|input| Tensor::clone(input)).collect();
    for image in &mut operands[..images] {
        *image = image.laid_out_as(&layout);
    }
    apply_all(kernel, &operands)
}

impl Primitive for BatchNorm {
    fn name(&self) -> &'static str {
        "batch_norm"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let (x, layout) = (&inputs[0], image_layout(inputs[0].shape(), &inputs[0]));
        if !x.layout().same_steps(&layout) {
            return Plan::Expansion;
        }
        let statistic = x.spec().with_shape(&x.shape()[1..2]).with_dtype(x.dtype().accumulator());
        Plan::fused(self.name(), self.clone(), inputs, [x.spec().with_layout(layout), statistic.clone(), statistic])
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        with_images_laid_out(self, inputs, 1)
    }

    fn has_rule(&self, transform: Transform) -> bool {
        transform == Transform::Reverse
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let (y, Statistics { mean, variance, .. }) = Plain::batch(&inputs[0], self.eps).forward(inputs);
        smallvec![y, mean.ravel(), variance.ravel()]
    }

    fn saves(&self, _: usize) -> Saved {
        FOR_BACKWARD
    }

    fn vjp(&self, backward: &mut Backward) {
        pull_back(&BatchNormBackward { eps: self.eps }, backward);
    }
}

impl Primitive for BatchNormBackward {
    fn name(&self) -> &'static str {
        "batch_norm_backward"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let (x, layout) = (&inputs[1], image_layout(inputs[1].shape(), &inputs[1]));
        if inputs[..2].iter().any(|image| !image.layout().same_steps(&layout)) {
            return Plan::Expansion;
        }
        let weight = x.spec().with_shape(&x.shape()[1..2]);
        Plan::fused(self.name(), self.clone(), inputs, [x.spec().with_layout(layout), weight.clone(), weight])
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        with_images_laid_out(self, inputs, 2)
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        Plain::batch(&inputs[1], self.eps).backward(inputs)
    }
}
