//! Multi-head attention.

use furnace_core::internal::arguments::{at_least, options};
use furnace_core::internal::errors::{ensure, fail};
use furnace_core::internal::formulas::{attention_weights, equal_parts};
use furnace_core::{AttentionOptions, DType, Int, Tensor, Tree, where_};
use furnace_device::zeros;

use super::init::xavier_uniform;
use super::parameter::{setters, switched};
use super::{Dropout, Linear};
use crate::Module;

const NAME: &str = "MultiheadAttention";

options! {
    /// What the queries of an attention layer may not see. In a mask of bools **`true` means hidden**, as in PyTorch's layers
    /// and unlike in `scaled_dot_product_attention`. A mask of floats is added to the scores.
    AttentionMasks {
        /// A mask `[queries, keys]`, or `[batch * heads, queries, keys]`.
        attn_mask: Option<Tensor> = None, |mask: &Tensor| Some(mask.clone());
        /// A mask `[batch, keys]`.
        key_padding_mask: Option<Tensor> = None, |mask: &Tensor| Some(mask.clone());
        /// Whether query `i` sees only the keys `0..=i`. The default is `false`.
        is_causal: bool = false, |causal: bool| causal;
    }
}

#[track_caller]
fn additive(mask: &Tensor, query: &Tensor) -> Tensor {
    match mask.dtype() {
        DType::Bool => where_(mask, f64::NEG_INFINITY, query.like().zeros(())),
        dtype if dtype.is_floating_point() => mask.to(query.dtype()),
        dtype => fail!(DType, NAME, "a mask holds bools or floats, not {dtype}"),
    }
}

impl AttentionMasks {
    /// The sum of the two masks, for queries and keys `[.., heads, length, size]`.
    #[track_caller]
    fn combined(&self, query: &Tensor, key: &Tensor) -> Option<Tensor> {
        let (batch, heads, pairs) =
            (&query.shape()[..query.ndim() - 3], query.size(-3), [query.size(-2), key.size(-2)]);
        let mut sum = None;
        if let Some(mask) = &self.attn_mask {
            let (shape, per_head) = (mask.shape(), [batch.iter().product::<usize>() * heads, pairs[0], pairs[1]]);
            ensure!(
                shape == pairs || shape == per_head,
                Shape,
                NAME,
                "the mask {shape:?} must be {pairs:?} or {per_head:?}"
            );
            let mask = additive(mask, query);
            sum = Some(if mask.ndim() == 2 { mask } else { mask.reshape([batch, &[heads], &pairs].concat()) });
        }
        if let Some(mask) = &self.key_padding_mask {
            let (shape, needed) = (mask.shape(), [batch, &pairs[1..]].concat());
            ensure!(shape == needed, Shape, NAME, "the key padding mask {shape:?} must be {needed:?}");
            let mask = additive(mask, query).unsqueeze(-2).unsqueeze(-2);
            sum = Some(sum.map_or_else(|| mask.clone(), |sum| sum + &mask));
        }
        sum
    }
}

/// Attention with several heads, over `[length, batch, features]`. The batch may be left out.
///
/// ```
/// use furnace::prelude::*;
///
/// let (attention, x) = (nn::MultiheadAttention::new(8, 2).batch_first(true), randn([3, 5, 8]));
/// let (output, weights) = attention.forward_with_weights(&x, &x, &x, &nn::AttentionMasks::new().is_causal(true));
/// assert_eq!(output.shape(), [3, 5, 8]);
/// assert_eq!(weights.i((0, 0, 0)), tensor([1.0f32, 0.0, 0.0, 0.0, 0.0]));
/// ```
#[derive(Clone, Debug, Tree)]
pub struct MultiheadAttention {
    /// `[3 * embed_dim, embed_dim]`: the projections of queries, keys and values, if all three have `embed_dim` features.
    pub in_proj_weight: Option<Tensor>,
    /// `[embed_dim, embed_dim]`, if there is no `in_proj_weight`.
    pub q_proj_weight: Option<Tensor>,
    /// `[embed_dim, kdim]`, if there is no `in_proj_weight`.
    pub k_proj_weight: Option<Tensor>,
    /// `[embed_dim, vdim]`, if there is no `in_proj_weight`.
    pub v_proj_weight: Option<Tensor>,
    /// `[3 * embed_dim]`
    pub in_proj_bias: Option<Tensor>,
    /// The projection of the joined heads.
    pub out_proj: Linear,
    dropout: Dropout,
    /// Of queries, keys and values.
    #[tree(static)]
    features: [usize; 3],
    #[tree(static)]
    heads: usize,
    #[tree(static)]
    batch_first: bool,
}

impl MultiheadAttention {
    /// Makes a layer whose heads each have `embed_dim / num_heads` features.
    #[track_caller]
    pub fn new(embed_dim: impl Int, num_heads: impl Int) -> Self {
        let (size, heads) =
            (at_least(NAME, "embedding size", 1, embed_dim), at_least(NAME, "number of heads", 1, num_heads));
        ensure!(size.is_multiple_of(heads), Value, NAME, "{heads} heads do not divide the embedding size {size}");
        let out_proj = Linear { bias: Some(zeros(size)), ..Linear::new(size, size) };
        MultiheadAttention {
            in_proj_weight: Some(xavier_uniform([3 * size, size], 1.0)),
            q_proj_weight: None,
            k_proj_weight: None,
            v_proj_weight: None,
            in_proj_bias: Some(zeros(3 * size)),
            out_proj,
            dropout: Dropout::new(0.0),
            features: [size; 3],
            heads,
            batch_first: false,
        }
    }

    setters! {
        /// Sets whether inputs and outputs have the batch before the length. The default is `false`.
        batch_first: bool;
    }

