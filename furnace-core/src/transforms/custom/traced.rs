//! A function with a derivative of its own, as a program holds it.
//!
//! A program may be evaluated long after the closures' captures have ceased to mean anything. So the function and its rule
//! are traced to programs, and what they capture becomes further operands.

use std::fmt;
use std::sync::Arc;

use super::closures::{Custom, Derivative};
use crate::Tensor;
use crate::dispatch::cell::Layer;
use crate::dispatch::{Arg, Effects, Level, Outputs, Plan, Primitive, Transform, Type, apply, apply_all, with_tracer};
use crate::error::ensure;
use crate::program::body::Body;
use crate::program::{Program, Purpose, Trace};
use crate::transforms::flat::Flat;
use crate::transforms::zero_like;

/// `[inputs.., captures..] -> [outputs.., written cells..]`.
#[derive(Clone, Debug)]
struct Traced {
    name: &'static str,
    function: Arc<Program>,
    derivative: Derivative<Rule>,
    /// How many of the inputs and of the outputs are the closure's own.
    inputs: usize,
    outputs: usize,
}

#[derive(Clone)]
enum Rule {
    /// It takes the captures after the closure's arguments.
    Program(Arc<Program>),
    /// One that was not traced. It works only if it captures nothing that the program computes.
    Closure(Flat),
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Rule::Program(program) => program.fmt(f),
            Rule::Closure(closure) => write!(f, "{:p}", Arc::as_ptr(closure).cast::<()>()),
        }
    }
}

/// Traces a closure on tensors like these. It gets the numbers among them as they are, so that it may look at those.
#[track_caller]
fn trace_part(name: &'static str, is_rule: bool, f: &Flat, like: &[Tensor]) -> Body {
    let argument =
        |trace: &Trace, like: &Tensor| if like.is_number() { like.clone() } else { trace.input(Type::of(like)) };
    Body::trace(
        name,
        Purpose::Part { is_rule },
        |trace| like.iter().map(|like| argument(trace, like)).collect(),
        |values| f(values),
    )
}

/// The inputs of a part's program. One that is a number is captured if it is used at all, so an idle value keeps its place.
fn own_inputs(body: &Body) -> Vec<Tensor> {
    body.inputs
        .iter()
        .map(|input| if input.is_number() { body.trace.input(Type::of(input)) } else { input.clone() })
        .collect()
}

/// Records a closure's primitive in the running trace.
#[track_caller]
pub(super) fn stage(custom: &Custom, x: Vec<Tensor>) -> Outputs {
    let function = trace_part(custom.name, false, &custom.function, &x);
    let y = &function.outputs;
    // A counter that the function has advanced is a number of the outer trace already.
    let mut written = Vec::new();
    for used in function.cells() {
        match used.written {
            Some(value) if function.trace.owns(&value) => written.push((used.cell, value)),
            Some(value) => used.cell.set(value),
            None => {}
        }
    }
    let rule = match &custom.derivative {
        Derivative::Recompute => None,
        Derivative::Jvp(rule) => trace_rule(custom.name, rule, &[&x[..], y, &x].concat()),
        Derivative::Vjp(rule) => trace_rule(custom.name, rule, &[&x[..], y, y].concat()),
    };
    let mut captures = function.trace.captures();
    for capture in rule.iter().flat_map(|rule| rule.trace.captures()) {
        if captures.iter().all(|known| !known.is_same(&capture)) {
            captures.push(capture);
        }
    }

    let finish = |closure: &Flat| match &rule {
        Some(body) => Rule::Program(body.finish(&[own_inputs(body), captures.clone()].concat(), &body.outputs)),
        None => Rule::Closure(closure.clone()),
    };
    let derivative = match &custom.derivative {
        Derivative::Recompute => Derivative::Recompute,
        Derivative::Jvp(closure) => Derivative::Jvp(finish(closure)),
        Derivative::Vjp(closure) => Derivative::Vjp(finish(closure)),
    };
    let all_outputs: Vec<Tensor> = y.iter().chain(written.iter().map(|(_, value)| value)).cloned().collect();
    let program = function.finish(&[own_inputs(&function), captures.clone()].concat(), &all_outputs);
    let traced = Traced { name: custom.name, function: program, derivative, inputs: x.len(), outputs: y.len() };

    let mut outputs = apply_all(&traced, &[x, captures].concat());
    for ((cell, _), value) in written.iter().zip(outputs.drain(y.len()..)) {
        cell.set(value);
    }
    outputs
}

