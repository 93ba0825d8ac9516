//! Packing tensors into a few long vectors, because each message costs a trip across the network whatever its size.

use furnace_core::{Tensor, cat};

use crate::transport::MAX_BYTES;

/// PyTorch's default: large enough to hide the latency of a network, and small beside the memory of a device.
pub(crate) const BUCKET_BYTES: usize = 25 << 20;

/// Parts of tensors with one dtype and device, each with the position of its tensor.
#[derive(Default)]
struct Bucket {
    pieces: Vec<Tensor>,
    owners: Vec<usize>,
    len: usize,
}

/// What an exchange takes and gives: so many rows, one after another, whose length is a multiple of `ranks`.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// If it is not 1, each tensor has that size in its first dimension.
    pub(crate) rows_in: usize,
    pub(crate) rows_out: usize,
    pub(crate) ranks: usize,
}

/// Passes the tensors through `exchange` in long vectors, and gives a matrix of the rows that come out for each tensor, or `None`
/// for an empty one.
pub(crate) fn map(
    tensors: &[Tensor],
    shape: Shape,
    mut exchange: impl FnMut(&Tensor) -> Tensor,
) -> Vec<Option<Tensor>> {
    let Shape { rows_in, rows_out, ranks } = shape;
    let mut results = vec![Vec::new(); tensors.len()];
    // A dtype may be widened fourfold on the way.
    let row_bytes = (BUCKET_BYTES / rows_in).min(MAX_BYTES / 4 / rows_out);
    for Bucket { pieces, owners, len } in pack(tensors, rows_in, row_bytes) {
        let padding = (len % ranks > 0).then(|| pieces[0].like().zeros([rows_in, ranks - len % ranks]));
        let result = exchange(&joined(pieces.iter().chain(&padding).collect()).ravel()).reshape((rows_out, -1));
        let mut start = 0;
        for (piece, owner) in pieces.iter().zip(owners) {
            results[owner].push(result.narrow(1, start, piece.size(1)));
            start += piece.size(1);
        }
    }
    results.iter().map(|pieces| (!pieces.is_empty()).then(|| joined(pieces.iter().collect()))).collect()
}

/// Fills buckets in the order of the tensors, and splits those that are larger than one.
fn pack(tensors: &[Tensor], rows: usize, row_bytes: usize) -> Vec<Bucket> {
    let mut buckets: Vec<Bucket> = Vec::new();
    for (owner, tensor) in tensors.iter().enumerate().filter(|(_, tensor)| tensor.numel() > 0) {
        let capacity = (row_bytes / tensor.dtype().size()).max(1);
        let kind = |tensor: &Tensor| (tensor.dtype(), tensor.device());
        for piece in tensor.reshape((rows, -1)).split(capacity, 1) {
            let last = buckets.iter().rposition(|bucket| kind(&bucket.pieces[0]) == kind(tensor));
            let position = last.filter(|&last| buckets[last].len + piece.size(1) <= capacity).unwrap_or_else(|| {
                buckets.push(Bucket::default());
                buckets.len() - 1
            });
            let bucket = &mut buckets[position];
            bucket.len += piece.size(1);
            bucket.pieces.push(piece);
            bucket.owners.push(owner);
        }
    }
    buckets
}

fn joined(pieces: Vec<&Tensor>) -> Tensor {
    if let [only] = pieces[..] { only.clone() } else { cat(pieces, -1) }
}
