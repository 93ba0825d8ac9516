//! Differentiable solvers: linear and nonlinear systems, least squares and ODEs, and sparse Jacobians and Hessians.
//!
//! Each takes a closure and a tree, whose trained tensors are the unknowns. The closure is traced, as a loop's body is, and may
//! capture tracked tensors: derivatives reach whatever it captures. Failure is a value, with a [`Status`] for each example.
//!
//! ```
//! use furnace::prelude::*;
//! use furnace::solve;
//!
//! let cube_root = |a: &Tensor| solve::newton(|x: &Tensor| x.pow(3) - a, &tensor(1.0)).value;
//! assert!(grad(cube_root, &tensor(8.0)).allclose(&tensor(1.0 / 12.0)));
//! ```

// The derive macro names `::furnace`.
extern crate furnace_core as furnace;

mod linear;
mod nonlinear;
mod ode;
mod report;
mod sparse;
mod unknowns;

pub use linear::{LinearOptions, bicgstab, bicgstab_with, cg, cg_with, gmres, gmres_with};
pub use nonlinear::NonlinearOptions;
pub use nonlinear::anderson::{anderson, anderson_with};
pub use nonlinear::least_squares::{levenberg_marquardt, levenberg_marquardt_with};
pub use nonlinear::newton::{newton, newton_with};
pub use ode::options::{Crossing, OdeGradient, OdeMethod, OdeOptions};
pub use ode::{OdeSolution, ode, ode_with};
pub use report::{Report, Solution, Status};
pub use sparse::{SparseMatrix, Sparsity, sparse_hessian, sparse_jacobian};
