//! Reverse mode through a loop.
//!
//! The forward loop stacks the residuals of each step as further `ys`. The backward loop goes over those in reverse. It carries
//! the cotangents of the carries, and for each constant the sum of its cotangents so far. A while loop has no number of rows
//! for such stacks, so it keeps only its inputs, and its backward pass is a [`Sweep`] that runs both loops.

use std::sync::Arc;

use crate::dispatch::{
    Arg, Attachment, Backward, Batch, Effects, Host, Level, NumberType, Outputs, Plan, Primitive, Tracking, Type,
    ValueId, apply_all, apply_one, single,
};
use crate::program::flow::{Flow, Parts};
use crate::program::linearize::{Cut, can_repeat};
use crate::program::nested::{Loop, Steps, Sweep};
use crate::program::{Equation, Program, Trace, select};
use crate::transforms::flat::unwrap_all;
use crate::{Scalar, Tensor};

/// A step of a while loop counts as keeping at least this much, so that even one which keeps nothing cannot go on for ever.
const LEAST_KEPT_BYTES: usize = 16;

/// A loop's body, prepared for reverse mode.
struct Reversal {
    cut: Cut,
    /// What is wanted of each input, in every step.
    tracking: Vec<Tracking>,
    /// The body, with further `ys`: the residuals, and then the carries that the backward pass reads.
    forward: Arc<Program>,
    /// The types of those further `ys`.
    kept: Vec<Type>,
}

#[track_caller]
pub(super) fn record(repeat: &Loop, level: &Level, inputs: &[Arg]) -> Outputs {
    let reversal = Reversal::of(repeat, Tracking::of_all(inputs, level));
    let reached = [&reversal.tracking[..repeat.carries], &reversal.cut.linearized.reached[repeat.carries..]].concat();
    let mut values = unwrap_all(inputs, level);
    let mut outputs = match repeat.steps {
        Steps::Count { .. } => apply_all(&Loop { body: reversal.forward.clone(), ..*repeat }, &values).into_vec(),
        Steps::While { kept_bytes } => {
            let kept_bytes = kept_bytes.max(reversal.kept.iter().map(Type::bytes).sum()).max(LEAST_KEPT_BYTES);
            apply_all(&Loop { steps: Steps::While { kept_bytes }, ..repeat.clone() }, &values).into_vec()
        }
    };
    let residuals = outputs.split_off(reached.len());
    if !repeat.is_while() {
        values = reversal.cut.needed(&values);
        values[..repeat.carries].fill(Tensor::VACANT);
    }
    let (name, repeat) = (repeat.name, repeat.clone());
    let vjp = move |backward: &mut Backward| reversal.pull_back(&repeat, backward);
    Attachment { name, inputs: values, residuals, vjp }.attach(level, inputs, outputs, &reached)
}

impl Reversal {
    fn of(repeat: &Loop, mut tracking: Vec<Tracking>) -> Arc<Reversal> {
        let linearized = loop {
            let linearized = repeat.body.linearized(&tracking);
            let carries = tracking.iter_mut().zip(&linearized.reached).take(repeat.carries);
            if carries.filter(|(before, after)| **before < **after).map(|(before, after)| *before = *after).count() == 0
            {
                break linearized;
            }
        };
        repeat.body.derived((tracking.clone(), repeat.carries, repeat.xs, repeat.recomputes), || {
            let whole = linearized.whole.clone();
            let varies = whole.dependents(&whole.inputs[..repeat.first_constant()]);
            let cut =
                Cut::new(linearized, |id, maker| !repeat.recomputes && is_worth_stacking(&whole, &varies, id, maker));
            let forward = Trace::derive(|trace| {
                let inputs = trace.add(cut.input_types.iter().cloned());
                let some_tensor = inputs.iter().find(|input| input.is_differentiable()).expect("an input is tracked");
                let carries: Vec<Tensor> = select(&inputs[..repeat.carries], &cut.reads_input);
                let kept: Vec<Tensor> = carries.iter().filter_map(|carry| to_row(carry, some_tensor)).collect();
                [cut.forward.evaluate(inputs), kept].concat()
            });
            let kept = forward.output_types()[cut.output_types.len()..].iter().map(Type::packed).collect();
            Reversal { cut, tracking, forward, kept }
        })
    }

