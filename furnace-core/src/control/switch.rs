//! A choice among branches as a primitive, and its rules.

use std::sync::Arc;

use super::bodies::only_if;
use crate::backend::Elementwise;
use crate::dispatch::batch::{batch_size, replicate};
use crate::dispatch::context::SALT;
use crate::dispatch::{
    Arg, Attachment, Backward, Effects, Host, Level, Mark, Outputs, Plan, Primitive, Tracking, Transform, Type,
    apply_all,
};
use crate::error::{ensure, fail};
use crate::primitives::map::binary;
use crate::program::derive::Transformed;
use crate::program::flow::{Flow, Parts};
use crate::program::linearize::{Cut, can_repeat};
use crate::program::nested::Switch;
use crate::program::{Atom, Program, Trace, select};
use crate::transforms::flat::{tracked_by, unwrap_all, wrap_batched};
use crate::transforms::taylor::Operands;
use crate::{Tensor, where_};

/// The value of an index or a flag, if it has one now, and the same for all examples.
pub(super) fn known_index(index: &Tensor) -> Option<usize> {
    let is_batched = index.layers().any(|tracked| matches!(tracked.mark, Mark::Batch));
    index.peek().filter(|_| !is_batched).map(|index| index.item_as::<i64>() as usize)
}

fn owned(inputs: &[Arg]) -> Vec<Tensor> {
    inputs.iter().map(|input| Tensor::clone(input)).collect()
}

impl Primitive for Switch {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        let effects = self.branches.iter().map(|branch| branch.effects).max().expect("there is a branch");
        Plan::Host(Host { outputs: self.output_types(), effects })
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        self.call(owned(inputs)).into()
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn transform(&self, transform: Transform, level: &Level, inputs: &mut [Arg]) -> Outputs {
        if known_index(&inputs[0]).is_some() {
            return self.call(owned(inputs)).into();
        }
        let tracked = tracked_by(inputs, level);
        match transform {
            Transform::Forward | Transform::Taylor => {
                let operands = Operands::of(inputs, level);
                let (pushed, reached) =
                    self.transformed(|branch, forced| branch.with_tangents(operands.order, &tracked[1..], forced));
                operands.wrap_interleaved(pushed.call(operands.interleaved(&tracked)), &reached)
            }
            Transform::Batch if tracked[0] => self.map_unevenly(level, inputs),
            Transform::Batch => {
                let size = batch_size(inputs, level);
                let (mapped, reached) =
                    self.transformed(|branch, forced| branch.for_batch(size, &tracked[1..], forced));
                wrap_batched(mapped.call(unwrap_all(inputs, level)), &reached, level)
            }
            Transform::Reverse => self.record(level, inputs),
        }
    }
}

impl Switch {
    /// Applies the primitive, or only the branch that is taken if that is known.
    #[track_caller]
    pub(super) fn call(&self, mut inputs: Vec<Tensor>) -> Vec<Tensor> {
        match known_index(&inputs[0]) {
            Some(index) => self.branches[index].evaluate(inputs.split_off(1)),
            None => apply_all(self, &inputs).into_vec(),
        }
    }

    fn with_branches(&self, branches: impl IntoIterator<Item = Arc<Program>>) -> Switch {
        Switch { branches: branches.into_iter().collect(), ..*self }
    }

    fn output_types(&self) -> Vec<Type> {
        let mut types: Vec<Type> = self.branches[0].output_types().iter().map(Type::packed).collect();
        for other in self.branches[1..].iter().map(|branch| branch.output_types()) {
            for pair in types.iter_mut().zip(other) {
                if let (Type::Number(ours), Type::Number(theirs)) = pair {
                    ours.counts_streams |= theirs.counts_streams;
                }
            }
        }
        types
    }

