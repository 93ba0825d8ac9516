//! Attention heads.

use furnace::Tensor;

/// From `[batch, length, width]` to `[batch, heads, length, width / heads]`.
pub fn split_heads(x: &Tensor, heads: usize) -> Tensor {
    x.unflatten(-1, (heads, -1)).transpose(1, 2)
}

/// Undoes [`split_heads`].
pub fn join_heads(x: &Tensor) -> Tensor {
    x.transpose(1, 2).flatten(2, 3)
}
