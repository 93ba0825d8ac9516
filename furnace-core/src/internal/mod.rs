//! What Furnace's own crates need from core. It is outside the compatibility promise.

pub mod arguments;
pub mod backends;
pub mod bytes;
pub mod context;
pub mod errors;
pub mod formulas;
pub mod gradients;
pub mod numbers;
pub mod solvers;
pub mod trees;
pub mod variables;

/// Whole loops over tiny tensors, for a backend to run with one call.
pub mod routine {
    pub use crate::backend::routine::*;
}

/// The compiler's choice of what to recompute, for the tool that learns it.
pub mod tuning {
    pub use crate::compile::passes::recompute::candidates::Candidates;
    pub use crate::compile::passes::recompute::features::{FEATURES, Features};
    pub use crate::compile::passes::recompute::policy::Weights;
    pub use crate::compile::study::{Launch, Study, Variant};
}
