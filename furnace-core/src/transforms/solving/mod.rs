//! Derivatives of results that a solver has found, and what solvers need for them.
//!
//! A solver traces the user's closure once (`closure.rs`), and works on a copy that nothing differentiates. It then passes its
//! result through a primitive that changes no value, but has the right derivative: `root.rs` has one for the solution of an
//! equation, and `known.rs` one for the results of a function. `krylov.rs` solves the linear systems.

pub(crate) mod closure;
pub(crate) mod implicit;
mod known;
pub(crate) mod krylov;
pub(crate) mod root;

use crate::Tensor;
use crate::backend::{Solve, Structure};
use crate::dispatch::apply_one;
use crate::dispatch::context::{SETTINGS, Settings};

/// Solves `a x = b` for one matrix, and a vector or a matrix. A singular matrix is no error, and gives infinities or NaNs.
#[track_caller]
pub fn solve_dense(a: &Tensor, b: &Tensor) -> Tensor {
    let dtype = a.dtype().promote(b.dtype()).accumulator();
    let columns = if b.ndim() == 1 { b.unsqueeze(1) } else { b.clone() };
    let solve = Solve { structure: Structure::General, caller: None };
    apply_one(&solve, [&a.cast(dtype), &columns.cast(dtype)]).reshaped(b.shape())
}

/// Turns `autocast` off until the result is dropped, so that a solver's own products keep their digits.
pub fn full_precision() -> impl Drop {
    Settings { precision: None, ..SETTINGS.get() }.enter()
}
