//! Probability distributions, with PyTorch's names and parameters.
//!
//! Parameters are tensors or numbers, and broadcast together into the *batch shape*; one outside its range is an error.
//! Numbers take the dtype of the tensors beside them, and are `f32` if there are none.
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

mod categorical;
mod dirichlet;
mod empirical;
mod gamma;
mod incomplete_gamma;
mod independent;
mod interface;
mod kl;
mod laplace;
mod multivariate;
mod normal;
mod poisson;
mod support;
mod uniform;

pub use categorical::{Bernoulli, Categorical};
pub use dirichlet::{Beta, Dirichlet};
pub use empirical::Empirical;
pub use gamma::{Exponential, Gamma};
pub use independent::Independent;
pub use interface::{Distribution, Reparameterized};
pub use kl::{KlDivergence, kl_divergence};
pub use laplace::Laplace;
pub use multivariate::MultivariateNormal;
pub use normal::{LogNormal, Normal};
pub use poisson::Poisson;
pub use uniform::Uniform;
