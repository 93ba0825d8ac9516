//! `compile`: trace a function to a program, lower that to a graph of kernels, fuse them, plan their memory, and replay.

pub(crate) mod cache;
mod call;
mod constants;
mod executable;
pub(crate) mod explain;
mod function;
mod graph;
pub(crate) mod host;
pub(crate) mod interface;
pub(crate) mod kernel;
mod loops;
pub(crate) mod lower;
mod nodes;
pub(crate) mod objective;
mod optimize;
mod part_runner;
mod parts;
pub(crate) mod passes;
mod pipeline;
mod plan;
mod room;
mod routine;
mod segment;
mod signature;
pub(crate) mod study;

use std::fmt;

use cache::CacheStats;
use explain::Explanation;
use function::Function;
use objective::Objective;

use crate::{Point, Tree};

/// Makes a function that is traced once for each signature, and then replayed with its elementwise work fused.
///
/// The signature is the input's structure, static fields, shapes, dtypes and devices. Captured tensors are read when tracing.
/// `Buffer`s and generators are read and written on every call.
///
/// ```
/// use furnace::{Tensor, compile, randn};
///
/// let gelu = compile(|x: &Tensor| x * (1.702 * x).sigmoid());
/// let x = randn([8]);
/// assert_eq!(gelu.call(&x), &x * (1.702 * &x).sigmoid());
/// ```
///
/// # Panics
/// A call panics if `f` reads values (`item`, `to_vec`), makes a shape that depends on them (`nonzero`, a mask in `i`), or
/// captures a tensor that a transformation tracks.
#[track_caller]
pub fn compile<'f, I: Tree, O: Tree>(f: impl Fn(&I) -> O + Send + Sync + 'f) -> Compiled<'f, I, O> {
    Compiled(Function::new(move |(): &mut (), input| f(input)))
}

/// As [`compile`], for a function that also changes a state, such as a model and its optimizer. The state is updated in place.
///
/// ```
/// use furnace::prelude::*;
///
/// let step = compile_mut(|(w, sgd): &mut (Tensor, optim::Sgd), x: &Tensor| {
///     let (loss, gradient) = value_and_grad(|w| (w - x).square(), w);
///     sgd.step(w, &gradient);
///     loss
/// });
/// let mut state = (tensor(0.0), optim::Sgd::new(0.25));
/// assert_eq!([(); 2].map(|()| step.call(&mut state, &tensor(4.0)).item()), [16.0, 4.0]);
/// ```
#[track_caller]
pub fn compile_mut<'f, S: Tree, I: Tree, O: Tree>(
    f: impl Fn(&mut S, &I) -> O + Send + Sync + 'f,
) -> CompiledMut<'f, S, I, O> {
    CompiledMut(Function::new(f))
}

/// The result of [`compile`]. It can be stored, and called from many threads. It keeps the 64 programs that it used last.
#[must_use]
pub struct Compiled<'f, I, O>(Function<'f, (), I, O>);

/// The result of [`compile_mut`].
#[must_use]
pub struct CompiledMut<'f, S, I, O>(Function<'f, S, I, O>);

impl<I: Tree, O: Tree> Compiled<'_, I, O> {
    /// Sets what the compiler saves. The default is [`Objective::Speed`].
    ///
    /// ```
    /// use furnace::{Objective, Tensor, compile, grad, randn};
    ///
    /// let f = |x: &Tensor| grad(|x| x.sin().softmax(1).square().sum(), x);
    /// let x = randn([8, 8]);
    /// assert_eq!(compile(f).objective(Objective::Memory).call(&x), compile(f).call(&x));
    /// ```
    pub fn objective(self, objective: Objective) -> Self {
        Compiled(self.0.with_objective(objective))
    }

    /// Calls the function.
    ///
    /// Inside another compiled function or a loop it becomes part of that. Inside a transformation it stays compiled: its
    /// program is transformed, once for each way in which it is used.
    #[track_caller]
    pub fn call(&self, input: &impl Point<I>) -> O {
        self.0.call(&mut (), input)
    }

    /// Traces and compiles the function for this input, without running or caching it, and shows each stage.
    #[track_caller]
    pub fn explain(&self, input: &impl Point<I>) -> Explanation {
        Explanation::of(self.0.trace_apart(&(), &input.to_tree()))
    }

    /// Reports on this function's cache of programs.
    pub fn stats(&self) -> CacheStats {
        self.0.stats()
    }
}

impl<S: Tree, I: Tree, O: Tree> CompiledMut<'_, S, I, O> {
    /// As [`Compiled::objective`].
    pub fn objective(self, objective: Objective) -> Self {
        CompiledMut(self.0.with_objective(objective))
    }

    /// Calls the function, as [`Compiled::call`] does.
    ///
    /// If it fails on its values, such as an index out of range, the state is unchanged. If memory runs out while the state is
    /// being overwritten, each use of it says that it is poisoned.
    #[track_caller]
    pub fn call(&self, state: &mut S, input: &impl Point<I>) -> O {
        self.0.call(state, input)
    }

    /// As [`Compiled::explain`].
    #[track_caller]
    pub fn explain(&self, state: &S, input: &impl Point<I>) -> Explanation {
        Explanation::of(self.0.trace_apart(state, &input.to_tree()))
    }

    /// Reports on this function's cache of programs.
    pub fn stats(&self) -> CacheStats {
        self.0.stats()
    }
}

impl<I: Tree, O: Tree> fmt::Debug for Compiled<'_, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Compiled").field(&self.stats()).finish()
    }
}

impl<S: Tree, I: Tree, O: Tree> fmt::Debug for CompiledMut<'_, S, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CompiledMut").field(&self.stats()).finish()
    }
}
