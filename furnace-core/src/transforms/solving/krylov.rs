//! Iterative methods for `A x = b`, which need only products with `A` (Saad, *Iterative Methods for Sparse Linear Systems*).
//!
//! A method improves `x` until its own estimate of the residual is small, or until it breaks down. The true residual is then
//! computed, and the method starts again from there for as long as that helps. So only the true residual decides on success.

use super::solve_dense;
use crate::{DType, Tensor, Tree, cond, where_, while_loop};

/// A linear function of a vector.
pub type Operator<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// Which iteration to use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// For a symmetric definite matrix.
    ConjugateGradients,
    /// For any matrix, with two products a step.
    Bicgstab,
    /// For any matrix.
    Gmres {
        /// The most vectors that are kept.
        restart: usize,
    },
}

impl Method {
    /// The default for [`Method::Gmres`].
    pub const USUAL_RESTART: usize = 30;
}

/// A method and its limits.
#[derive(Clone, Debug)]
pub struct Krylov {
    /// The iteration.
    pub method: Method,
    /// The residual's norm must come down to `atol + rtol * |b|`.
    pub rtol: f64,
    /// See `rtol`.
    pub atol: f64,
    /// The most steps, over all restarts.
    pub max_steps: usize,
    epsilon: f64,
}

/// How a solve ended.
pub struct Outcome {
    /// The vector with the least residual.
    pub x: Tensor,
    /// Whether that is small enough.
    pub converged: Tensor,
    /// Whether the right side and the operator are finite.
    pub is_finite: Tensor,
    /// The steps that were taken.
    pub steps: Tensor,
}

#[derive(Tree)]
struct Progress {
    x: Tensor,
    residual: Tensor,
    length: Tensor,
    steps: Tensor,
    has_improved: Tensor,
}

impl Krylov {
    /// The default limits for a right side like `b`.
    pub fn new(method: Method, b: &Tensor) -> Krylov {
        let epsilon = b.dtype().epsilon();
        Krylov { method, rtol: epsilon.powf(0.75), atol: 0.0, max_steps: (10 * b.numel()).max(100), epsilon }
    }

    /// The same with only a relative tolerance.
    pub(super) fn without_units(&self) -> Krylov {
        Krylov { rtol: self.rtol.max(self.epsilon), atol: 0.0, ..*self }
    }

    /// Solves `operator(x) = b`. `precondition` approximates the inverse of the operator.
    pub fn solve(&self, operator: Operator, precondition: Operator, b: &Tensor, guess: Option<&Tensor>) -> Outcome {
        // With a largest element of 1, no square below overflows or underflows.
        let largest = b.abs().max();
        let scale = largest.nonzero_or_one();
        let b = b / &scale;
        let b_length = length(&b);
        let target = self.rtol * &b_length + self.atol / &scale;
        let limit = i64::try_from(self.max_steps).unwrap_or(i64::MAX);

        let (x, residual) = match guess {
            None => (b.zeros_like(), b.clone()),
            Some(guess) => {
                let x = where_(&largest.eq(0), 0, guess / &scale);
                (x.clone(), &b - operator(&x))
            }
        };
        let has_improved = b.device().with_dtype(DType::Bool).ones(());
        let start = Progress { x, length: length(&residual), residual, steps: no_steps(&b), has_improved };
        let goes_on = |now: &Progress| now.length.gt(&target) & now.steps.lt(limit) & &now.has_improved;
        let restart = |now: &Progress| {
            let cycle = Cycle { operator, precondition, b: &now.residual, target: &target, budget: limit - &now.steps };
            let (correction, steps) = match self.method {
                Method::ConjugateGradients => cycle.conjugate_gradients(),
                Method::Bicgstab => cycle.bicgstab(),
                Method::Gmres { restart } => cycle.gmres(restart.min(b.numel())),
            };
            let x = &now.x + correction;
            let residual = &b - operator(&x);
            let new_length = length(&residual);
            let has_improved = new_length.lt(&now.length);
            Progress {
                x: where_(&has_improved, x, &now.x),
                residual: where_(&has_improved, residual, &now.residual),
                length: where_(&has_improved, new_length, &now.length),
                steps: &now.steps + steps,
                has_improved,
            }
        };
        let end = while_loop(goes_on, restart, &start);

        // Rounding leaves a residual of about `ε |A| |x|`, which is above the target if the matrix is ill-conditioned. The cap
        // keeps the huge `x` of a singular matrix from passing.
        let look_closer = |_: &Tensor| {
            let operator_size = length(&operator(&(&end.residual / &end.length)));
            let floor =
                (16.0 * self.epsilon * &operator_size * length(&end.x)).minimum(self.epsilon.sqrt() * &b_length);
            (end.length.le(floor) & operator_size.isfinite(), operator_size.isfinite())
        };
        let is_met = end.length.le(target) & end.length.isfinite();
        let (converged, is_finite) = cond(&is_met, |is_met| (is_met.clone(), is_met.clone()), look_closer, &is_met);
        Outcome { x: end.x * scale, converged, is_finite, steps: end.steps }
    }
}

fn dot(a: &Tensor, b: &Tensor) -> Tensor {
    (a * b).sum()
}

fn length(a: &Tensor) -> Tensor {
    dot(a, a).sqrt()
}

fn no_steps(like: &Tensor) -> Tensor {
    like.device().with_dtype(DType::I64).zeros(())
}

/// `a / b`, or 0 where that is not finite, which is how a method breaks down.
fn ratio(a: &Tensor, b: &Tensor) -> Tensor {
    let ratio = a / b.nonzero_or_one();
    where_(&(b.ne(0) & ratio.isfinite()), ratio, 0)
}

