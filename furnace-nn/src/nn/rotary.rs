//! Rotary position embeddings (Su and others, 2021).

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{DType, Int, Tensor, Tree, stack};

use super::parameter::setters;

const NAME: &str = "RotaryEmbedding";

/// Turns pairs of a head's features by angles that grow with the token's position. It has no weights.
///
/// ```
/// use furnace::prelude::*;
///
/// let rotation = nn::RotaryEmbedding::new(2, 10_000.0).at(&tensor([0, 1]));
/// let turned = rotation.apply(&tensor([[1.0, 0.0], [1.0, 0.0]]));
/// assert!(turned.allclose(tensor([[1.0, 0.0], [1f64.cos(), 1f64.sin()]])));
/// ```
#[derive(Clone, Debug, Tree)]
pub struct RotaryEmbedding {
    /// The angle by which each pair turns from one position to the next. Schemes for longer contexts change these.
    #[tree(static)]
    pub frequencies: Vec<f64>,
    #[tree(static)]
    interleaved: bool,
}

impl RotaryEmbedding {
    /// Makes one for the first `size` features of a head. Pair `i` has the frequency `base^(-2i / size)`.
    #[track_caller]
    pub fn new(size: impl Int, base: f64) -> RotaryEmbedding {
        let size = at_least(NAME, "size", 2, size);
        ensure!(size.is_multiple_of(2), Value, NAME, "it turns pairs, so the size must be even, but is {size}");
        ensure!(base > 0.0, Value, NAME, "the base must be positive, but is {base}");
        let frequencies = (0..size / 2).map(|pair| base.powf(-2.0 * pair as f64 / size as f64)).collect();
        RotaryEmbedding { frequencies, interleaved: false }
    }

    setters! {
        /// Sets whether a pair is two neighbours, as in GGUF's Llama files and GPT-J. By default it is the features `i` and
        /// `i + size / 2`, as in `transformers`' Llama.
        interleaved: bool;
    }

    /// The rotation for tokens at these positions. One serves the queries and keys of all layers.
    ///
    /// The positions broadcast to all but the last dimension of what is turned: they are `[tokens]`, or `[batch, 1, tokens]`.
    #[track_caller]
    pub fn at(&self, positions: &Tensor) -> Rotation {
        // At position 100,000, an `f32` angle would be off by a hundredth.
        let angles = positions.to(DType::F64).unsqueeze(-1) * positions.device().tensor(&self.frequencies);
        let (cos, sin, dim) = (angles.cos(), angles.sin(), if self.interleaved { -1 } else { -2 });
        let exact = [stack([&cos, &sin], dim), stack([&-sin, &cos], dim)];
        Rotation { rounded: exact.each_ref().map(|column| column.to(DType::F32)), exact, dim }
    }
}

/// What [`RotaryEmbedding::at`] gives.
#[derive(Clone, Debug, Tree)]
pub struct Rotation {
    /// The two columns of each pair's matrix, in `f64`.
    exact: [Tensor; 2],
    rounded: [Tensor; 2],
    /// Which of a column's last two dimensions runs through a pair.
    #[tree(static)]
    dim: i64,
}

impl Rotation {
    /// Turns `[.., tokens, features]`. Features after the embedding's size stay as they are.
    #[track_caller]
    pub fn apply(&self, x: &Tensor) -> Tensor {
        let [first, second] = if x.dtype() == DType::F64 { &self.exact } else { &self.rounded };
        let (pairs, features) = ([first.size(-2), first.size(-1)], x.size(-1));
        let size = pairs[0] * pairs[1];
        ensure!(x.is_floating_point(), DType, NAME, "it turns floats, not {}", x.dtype());
        ensure!(size <= features, Shape, NAME, "it turns {size} features, but {:?} has fewer", x.shape());
        let paired = x.narrow(-1, 0, size).unflatten(-1, pairs);
        let turned = paired.narrow(self.dim, 0, 1) * first + paired.narrow(self.dim, 1, 1) * second;
        let turned = turned.to(x.dtype()).flatten(-2, -1);
        if size == features { turned } else { furnace_core::cat([turned, x.narrow(-1, size, features - size)], -1) }
    }
}
