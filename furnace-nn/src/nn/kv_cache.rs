//! The keys and values of the tokens that a model has read.

use furnace_core::internal::arguments::{at_least, sizes};
use furnace_core::internal::errors::ensure;
use furnace_core::{AttentionOptions, DType, Device, Index, Int, Ints, Tensor, Tree};

const NAME: &str = "KvCache";

/// The keys and values of each attention layer for the tokens so far, so that a new token costs only its own.
///
/// Its tensors keep their shapes, and its length is a tensor. So as the state of [`compile_mut`](furnace_core::compile_mut) it
/// is written in place, and grows without a new trace.
///
/// ```
/// use furnace::prelude::*;
///
/// let mut cache = nn::KvCache::new(1, [1, 2, 16, 8], &cpu());
/// for tokens in [5, 1] {
///     let (query, key, value) = (randn([1, 4, tokens, 8]), randn([1, 2, tokens, 8]), randn([1, 2, tokens, 8]));
///     assert_eq!(cache.attend(0, &query, &key, &value).shape(), query.shape());
///     cache.advance(tokens);
/// }
/// assert_eq!(cache.position().item(), 6.0);
/// ```
#[derive(Clone, Debug, Tree)]
pub struct KvCache {
    keys: Vec<Tensor>,
    values: Vec<Tensor>,
    position: Tensor,
    /// How many tokens each layer has been given since the last advance.
    #[tree(static)]
    given: Vec<usize>,
}

impl KvCache {
    /// Makes an empty cache whose keys and values are `[batch, heads, capacity, size]` in each layer.
    ///
    /// They have the handle's dtype. With 16 bits they take half the memory, and queries may still be `f32`.
    #[track_caller]
    pub fn new(layers: impl Int, shape: impl Ints, device: &Device) -> KvCache {
        let (layers, shape) = (at_least(NAME, "number of layers", 1, layers), sizes(NAME, shape));
        ensure!(shape.len() == 4, Shape, NAME, "needs a shape [batch, heads, capacity, size], but got {shape:?}");
        let blank = || (0..layers).map(|_| device.zeros(&shape[..])).collect::<Vec<_>>();
        let position = device.with_dtype(DType::I64).zeros(());
        let cache = KvCache { keys: blank(), values: blank(), position, given: vec![0; layers] };
        ensure!(
            cache.keys[0].is_floating_point(),
            DType,
            NAME,
            "holds floats, not {}; pass `device.with_dtype(DType::F32)`",
            cache.keys[0].dtype()
        );
        cache
    }

    /// The most tokens that it holds.
    pub fn capacity(&self) -> usize {
        self.keys[0].size(2)
    }

    /// The number of tokens that it holds, which is the position of the next, as an `i64` without dimensions.
    pub fn position(&self) -> &Tensor {
        &self.position
    }

    /// Stores one layer's keys and values for the next tokens, and gives their causal attention to all tokens so far.
    ///
    /// Each operand is `[batch, heads, tokens, size]`. The query may have a multiple of the others' heads, and the result has its
    /// shape and dtype. Call [`advance`](Self::advance) after the last layer.
    ///
    /// # Panics
    /// If the tokens do not fit in what is left of the capacity, or would overwrite those that the layer has been given since the
    /// last advance. The cache is then as it was.
    #[track_caller]
    pub fn attend(&mut self, layer: impl Int, query: &Tensor, key: &Tensor, value: &Tensor) -> Tensor {
        self.attend_with(layer, query, key, value, AttentionOptions::new())
    }

    /// [`attend`](Self::attend) with another scale, or with a further mask, whose last size is the capacity.
    /// The cache sets `position` and `enable_gqa` itself.
    #[track_caller]
    pub fn attend_with(
        &mut self,
        layer: impl Int,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        options: AttentionOptions,
    ) -> Tensor {
        let (layer, layers) = (at_least(NAME, "layer", 0, layer), self.keys.len());
        ensure!(
            layer < layers,
            Index,
            NAME,
            "there is no layer {layer} among its {layers}; make the cache with as many as the model has"
        );
        ensure!(
            self.given[layer] == 0,
            Value,
            NAME,
            "layer {layer} has been given tokens already; call `advance` after the last layer, with 0 to discard them"
        );
        let (whole, tokens) = (self.keys[layer].shape(), query.shape().get(2).copied().unwrap_or(0));
        let (expected, found) = ([whole[0], whole[1], tokens, whole[3]], [key.shape(), value.shape()]);
        ensure!(
            query.ndim() == 4 && found == [&expected; 2],
            Shape,
            NAME,
            "for the query {:?} it needs a key and a value of {expected:?}, but got {found:?}",
            query.shape()
        );
        let (keys, values) = (&mut self.keys[layer], &mut self.values[layer]);
        let window = Index::window(&self.position, tokens);
        keys.set((.., .., window.clone()), key);
        values.set((.., .., window), value);
        let options = options.position(&self.position).enable_gqa(true);
        let attended = query.scaled_dot_product_attention_with(keys, values, options).to(query.dtype());
        self.given[layer] = tokens;
        attended
    }

    /// Keeps the first `tokens` of those that the layers have been given since the last advance.
    ///
    /// # Panics
    /// If a layer has been given fewer.
    #[track_caller]
    pub fn advance(&mut self, tokens: impl Int) {
        let tokens = at_least(NAME, "number of tokens", 0, tokens);
        for (layer, &given) in self.given.iter().enumerate() {
            ensure!(
                given >= tokens,
                Value,
                NAME,
                "cannot advance by {tokens}, since layer {layer} has been given {given} tokens; call `attend` for each layer first"
            );
        }
        self.position += tokens;
        self.given.fill(0);
    }

    /// Forgets all but the first `len` tokens.
    #[track_caller]
    pub fn truncate(&mut self, len: impl Int) {
        self.position = self.position.minimum(at_least(NAME, "length", 0, len));
        self.given.fill(0);
    }
}
