//! Trees as the vectors that solvers work on.

use furnace_core::internal::errors::ensure;
use furnace_core::internal::solvers::Closure;
use furnace_core::internal::{arguments, trees};
use furnace_core::{DType, Point, Tensor, Tree, cat, tree};

use crate::report::{Report, Solution, nan_unless};

/// A tree of the user's, and its trained tensors as one vector.
pub(crate) struct Unknowns<T> {
    pub(crate) name: &'static str,
    pub(crate) vector: Tensor,
    like: T,
}

impl<T: Tree> Unknowns<T> {
    #[track_caller]
    pub(crate) fn new(name: &'static str, point: &impl Point<T>) -> Unknowns<T> {
        let like = arguments::point(point);
        let vector = to_vector(name, "point", &like);
        let dtype = vector.dtype();
        ensure!(
            matches!(dtype, DType::F32 | DType::F64),
            DType,
            name,
            "needs f32 or f64, but got {dtype}; cast with `.to(DType::F32)`"
        );
        Unknowns { name, vector, like }
    }

    #[track_caller]
    pub(crate) fn tree(&self, vector: &Tensor) -> T {
        tree::from_vector(&self.like, vector)
    }

    /// The tensors of a tree like this one that stand for the unknowns, each as a vector. `role` names it in an error.
    #[track_caller]
    pub(crate) fn parts(&self, role: &str, other: &T) -> Vec<Tensor> {
        let mut others = trees::matching_leaves(self.name, &self.like, other).into_iter();
        let mut parts = Vec::new();
        let mut problem = None;
        trees::inspect(&self.like, &mut |leaf, ours| {
            let Some(theirs) = others.next().filter(|_| leaf.is_trained()) else { return };
            let (found, expected) = (theirs.shape(), ours.shape());
            if found != expected {
                problem = Some(format!("has shape {found:?} for {}; give it the shape {expected:?}", leaf.describe()));
            }
            parts.push(theirs.ravel().to(self.vector.dtype()));
        });
        ensure!(problem.is_none(), Shape, self.name, "the {role} {}", problem.unwrap_or_default());
        parts
    }

    #[track_caller]
    pub(crate) fn flatten(&self, role: &str, other: &T) -> Tensor {
        join(self.parts(role, other))
    }

    /// Traces a function from this tree to one like it, as a function of vectors.
    #[track_caller]
    pub(crate) fn trace(&self, role: &str, f: impl Fn(&T) -> T) -> Closure {
        Closure::trace(self.name, &[&self.vector], |x| vec![self.flatten(role, &f(&self.tree(&x[0])))])
    }

    /// Traces a function from this tree to any other, as a function of vectors. It also gives the size of the result.
    #[track_caller]
    pub(crate) fn trace_residual<R: Tree>(&self, f: impl Fn(&T) -> R) -> (Closure, usize) {
        let mut size = 0;
        let closure = Closure::trace(self.name, &[&self.vector], |x| {
            let residual = to_vector(self.name, "residual", &f(&self.tree(&x[0])));
            size = residual.numel();
            vec![residual.to(self.vector.dtype())]
        });
        (closure, size)
    }

    /// `solved` is the solver's last vector, with the derivatives of a solution.
    pub(crate) fn solution(&self, solved: &Tensor, report: Report) -> Solution<T> {
        Solution {
            value: self.tree(&nan_unless(&report.succeeded(), solved)),
            last: self.tree(&solved.detach()),
            report,
        }
    }
}

/// The trained tensors of any tree, end to end.
#[track_caller]
pub(crate) fn to_vector(name: &str, role: &str, tree: &impl Tree) -> Tensor {
    let mut parts = Vec::new();
    trees::inspect(tree, &mut |leaf, tensor| parts.extend(leaf.is_trained().then(|| tensor.ravel())));
    let has_elements = parts.iter().any(|part| part.numel() > 0);
    ensure!(has_elements, Value, name, "the {role} has no floats, or only frozen ones");
    join(parts)
}

pub(crate) fn join(mut parts: Vec<Tensor>) -> Tensor {
    if parts.len() == 1 { parts.remove(0) } else { cat(parts, 0) }
}

pub(crate) fn all_finite(x: &Tensor) -> Tensor {
    x.isfinite().all()
}

/// Checks an option that is a tolerance.
#[track_caller]
pub(crate) fn tolerance(name: &str, value: f64) -> Option<f64> {
    ensure!(
        value >= 0.0 && value.is_finite(),
        Value,
        "solve",
        "`{name}` must be finite and at least 0, but is {value}"
    );
    Some(value)
}
