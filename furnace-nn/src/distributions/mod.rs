//! Probability distributions, with PyTorch's names and parameters.
//!
//! Parameters are tensors or numbers, and broadcast together into the *batch shape*; one outside its range is an error.
//! Numbers take the dtype of the tensors beside them, and are `f32` if there are none. Beside wider values, they keep their digits.
//! `sample(shape)` draws `[..shape, ..batch, ..event]` from the thread's default generator, and carries no derivative.
//! `rsample` is differentiable by the parameters. `log_prob` is `-inf` for a value that cannot occur.
//!
//! ```
//! use furnace::distributions::{Normal, kl_divergence};
//! use furnace::prelude::*;
//!
//! let slope = grad(|loc| Normal::new(loc, 2.0).rsample([4]).mean(), &tensor(3.0));
//! assert_eq!(slope, tensor(1.0));
//! assert_eq!(kl_divergence(&Normal::new(2.0, 1.0), &Normal::new(0.0, 1.0)).item(), 2.0);
//! ```
//!
//! # Invalid parameters
//!
//! Each constructor has an `_ex` form that raises no error on its values. It also gives `info`, an `i32` for each member of the
//! batch: 0 if that is valid, and otherwise the position, from 1, of its first invalid parameter. Such a parameter is replaced
//! with a valid constant, so the member's results mean nothing, but they spoil neither the others nor their gradients. It reads
//! no values, so it works inside `vmap` and `compile`.
//!
//! ```
//! use furnace::distributions::Normal;
//! use furnace::prelude::*;
//!
//! let (normal, info) = Normal::new_ex(tensor([0.0, f64::NAN, 0.0]), tensor([1.0, 1.0, -1.0]));
//! assert_eq!(info, tensor([0i32, 1, 2]));
//! let log_prob = normal.log_prob(&tensor(0.5)).masked_fill(&info.ne(0), f64::NEG_INFINITY);
//! assert_eq!(log_prob.isfinite(), tensor([true, false, false]));
//! ```

mod bernoulli;
mod categorical;
mod checks;
mod dirichlet;
mod empirical;
mod exponential;
mod gamma;
mod independent;
mod interface;
mod kl;
mod laplace;
mod multivariate;
mod normal;
mod parameter;
mod poisson;
mod precision;
mod shares;
mod support;
mod uniform;

pub use bernoulli::Bernoulli;
pub use categorical::Categorical;
pub use dirichlet::{Beta, Dirichlet};
pub use empirical::Empirical;
pub use exponential::Exponential;
pub use gamma::Gamma;
pub use independent::Independent;
pub use interface::{Distribution, Reparameterized};
pub use kl::{KlDivergence, kl_divergence};
pub use laplace::Laplace;
pub use multivariate::MultivariateNormal;
pub use normal::{LogNormal, Normal};
pub use poisson::Poisson;
pub use uniform::Uniform;
