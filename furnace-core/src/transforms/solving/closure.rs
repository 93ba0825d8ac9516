//! A closure as a program, with the tensors that it captures.

use std::sync::Arc;

use crate::Tensor;
use crate::dispatch::Type;
use crate::error::ensure;
use crate::program::body::Body;
use crate::program::{Program, Purpose, Trace};

/// A traced function. Its last inputs stand for what the closure captured.
#[derive(Clone, Debug)]
pub struct Function(pub(crate) Arc<Program>);

impl Function {
    /// The function with these as its last inputs.
    pub fn with_captures(&self, captures: &[Tensor]) -> Closure {
        Closure { function: self.clone(), captures: captures.to_vec() }
    }
}

/// A closure whose captured tensors can be got at, so that a rule can give them derivatives.
#[derive(Clone, Debug)]
pub struct Closure {
    /// What it computes.
    pub function: Function,
    /// The tensors and run-time numbers that it uses besides its arguments.
    pub captures: Vec<Tensor>,
}

impl Closure {
    /// Traces `f` on tensors like these.
    ///
    /// # Panics
    /// If `f` reads its arguments' values, draws random numbers or writes a `Buffer`.
    #[track_caller]
    pub fn trace(name: &'static str, like: &[&Tensor], f: impl FnOnce(&[Tensor]) -> Vec<Tensor>) -> Closure {
        let arguments = |trace: &Trace| like.iter().map(|like| trace.input(Type::of(like).packed())).collect();
        let body = Body::trace(name, Purpose::Body, arguments, f);
        let cells = body.cells();
        ensure!(
            cells.iter().all(|used| used.written.is_none()),
            Transform,
            name,
            "the function draws random numbers or writes a `Buffer`, but must give the same results each time; \
             draw beforehand, and call `train(false)` on a model"
        );
        let mut inputs = body.inputs.clone();
        inputs.extend(cells.iter().map(|used| used.first_seen.clone()));
        inputs.extend(body.trace.captures());
        let captures = cells.iter().map(|used| used.found.clone()).chain(body.trace.captures());
        Closure {
            captures: captures.map(|capture| capture.unchanged()).collect(),
            function: Function(body.finish(&inputs, &body.outputs)),
        }
    }

    /// Its results for arguments of the shapes and dtypes that it was traced for.
    #[track_caller]
    pub fn call(&self, arguments: &[&Tensor]) -> Vec<Tensor> {
        self.function.0.evaluate(arguments.iter().copied().chain(&self.captures).cloned().collect())
    }

    /// [`call`](Self::call) for a function of one tensor with one result.
    #[track_caller]
    pub fn call_one(&self, argument: &Tensor) -> Tensor {
        self.call(&[argument]).remove(0)
    }

    /// The same function, with no derivative passing through what it captures.
    #[must_use]
    pub fn detached(&self) -> Closure {
        self.function.with_captures(&detached(&self.captures))
    }
}

pub(super) fn detached(values: &[Tensor]) -> Vec<Tensor> {
    values.iter().map(|value| if value.is_differentiable() { value.detach() } else { value.clone() }).collect()
}
