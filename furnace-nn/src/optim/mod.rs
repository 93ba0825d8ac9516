//! Optimizers, with PyTorch's names and defaults.
//!
//! An optimizer is a `Tree`, so it can be moved and saved, with all its settings, and its step is differentiable ([`Lbfgs`] aside).
//! Each hyperparameter is a number or a tensor with one element. State is kept by path, and is made by the first step or by
//! loading. Leaves that are frozen, in a `Buffer` or not floats are skipped, and the state of 16-bit weights is kept in `f32`.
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

mod adagrad;
mod adam;
mod clip;
mod engine;
mod groups;
mod history;
mod interface;
mod lbfgs;
mod line_search;
mod minimize;
mod objective;
mod plan;
mod rate;
mod rmsprop;
mod rule;
mod scaler;
mod schedule;
mod scheduler;
mod setting;
mod sgd;
mod state;
mod task;
mod ties;

pub use adagrad::Adagrad;
pub use adam::{Adam, AdamW};
pub use clip::{ClipOptions, clip_grad_norm, clip_grad_norm_with, clip_grad_value};
pub use interface::Optimizer;
pub use lbfgs::Lbfgs;
pub use minimize::{Minimum, minimize, minimize_with};
pub use rmsprop::RmsProp;
pub use scaler::GradScaler;
pub use schedule::{Anneal, CosineAnnealingLr, ExponentialLr, LinearLr, OneCycleLr, Schedule, StepLr};
pub use scheduler::LrScheduler;
pub use sgd::Sgd;