    /// Transforms each branch, and forces it to give all the outputs that the transformation reaches in any.
    fn transformed(&self, transform: impl Fn(&Program, &[bool]) -> Arc<Transformed>) -> (Switch, Vec<bool>) {
        let natural: Vec<Arc<Transformed>> = self.branches.iter().map(|branch| transform(branch, &[])).collect();
        let reached: Vec<bool> =
            (0..natural[0].reached.len()).map(|output| natural.iter().any(|branch| branch.reached[output])).collect();
        let complete = |(branch, natural): (&Arc<Program>, Arc<Transformed>)| {
            if natural.reached == reached { natural } else { transform(branch, &reached) }.program.clone()
        };
        (self.with_branches(self.branches.iter().zip(natural).map(complete)), reached)
    }

    /// The rule for examples that take different branches. Each branch that any takes runs on the whole batch.
    #[track_caller]
    fn map_unevenly(&self, level: &Level, inputs: &[Arg]) -> Outputs {
        let size = batch_size(inputs, level);
        let batched = tracked_by(&inputs[1..], level);
        let (index, operands) = (unwrap_all(&inputs[..1], level).remove(0), unwrap_all(&inputs[1..], level));
        let types = self.output_types();
        let is_tensor: Vec<bool> = types.iter().map(|kind| kind.spec().is_some()).collect();
        let mut results: Vec<Tensor> = types.iter().map(|kind| replicate(&kind.zero(), size)).collect();
        for (output, kind) in types.iter().enumerate() {
            if matches!(kind, Type::Number(number) if !number.counts_streams) {
                results[output] = self.unchanged_number(output, &operands).unwrap_or_else(|| fail_on_number(self.name));
            }
        }
        for (number, branch) in self.branches.iter().enumerate().filter(|_| size > 0) {
            expect_no_external_effects(self.name, branch);
            let is_taken = index.eq(number);
            let run = |so_far: &[Tensor]| {
                let stand_in = StandIn::new(&is_taken);
                let operands = operands
                    .iter()
                    .zip(&batched)
                    .map(|(x, &is_batched)| if is_batched { stand_in.apply(x) } else { x.clone() });
                // All branches start from the same stream, so without this, two examples could get the same random numbers.
                let salt = SALT.get();
                let _salt = SALT.set(if self.is_guard { salt } else { mix(salt, number) });
                let outputs = branch.for_batch(size, &batched, &is_tensor).program.evaluate(operands.collect());
                let merge = |((new, old), kind): ((Tensor, &Tensor), &Type)| match kind {
                    Type::Number(number) if number.counts_streams => binary(Elementwise::Maximum, new, old),
                    _ => choose_examples(&is_taken, new, old),
                };
                outputs.into_iter().zip(so_far).zip(&types).map(merge).collect()
            };
            results = only_if(self.name, is_taken.any(), results, &run);
        }
        wrap_batched(results, &is_tensor, level)
    }

    /// The number that every branch gives as this output, if that is one operand or one constant.
    fn unchanged_number(&self, output: usize, operands: &[Tensor]) -> Option<Tensor> {
        let mut numbers = self.branches.iter().map(|branch| match &branch.outputs[output] {
            Atom::Constant(number) => Some(number),
            Atom::Value(id) => Some(&operands[branch.inputs.iter().position(|input| input == id)?]),
        });
        let first = numbers.next()??;
        let identity = |number: &Tensor| (number.address(), number.constant().map(|number| number.identity()));
        numbers.all(|other| other.is_some_and(|other| identity(other) == identity(first))).then(|| first.clone())
    }

    #[track_caller]
    fn record(&self, level: &Level, inputs: &[Arg]) -> Outputs {
        let tracking = Tracking::of_all(&inputs[1..], level);
        let key = (self.branches.iter().map(|branch| branch.id()).collect::<Vec<_>>(), tracking.clone());
        let reversal = self.branches[0].derived(key, || Reversal::new(self, tracking));
        let values = unwrap_all(inputs, level);
        let mut outputs = self.with_branches(reversal.forward.clone()).call(values.clone());
        let residuals = outputs.split_off(reversal.reached.len());
        let needed = values
            .into_iter()
            .zip([&[true], &reversal.reads_operand[..]].concat())
            .map(|(value, is_read)| if is_read { value } else { Tensor::VACANT });
        let (switch, reached) = (self.clone(), reversal.reached.clone());
        let vjp = move |backward: &mut Backward| reversal.pull_back(&switch, backward);
        Attachment { name: self.name, inputs: needed.collect(), residuals, vjp }
            .attach(level, inputs, outputs, &reached)
    }
}