    fn pull_back(&self, repeat: &Loop, backward: &mut Backward) {
        let mut given = backward.take_all();
        let of_ys = given.split_off(repeat.carries);
        // What each input's cotangent starts as. A constant's goes on from what it has been given elsewhere.
        let mut starts = given;
        starts.resize(repeat.first_constant(), None);
        starts.extend((repeat.first_constant()..self.tracking.len()).map(|input| Parts::of(backward.take_sum(input))));

        let flows =
            starts.iter().zip(&self.tracking).map(|(start, &wanted)| Flow::of(start).join(Flow::of(start), wanted));
        let y_flows: Vec<Flow> = of_ys.iter().map(Flow::of).collect();
        let body = self.backward_body(repeat, flows.collect(), &y_flows);
        let mut carries = Vec::new();
        for input in self.carried(repeat) {
            body.flows[input].pack(starts[input].take(), &self.cotangent_type(repeat, input), &mut carries);
        }

        let outputs = match repeat.steps {
            Steps::Count { length, reverse } => {
                let mut xs = backward.outputs().to_vec();
                let rows = repeat.carries..repeat.first_constant();
                xs.extend(select::<_, Vec<_>>(&backward.inputs()[rows.clone()], &self.cut.reads_input[rows]));
                for ((parts, flow), row) in of_ys.into_iter().zip(y_flows).zip(&self.cut.output_types[repeat.carries..])
                {
                    flow.pack(parts, &row.stacked(length), &mut xs);
                    if flow == Flow::Switched {
                        let switch = xs.last_mut().expect("it was just packed");
                        *switch = switch.broadcast(&[length]);
                    }
                }
                let is_read = &self.cut.reads_input[repeat.first_constant()..];
                let program = body.program.keeping_inputs(&[&vec![true; carries.len() + xs.len()], is_read].concat());
                let steps = Steps::Count { length, reverse: !reverse };
                let backward_loop =
                    Loop { body: program, carries: carries.len(), xs: xs.len(), steps, recomputes: false, ..*repeat };
                apply_all(
                    &backward_loop,
                    &[carries, xs, select(&backward.inputs()[repeat.first_constant()..], is_read)].concat(),
                )
            }
            Steps::While { .. } => {
                let forward = Loop { body: self.forward.clone(), steps: Steps::While { kept_bytes: 0 }, ..*repeat };
                let steps = Steps::Count { length: 0, reverse: true };
                let backward_loop =
                    Loop { body: body.program.clone(), carries: carries.len(), xs: self.kept.len(), steps, ..*repeat };
                apply_all(&Sweep { forward, backward: backward_loop }, &[backward.inputs(), &carries].concat())
            }
        };
        backward.give_all(self.unpack(repeat, &body, outputs));
    }

    /// The inputs whose cotangents the backward loop carries: the carries and the constants.
    fn carried(&self, repeat: &Loop) -> impl Iterator<Item = usize> + use<> {
        (0..repeat.carries).chain(repeat.first_constant()..self.tracking.len())
    }

    /// The sum for a constant of 16-bit floats is kept in `f32`.
    fn cotangent_type(&self, repeat: &Loop, input: usize) -> Type {
        let kind = &self.cut.input_types[input];
        if input < repeat.first_constant() { kind.packed() } else { kind.wide().packed() }
    }

    /// The cotangent of each input, from the outputs of the backward loop.
    fn unpack(&self, repeat: &Loop, body: &BackwardBody, outputs: Outputs) -> Vec<Option<Parts>> {
        let mut outputs = outputs.into_iter();
        let mut results = vec![None; self.tracking.len()];
        for input in self.carried(repeat).chain(repeat.carries..repeat.first_constant()) {
            results[input] = body.flows[input].unpack(&mut outputs);
        }
        if let Steps::Count { length: 1.., .. } = repeat.steps {
            // A step has been taken, so a mask that only allowed for none can go.
            for (result, flow) in results.iter_mut().zip(&body.after_a_step) {
                match (result.as_mut(), flow) {
                    (Some(_), Flow::Absent) => *result = None,
                    (Some(parts), Flow::Whole) => parts.mask = None,
                    _ => {}
                }
            }
        }
        for Parts { value, mask } in results[repeat.carries..repeat.first_constant()].iter_mut().flatten() {
            *mask = mask.take().map(|mask| mask.with_ones_at(mask.ndim(), value.ndim() - mask.ndim()));
        }
        results
    }

    /// Traces the backward body until each carried cotangent has the same flow after a step as before it.
    fn backward_body(&self, repeat: &Loop, mut flows: Vec<Flow>, y_flows: &[Flow]) -> Arc<BackwardBody> {
        loop {
            let body = self
                .forward
                .derived((flows.clone(), y_flows.to_vec()), || self.trace_backward(repeat, &flows, y_flows));
            if self.carried(repeat).all(|input| body.flows[input] == flows[input]) {
                return body;
            }
            for input in self.carried(repeat) {
                flows[input] = body.flows[input];
            }
        }
    }