    /// Sets the probability of dropping each attention weight, in training. The default is 0.
    #[must_use]
    #[track_caller]
    pub fn dropout(self, p: f64) -> Self {
        Self { dropout: Dropout::new(p), ..self }
    }

    /// Sets whether the projections have biases. The default is `true`.
    #[must_use]
    pub fn bias(self, bias: bool) -> Self {
        let in_proj_bias = switched(self.in_proj_bias, bias, || zeros(3 * self.features[0]));
        Self { in_proj_bias, out_proj: self.out_proj.bias(bias), ..self }
    }

    /// Sets the number of features of a key. The default is `embed_dim`.
    #[must_use]
    #[track_caller]
    pub fn kdim(self, features: impl Int) -> Self {
        self.with_features(1, at_least(NAME, "key size", 1, features))
    }

    /// Sets the number of features of a value. The default is `embed_dim`.
    #[must_use]
    #[track_caller]
    pub fn vdim(self, features: impl Int) -> Self {
        self.with_features(2, at_least(NAME, "value size", 1, features))
    }

    fn with_features(mut self, position: usize, features: usize) -> Self {
        self.features[position] = features;
        let size = self.features[0];
        let packed = self.features == [size; 3];
        self.in_proj_weight = switched(self.in_proj_weight, packed, || xavier_uniform([3 * size, size], 1.0));
        [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight] =
            self.features.map(|features| (!packed).then(|| xavier_uniform([size, features], 1.0)));
        self
    }

    /// Lets each query attend to all the keys.
    #[track_caller]
    pub fn forward(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Tensor {
        self.forward_with(query, key, value, &AttentionMasks::new())
    }

    /// [`forward`](Self::forward) with masks. A query that sees no key attends to nothing.
    #[track_caller]
    pub fn forward_with(&self, query: &Tensor, key: &Tensor, value: &Tensor, masks: &AttentionMasks) -> Tensor {
        let [query, key, value] = self.split_heads([query, key, value]);
        let options = AttentionOptions::new().is_causal(masks.is_causal).dropout_p(self.dropout.active_probability());
        let options = masks.combined(&query, &key).iter().fold(options, AttentionOptions::attn_mask);
        self.join_heads(&query.scaled_dot_product_attention_with(&key, &value, options))
    }

    /// [`forward_with`](Self::forward_with) that also gives the weights, `[batch, heads, queries, keys]`, and is slower for it.
    /// PyTorch's default is their `mean_dim(-3)`.
    #[track_caller]
    pub fn forward_with_weights(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        masks: &AttentionMasks,
    ) -> (Tensor, Tensor) {
        let [query, key, value] = self.split_heads([query, key, value]);
        let mask = masks.combined(&query, &key);
        let weights = self.dropout.forward(&attention_weights(&query, &key, mask.as_ref(), masks.is_causal));
        (self.join_heads(&weights.matmul(&value)), weights)
    }

    fn has_batch_second(&self, ndim: usize) -> bool {
        !self.batch_first && ndim == 3
    }

    /// Projects queries, keys and values to `[batch, heads, length, size]`.
    #[track_caller]
    fn split_heads(&self, inputs: [&Tensor; 3]) -> [Tensor; 3] {
        let (shapes, features, ndim) = (inputs.map(Tensor::shape), self.features, inputs[0].ndim());
        let batch = usize::from(!self.batch_first);
        let fits = matches!(ndim, 2 | 3)
            && shapes.iter().zip(features).all(|(shape, size)| shape.len() == ndim && shape[ndim - 1] == size)
            && shapes[1][..ndim - 1] == shapes[2][..ndim - 1]
            && (ndim == 2 || shapes[0][batch] == shapes[1][batch]);
        let order = if self.batch_first { "batch, length" } else { "length, batch" };
        ensure!(
            fits,
            Shape,
            NAME,
            "needs a query, a key and a value [{order}, features] with {features:?} features, but got {shapes:?}"
        );
        let projected = self.project(inputs);
        std::array::from_fn(|role| {
            let x = if self.has_batch_second(ndim) { projected[role].transpose(0, 1) } else { projected[role].clone() };
            x.unflatten(-1, [self.heads, features[0] / self.heads]).transpose(-3, -2)
        })
    }

    #[track_caller]
    fn project(&self, inputs: [&Tensor; 3]) -> Vec<Tensor> {
        let weights = match (&self.in_proj_weight, [&self.q_proj_weight, &self.k_proj_weight, &self.v_proj_weight]) {
            // Self-attention needs only one product.
            (Some(packed), _) if inputs.iter().all(|&input| std::ptr::eq(input, inputs[0])) => {
                return equal_parts::<3>(NAME, &inputs[0].linear(packed, self.in_proj_bias.as_ref()), -1).into();
            }
            (Some(packed), _) => equal_parts::<3>(NAME, packed, 0).to_vec(),
            (None, [Some(query), Some(key), Some(value)]) => vec![query.clone(), key.clone(), value.clone()],
            _ => fail!(Value, NAME, "needs `in_proj_weight`, or all three separate weights"),
        };
        let biases =
            self.in_proj_bias.as_ref().map_or_else(Vec::new, |packed| equal_parts::<3>(NAME, packed, 0).to_vec());
        let mut projected = Vec::new();
        for (role, input) in inputs.iter().enumerate() {
            projected.push(input.linear(&weights[role], biases.get(role)));
        }
        projected
    }

    #[track_caller]
    fn join_heads(&self, heads: &Tensor) -> Tensor {
        let x = heads.transpose(-3, -2);
        let x = if self.has_batch_second(x.ndim() - 1) { x.transpose(0, 1) } else { x };
        self.out_proj.forward(&x.flatten(-2, -1))
    }
}
