//! What a tensor may hold.

use std::sync::OnceLock;

use super::{Edge, Level, Parts, Spec, Staged};
use crate::backend::Storage;
use crate::memory::Shared;
use crate::{DType, Quantization, Tensor};

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) spec: Spec,
    /// Set by `Tree::freeze`. It belongs to the tree's field, so results of operations never have it.
    pub(crate) frozen: bool,
    /// Set on the gradient of a field that is tied to another.
    pub(crate) tie: Option<Tie>,
    pub(crate) rewrites: Rewrites,
    pub(crate) content: Content,
}

/// Whether a tensor's buffer is one that a loop reads and writes by parts.
///
/// A view that the tape keeps would make each later write copy the whole buffer, and keep the old one alive. So once that has
/// happened, the tape keeps copies of such views instead.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rewrites {
    No,
    Whole,
    Part,
}

impl Rewrites {
    #[inline]
    pub(crate) fn is_part(self) -> bool {
        self == Rewrites::Part
    }
}

#[derive(Clone)]
pub(crate) enum Content {
    Data(Storage),
    /// A gradient that is zero but for some rows. No primitive sees one.
    Sparse(Shared<Sparse>),
    /// Floats that are kept as blocks of small integers. No primitive sees one.
    Quantized(Shared<Quantized>),
    Complex(Parts),
    Tracked(Tracked),
    Staged(Staged),
    /// State whose buffer is lent to a compiled function, or was lost when that failed.
    Poisoned,
}

/// A tensor as one transformation sees it. `inner` is what all outer transformations see.
#[derive(Clone)]
pub(crate) struct Tracked {
    pub(crate) level: Level,
    pub(crate) inner: Tensor,
    pub(crate) mark: Mark,
}

#[derive(Clone)]
pub(crate) enum Mark {
    /// Forward mode: the derivative of `inner`. A tensor whose tangent is zero is simply not tracked.
    Tangent(Tensor),
    /// Taylor mode: the derivatives of `inner`, up to an order of at least 2.
    Series(std::sync::Arc<Series>),
    /// Reverse mode: where in the graph `inner` was made.
    Edge(Edge),
    /// `vmap`: dimension 0 of `inner` runs over the examples.
    Batch,
}

impl Mark {
    /// The derivatives that forward mode, of any order, carries along.
    pub(crate) fn derivatives(&self) -> impl Iterator<Item = &Tensor> {
        let (first, series) = match self {
            Mark::Tangent(tangent) => (Some(tangent), &[][..]),
            Mark::Series(series) => (None, &series.terms[..]),
            Mark::Edge(_) | Mark::Batch => (None, &[][..]),
        };
        first.into_iter().chain(series.iter().flatten())
    }
}

/// The content of a tensor that is zero but for some rows.
pub(crate) struct Sparse {
    /// The tensor is their sum. The gradient of an unused parameter has none.
    pub(crate) pieces: Vec<Rows>,
    /// Made when the elements are first read.
    pub(crate) dense: OnceLock<Tensor>,
}

/// Rows of a matrix. No transformation tracks the two tensors.
#[derive(Clone)]
pub(crate) struct Rows {
    /// A vector of `i64` that are in range, and may repeat.
    pub(crate) indices: Tensor,
    pub(crate) values: Tensor,
}

/// The content of a quantised tensor.
pub(crate) struct Quantized {
    pub(crate) packing: Packing,
    /// Bytes, whose last dimension runs through whole blocks. No transformation tracks them, but they may be a value of a trace.
    pub(crate) blocks: Tensor,
    /// Made only for the rare code that borrows the elements' buffer.
    pub(crate) dense: OnceLock<Tensor>,
}

/// All of a quantised tensor but its blocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Packing {
    pub(crate) format: Quantization,
    pub(crate) dtype: DType,
    /// Whether it is a matrix whose blocks run down the columns.
    pub(crate) is_transposed: bool,
}

/// What a tensor that Taylor mode tracks has besides its value.
pub(crate) struct Series {
    /// The derivatives of order 1, 2, and so on, where `None` is zero. There are at least two, as a single one is a [`Mark::Tangent`].
    pub(crate) terms: Vec<Option<Tensor>>,
    /// For a Laplacian, the batch that the first derivative runs over. The second is then the sum over that batch.
    pub(crate) directions: Option<Directions>,
}

#[derive(Clone)]
pub(crate) struct Directions {
    pub(crate) level: Level,
    pub(crate) count: usize,
}

/// How much of its variable's gradient a tied field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Share {
    /// All of it, as each of the other fields does.
    Whole,
    /// The part that came through this field.
    Part,
}

/// What the gradients of one variable's fields have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tie {
    /// As bytes, it fits into the padding of a tensor's node.
    pub(crate) number: [u8; 4],
    /// How much each of them holds.
    pub share: Share,
}