/// One run of a method, from `x = 0`. Each gives `x` and the number of steps.
struct Cycle<'a> {
    operator: Operator<'a>,
    precondition: Operator<'a>,
    b: &'a Tensor,
    target: &'a Tensor,
    budget: Tensor,
}

/// What conjugate gradients and BiCGSTAB carry.
#[derive(Tree)]
struct Search {
    x: Tensor,
    residual: Tensor,
    length: Tensor,
    direction: Tensor,
    rho: Tensor,
    /// The factor of the last direction in the next. It is 0 after a breakdown.
    beta: Tensor,
    steps: Tensor,
}

#[derive(Tree)]
struct Arnoldi {
    /// Orthonormal rows, and then zeros.
    basis: Tensor,
    /// The product of the Givens rotations so far.
    rotation: Tensor,
    /// The rotated Hessenberg matrix, which is triangular. Each row here is a column of it.
    columns: Tensor,
    estimate: Tensor,
    steps: Tensor,
}

impl Cycle<'_> {
    fn search(&self, direction: Tensor, step: impl Fn(&Search) -> Search) -> (Tensor, Tensor) {
        let rho = dot(self.b, &direction);
        let (x, beta, steps) = (self.b.zeros_like(), rho.ones_like(), no_steps(self.b));
        let start = Search { x, residual: self.b.clone(), length: length(self.b), direction, rho, beta, steps };
        let goes_on = |now: &Search| now.length.gt(self.target) & now.beta.ne(0) & now.steps.lt(&self.budget);
        let end = while_loop(goes_on, step, &start);
        (end.x, end.steps)
    }

    fn conjugate_gradients(&self) -> (Tensor, Tensor) {
        self.search((self.precondition)(self.b), |now| {
            let image = (self.operator)(&now.direction);
            let alpha = ratio(&now.rho, &dot(&now.direction, &image));
            let x = &now.x + &alpha * &now.direction;
            let residual = &now.residual - &alpha * image;
            let preconditioned = (self.precondition)(&residual);
            let (rho, squares) = (dot(&residual, &preconditioned), dot(&residual, &residual));
            let beta = where_(&alpha.eq(0), 0, ratio(&rho, &now.rho));
            let direction = preconditioned + &beta * &now.direction;
            Search { x, residual, length: squares.sqrt(), direction, rho, beta, steps: &now.steps + 1 }
        })
    }

    fn bicgstab(&self) -> (Tensor, Tensor) {
        self.search(self.b.clone(), |now| {
            let first = (self.precondition)(&now.direction);
            let first_image = (self.operator)(&first);
            let alpha = ratio(&now.rho, &dot(self.b, &first_image));
            let halfway = &now.residual - &alpha * &first_image;
            let second = (self.precondition)(&halfway);
            let second_image = (self.operator)(&second);
            let omega = ratio(&dot(&second_image, &halfway), &dot(&second_image, &second_image));
            let x = &now.x + &alpha * first + &omega * second;
            let residual = halfway - &omega * second_image;
            let (rho, squares) = (dot(self.b, &residual), dot(&residual, &residual));
            let beta = ratio(&rho, &now.rho) * ratio(&alpha, &omega);
            let direction = &residual + &beta * (&now.direction - omega * first_image);
            Search { x, residual, length: squares.sqrt(), direction, rho, beta, steps: &now.steps + 1 }
        })
    }

    fn gmres(&self, size: usize) -> (Tensor, Tensor) {
        let b_length = length(self.b);
        let identity = self.b.like().eye(size + 1);
        let start = Arnoldi {
            basis: (self.b / &b_length).unsqueeze(0).pad([0, 0, 0, size], 0),
            rotation: identity.clone(),
            columns: identity,
            estimate: b_length.clone(),
            steps: no_steps(self.b),
        };
        let goes_on = |now: &Arnoldi| now.estimate.gt(self.target) & now.steps.lt(size) & now.steps.lt(&self.budget);
        let step = |now: &Arnoldi| {
            let (this, next) = (&now.steps, &now.steps + 1);
            // A second pass of Gram-Schmidt removes what rounding has left of the basis.
            let image = (self.operator)(&(self.precondition)(&now.basis.i(this)));
            let overlaps = now.basis.matmul(&image);
            let rest = image - overlaps.matmul(&now.basis);
            let leftovers = now.basis.matmul(&rest);
            let rest = rest - leftovers.matmul(&now.basis);
            let height = length(&rest);

            let mut column = now.rotation.matmul(&(overlaps + leftovers));
            let diagonal = column.i(this).hypot(&height);
            let (cos, sin) = (column.i(this) / &diagonal, &height / &diagonal);
            column.set(this, diagonal);
            let (upper, lower) = (now.rotation.i(this), now.rotation.i(&next));
            let (mut basis, mut rotation, mut columns) = (now.basis.clone(), now.rotation.clone(), now.columns.clone());
            basis.set(&next, rest / height.nonzero_or_one());
            rotation.set(this, &cos * &upper + &sin * &lower);
            rotation.set(&next, cos * lower - &sin * upper);
            columns.set(this, column);
            Arnoldi { basis, rotation, columns, estimate: &now.estimate * sin, steps: next }
        };
        let end = while_loop(goes_on, step, &start);
        let is_used = end.steps.like().arange(0, size + 1, 1).lt(&end.steps);
        let weights = solve_dense(&end.columns.t(), &where_(&is_used, end.rotation.i((.., 0)) * b_length, 0));
        ((self.precondition)(&weights.matmul(&end.basis)), end.steps)
    }
}
