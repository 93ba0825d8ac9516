//! The leading dimension that `vmap` and `scan` run over.

use crate::Tree;
use crate::error::{ensure, fail};
use crate::tree;

/// The size of dimension 0, which all tensors of a tree must have. It is `None` if there are none.
#[track_caller]
pub(crate) fn common_size(operation: &str, input: &impl Tree) -> Option<usize> {
    let mut sizes = Vec::new();
    tree::inspect_unnamed(input, &mut |_, tensor| {
        if !tensor.is_number() && sizes.first() != Some(&tensor.shape().first().copied()) {
            sizes.push(tensor.shape().first().copied());
        }
    });
    if let [] | [Some(_)] = sizes[..] {
        return sizes.pop().flatten();
    }
    let describe = |size: Option<usize>| {
        let mut text = None;
        tree::inspect(input, &mut |leaf, tensor| {
            if !tensor.is_number() && tensor.shape().first().copied() == size {
                text.get_or_insert_with(|| format!("{} has shape {:?}", leaf.describe(), tensor.shape()));
            }
        });
        text.unwrap_or_default()
    };
    let first = describe(sizes[0]);
    ensure!(sizes[0].is_some(), Shape, operation, "{first}, with no dimension to map over; capture it instead");
    let other = describe(sizes[1]);
    fail!(Shape, operation, "{first}, but {other}; give them one size in dimension 0, or capture what is not batched")
}
