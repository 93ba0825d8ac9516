//! The table of vectors whose rows are combined by bags.

use furnace_core::internal::arguments::int;
use furnace_core::{BagMode, EmbeddingBagOptions, Int, Tensor, Tree};

use super::Embedding;
use crate::Module;

/// Replaces each bag of indices with the mean, the sum or the maximum of their rows of the weight.
///
/// `forward` takes a matrix with a bag in each row.
#[derive(Clone, Debug, Tree)]
pub struct EmbeddingBag {
    /// `[num_embeddings, embedding_dim]`
    pub weight: Tensor,
    #[tree(static)]
    mode: BagMode,
    #[tree(static)]
    include_last_offset: bool,
    #[tree(static)]
    padding_idx: Option<i64>,
    #[tree(static)]
    sparse: bool,
}

impl EmbeddingBag {
    /// Makes a layer whose weight is standard normal.
    #[track_caller]
    pub fn new(num_embeddings: impl Int, embedding_dim: impl Int) -> EmbeddingBag {
        let weight = Embedding::new(num_embeddings, embedding_dim).weight;
        EmbeddingBag { weight, mode: BagMode::Mean, include_last_offset: false, padding_idx: None, sparse: false }
    }

    super::parameter::setters! {
        /// Sets how the rows of a bag are combined. The default is their mean.
        mode: BagMode;
        /// Sets whether one more offset says where the last bag ends. The default is `false`.
        include_last_offset: bool;
        /// Sets what [`Embedding::sparse`] does. The default is `false`.
        sparse: bool;
    }

    /// Sets a row to zeros, and leaves it out of every bag. A negative index counts from the end.
    #[must_use]
    #[track_caller]
    pub fn padding_idx(mut self, index: impl Int) -> EmbeddingBag {
        self.weight.set(int(index), 0);
        EmbeddingBag { padding_idx: Some(int(index)), ..self }
    }

    /// Takes a vector of indices with the `offsets` where its bags start, or a matrix without. Sums can have a factor for each index.
    #[track_caller]
    pub fn forward_with<'a>(
        &self,
        indices: &Tensor,
        offsets: impl Into<Option<&'a Tensor>>,
        per_sample_weights: impl Into<Option<&'a Tensor>>,
    ) -> Tensor {
        let mut options = EmbeddingBagOptions::new().mode(self.mode).include_last_offset(self.include_last_offset);
        if let Some(index) = self.padding_idx {
            options = options.padding_idx(index);
        }
        if let Some(factors) = per_sample_weights.into() {
            options = options.per_sample_weights(factors);
        }
        indices.embedding_bag_with(&self.weight, offsets, options.sparse(self.sparse))
    }
}

impl Module for EmbeddingBag {
    #[track_caller]
    fn forward(&self, indices: &Tensor) -> Tensor {
        self.forward_with(indices, None, None)
    }
}
