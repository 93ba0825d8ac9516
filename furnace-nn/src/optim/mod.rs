//! Optimizers, with PyTorch's names and defaults.
//!
//! An optimizer is a `Tree`, so it can be moved and saved, with all its settings, and its step is differentiable ([`Lbfgs`] aside).
//! Each hyperparameter is a number or a tensor with one element. State is kept by path, and is made by the first step or by
//! loading. Leaves that are frozen, in a `Buffer`, not floats or not used by the loss are skipped, and
//! the state of 16-bit weights is kept in `f32`.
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

mod adafactor;
mod adagrad;
mod adam;
mod averaged;
mod clip;
mod custom;
mod engine;
mod groups;
mod history;
mod interface;
mod lbfgs;
mod line_search;
mod minimize;
mod muon;
mod nadam;
mod objective;
mod plan;
mod plateau;
mod radam;
mod rate;
mod rmsprop;
mod rule;
mod scaler;
mod scheduler;
mod schedules;
mod setting;
mod sgd;
mod sparse_adam;
mod state;
mod task;
mod ties;

pub use adafactor::Adafactor;
pub use adagrad::Adagrad;
pub use adam::{Adam, AdamW};
pub use averaged::AveragedModel;
pub use clip::{ClipOptions, clip_grad_norm, clip_grad_norm_with, clip_grad_value};
pub use custom::{Custom, Step, UpdateRule};
pub use interface::Optimizer;
pub use lbfgs::Lbfgs;
pub use minimize::{Minimum, minimize, minimize_with};
pub use muon::{AdjustLr, Muon};
pub use nadam::NAdam;
pub use plateau::{PlateauMode, ReduceLrOnPlateau, ThresholdMode};
pub use radam::RAdam;
pub use rate::LearningRate;
pub use rmsprop::RmsProp;
pub use scaler::GradScaler;
pub use scheduler::LrScheduler;
pub use schedules::{
    Anneal, ChainedScheduler, ConstantLr, CosineAnnealingLr, CosineAnnealingWarmRestarts, ExponentialLr, LambdaLr,
    LinearLr, MultiStepLr, OneCycleLr, PolynomialLr, Schedule, SequentialLr, StepLr, WarmupCosineLr,
};
pub use setting::Setting;
pub use sgd::Sgd;
pub use sparse_adam::SparseAdam;
