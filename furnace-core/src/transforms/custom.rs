//! Functions of the user's as primitives: custom derivatives and checkpointing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::batch::{self, Batch, Examples};
use super::replay::Replay;
use super::{expect_like, forward::jvp, reverse::linearize_masked, without_finished, zero_like};
use crate::dispatch::{
    Arg, Level, Origin, Outputs, Primitive, Scope, Tangents, apply_all, independent_batches, with_batches,
};
use crate::error::{ensure, fail};
use crate::tape::{Backward, Linearity, Masking, Saved};
use crate::tensor::Mark;
use crate::tree::{self, Point, Skeleton};
use crate::{Tensor, Tree, stack};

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
        Derivative::Jvp(flat(name, move |values| {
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
        Derivative::Vjp(flat("custom_vjp", move |values| {
            let (x, y, dy) = shapes.split(values);
            expect_like("custom_vjp", "rule's cotangent", &x, &rule(&x, &y, &shapes.output().fill(dy)))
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
    let (replay, has_run) = (Replay::start(), AtomicBool::new(false));
    let f = move |(params, x): &(P, X)| {
        if has_run.swap(true, Relaxed) { replay.again(|| f(params, x)) } else { replay.first(|| f(params, x)) }
    };
    call::<(P, X), Y>("checkpoint", false, f, &(params.to_tree(), x.to_tree()), |_| Derivative::Recompute)
}

/// A [`Tree`] whose structure can be kept for a backward pass on any thread. Every ordinary tree is one.
pub trait Kept: Tree + Send + Sync + 'static {}

impl<T: Tree + Send + Sync + 'static> Kept for T {}

/// The structure of a function's input and, once it has run, of its output.
struct Shapes<X, Y> {
    input: Skeleton<X>,
    output: OnceLock<Skeleton<Y>>,
}

impl<X: Tree, Y: Tree> Shapes<X, Y> {
    fn output(&self) -> &Skeleton<Y> {
        self.output.get().expect("a function runs before its rule")
    }

    /// Splits a rule's arguments into the input, the output and the rest.
    fn split<'a>(&self, values: &'a [Tensor]) -> (X, Y, &'a [Tensor]) {
        let (x, rest) = values.split_at(self.input.len());
        let (y, rest) = rest.split_at(self.output().len());
        (self.input.fill(x), self.output().fill(y), rest)
    }
}

/// A function from leaves to leaves.
type Flat = Arc<dyn Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync>;

/// Wraps a closure of the user's, which may depend on tracked tensors only through its arguments.
fn flat(name: &'static str, f: impl Fn(&[Tensor]) -> Vec<Tensor> + Send + Sync + 'static) -> Flat {
    // It may run again in a backward pass, and must then round as it did.
    let precision = crate::autocast::chosen();
    Arc::new(move |inputs| {
        let mut known: Vec<Level> = independent_batches().into_iter().map(|(level, _)| level).collect();
        inputs.iter().for_each(|input| collect_levels(input, &mut known));
        let outputs = Origin::leave(|| crate::autocast::with_chosen(precision, || f(inputs)));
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
        if let Mark::Tangent(tangent) = &tracked.mark {
            collect_levels(tangent, levels);
        }
    }
}

#[track_caller]
fn call<X: Kept, Y: Kept>(
    name: &'static str,
    one_by_one: bool,
    f: impl Fn(&X) -> Y + Send + Sync + 'static,
    at: &impl Point<X>,
    derivative: impl FnOnce(Arc<Shapes<X, Y>>) -> Derivative,
) -> Y {
    let _scope = Scope::enter(name);
    let input = at.to_tree();
    let mut inputs = tree::flatten(&input);
    let shapes = Arc::new(Shapes { input: Skeleton::of(&input), output: OnceLock::new() });
    let (arity, batches, known) = (inputs.len(), independent_batches(), shapes.clone());
    // A draw inside `f` is batched by every running `vmap`, so each must see this call even if it batches no input.
    if let Some(device) = inputs.iter().find_map(|input| Some(input.node()?.spec.device)) {
        inputs.extend(
            batches.iter().map(|(level, size)| Tensor::track(level.clone(), device.full([*size], false), Mark::Batch)),
        );
    }
    let function = flat(name, move |inputs| {
        let output = f(&known.input.fill(&inputs[..arity]));
        known.output.get_or_init(|| Skeleton::of(&output));
        tree::flatten(&output)
    });
    let custom = Custom { name, arity, function, derivative: derivative(shapes.clone()), batches, one_by_one };
    let outputs = apply_all(&custom, &inputs);
    shapes.output().fill(&outputs)
}

#[derive(Clone)]
enum Derivative {
    Recompute,
    /// From inputs, outputs and the inputs' tangents to the outputs' tangents.
    Jvp(Flat),
    /// From inputs, outputs and the outputs' cotangents to the inputs' cotangents.
    Vjp(Flat),
}

#[derive(Clone)]
struct Custom {
    name: &'static str,
    /// How many inputs are the function's own. The rest only mark running `vmap`s.
    arity: usize,
    function: Flat,
    derivative: Derivative,
    /// The `vmap`s that batch the function's draws.
    batches: Vec<(Level, usize)>,
    one_by_one: bool,
}

impl Custom {
    fn run(&self, f: &Flat, parts: &[&[Tensor]]) -> Vec<Tensor> {
        with_batches(self.batches.clone(), || f(&parts.concat()))
    }

    /// Only a linear rule has a transpose. `at_zero` is what it gives for tangents of zero.
    fn expect_linear(&self, linearity: Linearity, at_zero: &[Tensor]) {
        const PROBLEM: &str = "the rule must be linear in its tangent";
        match linearity {
            Linearity::Linear => {}
            Linearity::Affine => {
                let problem = format!("{PROBLEM}, but is not 0 where that is; multiply each term by the tangent");
                // A NaN comes from an infinite slope, and is not the rule's fault.
                for tangent in at_zero.iter().filter(|tangent| tangent.is_differentiable()) {
                    (!tangent.detach().abs().gt(0)).expect_all(self.name, &problem);
                }
            }
            Linearity::Nonlinear(operation) => {
                fail!(Value, self.name, "{PROBLEM}, but applies `{operation}` to it; for such a rule use `custom_vjp`")
            }
        }
    }
}

impl Primitive for Custom {
    fn name(&self) -> &'static str {
        self.name
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        self.run(&self.function, &[&owned(inputs)]).into()
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let x = owned(inputs);
        let results = match &self.derivative {
            Derivative::Jvp(rule) => {
                let dx: Vec<_> =
                    x.iter().zip(tangents).map(|(x, dx)| dx.clone().unwrap_or_else(|| zero_like(x))).collect();
                self.run(rule, &[&x[..self.arity], outputs, &dx[..self.arity]])
            }
            Derivative::Vjp(_) => {
                fail!(Transform, self.name, "has no forward derivative; use `custom_jvp`, whose rule serves both modes")
            }
            // The tangents are a checkpoint of their own, so an outer `grad` still keeps only the inputs.
            Derivative::Recompute => {
                let (f, count) = (self.function.clone(), x.len());
                let varied: Vec<usize> = (0..count).filter(|&input| tangents[input].is_some()).collect();
                let function: Flat = Arc::new(move |values| {
                    let (x, dx) = values.split_at(count);
                    jvp(|some: &Vec<Tensor>| f(&substitute(x, &varied, some)), &pick(x, &varied), &dx.to_vec()).1
                });
                let values: Vec<Tensor> = x.into_iter().chain(tangents.iter().flatten().cloned()).collect();
                apply_all(&Custom { function, arity: values.len(), ..self.clone() }, &values).into_vec()
            }
        };
        results.into_iter().map(Some).collect()
    }

    fn saves(&self, _: usize) -> Saved {
        if let Derivative::Recompute = self.derivative { Saved::INPUTS } else { Saved::ALL }
    }

    fn vjp(&self, backward: &mut Backward) {
        let (x, y) = (backward.inputs(), backward.outputs());
        let own = &x[..self.arity];
        let wanted: Vec<usize> = (0..self.arity).filter(|&input| backward.wanted(input).is_some()).collect();
        let wants_masks = wanted.iter().any(|&input| backward.wants_mask(input));
        let cotangents = match &self.derivative {
            Derivative::Vjp(rule) => {
                let take = |(output, y)| backward.try_take(output).unwrap_or_else(|| zero_like(y));
                let dy: Vec<Tensor> = y.iter().enumerate().map(take).collect();
                pick(&self.run(rule, &[own, y, &dy]), &wanted).into_iter().map(|dx| Some(dx.into())).collect()
            }
            // The rule is linear in the tangents, so its pullback at any point is its transpose.
            Derivative::Jvp(rule) => {
                let zeros: Vec<Tensor> = own.iter().map(zero_like).collect();
                let linear = |some: &Vec<Tensor>| self.run(rule, &[own, y, &substitute(&zeros, &wanted, some)]);
                let (at_zero, pullback) = linearize_masked(self.name, linear, &pick(&zeros, &wanted), wants_masks);
                self.expect_linear(pullback.linearity(), &at_zero);
                pullback.pull((0..at_zero.len()).map(|output| backward.try_take_masked(output)))
            }
            Derivative::Recompute => {
                let again = |some: &Vec<Tensor>| self.run(&self.function, &[&substitute(x, &wanted, some)]);
                let (y, pullback) = linearize_masked(self.name, again, &pick(x, &wanted), wants_masks);
                pullback.pull((0..y.len()).map(|output| backward.try_take_masked(output)))
            }
        };
        for (input, cotangent) in wanted.into_iter().zip(cotangents) {
            if let Some(cotangent) = cotangent {
                backward.give(input, |_| cotangent);
            }
        }
    }

    fn masking(&self, _: &[Arg]) -> Masking {
        if let Derivative::Vjp(_) = self.derivative { Masking::Ignored } else { Masking::Needed }
    }

    /// What a closure does is not known, so it is trusted.
    fn linearity(&self, _: &[bool]) -> Linearity {
        Linearity::Affine
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        let (name, arity) = (self.name, self.arity);
        let batched: Arc<[bool]> = (0..batch.len()).map(|input| batch.is_batched(input)).collect();
        let batches: Vec<_> = self.batches.iter().filter(|(level, _)| level != batch.level).cloned().collect();
        let examples = Examples { size: batch.size, independent: batches.len() < self.batches.len() };
        // `source` gives the input that an argument belongs to. The others belong to outputs, which are all batched.
        let lift = |f: &Flat, source: fn(usize, usize, usize) -> Option<usize>| -> Flat {
            let (f, batched) = (f.clone(), batched.clone());
            Arc::new(move |values| {
                let is_batched = |position| source(position, arity, values.len()).is_none_or(|input| batched[input]);
                batch::run(
                    &Scope::enter("vmap"),
                    examples,
                    |values: &Vec<Tensor>| f(values),
                    values.to_vec(),
                    &is_batched,
                )
            })
        };
        let derivative = match &self.derivative {
            Derivative::Recompute => Derivative::Recompute,
            Derivative::Jvp(rule) => Derivative::Jvp(lift(rule, |position, arity, count| {
                if position < arity { Some(position) } else { position.checked_sub(count - arity) }
            })),
            Derivative::Vjp(rule) => {
                let (rule, batched) =
                    (lift(rule, |position, arity, _| (position < arity).then_some(position)), batched.clone());
                // An input that the examples share gets the sum of their cotangents.
                let total = |(dx, &batched): (Tensor, &bool)| {
                    if batched || dx.is_number() { dx } else { dx.sum_dim(0).cast(dx.dtype()) }
                };
                Derivative::Vjp(Arc::new(move |values| {
                    rule(values).into_iter().zip(batched.iter()).map(total).collect()
                }))
            }
        };
        let function = if self.one_by_one {
            ensure!(batch.size > 0, Shape, name, "cannot map a solver over no examples");
            each_example(self.function.clone(), batched.clone(), batch.size)
        } else {
            lift(&self.function, |position, _, _| Some(position))
        };
        let inputs: Vec<Tensor> = (0..batch.len()).map(|input| batch.input(input).clone()).collect();
        apply_all(&Custom { function, derivative, batches, ..self.clone() }, &inputs)
    }
}

fn each_example(f: Flat, batched: Arc<[bool]>, size: usize) -> Flat {
    Arc::new(move |values| {
        let example = |index: usize| -> Vec<Tensor> {
            values
                .iter()
                .zip(batched.iter())
                .map(|(x, &batched)| if batched { x.select(0, index) } else { x.clone() })
                .collect()
        };
        let results: Vec<_> = (0..size).map(|index| f(&example(index))).collect();
        (0..results[0].len()).map(|output| stack(results.iter().map(|result| &result[output]), 0)).collect()
    })
}

fn owned(inputs: &[Arg]) -> Vec<Tensor> {
    inputs.iter().map(|input| Tensor::clone(input)).collect()
}

/// The values at some positions, free of `freeze` so that they can be differentiated.
fn pick(values: &[Tensor], positions: &[usize]) -> Vec<Tensor> {
    let mut picked: Vec<Tensor> = positions.iter().map(|&position| values[position].clone()).collect();
    picked.iter_mut().for_each(|value| value.set_frozen(false));
    picked
}

fn substitute(values: &[Tensor], positions: &[usize], replacements: &[Tensor]) -> Vec<Tensor> {
    let mut values = values.to_vec();
    positions.iter().zip(replacements).for_each(|(&position, replacement)| values[position] = replacement.clone());
    values
}
