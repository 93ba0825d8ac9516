//! The primitives, by family, each with its shape, derivative and batching rules side by side.
//!
//! The operations in `ops` check the user's arguments, so a primitive can assume that its inputs fit.

pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod copy;
pub(crate) mod effect;
pub(crate) mod elementwise;
pub(crate) mod factor;
pub(crate) mod index;
pub(crate) mod lstm;
pub(crate) mod map;
pub(crate) mod matmul;
pub(crate) mod norm;
pub(crate) mod optimizer;
pub(crate) mod pool;
pub(crate) mod reduce;
pub(crate) mod scan;
pub(crate) mod softmax;
pub(crate) mod solve;
pub(crate) mod view;

use smallvec::smallvec;

use crate::Tensor;
use crate::backend::Layout;
use crate::dispatch::{Arg, Primitive, Tangents, apply_one};
use crate::transforms::reverse::vjp;
use crate::transforms::tape::Backward;

fn one_tangent(tangent: Tensor) -> Tangents {
    smallvec![Some(tangent)]
}

/// The tangent of an input that must be the tracked one, because no other can be.
fn tangent(tangents: &[Option<Tensor>], input: usize) -> &Tensor {
    tangents[input].as_ref().expect("only this input can have a tangent")
}

/// The sum of the terms that are not zero.
fn sum_terms(terms: impl IntoIterator<Item = Option<Tensor>>) -> Tangents {
    smallvec![terms.into_iter().flatten().reduce(|sum, term| sum + term)]
}

/// The product rule, for a primitive that is linear in each of its two inputs.
fn bilinear_jvp(primitive: &impl Primitive, inputs: &[Arg], tangents: &[Option<Tensor>]) -> Tangents {
    sum_terms([
        tangents[0].as_ref().map(|da| apply_one(primitive, [da, &inputs[1]])),
        tangents[1].as_ref().map(|db| apply_one(primitive, [&inputs[0], db])),
    ])
}

/// The reverse rule of a primitive with one input, as the transpose of its forward rule. It reads all inputs and outputs.
fn transpose_jvp(primitive: &impl Primitive, backward: &mut Backward) {
    let (input, outputs) = (&backward.inputs()[0], backward.outputs());
    // Leaving out the outputs that nobody used also leaves out their singularities.
    let (used, cotangents): (Vec<usize>, Vec<Tensor>) =
        (0..outputs.len()).filter_map(|output| Some((output, backward.try_take(output)?))).unzip();
    let linear = |dx: &Tensor| -> Vec<Tensor> {
        let mut tangents = primitive.jvp(&[Arg::Kept(input)], outputs, &[Some(dx.clone())]);
        used.iter().map(|&output| tangents[output].take().expect("every output has a tangent")).collect()
    };
    backward.give(0, |spec| vjp(linear, &spec.constant(0)).1.call(&cotangents));
}

/// The dense layout of `[batch, channels, ..]` with the channels innermost.
#[track_caller]
fn channels_last(shape: &[usize]) -> Layout {
    Layout::dense(shape, [0].into_iter().chain(2..shape.len()).chain([1]))
}

/// The layout of `shape` that is channels last if `like` is, and otherwise contiguous.
#[track_caller]
fn image_layout(shape: &[usize], like: &Tensor) -> Layout {
    if like.layout().memory_order().last() == Some(&1) || (like.strides()[1] == 1 && like.shape()[1] > 1) {
        channels_last(shape)
    } else {
        Layout::contiguous(shape)
    }
}
