//! A data set that is already in memory.

use furnace_core::internal::errors::{ensure, fail};
use furnace_core::{Result, Tensor, Tree};

use super::dataset::{Dataset, check_indices};

/// The rows of a tensor, or of a tuple or any other [`Tree`] of tensors. Examples are on the tensors' own device.
#[derive(Clone, Debug)]
pub struct TensorDataset<T> {
    tensors: T,
    len: usize,
}

impl<T: Tree> TensorDataset<T> {
    /// Makes a data set whose examples lie along dimension 0.
    ///
    /// # Panics
    /// If the tensors differ in the size of that dimension, or there are none.
    #[track_caller]
    pub fn new(tensors: T) -> Self {
        let shapes: Vec<Vec<usize>> = tensors.named_tensors().iter().map(|(_, leaf)| leaf.shape().to_vec()).collect();
        let Some(&len) = shapes.first().and_then(|shape| shape.first()) else {
            fail!(Shape, "TensorDataset", "needs tensors with at least one dimension, but got shapes {shapes:?}");
        };
        let alike = shapes.iter().all(|shape| shape.first() == Some(&len));
        ensure!(
            alike,
            Shape,
            "TensorDataset",
            "the shapes {shapes:?} differ in dimension 0; give each a row for every example"
        );
        TensorDataset { tensors, len }
    }

    /// All the examples.
    pub fn tensors(&self) -> &T {
        &self.tensors
    }
}

/// The rows of `tensor` at `indices`.
pub(super) fn rows(tensor: &Tensor, indices: &[usize]) -> Tensor {
    tensor.index_select(0, &tensor.device().from_fn(indices.len(), |at| indices[at[0]] as i64))
}

impl<T: Tree + Send + Sync> Dataset for TensorDataset<T> {
    type Item = T;

    fn len(&self) -> usize {
        self.len
    }

    fn get(&self, index: usize) -> Result<T> {
        check_indices("get", &[index], self.len)?;
        Ok(self.tensors.map_tensors(|tensor| tensor.select(0, index)))
    }

    fn batch(&self, indices: &[usize]) -> Result<T> {
        check_indices("batch", indices, self.len)?;
        Ok(self.tensors.map_tensors(|tensor| rows(tensor, indices)))
    }
}