fn mix(salt: i64, branch: usize) -> i64 {
    salt.wrapping_add(branch as i64 + 1).wrapping_mul(0x2545_F491_4F6C_DD1D)
}

/// The branches, prepared for reverse mode.
struct Reversal {
    tracking: Vec<Tracking>,
    cuts: Vec<Cut>,
    /// Each gives the outputs, and then the residuals of all branches, with zeros for those of the others.
    forward: Vec<Arc<Program>>,
    reached: Vec<Tracking>,
    reads_operand: Vec<bool>,
}

/// The backward branches for one kind of each cotangent.
struct Pullback {
    branches: Vec<Arc<Program>>,
    results: Vec<Flow>,
}

impl Reversal {
    fn new(switch: &Switch, tracking: Vec<Tracking>) -> Reversal {
        let cuts: Vec<Cut> = switch.branches.iter().map(|branch| cut_branch(branch, &tracking)).collect();
        let outputs = cuts[0].output_types.len();
        let padded = |(number, own): (usize, &Cut)| {
            Trace::derive(|trace| {
                let mut results = own.forward.evaluate(trace.add(own.input_types.iter().cloned()));
                let residuals = results.split_off(outputs);
                for (other, cut) in cuts.iter().enumerate() {
                    results.extend(if other == number {
                        residuals.clone()
                    } else {
                        cut.residual_types.iter().map(Type::zero).collect()
                    });
                }
                results
            })
        };
        let most =
            |output: usize| cuts.iter().map(|cut| cut.linearized.reached[output]).max().expect("there is a branch");
        Reversal {
            forward: cuts.iter().enumerate().map(padded).collect(),
            reached: (0..outputs).map(most).collect(),
            reads_operand: (0..tracking.len()).map(|operand| cuts.iter().any(|cut| cut.reads_input[operand])).collect(),
            tracking,
            cuts,
        }
    }

    fn pull_back(&self, switch: &Switch, backward: &mut Backward) {
        let given = backward.take_all();
        // A branch adds to what an operand has been given already, so that one which does not use it has nothing to do.
        let sums: Vec<Option<Parts>> =
            (1..backward.input_count()).map(|input| Parts::of(backward.take_sum(input))).collect();
        let [given_flows, sum_flows] =
            [&given, &sums].map(|cotangents| cotangents.iter().map(Flow::of).collect::<Vec<_>>());
        let pullback = self.forward[0]
            .derived((given_flows.clone(), sum_flows.clone()), || self.trace_pullback(&given_flows, &sum_flows));

        let mut operands = vec![backward.inputs()[0].clone()];
        operands.extend(select::<_, Vec<_>>(&backward.inputs()[1..], &self.reads_operand));
        operands.extend_from_slice(backward.outputs());
        for ((parts, flow), kind) in given.into_iter().zip(given_flows).zip(&self.cuts[0].output_types) {
            flow.pack(parts, kind, &mut operands);
        }
        for ((parts, flow), kind) in sums.into_iter().zip(sum_flows).zip(&self.cuts[0].input_types) {
            flow.pack(parts, &kind.wide(), &mut operands);
        }
        let mut results = switch.with_branches(pullback.branches.clone()).call(operands).into_iter();
        backward.give_all([None].into_iter().chain(pullback.results.iter().map(|flow| flow.unpack(&mut results))));
    }

    /// Traces the branches once to learn the flow of each result, and then so that all give the same.
    fn trace_pullback(&self, given: &[Flow], sums: &[Flow]) -> Pullback {
        let first: Vec<_> = (0..self.cuts.len()).map(|branch| self.trace_branch(branch, given, sums, None)).collect();
        let joined = |operand: usize| {
            first.iter().map(|(_, flows)| flows[operand]).reduce(|a, b| a.join(b, self.tracking[operand]))
        };
        let results: Vec<Flow> = (0..sums.len()).filter_map(joined).collect();
        let complete = |(branch, (program, flows)): (usize, (Arc<Program>, Vec<Flow>))| {
            if flows == results { program } else { self.trace_branch(branch, given, sums, Some(&results)).0 }
        };
        Pullback { branches: first.into_iter().enumerate().map(complete).collect(), results }
    }

