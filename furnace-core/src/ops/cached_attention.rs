//! Attention whose first query has a position, as it has after the tokens in a cache.

use crate::backend::CachedAttention;
use crate::dispatch::apply_one;
use crate::error::ensure;
use crate::primitives::cached_attention::NAME;
use crate::{AttentionOptions, DType, Tensor, where_};

/// Attention with the `position` of its first query, which has been taken out of the options.
#[track_caller]
pub(super) fn attend_from(position: &Tensor, operands: [&Tensor; 3], options: AttentionOptions) -> Tensor {
    let (dtype, shape) = (position.dtype(), position.shape());
    ensure!(dtype.is_integer(), DType, NAME, "the position is {dtype}; make it an integer");
    ensure!(position.numel() == 1, Shape, NAME, "the position has shape {shape:?}; give it one element, or use `vmap`");
    let position = match position.is_number() {
        true => position.clone(),
        false => position.cast(DType::I64).reshaped(&[]).to(operands[0].device()),
    };
    if !suits_kernel(operands, &options) {
        return with_mask(&position, operands, options);
    }
    let [query, key, value] = operands.map(Tensor::autocast_low);
    let stored = key.dtype().promote(value.dtype()).or_float();
    let dtype = query.dtype().promote(stored);
    // A cache of 16-bit floats is read as it is.
    let stored = if dtype == DType::F32 { stored } else { dtype };
    let scale = options.scale.unwrap_or((query.size(-1) as f64).sqrt().recip());
    apply_one(&CachedAttention { scale }, [&query.cast(dtype), &key.cast(stored), &value.cast(stored), &position])
}

fn suits_kernel([query, key, value]: [&Tensor; 3], options: &AttentionOptions) -> bool {
    let (&[batch, heads, ..], &[key_batch, key_heads, _, _]) = (query.shape(), key.shape()) else { return false };
    [query, key, value].iter().all(|operand| operand.ndim() == 4 && operand.numel() > 0)
        && batch == key_batch
        && key.shape()[..2] == value.shape()[..2]
        && (heads == key_heads || (options.enable_gqa && heads.is_multiple_of(key_heads)))
        && options.attn_mask.is_none()
        && options.dropout_p == 0.0
}

#[track_caller]
fn with_mask(position: &Tensor, [query, key, value]: [&Tensor; 3], options: AttentionOptions) -> Tensor {
    let device = query.device();
    let visible = (device.indices(key.size(-2)) - device.indices(query.size(-2)).unsqueeze(1)).le(position);
    let mask = match &options.attn_mask {
        Some(mask) if mask.is_floating_point() => where_(&visible, mask, f64::NEG_INFINITY),
        Some(mask) => mask & visible,
        None => visible,
    };
    query.scaled_dot_product_attention_with(key, value, options.is_causal(false).attn_mask(&mask))
}

impl CachedAttention {
    /// The same in plain operations, of the query, the key, the value and the position.
    #[track_caller]
    pub(crate) fn by_mask(&self, [query, key, value, position]: [&Tensor; 4]) -> Tensor {
        with_mask(position, [query, key, value], AttentionOptions::new().scale(self.scale).enable_gqa(true))
    }
}
