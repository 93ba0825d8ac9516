//! What a gradient knows beside its values: that it is sparse, unused or tied.

use crate::Tensor;
pub use crate::dispatch::{Share, Tie};
pub use crate::tensor::sparse::{TouchedRows, is_sparse, is_unused, map_stored_values, stored_values, unused_like};
pub use crate::transforms::reverse::gradual::GradualBackward;

/// A sparse gradient with all its zeros, or any other tensor as it is.
#[track_caller]
pub fn to_dense(gradient: &Tensor) -> Tensor {
    let mut dense = gradient.to_dense();
    dense.set_tie(Tie::of(gradient));
    dense
}
