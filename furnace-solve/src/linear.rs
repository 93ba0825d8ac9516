//! Linear systems whose matrix is a closure. The iterations are in core, because implicit derivatives need them too.

use std::fmt;

use furnace_core::internal::arguments::{self, at_least};
use furnace_core::internal::solvers::{Krylov, Method, full_precision};
use furnace_core::{Int, Point, Tensor, Tree};

use crate::report::{Report, Solution, Status};
use crate::unknowns::{Unknowns, tolerance};

type Preconditioner<'a, T> = Box<dyn Fn(&T) -> T + 'a>;

/// Options of [`cg_with`], [`gmres_with`] and [`bicgstab_with`].
///
/// A solve succeeds once the norm of `b - A x` is at most `atol + rtol * |b|`. If rounding keeps it above that, it succeeds at
/// the rounding error of `A x`, provided that this is at most `√ε * |b|`.
#[must_use]
pub struct LinearOptions<'a, T> {
    rtol: Option<f64>,
    atol: Option<f64>,
    max_steps: Option<usize>,
    restart: usize,
    guess: Option<T>,
    preconditioner: Option<Preconditioner<'a, T>>,
}

impl<'a, T: Tree> LinearOptions<'a, T> {
    /// The default options.
    pub fn new() -> Self {
        let restart = Method::USUAL_RESTART;
        LinearOptions { rtol: None, atol: None, max_steps: None, restart, guess: None, preconditioner: None }
    }

    /// The relative tolerance. The default is about 2e-12 in `f64`, and 6e-6 in `f32`.
    #[track_caller]
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol: tolerance("rtol", rtol), ..self }
    }

    /// The absolute tolerance, which the solves for derivatives ignore. The default is 0.
    #[track_caller]
    pub fn atol(self, atol: f64) -> Self {
        Self { atol: tolerance("atol", atol), ..self }
    }

    /// The most steps. The default is ten for each unknown, and at least 100.
    #[track_caller]
    pub fn max_steps(self, steps: impl Int) -> Self {
        Self { max_steps: Some(at_least("solve", "limit of steps", 0, steps)), ..self }
    }

    /// The most vectors that GMRES keeps before it starts again. The default is 30.
    #[track_caller]
    pub fn restart(self, vectors: impl Int) -> Self {
        Self { restart: at_least("gmres", "restart", 1, vectors), ..self }
    }

    /// Where to start, instead of at zero. The solution has no derivative by it.
    pub fn guess(self, guess: &impl Point<T>) -> Self {
        Self { guess: Some(arguments::point(guess)), ..self }
    }

    /// A linear function that approximates the inverse of the matrix. For [`cg_with`] it must be symmetric and definite.
    pub fn preconditioner(self, inverse: impl Fn(&T) -> T + 'a) -> Self {
        Self { preconditioner: Some(Box::new(inverse)), ..self }
    }
}

impl<T: Tree> Default for LinearOptions<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for LinearOptions<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LinearOptions").field("rtol", &self.rtol).field("atol", &self.atol).finish_non_exhaustive()
    }
}

/// Solves `operator(x) = b` by conjugate gradients, for a linear operator that is symmetric and definite.
///
/// Derivatives, by `b` and by what the operator captures, come from a second solve. If that fails, they are NaN.
///
/// ```
/// use furnace::{Tensor, solve, tensor};
///
/// let a = tensor([[4.0, 1.0], [1.0, 3.0]]);
/// let solution = solve::cg(|x: &Tensor| a.matmul(x), &tensor([6.0, 7.0]));
/// solution.report.check()?;
/// assert!(solution.value.allclose(&tensor([1.0, 2.0])));
/// # Ok::<(), furnace::Error>(())
/// ```
#[track_caller]
pub fn cg<T: Tree>(operator: impl Fn(&T) -> T, b: &impl Point<T>) -> Solution<T> {
    cg_with(operator, b, LinearOptions::new())
}

/// [`cg`] with options.
#[track_caller]
pub fn cg_with<T: Tree>(operator: impl Fn(&T) -> T, b: &impl Point<T>, options: LinearOptions<T>) -> Solution<T> {
    solve(Unknowns::new("cg", b), Method::ConjugateGradients, &operator, options)
}

/// As [`cg`], for any linear operator, by restarted GMRES. It is surer than [`bicgstab`], but keeps many vectors.
#[track_caller]
pub fn gmres<T: Tree>(operator: impl Fn(&T) -> T, b: &impl Point<T>) -> Solution<T> {
    gmres_with(operator, b, LinearOptions::new())
}

/// [`gmres`] with options.
#[track_caller]
pub fn gmres_with<T: Tree>(operator: impl Fn(&T) -> T, b: &impl Point<T>, options: LinearOptions<T>) -> Solution<T> {
    solve(Unknowns::new("gmres", b), Method::Gmres { restart: options.restart }, &operator, options)
}

/// As [`cg`], for any linear operator, by BiCGSTAB. It keeps few vectors, but can stall where [`gmres`] would not.
#[track_caller]
pub fn bicgstab<T: Tree>(operator: impl Fn(&T) -> T, b: &impl Point<T>) -> Solution<T> {
    bicgstab_with(operator, b, LinearOptions::new())
}

/// [`bicgstab`] with options.
#[track_caller]
pub fn bicgstab_with<T: Tree>(operator: impl Fn(&T) -> T, b: &impl Point<T>, options: LinearOptions<T>) -> Solution<T> {
    solve(Unknowns::new("bicgstab", b), Method::Bicgstab, &operator, options)
}

#[track_caller]
fn solve<T: Tree>(
    b: Unknowns<T>,
    method: Method,
    operator: &dyn Fn(&T) -> T,
    options: LinearOptions<T>,
) -> Solution<T> {
    let operator = b.trace("operator's result", operator);
    let preconditioner = options.preconditioner.map(|inverse| b.trace("preconditioner's result", inverse).detached());
    let guess = options.guess.map(|guess| b.flatten("guess", &guess).detach());
    let mut krylov = Krylov::new(method, &b.vector);
    krylov.rtol = options.rtol.unwrap_or(krylov.rtol);
    krylov.atol = options.atol.unwrap_or(krylov.atol);
    krylov.max_steps = options.max_steps.unwrap_or(krylov.max_steps);

    let _precision = full_precision();
    let fixed = operator.detached();
    let precondition = |v: &Tensor| preconditioner.as_ref().map_or_else(|| v.clone(), |inverse| inverse.call_one(v));
    let outcome = krylov.solve(&|v| fixed.call_one(v), &precondition, &b.vector.detach(), guess.as_ref());
    let report = Report::running(&b.vector).after(&outcome.steps);
    let has_steps_left = report.goes_on(krylov.max_steps);
    let report = report
        .end_if(&outcome.converged, Status::Success)
        .end_if(&!outcome.is_finite, Status::NotFinite)
        .end_if(&has_steps_left, Status::Stalled);
    b.solution(&operator.linear_solution(b.name, &outcome.x, &b.vector, &krylov, preconditioner.as_ref()), report)
}
