//! Results of a function that have been computed already, with the function's derivatives.

use std::fmt;
use std::sync::Arc;

use super::closure::Closure;
use crate::Tensor;
use crate::dispatch::batch::replicate;
use crate::dispatch::{Arg, Backward, Batch, Masking, Outputs, Plan, Primitive, Saved, Tangents, Tracking, apply_all};
use crate::program::Program;
use crate::transforms::flat::{Dual, Flat, Recorded, for_all_examples, push_forward, sum_shared};
use crate::transforms::zero_like;

/// `[results.., inputs..] -> [results..]`, where the results are what the function gives for the inputs.
///
/// The function runs only for a derivative, and reverse mode keeps only its inputs.
#[derive(Clone)]
struct Known {
    name: &'static str,
    function: Arc<Program>,
    pullback: Option<Pullback>,
}

/// A reverse rule that takes the place of the function's own.
#[derive(Clone)]
struct Pullback {
    /// A text that no rule which computes something else for the same function has.
    content: String,
    rule: RuleForWanted,
}

/// For the inputs that are wanted, the rule from the results, the inputs and the results' cotangents to the inputs' cotangents.
type RuleForWanted = Arc<dyn Fn(&[bool]) -> Flat + Send + Sync>;

impl Closure {
    /// Gives `results`, which are what [`call`](Self::call) would give, with the derivatives that it would give them.
    #[track_caller]
    pub fn known(&self, name: &'static str, arguments: &[&Tensor], results: &[Tensor]) -> Vec<Tensor> {
        self.apply_known(name, None, arguments, results)
    }

    /// As [`known`](Self::known), with a rule for reverse mode, which `content` tells from others.
    ///
    /// The rule gets the results, the inputs, the results' cotangents, and which inputs want one. The inputs are the arguments and
    /// then the captures. It gives a cotangent for each that wants one.
    #[track_caller]
    pub fn known_with_pullback(
        &self,
        name: &'static str,
        arguments: &[&Tensor],
        results: &[Tensor],
        content: String,
        rule: impl Fn(&[Tensor], &[Tensor], &[Tensor], &[bool]) -> Vec<Tensor> + Send + Sync + 'static,
    ) -> Vec<Tensor> {
        let (rule, count) = (Arc::new(rule), results.len());
        let for_wanted = move |wanted: &[bool]| -> Flat {
            let (rule, wanted) = (rule.clone(), wanted.to_vec());
            Arc::new(move |values| {
                let (results, rest) = values.split_at(count);
                let (inputs, cotangents) = rest.split_at(wanted.len());
                rule(results, inputs, cotangents, &wanted)
            })
        };
        self.apply_known(name, Some(Pullback { content, rule: Arc::new(for_wanted) }), arguments, results)
    }

    #[track_caller]
    fn apply_known(
        &self,
        name: &'static str,
        pullback: Option<Pullback>,
        arguments: &[&Tensor],
        results: &[Tensor],
    ) -> Vec<Tensor> {
        let operands: Vec<Tensor> =
            results.iter().chain(arguments.iter().copied()).chain(&self.captures).cloned().collect();
        apply_all(&Known { name, function: self.function.0.clone(), pullback }, &operands).into_vec()
    }
}

impl fmt::Debug for Known {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "known {:?} {:?}", self.function, self.pullback.as_ref().map(|pullback| &pullback.content))
    }
}

impl Known {
    fn results(&self) -> usize {
        self.function.outputs.len()
    }
}

impl Pullback {
    /// The rule for a batch, which all the results have, and the inputs that are `batched`.
    fn for_batch(&self, size: usize, results: usize, batched: Vec<bool>) -> Pullback {
        let (content, rule) = (format!("vmap {size} {batched:?} of {}", self.content), self.rule.clone());
        let for_wanted = move |wanted: &[bool]| -> Flat {
            let all = vec![true; results];
            let (flags, rule) = ([&all[..], &batched, &all].concat(), rule(wanted));
            let has_batch: Vec<bool> = crate::program::select(&batched, wanted);
            Arc::new(move |values| sum_shared(for_all_examples(&rule, values, &flags, size), &has_batch))
        };
        Pullback { content, rule: Arc::new(for_wanted) }
    }
}

impl Primitive for Known {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Expansion
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        inputs[..self.results()].iter().map(|result| Tensor::clone(result)).collect()
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let pairs = inputs.iter().zip(tangents).skip(self.results());
        let duals = pairs.map(|(input, tangent)| Dual { value: Tensor::clone(input), tangent: tangent.clone() });
        push_forward(duals.collect(), |x| self.function.evaluate(x)).into_iter().map(|output| output.tangent).collect()
    }

    fn saves(&self, _: usize) -> Saved {
        match self.pullback {
            Some(_) => Saved::ALL,
            None => Saved { inputs: u32::MAX << self.results().min(31), outputs: 0 },
        }
    }

    fn vjp(&self, backward: &mut Backward) {
        let (count, y) = (self.results(), backward.outputs());
        let x = &backward.inputs()[count..];
        let tracking: Vec<Tracking> = (0..x.len()).map(|input| backward.tracking(count + input)).collect();
        let Some(pullback) = &self.pullback else {
            let (_, graph) = Recorded::run(x.to_vec(), &tracking, |x| self.function.evaluate(x));
            let given = (0..count).map(|output| backward.try_take_masked(output)).collect();
            return backward.give_from(count, graph.pull(given, Vec::new()));
        };
        let wanted: Vec<bool> = tracking.iter().map(|&wanted| wanted != Tracking::Nothing).collect();
        let take = |(output, y)| backward.try_take(output).unwrap_or_else(|| zero_like(y));
        let dy: Vec<Tensor> = y.iter().enumerate().map(take).collect();
        let mut dx = (pullback.rule)(&wanted)(&[y, x, &dy].concat()).into_iter();
        backward.give_from(count, wanted.iter().map(|&wanted| if wanted { dx.next().map(Into::into) } else { None }));
    }

    fn masking(&self, _: &[Arg]) -> Masking {
        if self.pullback.is_some() { Masking::Ignored } else { Masking::Needed }
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        let count = self.results();
        let batched: Vec<bool> = (count..batch.len()).map(|input| batch.is_batched(input)).collect();
        let function = self.function.for_batch(batch.size, &batched, &vec![true; count]).program.clone();
        let pullback = self.pullback.as_ref().map(|pullback| pullback.for_batch(batch.size, count, batched));
        let operand = |input: usize| match input < count && !batch.is_batched(input) {
            true => replicate(batch.input(input), batch.size),
            false => batch.input(input).clone(),
        };
        apply_all(&Known { name: self.name, function, pullback }, &(0..batch.len()).map(operand).collect::<Vec<_>>())
    }
}
