//! A closure of the user's as a primitive. It runs whenever the primitive is evaluated, and so may read its inputs' values.

use std::fmt;
use std::sync::Arc;

use super::traced;
use crate::dispatch::{
    Arg, Backward, Batch, Edge, Level, Linearity, Masking, Outputs, Plan, Primitive, Saved, Tangents, Tracking,
    Transform, apply_all, is_tracing,
};
use crate::error::{ensure, fail};
use crate::transforms::flat::{Dual, Flat, Recorded, for_all_examples, sum_shared, tracked_by};
use crate::transforms::taylor::{Jet, Operands, by_forward_rule, push_jets};
use crate::transforms::zero_like;
use crate::{Tensor, stack};

/// How a function is differentiated. `R` is the form that its rule has.
#[derive(Clone, Debug)]
pub(super) enum Derivative<R> {
    /// As any other, after running it again.
    Recompute,
    /// From its inputs, its outputs and the inputs' tangents to the outputs' tangents.
    Jvp(R),
    /// From its inputs, its outputs and the outputs' cotangents to the inputs' cotangents.
    Vjp(R),
}

#[derive(Clone)]
pub(super) struct Custom {
    pub(super) name: &'static str,
    pub(super) function: Flat,
    pub(super) derivative: Derivative<Flat>,
    /// Whether `vmap` calls the function once for each example, so that it may read its input.
    pub(super) one_by_one: bool,
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Custom {
    /// The derivatives of each output up to `order`, for inputs of which the `tracked` ones are followed by theirs.
    ///
    /// They are a checkpoint of their own, so an outer `grad` still keeps only the inputs.
    fn derivatives(&self, order: usize, tracked: &[bool], operands: &[Tensor]) -> Vec<Tensor> {
        let (f, tracked) = (self.function.clone(), tracked.to_vec());
        let function: Flat = Arc::new(move |values| {
            let outputs = push_jets(Jet::gather(values.iter().cloned(), &tracked, order), order, |x| f(&x));
            outputs.iter().flat_map(|jet| (1..=order).map(|term| jet.term_or_zeros(term))).collect()
        });
        apply_all(&Custom { function, ..self.clone() }, operands).into_vec()
    }

    /// Only a linear rule has a transpose. `at_zero` is what it gives for tangents of zero.
    fn expect_linear(&self, graph: &Recorded, at_zero: &[Tensor]) {
        const PROBLEM: &str = "the rule must be linear in its tangent";
        let has_constant = graph.roots.iter().any(Option::is_none);
        match Edge::linearity(graph.roots.iter().flatten()) {
            Linearity::Linear if !has_constant => {}
            Linearity::Linear | Linearity::Affine => {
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

fn owned(inputs: &[Arg]) -> Vec<Tensor> {
    inputs.iter().map(|input| Tensor::clone(input)).collect()
}

impl Primitive for Custom {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Inline
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        if is_tracing() { traced::stage(self, owned(inputs)) } else { (self.function)(&owned(inputs)).into() }
    }

    /// Taylor mode would take the trust that `linearity` gives for a fact.
    fn has_rule(&self, transform: Transform) -> bool {
        transform != Transform::Taylor
    }

    fn transform(&self, _: Transform, level: &Level, inputs: &mut [Arg]) -> Outputs {
        let operands = Operands::of(inputs, level);
        let Derivative::Recompute = self.derivative else { return by_forward_rule(self, &operands) };
        let (values, order) = (apply_all(self, &operands.values()), operands.order);
        let tracked = tracked_by(inputs, level);
        let derivatives = self.derivatives(order, &tracked, &operands.interleaved(&tracked));
        let all =
            values.iter().zip(derivatives.chunks(order)).flat_map(|(value, terms)| [value].into_iter().chain(terms));
        operands.wrap_interleaved(all.cloned(), &vec![true; values.len()])
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let x = owned(inputs);
        let results = match &self.derivative {
            Derivative::Jvp(rule) => {
                let dx: Vec<_> =
                    x.iter().zip(tangents).map(|(x, dx)| dx.clone().unwrap_or_else(|| zero_like(x))).collect();
                rule(&[&x, outputs, &dx].concat())
            }
            Derivative::Vjp(_) => {
                fail!(Transform, self.name, "has no forward derivative; use `custom_jvp`, whose rule serves both modes")
            }
            Derivative::Recompute => {
                let tracked: Vec<bool> = tangents.iter().map(Option::is_some).collect();
                let duals =
                    x.into_iter().zip(tangents).map(|(value, tangent)| Dual { value, tangent: tangent.clone() });
                self.derivatives(1, &tracked, &Dual::interleave(duals, &tracked))
            }
        };
        results.into_iter().map(Some).collect()
    }

    fn saves(&self, _: usize) -> Saved {
        if let Derivative::Recompute = self.derivative { Saved::INPUTS } else { Saved::ALL }
    }

    fn vjp(&self, backward: &mut Backward) {
        let (x, y) = (backward.inputs(), backward.outputs());
        let tracking: Vec<Tracking> = (0..x.len()).map(|input| backward.tracking(input)).collect();
        let (outputs, graph) = match &self.derivative {
            Derivative::Vjp(rule) => {
                let take = |(output, y)| backward.try_take(output).unwrap_or_else(|| zero_like(y));
                let dy: Vec<Tensor> = y.iter().enumerate().map(take).collect();
                for (input, dx) in rule(&[x, y, &dy].concat()).into_iter().enumerate() {
                    backward.give(input, |_| dx);
                }
                return;
            }
            // The rule is linear in the tangents, so its pullback at any point is its transpose.
            Derivative::Jvp(rule) => {
                let (at_zero, graph) =
                    Recorded::run(x.iter().map(zero_like).collect(), &tracking, |dx| rule(&[x, y, &dx].concat()));
                self.expect_linear(&graph, &at_zero);
                (at_zero, graph)
            }
            Derivative::Recompute => Recorded::run(x.to_vec(), &tracking, |x| (self.function)(&x)),
        };
        let given = (0..outputs.len()).map(|output| backward.try_take_masked(output)).collect();
        backward.give_from(0, graph.pull(given, Vec::new()));
    }

    fn masking(&self, _: &[Arg]) -> Masking {
        if let Derivative::Vjp(_) = self.derivative { Masking::Ignored } else { Masking::Needed }
    }

    /// What a closure does is not known, so it is trusted.
    fn linearity(&self, _: &[bool]) -> Linearity {
        Linearity::Affine
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        let size = batch.size;
        let batched: Arc<[bool]> = (0..batch.len()).map(|input| batch.is_batched(input)).collect();
        let inputs: Vec<Tensor> = (0..batch.len()).map(|input| batch.input(input).clone()).collect();
        let function: Flat = if self.one_by_one {
            ensure!(size > 0, Shape, self.name, "cannot map a solver over no examples");
            each_example(self.function.clone(), batched.clone(), size)
        } else {
            let (f, batched) = (self.function.clone(), batched.clone());
            Arc::new(move |x| for_all_examples(&f, x, &batched, size))
        };
        // All outputs are batched, and so are their cotangents. A tangent is batched if its input is.
        let derivative = match self.derivative.clone() {
            Derivative::Recompute => Derivative::Recompute,
            Derivative::Jvp(rule) => Derivative::Jvp(Arc::new(move |values: &[Tensor]| {
                let flags = [&batched[..], &vec![true; values.len() - 2 * batched.len()], &batched].concat();
                for_all_examples(&rule, values, &flags, size)
            }) as Flat),
            Derivative::Vjp(rule) => Derivative::Vjp(Arc::new(move |values: &[Tensor]| {
                let flags = [&batched[..], &vec![true; values.len() - batched.len()]].concat();
                sum_shared(for_all_examples(&rule, values, &flags, size), &batched)
            }) as Flat),
        };
        apply_all(&Custom { function, derivative, ..self.clone() }, &inputs)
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
