//! Scaled dot-product attention.

use super::cached_attention::attend_from;
use crate::args::{broadcast_shapes, options};
use crate::backend::{Attention, Support};
use crate::dispatch::{Arg, Args, apply, batches_of, unpack};
use crate::error::ensure;
use crate::layout::Dims;
use crate::{DType, Operand, Tensor, where_};

options! {
    /// Options of [`Tensor::scaled_dot_product_attention_with`].
    AttentionOptions {
        /// Bools that are true where a query may see a key, or floats that are added to the scores. It broadcasts to `[.., l, s]`.
        attn_mask: Option<Tensor> = None, |mask: &Tensor| Some(mask.clone());
        /// Whether query `i` sees only the keys `0..=i`. The default is `false`.
        is_causal: bool = false, |causal: bool| causal;
        /// The position of the first query among the keys, as an integer or a tensor of one: query `i` then sees only the keys
        /// `0..=position + i`, whatever `is_causal` is. As a tensor it can grow without a new trace, and on the CPU the keys after
        /// the last query cost nothing.
        position: Option<Tensor> = None, |position: impl Operand| Some(position.into_operand().into_owned());
        /// The factor of the scores. The default is `1 / sqrt(e)`.
        scale: Option<f64> = None, |scale: f64| Some(scale);
        /// Whether keys and values may have fewer heads, in dimension -3, than queries. The default is `false`.
        enable_gqa: bool = false, |enable: bool| enable;
        /// The probability of dropping each attention weight. Above 0, the default, the CPU holds all weights in memory.
        dropout_p: f64 = 0.0, |p: f64| p;
    }
}

const NAME: &str = "scaled_dot_product_attention";

impl Tensor {
    /// Computes `softmax(query keyᵀ / sqrt(e)) value` for these queries `[.., l, e]`, keys `[.., s, e]` and values `[.., s, v]`.
    ///
    /// In first-order training its memory grows linearly with `l` and `s`. A query that sees no key gives zeros.
    #[track_caller]
    pub fn scaled_dot_product_attention(&self, key: &Tensor, value: &Tensor) -> Tensor {
        self.scaled_dot_product_attention_with(key, value, AttentionOptions::new())
    }

    /// [`scaled_dot_product_attention`](Self::scaled_dot_product_attention) with a mask or other options.
    #[track_caller]
    pub fn scaled_dot_product_attention_with(&self, key: &Tensor, value: &Tensor, options: AttentionOptions) -> Tensor {
        let shapes = [self.shape(), key.shape(), value.shape()];
        let fits = shapes.iter().all(|shape| shape.len() >= 2)
            && self.size(-1) == key.size(-1)
            && key.size(-2) == value.size(-2);
        ensure!(
            fits,
            Shape,
            NAME,
            "needs a query [.., l, e], a key [.., s, e] and a value [.., s, v], but got {shapes:?}"
        );
        if let Some(position) = options.position.clone() {
            return attend_from(&position, [self, key, value], AttentionOptions { position: None, ..options });
        }
        let operands = [self, key, value].map(Tensor::autocast_low);
        let dtype = operands[0].dtype().promote(operands[1].dtype()).promote(operands[2].dtype()).or_float();
        let mut operands = operands.map(|x| x.cast(dtype));
        let scale = options.scale.unwrap_or((self.size(-1).max(1) as f64).sqrt().recip());
        let mut attention = Attention::new(scale, options.is_causal);
        let has_kernel =
            |variant: &Attention| self.device().backend().support(&variant.clone().into(), dtype) == Support::Kernel;
        let groups = [key, value].map(|shared| self.heads_for_each_of(shared, options.enable_gqa));
        if groups[0] == groups[1] && groups[0] > 1 && has_kernel(&Attention { group: groups[0], ..attention }) {
            attention.group = groups[0];
        }
        let dropping = Attention { dropout: options.dropout_p, ..attention };
        let holds_weights =
            dropping.dropout != 0.0 && !((0.0..1.0).contains(&dropping.dropout) && has_kernel(&dropping));
        attention = if holds_weights { Attention::new(scale, options.is_causal) } else { dropping };

        // The leading dimensions are those of the query's heads.
        let mut batch = Dims::from_slice(&self.shape()[..self.ndim() - 2]);
        for (shared, group) in operands[1..].iter_mut().zip(groups) {
            if group != attention.group {
                *shared = shared.repeat_interleave(group, -3);
            }
            batch = broadcast_shapes(
                NAME,
                &batch,
                &with_last(&shared.shape()[..shared.ndim() - 2], |heads| heads * attention.group),
            );
        }
        crate::backend::Layout::check_shape(&batch);
        let as_heads = |x: &Tensor, group: usize| {
            let batch = with_last(&batch, |heads| heads / group);
            let heads = [batch.iter().rev().skip(1).product(), batch.last().copied().unwrap_or(1)];
            x.with_batch(&batch).reshaped(&[&heads, &x.shape()[x.ndim() - 2..]].concat())
        };
        let scores = [&batch[..], &[self.size(-2), key.size(-2)]].concat();
        let mask = match &options.attn_mask {
            Some(mask) => as_heads(&additive(mask, dtype).broadcast_to(NAME, &scores), 1),
            None => Tensor::number(0),
        };
        let (query, [key, value]) =
            (as_heads(&operands[0], 1), [1, 2].map(|shared| as_heads(&operands[shared], attention.group)));
        let output = if holds_weights {
            attention.weights(&query, &key, &mask).dropout(options.dropout_p).matmul(&value).cast(dtype)
        } else {
            attention.by_kernel([&query, &key, &value, &mask])
        };
        output.reshaped(&[&batch[..], &output.shape()[2..]].concat())
    }