/// Gives `None` if the trace keeps no rules, or if this one does what a program cannot, such as writing a `Buffer`. That is an
/// error only if a derivative is taken.
#[track_caller]
fn trace_rule(name: &'static str, rule: &Flat, like: &[Tensor]) -> Option<Body> {
    if with_tracer(|tracer| tracer.keeps_rules()) != Some(true) {
        return None;
    }
    // A number that the function has computed belongs to its own trace.
    let like: Vec<Tensor> = like
        .iter()
        .map(|like| {
            if like.symbol().is_some_and(|symbol| !symbol.level.is_live()) {
                Type::of(like).zero()
            } else {
                like.clone()
            }
        })
        .collect();
    let body = crate::catch(|| trace_part(name, true, rule, &like)).ok()?;
    let written: Vec<_> = body.cells().into_iter().filter_map(|used| Some((used.cell, used.written?))).collect();
    if written.iter().any(|(_, value)| !value.is_number() || body.trace.owns(value)) {
        return None;
    }
    // The streams that the rule draws from are set aside for it.
    written.into_iter().for_each(|(cell, counter)| cell.set(counter));
    Some(body)
}

impl Rule {
    fn run(&self, name: &str, arguments: Vec<Tensor>, captures: &[Tensor]) -> Vec<Tensor> {
        match self {
            Rule::Program(program) => program.evaluate([&arguments, captures].concat()),
            Rule::Closure(closure) => {
                // What it read from a cell would become a constant of the program that is being derived.
                let layer = Layer::private(None);
                let _leave = layer.enter();
                let results = closure(&arguments);
                let problem = "inside a loop or a compiled function, its rule cannot use a `Buffer` or a generator; pass the values in";
                ensure!(layer.uses().is_empty(), Transform, name, "{problem}");
                results
            }
        }
    }
}

impl Traced {
    /// The same as a primitive of closures, which has the rules.
    fn as_closures(&self) -> Custom {
        let Traced { name, inputs, outputs, .. } = *self;
        let (all_inputs, all_outputs) = (self.function.inputs.len(), self.function.outputs.len());
        // The user's rule knows nothing of the captures and the cells, whose derivatives are zeros.
        let adapt = |rule: Rule, is_forward: bool| -> Flat {
            Arc::new(move |values| {
                let (x, rest) = values.split_at(all_inputs);
                let (y, given) = rest.split_at(all_outputs);
                let given = &given[..if is_forward { inputs } else { outputs }];
                let mut results = rule.run(name, [&x[..inputs], &y[..outputs], given].concat(), &x[inputs..]);
                results.extend(if is_forward { &y[outputs..] } else { &x[inputs..] }.iter().map(zero_like));
                results
            })
        };
        let derivative = match self.derivative.clone() {
            Derivative::Recompute => Derivative::Recompute,
            Derivative::Jvp(rule) => Derivative::Jvp(adapt(rule, true)),
            Derivative::Vjp(rule) => Derivative::Vjp(adapt(rule, false)),
        };
        let program = self.function.clone();
        Custom { name, function: Arc::new(move |x| program.evaluate(x.to_vec())), derivative, one_by_one: false }
    }
}

impl Primitive for Traced {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Expansion
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        self.function.evaluate(inputs.iter().map(|input| Tensor::clone(input)).collect()).into()
    }

    fn effects(&self) -> Effects {
        self.function.effects
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn transform(&self, transform: Transform, level: &Level, inputs: &mut [Arg]) -> Outputs {
        let has_own_rule = transform != Transform::Batch && !matches!(self.derivative, Derivative::Recompute);
        ensure!(
            !has_own_rule || inputs[self.inputs..].iter().all(|capture| capture.tracked_at(level).is_none()),
            Transform,
            self.name,
            "the closure captures a tensor that has a derivative; pass it in as an argument instead, or detach it"
        );
        apply(&self.as_closures(), inputs)
    }
}
