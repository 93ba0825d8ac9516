//! Raising errors.

use crate::Tensor;
pub use crate::error::{OrRaise, ensure, fail};

/// Raises an error unless all the bools are true. Unlike `item`, it works inside every transformation.
#[track_caller]
pub fn expect_all(condition: &Tensor, operation: &str, requirement: &str) {
    condition.expect_all(operation, requirement);
}
