//! What solvers are built from: traced closures, derivatives for results that have been found, and linear solves.

pub use crate::transforms::higher::directions;
pub use crate::transforms::solving::closure::{Closure, Function};
pub use crate::transforms::solving::krylov::{Krylov, Method, Operator, Outcome};
pub use crate::transforms::solving::{full_precision, solve_dense};

/// The distance from 1 to the next float of a dtype.
pub fn epsilon(dtype: crate::DType) -> f64 {
    dtype.epsilon()
}
