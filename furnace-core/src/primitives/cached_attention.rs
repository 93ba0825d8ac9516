//! Causal attention whose first query has a position, as it has when the keys come from a cache.
//!
//! The kernel reads only the keys that some query sees. Its definition, which every transformation uses, is attention with a mask.

use crate::backend::{CachedAttention, Layout};
use crate::dispatch::{Arg, Outputs, Plan, Primitive, Transform, apply_one, single};
use crate::error::ensure;
use crate::{AttentionOptions, DType, Tensor, where_};

const NAME: &str = "scaled_dot_product_attention";

/// Attention with the `position` of its first query, which has been taken out of the options.
#[track_caller]
pub(crate) fn attend_from(position: &Tensor, operands: [&Tensor; 3], options: AttentionOptions) -> Tensor {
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

impl Primitive for CachedAttention {
    fn name(&self) -> &'static str {
        NAME
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let shape = [&inputs[0].shape()[..3], &inputs[2].shape()[3..]].concat();
        let spec = inputs[0].spec().with_layout(Layout::dense(&shape, [0, 2, 1, 3].into_iter()));
        Plan::fused(self.name(), self.clone(), inputs, [spec])
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let options = AttentionOptions::new().scale(self.scale).enable_gqa(true);
        single(with_mask(&inputs[3], [&inputs[0], &inputs[1], &inputs[2]], options))
    }
}
