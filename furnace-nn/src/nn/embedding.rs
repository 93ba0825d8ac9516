//! The table of vectors.

use furnace_core::internal::arguments::{at_least, int};
use furnace_core::internal::errors::ensure;
use furnace_core::{EmbeddingOptions, Int, Tensor, Tree};

use super::parameter::normal;
use crate::Module;

/// Replaces each index with its row of the weight.
#[derive(Clone, Debug, Tree)]
pub struct Embedding {
    /// `[num_embeddings, embedding_dim]`
    pub weight: Tensor,
    #[tree(static)]
    padding_idx: Option<i64>,
    #[tree(static)]
    sparse: bool,
}

impl Embedding {
    /// Makes a layer whose weight is standard normal.
    #[track_caller]
    pub fn new(num_embeddings: impl Int, embedding_dim: impl Int) -> Embedding {
        let rows = at_least("Embedding", "number of embeddings", 0, num_embeddings);
        let columns = at_least("Embedding", "size of an embedding", 0, embedding_dim);
        Embedding { weight: normal(&[rows, columns], 1.0), padding_idx: None, sparse: false }
    }

    /// Sets a row to zeros, and keeps gradients from it. A negative index counts from the end.
    #[must_use]
    #[track_caller]
    pub fn padding_idx(mut self, index: impl Int) -> Embedding {
        let (index, rows) = (int(index), int(self.weight.size(0)));
        ensure!(
            (-rows..rows).contains(&index),
            Index,
            "Embedding",
            "the padding index {index} is outside the {rows} rows"
        );
        self.weight.set(index, 0);
        Embedding { padding_idx: Some(index.rem_euclid(rows)), ..self }
    }

    /// Sets whether the weight's gradient holds only the rows that were looked up. The default is `false`.
    ///
    /// Its values are the same either way. A step of [`SparseAdam`](crate::optim::SparseAdam), or of a
    /// [lazy](crate::optim::Sgd::lazy) `Sgd`, then costs only those rows.
    #[must_use]
    pub fn sparse(self, sparse: bool) -> Embedding {
        Embedding { sparse, ..self }
    }
}

impl Module for Embedding {
    #[track_caller]
    fn forward(&self, indices: &Tensor) -> Tensor {
        let options = self.padding_idx.into_iter().fold(EmbeddingOptions::new(), EmbeddingOptions::padding_idx);
        indices.embedding_with(&self.weight, options.sparse(self.sparse))
    }
}
