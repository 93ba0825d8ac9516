//! The primitives, by family, each with its shape, derivative and batching rules side by side.
//!
//! The operations in `ops` check the user's arguments, so a primitive can assume that its inputs fit.

pub(crate) mod attention;
pub(crate) mod cached_attention;
pub(crate) mod check;
pub(crate) mod clipping;
pub(crate) mod complex_factor;
pub(crate) mod conv;
pub(crate) mod copy;
pub(crate) mod create;
pub(crate) mod cross_entropy;
pub(crate) mod effect;
pub(crate) mod elementwise;
pub(crate) mod factor;
pub(crate) mod fourier;
pub(crate) mod index;
pub(crate) mod logsumexp;
pub(crate) mod lstm;
mod lu;
pub(crate) mod map;
pub(crate) mod matmul;
pub(crate) mod mixed;
pub(crate) mod norm;
pub(crate) mod number;
pub(crate) mod optimizer;
pub(crate) mod pool;
pub(crate) mod prelu;
pub(crate) mod reduce;
pub(crate) mod roll;
pub(crate) mod scan;
mod shortcuts;
pub(crate) mod softmax;
pub(crate) mod solve;
pub(crate) mod view;

use smallvec::smallvec;

use crate::Tensor;
use crate::backend::{Layout, Op};
use crate::dispatch::{Arg, Linearity, Primitive, Tangents, apply_one};

/// The rules of a primitive that only moves, picks or adds up the elements of its float inputs.
macro_rules! moves_elements {
    () => {
        fn masking(&self, _: &[crate::dispatch::Arg]) -> crate::dispatch::Masking {
            crate::dispatch::Masking::Passed
        }

        fn linearity(&self, varied: &[bool]) -> crate::dispatch::Linearity {
            super::linear_in_all(varied)
        }
    };
}
use moves_elements;

/// The linearity of a primitive that is linear in all its inputs together.
fn linear_in_all(varied: &[bool]) -> Linearity {
    if varied.contains(&false) { Linearity::Affine } else { Linearity::Linear }
}

/// The linearity of a primitive that is linear in each of its two inputs.
fn bilinear(primitive: &impl Primitive, varied: &[bool]) -> Linearity {
    if varied.contains(&false) { Linearity::Linear } else { Linearity::Nonlinear(primitive.name()) }
}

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

/// The primitive of a kernel that a backend may decline.
pub(crate) fn as_fused(op: &Op) -> Option<&dyn Primitive> {
    macro_rules! fused {
        ($($name:ident)*) => {
            match op {
                $(Op::$name(primitive) if op.is_fused() => Some(primitive),)*
                _ => None,
            }
        };
    }
    fused!(
        Map SumOfSquares Scale MaxPoolBackward Softmax SoftmaxBackward CrossEntropy CrossEntropyBackward LayerNorm LayerNormBackward
        BatchNorm BatchNormBackward Attention AttentionBackward Lstm LstmBackward SgdStep AdamStep Fourier
        MixedMatmul Dequantize CachedAttention Lu Cofactors RunningExtreme
    )
}
