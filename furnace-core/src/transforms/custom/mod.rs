//! Functions of the user's as primitives: custom derivatives and checkpointing.

mod closures;
mod traced;

use std::sync::{Arc, OnceLock};

use super::flat::Flat;
use super::replay::Replay;
use super::{expect_like, zero_like};
use crate::dispatch::context::{MARKER, ORIGIN, SETTINGS};
use crate::dispatch::{Level, Scope, apply_all, without_finished};
use crate::error::fail;
use crate::tensor::quantized::Packings;
use crate::tree::{self, Point, Skeleton};
use crate::{Tensor, Tree};
use closures::{Custom, Derivative};

/// Computes `f`, whose derivative is given by `rule(x, y, dx)`, the tangent of the result `y`.
///
/// The rule must be linear in `dx`. It serves reverse mode too, and is itself differentiated for higher orders.
///
/// ```
/// use furnace::{custom_jvp, grad, tensor};
///
/// // Rounds, but passes derivatives straight through.
/// let gradient = grad(|x| custom_jvp(|x| x.round(), |_, _, dx| dx.clone(), x).square(), &tensor(2.6));
/// assert_eq!(gradient, tensor(6.0));
/// ```
///
/// # Panics
/// If a closure captures a tensor that a transformation tracks. Pass it in as part of the point instead. In reverse mode, if
/// the rule is not linear.
#[track_caller]
pub fn custom_jvp<X: Kept, Y: Kept>(
    f: impl Fn(&X) -> Y + Send + Sync + 'static,
    rule: impl Fn(&X, &Y, &X) -> Y + Send + Sync + 'static,
    at: &impl Point<X>,
) -> Y {
    with_jvp("custom_jvp", false, f, rule, at)
}

/// With `one_by_one`, `vmap` calls `f` once for each example, so that it may read its input.
#[track_caller]
pub(super) fn with_jvp<X: Kept, Y: Kept>(
    name: &'static str,
    one_by_one: bool,
    f: impl Fn(&X) -> Y + Send + Sync + 'static,
    rule: impl Fn(&X, &Y, &X) -> Y + Send + Sync + 'static,
    at: &impl Point<X>,
) -> Y {
    call(name, one_by_one, f, at, |shapes| {
        Derivative::Jvp(flat(name, shapes.marker, move |values| {
            let (x, y, dx) = shapes.split(values);
            expect_like(name, "rule's tangent", &y, &rule(&x, &y, &shapes.input.fill(dx)))
        }))
    })
}

/// Computes `f`, whose reverse derivative is given by `rule(x, y, dy)`, the cotangent of `x`.
///
/// ```
/// use furnace::{custom_vjp, grad, tensor};
///
/// // The identity, with its gradient clipped.
/// let gradient = grad(|x| 5.0 * custom_vjp(|x| x.clone(), |_, _, dy| dy.clamp(-1, 1), x), &tensor(2.0));
/// assert_eq!(gradient, tensor(1.0));
/// ```
///
/// # Panics
/// In forward mode, for which there is [`custom_jvp`], and if a closure captures a tensor that a transformation tracks.
#[track_caller]
pub fn custom_vjp<X: Kept, Y: Kept>(
    f: impl Fn(&X) -> Y + Send + Sync + 'static,
    rule: impl Fn(&X, &Y, &Y) -> X + Send + Sync + 'static,
    at: &impl Point<X>,
) -> Y {
    call("custom_vjp", false, f, at, |shapes| {
        Derivative::Vjp(flat("custom_vjp", shapes.marker, move |values| {
            let (x, y, dy) = shapes.split(values);
            let mut dx = expect_like("custom_vjp", "rule's cotangent", &x, &rule(&x, &y, &shapes.output().fill(dy)));
            dx.extend(shapes.marker.map(|marker| zero_like(&values[marker])));
            dx
        }))
    })
}

