//! Optimizers, with PyTorch's names and defaults.
//!
//! An optimizer is a `Tree`, so it can be saved and moved, and its step is differentiable. Each hyperparameter is a number or
//! a tensor with one element. State is kept by path, and is made by the first step or by loading. Leaves that are frozen,
//! in a `Buffer` or not floats are skipped, and the state of 16-bit weights is kept in `f32`.
//!
//! ```
//! use furnace::prelude::*;
//!
//! let mut weights = (tensor(1.0), tensor(1.0));
//! let mut sgd = optim::Sgd::new(0.25).group("1", |group| group.lr(0.125));
//! let gradients = grad(|(a, b)| a.square() + b.square(), &weights);
//! sgd.step(&mut weights, &gradients);
//! assert_eq!(weights, (tensor(0.5), tensor(0.75)));
//! ```

mod adam;
mod engine;
mod sgd;

pub use adam::{Adam, AdamW};
pub use engine::Optimizer;
pub use sgd::Sgd;