    fn trace_backward(&self, repeat: &Loop, before: &[Flow], y_flows: &[Flow]) -> BackwardBody {
        let cut = &self.cut;
        let (mut flows, mut after_a_step) = (Vec::new(), Vec::new());
        let program = Trace::derive(|trace| {
            let mut sums: Vec<Option<Parts>> = vec![None; before.len()];
            for input in self.carried(repeat) {
                sums[input] = trace.add_cotangent(before[input], &self.cotangent_type(repeat, input));
            }
            let mut given: Vec<Option<Parts>> = sums[..repeat.carries].iter_mut().map(Option::take).collect();

            let mut kept = trace.add(self.kept.iter().cloned()).into_iter();
            let residuals: Vec<Tensor> = kept.by_ref().take(cut.residual_types.len()).collect();
            let mut values = Vec::new();
            for (input, kind) in cut.input_types[..repeat.first_constant()].iter().enumerate() {
                values.push(match cut.reads_input[input] {
                    false => Tensor::VACANT,
                    true if input < repeat.carries => from_row(&mut kept, kind),
                    true => trace.add_one(kind.clone()),
                });
            }
            for (flow, kind) in y_flows.iter().zip(&cut.output_types[repeat.carries..]) {
                given.push(trace.add_cotangent(*flow, kind));
            }
            values.extend(trace.add(cut.input_types[repeat.first_constant()..].iter().cloned()));
            values.extend(residuals);

            let mut results = cut.pull(trace, values, given, sums);
            after_a_step = results.iter().map(Flow::of).collect();
            flows.clone_from(&after_a_step);
            for input in self.carried(repeat) {
                flows[input] = before[input].join(after_a_step[input], self.tracking[input]);
            }
            let mut outputs = Vec::new();
            for input in self.carried(repeat).chain(repeat.carries..repeat.first_constant()) {
                flows[input].pack(results[input].take(), &self.cotangent_type(repeat, input), &mut outputs);
            }
            outputs
        });
        BackwardBody { program, flows, after_a_step }
    }
}

/// One step of the backward pass.
///
/// Its carries are the cotangents of the loop's carries and constants. Its `xs` are what the forward pass kept, the rows that it
/// reads again, and the cotangents of the `ys`. Its constants are the loop's, and its `ys` the cotangents of the `xs`.
struct BackwardBody {
    program: Arc<Program>,
    /// For each input of the loop, how the program gives its cotangent, and what that would need at the least.
    flows: Vec<Flow>,
    after_a_step: Vec<Flow>,
}

/// Whether a value of the body should be kept for each step, instead of computed again.
fn is_worth_stacking(body: &Program, varies: &[bool], id: ValueId, maker: &Equation) -> bool {
    if !can_repeat(maker) {
        return true;
    }
    let varying_bytes: usize =
        maker.reads().filter(|read| varies[read.index()]).map(|read| body.type_of(read).bytes()).sum();
    let is_small_view = matches!(maker.plan, Plan::View(_));
    let is_cheap = maker.primitive.downcast::<crate::backend::Map>().is_some();
    // A row of the `xs` is there anyway. And `weights * rate` is not kept where only the rate varies.
    varies[id.index()] && (is_small_view || !is_cheap || 2 * varying_bytes > body.type_of(id).bytes())
}

/// A carry as a row of a stack: a number becomes a tensor on the device of `like`.
pub(super) fn to_row(carry: &Tensor, like: &Tensor) -> Option<Tensor> {
    (!carry.is_vacant()).then(|| carry.as_tensor(like.device(), carry.dtype()))
}

/// Undoes [`to_row`] for the next of the rows.
pub(super) fn from_row(rows: &mut impl Iterator<Item = Tensor>, carry: &Type) -> Tensor {
    let mut next = || rows.next().expect("the carry was kept");
    match carry {
        Type::Tensor(_) => next(),
        Type::Number(kind) => apply_one(&ReadNumber(*kind), [&next()]),
        Type::Vacant => Tensor::VACANT,
    }
}

/// `[tensor] -> [number]`: the one element.
#[derive(Clone, Debug)]
struct ReadNumber(NumberType);

impl Primitive for ReadNumber {
    fn name(&self) -> &'static str {
        "item"
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Host(Host { outputs: vec![Type::Number(self.0)], effects: Effects::None })
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        single(Tensor::number(inputs[0].read("item", self.0.dtype, |bytes| Scalar::read(self.0.dtype, bytes))))
    }

    /// The stack came through a branch, which batches all that it gives. The examples still have the same numbers.
    fn batch(&self, batch: &Batch) -> Outputs {
        single(if batch.size == 0 {
            Type::Number(self.0).zero()
        } else {
            apply_one(self, [&batch.input(0).select(0, 0)])
        })
    }
}