    fn trace_branch(
        &self,
        branch: usize,
        given: &[Flow],
        sums: &[Flow],
        forced: Option<&[Flow]>,
    ) -> (Arc<Program>, Vec<Flow>) {
        let own = &self.cuts[branch];
        let mut flows = Vec::new();
        let program = Trace::derive(|trace| {
            let mut values = own.add_inputs(trace, &self.reads_operand, &[]);
            for (other, cut) in self.cuts.iter().enumerate() {
                let residuals = trace.add(cut.residual_types.iter().map(Type::packed));
                if other == branch {
                    values.extend(residuals);
                }
            }
            let given =
                given.iter().zip(&own.output_types).map(|(flow, kind)| trace.add_cotangent(*flow, kind)).collect();
            let starts = sums
                .iter()
                .zip(&own.input_types)
                .map(|(flow, kind)| trace.add_cotangent(*flow, &kind.wide()))
                .collect();
            let mut outputs = Vec::new();
            for (operand, parts) in own.pull(trace, values, given, starts).into_iter().enumerate() {
                let kind = &own.input_types[operand];
                let flow = forced.map_or(Flow::of(&parts), |forced| forced[operand]);
                flow.pack(parts, &if sums[operand] == Flow::Absent { kind.clone() } else { kind.wide() }, &mut outputs);
                flows.push(flow);
            }
            outputs
        });
        (program, flows)
    }
}

/// Every branch pays for the residuals of all, and a loop around it for each step. So a branch computes again what its backward
/// pass needs, unless that is much smaller than an operand that it would have to keep instead.
fn cut_branch(branch: &Program, tracking: &[Tracking]) -> Cut {
    let linearized = branch.linearized(tracking);
    let whole = linearized.whole.clone();
    let mut largest_source = vec![0; whole.value_count()];
    for &input in &whole.inputs {
        largest_source[input.index()] = whole.type_of(input).bytes();
    }
    for equation in &whole.equations {
        let largest = equation.reads().map(|read| largest_source[read.index()]).max().unwrap_or(0);
        equation.outputs.iter().for_each(|output| largest_source[output.index()] = largest);
    }
    Cut::new(linearized, |id, maker| !can_repeat(maker) || 2 * whole.type_of(id).bytes() < largest_source[id.index()])
}

/// Gives the idle examples of a batch the values of an active one. They can then do whatever that does, without harm.
pub(super) struct StandIn {
    is_active: Tensor,
    first_active: Tensor,
}

impl StandIn {
    /// `is_active` has a bool for each example, and at least one is true.
    pub(super) fn new(is_active: &Tensor) -> StandIn {
        StandIn { is_active: is_active.clone(), first_active: is_active.argmax().reshaped(&[1]) }
    }

    pub(super) fn apply(&self, batch: &Tensor) -> Tensor {
        if batch.numel() == 0 {
            return batch.clone();
        }
        choose_examples(
            &self.is_active,
            batch.clone(),
            &batch.detach().index_select(0, &self.first_active.to(batch.device())),
        )
    }
}

/// `new` for the examples that are chosen, and `old` for the others. A number is the same for all.
pub(super) fn choose_examples(is_chosen: &Tensor, new: Tensor, old: &Tensor) -> Tensor {
    if new.is_number() || new.numel() == 0 {
        return new;
    }
    where_(&is_chosen.to(new.device()).with_ones_at(1, new.ndim() - 1), new, old)
}

#[track_caller]
pub(super) fn expect_no_external_effects(name: &str, program: &Program) {
    let problem = "the examples of a `vmap` take different ways, so there can be no exchange between processes inside; move it out";
    ensure!(program.effects < Effects::External, Transform, name, "{problem}");
}

#[track_caller]
pub(super) fn fail_on_number(name: &str) -> ! {
    fail!(
        Transform,
        name,
        "the examples of a `vmap` take different ways, so a step count or a setting would differ by example; keep it in a tensor"
    )
}
