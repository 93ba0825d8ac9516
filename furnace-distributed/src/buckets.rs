//! Packing tensors into a few long vectors, because each message costs a trip across the network whatever its size.

use furnace_core::{Tensor, cat};

use crate::transport::MAX_BYTES;

/// PyTorch's default: large enough to hide the latency of a network, and small beside the memory of a device.
const BUCKET_BYTES: usize = 25 << 20;

/// Parts of tensors with one dtype and device, each with the position of its tensor.
#[derive(Default)]
struct Bucket {
    pieces: Vec<Tensor>,
    owners: Vec<usize>,
    len: usize,
}

/// Passes the tensors through `exchange` in vectors whose lengths are multiples of `ranks`. That gives a vector of the same
/// length, or a matrix of `rows` of them. So does this for each tensor, or `None` for an empty one.
pub(crate) fn map(
    tensors: &[Tensor],
    ranks: usize,
    rows: usize,
    mut exchange: impl FnMut(&Tensor) -> Tensor,
) -> Vec<Option<Tensor>> {
    let mut results = vec![Vec::new(); tensors.len()];
    // A dtype may be widened fourfold on the way.
    for Bucket { pieces, owners, len } in pack(tensors, BUCKET_BYTES.min(MAX_BYTES / 4 / rows)) {
        let padding = (len % ranks > 0).then(|| pieces[0].like().zeros([ranks - len % ranks]));
        let (result, mut start) = (exchange(&joined(pieces.iter().chain(&padding).collect())), 0);
        for (piece, owner) in pieces.iter().zip(owners) {
            results[owner].push(result.narrow(-1, start, piece.numel()));
            start += piece.numel();
        }
    }
    results.iter().map(|pieces| (!pieces.is_empty()).then(|| joined(pieces.iter().collect()))).collect()
}

/// Fills buckets in the order of the tensors, and splits those that are larger than one.
fn pack(tensors: &[Tensor], bucket_bytes: usize) -> Vec<Bucket> {
    let mut buckets: Vec<Bucket> = Vec::new();
    for (owner, tensor) in tensors.iter().enumerate().filter(|(_, tensor)| tensor.numel() > 0) {
        let capacity = bucket_bytes / tensor.dtype().size();
        let kind = |tensor: &Tensor| (tensor.dtype(), tensor.device());
        for piece in tensor.reshape([-1]).split(capacity, 0) {
            let last = buckets.iter().rposition(|bucket| kind(&bucket.pieces[0]) == kind(tensor));
            let position = last.filter(|&last| buckets[last].len + piece.numel() <= capacity).unwrap_or_else(|| {
                buckets.push(Bucket::default());
                buckets.len() - 1
            });
            let bucket = &mut buckets[position];
            bucket.len += piece.numel();
            bucket.pieces.push(piece);
            bucket.owners.push(owner);
        }
    }
    buckets
}

fn joined(pieces: Vec<&Tensor>) -> Tensor {
    if let [only] = pieces[..] { only.clone() } else { cat(pieces, -1) }
}