    /// How many of this query's heads use each head of a key or a value.
    #[track_caller]
    fn heads_for_each_of(&self, shared: &Tensor, enable_gqa: bool) -> usize {
        if !enable_gqa && (self.ndim() == 2 || shared.ndim() == 2) {
            return 1;
        }
        let (heads, fewer) = (self.size(-3), shared.size(-3));
        if enable_gqa {
            ensure!(
                heads.is_multiple_of(fewer),
                Shape,
                NAME,
                "{fewer} key or value heads do not divide the query's {heads}"
            );
            return heads / fewer.max(1);
        }
        ensure!(
            fewer < 2 || heads <= fewer || !heads.is_multiple_of(fewer),
            Shape,
            NAME,
            "the query has {heads} heads, but the key or value has {fewer}; to share them, set `enable_gqa(true)`"
        );
        1
    }
}

impl Attention {
    #[track_caller]
    fn by_kernel(&self, operands: [&Tensor; 4]) -> Tensor {
        let seeds = (self.dropout > 0.0).then(|| {
            let (_batches, query) = (batches_of(&operands), operands[0]);
            query.device().with_dtype(DType::I64).randint(0..1i64 << 32, &[&query.shape()[..3], &[1]].concat()[..])
        });
        let [output] = unpack(apply(self, &mut operands.into_iter().chain(&seeds).map(Arg::Kept).collect::<Args>()));
        output
    }
}

fn with_last(sizes: &[usize], change: impl Fn(usize) -> usize) -> Dims {
    let mut sizes = Dims::from_slice(sizes);
    sizes.last_mut().into_iter().for_each(|last| *last = change(*last));
    sizes
}

#[track_caller]
fn additive(mask: &Tensor, dtype: DType) -> Tensor {
    if mask.dtype() == DType::Bool {
        return where_(mask, mask.device().with_dtype(dtype).zeros(()), f64::NEG_INFINITY);
    }
    ensure!(
        mask.is_floating_point(),
        DType,
        NAME,
        "the mask is {}; make it bools that are true where a query may see a key, as with `.ne(0)`",
        mask.dtype()
    );
    if mask.dtype().largest() <= dtype.largest() {
        return mask.cast(dtype);
    }
    // A finite mask stays finite, or a row that is masked throughout would come to see no key.
    where_(&mask.isinf(), mask, mask.clamp(-dtype.largest(), dtype.largest())).cast(dtype)
}
