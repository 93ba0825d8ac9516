//! Scaled dot-product attention.

use crate::args::{broadcast_shapes, options};
use crate::backend::Attention;
use crate::dispatch::{Arg, apply, unpack};
use crate::error::ensure;
use crate::{DType, Tensor, where_};

options! {
    /// Options of [`Tensor::scaled_dot_product_attention_with`].
    AttentionOptions {
        /// Bools that are true where a query may see a key, or floats that are added to the scores. It broadcasts to `[.., l, s]`.
        attn_mask: Option<Tensor> = None, |mask: &Tensor| Some(mask.clone());
        /// Whether query `i` sees only the keys `0..=i`. The default is `false`.
        is_causal: bool = false, |causal: bool| causal;
        /// The factor of the scores. The default is `1 / sqrt(e)`.
        scale: Option<f64> = None, |scale: f64| Some(scale);
        /// Whether keys and values may have fewer heads, in dimension -3, than queries. The default is `false`.
        enable_gqa: bool = false, |enable: bool| enable;
        /// The probability of dropping each attention weight. Above 0, the default, all weights are held in memory.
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
        let operands = [self, key, value].map(Tensor::autocast_low);
        let dtype = operands[0].dtype().promote(operands[1].dtype()).promote(operands[2].dtype()).or_float();
        let mut operands = operands.map(|x| x.cast(dtype));
        let mut batch = crate::layout::Dims::new();
        for operand in &mut operands {
            if options.enable_gqa {
                let (heads, fewer) = (self.size(-3), operand.size(-3));
                ensure!(
                    heads.is_multiple_of(fewer),
                    Shape,
                    NAME,
                    "{fewer} key or value heads do not divide the query's {heads}"
                );
                *operand = operand.repeat_interleave(heads / fewer.max(1), -3);
            } else if self.ndim() > 2 && operand.ndim() > 2 {
                let (heads, fewer) = (self.size(-3), operand.size(-3));
                ensure!(
                    fewer < 2 || heads <= fewer || !heads.is_multiple_of(fewer),
                    Shape,
                    NAME,
                    "the query has {heads} heads, but the key or value has {fewer}; to share them, set `enable_gqa(true)`"
                );
            }
            batch = broadcast_shapes(NAME, &batch, &operand.shape()[..operand.ndim() - 2]);
        }
        crate::backend::Layout::check_shape(&batch);
        let heads = [batch.iter().rev().skip(1).product(), batch.last().copied().unwrap_or(1)];
        let as_heads = |x: &Tensor| x.with_batch(&batch).reshaped(&[&heads, &x.shape()[x.ndim() - 2..]].concat());
        let scores = [&batch[..], &[self.size(-2), key.size(-2)]].concat();
        let mask = match &options.attn_mask {
            Some(mask) => as_heads(&additive(mask, dtype).broadcast_to(NAME, &scores)),
            None => Tensor::number(0),
        };
        let [query, key, value] = operands.each_ref().map(as_heads);
        let attention = Attention {
            scale: options.scale.unwrap_or((self.size(-1).max(1) as f64).sqrt().recip()),
            causal: options.is_causal,
        };
        let [output] = match options.dropout_p {
            0.0 => unpack(apply(&attention, &mut [&query, &key, &value, &mask].map(Arg::Kept))),
            p => [attention.weights(&query, &key, &mask).dropout(p).matmul(&value).cast(dtype)],
        };
        output.reshaped(&[&batch[..], &output.shape()[2..]].concat())
    }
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