/// Computes `f(params, x)`, keeping only its inputs for the backward pass, which computes the rest again.
///
/// The second run makes the same random draws, and its `Buffer` writes are discarded.
///
/// ```
/// use furnace::{checkpoint, grad, tensor};
///
/// let x = tensor([1.0, 2.0]);
/// let gradient = grad(|w| checkpoint(|w, x| (w * x).square(), w, &x).sum(), &tensor(3.0));
/// assert_eq!(gradient, tensor(30.0));
/// ```
///
/// # Panics
/// If `f` captures a tensor that a transformation tracks. Pass it in instead.
#[track_caller]
pub fn checkpoint<P: Kept, X: Kept, Y: Kept>(
    f: impl Fn(&P, &X) -> Y + Send + Sync + 'static,
    params: &impl Point<P>,
    x: &impl Point<X>,
) -> Y {
    // Trees made inside a scope pass their `Buffer` writes on to the caller's.
    let _scope = Scope::enter("checkpoint");
    let replay = Replay::start();
    let mut input = (params.to_tree(), x.to_tree());
    // A primitive's operands are dequantised, so a quantised weight goes through as its blocks.
    let mut leaves = tree::flatten(&input);
    let quantized = Packings::strip(&mut leaves);
    if !quantized.is_empty() {
        input = Skeleton::of(&input).fill(&leaves);
    }
    let f = move |input: &(P, X)| {
        let restored =
            (!quantized.is_empty()).then(|| Skeleton::of(input).fill(&quantized.restored(&tree::flatten(input))));
        let (params, x) = restored.as_ref().unwrap_or(input);
        replay.run(|| f(params, x))
    };
    call::<(P, X), Y>("checkpoint", false, f, &input, |_| Derivative::Recompute)
}

/// A [`Tree`] whose structure can be kept for a backward pass on any thread. Every ordinary tree is one.
pub trait Kept: Tree + Send + Sync + 'static {}

impl<T: Tree + Send + Sync + 'static> Kept for T {}

/// The structure of a function's input and, once it has run, of its output.
struct Shapes<X, Y> {
    input: Skeleton<X>,
    /// The position of the marker of `vmap`, if there is one. It follows the input's leaves.
    marker: Option<usize>,
    output: OnceLock<Skeleton<Y>>,
}

impl<X: Tree, Y: Tree> Shapes<X, Y> {
    fn output(&self) -> &Skeleton<Y> {
        self.output.get().expect("a function runs before its rule")
    }

    /// Splits a rule's arguments into the input, the output and the rest.
    fn split<'a>(&self, values: &'a [Tensor]) -> (X, Y, &'a [Tensor]) {
        let (x, rest) = values.split_at(self.input.len() + usize::from(self.marker.is_some()));
        let (y, rest) = rest.split_at(self.output().len());
        (self.input.fill(x), self.output().fill(y), rest)
    }
}

/// Wraps a closure of the user's, which may depend on tracked tensors only through its arguments.
fn flat(
    name: &'static str,
    marker: Option<usize>,
    f: impl Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync + 'static,
) -> Flat {
    // It may run again in a backward pass, and must then round as it did.
    let settings = SETTINGS.get();
    Arc::new(move |inputs| {
        let mut known = Vec::new();
        inputs.iter().for_each(|input| collect_levels(input, &mut known));
        let outputs = {
            // Its operations are origins of their own, although a rule may be running.
            let _leave = (ORIGIN.set(None), settings.enter(), MARKER.set(marker.map(|marker| inputs[marker].clone())));
            f(inputs)
        };
        let mut found = known.clone();
        outputs.iter().for_each(|output| collect_levels(output, &mut found));
        if let Some(level) = found.get(known.len()) {
            let tracker = level.name();
            fail!(
                Transform,
                name,
                "the closure captures a tensor that `{tracker}` tracks; pass it in as an argument instead"
            );
        }
        outputs.iter().map(|output| without_finished(output).clone()).collect()
    })
}

fn collect_levels(tensor: &Tensor, levels: &mut Vec<Level>) {
    for tracked in tensor.layers().filter(|tracked| tracked.level.is_live()) {
        if !levels.contains(&tracked.level) {
            levels.push(tracked.level.clone());
        }
        for derivative in tracked.mark.derivatives() {
            collect_levels(derivative, levels);
        }
    }
}

#[track_caller]
fn call<X: Kept, Y: Kept>(
    name: &'static str,
    one_by_one: bool,
    f: impl Fn(&X) -> Y + Send + Sync + 'static,
    at: &impl Point<X>,
    derivative: impl FnOnce(Arc<Shapes<X, Y>>) -> Derivative<Flat>,
) -> Y {
    let _scope = Scope::enter(name);
    let input = at.to_tree();
    let mut inputs = tree::flatten(&input);
    let arity = inputs.len();
    // A draw inside `f` is batched by every running `vmap`, so each must see this call even if it batches no input.
    let marker = MARKER.get().map(|marker| {
        inputs.push(marker);
        arity
    });
    let shapes = Arc::new(Shapes { input: Skeleton::of(&input), marker, output: OnceLock::new() });
    let known = shapes.clone();
    let function = flat(name, marker, move |inputs| {
        let output = f(&known.input.fill(&inputs[..arity]));
        known.output.get_or_init(|| Skeleton::of(&output));
        tree::flatten(&output)
    });
    let outputs = apply_all(&Custom { name, function, derivative: derivative(shapes.clone()), one_by_one }, &inputs);
    shapes.output().fill(&outputs)
}
