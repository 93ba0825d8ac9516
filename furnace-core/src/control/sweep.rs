//! The backward pass of a while loop as a primitive, which can be transformed in turn.

use std::sync::Arc;

use super::bodies::only_if;
use super::deferred::Deferred;
use super::loops::with_batches;
use super::phases::Phases;
use crate::compile::host::run_nested;
use crate::dispatch::batch::batch_size;
use crate::dispatch::{Arg, Effects, Host, Level, Mark, Outputs, Plan, Primitive, Transform, Type, apply, apply_all};
use crate::error::OrRaise;
use crate::program::Trace;
use crate::program::nested::{Loop, Steps, Sweep};
use crate::transforms::flat::{tracked_by, unwrap_all, wrap_batched};
use crate::transforms::taylor::Operands;
use crate::{DType, Tensor};

impl Primitive for Sweep {
    fn name(&self) -> &'static str {
        self.forward.name
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Host(self.host())
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        run_nested(self, inputs).or_raise().into()
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn transform(&self, transform: Transform, level: &Level, inputs: &mut [Arg]) -> Outputs {
        match transform {
            Transform::Forward | Transform::Taylor => {
                let operands = Operands::of(inputs, level);
                let mut tracked = tracked_by(inputs, level);
                let (pushed, reached) =
                    self.transformed(&mut tracked, |repeat, tracked| repeat.with_tangents(operands.order, tracked));
                operands.wrap_interleaved(apply_all(&pushed, &operands.interleaved(&tracked)), &reached)
            }
            Transform::Batch => self.map(level, inputs),
            // That would take four passes, with stacks of unknown length between them. Once the length is known, they are scans.
            Transform::Reverse => {
                let sweep = self.clone();
                let function = Arc::new(move |inputs| sweep.as_scans(inputs));
                apply(
                    &Deferred { name: self.name(), content: format!("{self:?}"), function, host: self.host() },
                    inputs,
                )
            }
        }
    }
}

impl Sweep {
    fn host(&self) -> Host {
        let outputs = self.backward.body.output_types().iter().map(Type::packed).collect();
        Host { outputs, effects: self.forward.body.effects.max(self.backward.body.effects).max(Effects::MayFail) }
    }

    /// How many of its inputs are those of the while loop.
    fn loop_inputs(&self) -> usize {
        self.forward.body.inputs.len()
    }

    /// Transforms both loops, the second with what the transformation reaches of the first. More inputs may become `flagged`.
    fn transformed(
        &self,
        flagged: &mut [bool],
        transform: impl Fn(&Loop, &mut [bool]) -> (Loop, Vec<bool>),
    ) -> (Sweep, Vec<bool>) {
        let (of_loop, of_cotangents) = flagged.split_at_mut(self.loop_inputs());
        let (forward, reached) = transform(&self.forward, of_loop);
        let mut of_backward =
            [of_cotangents, &reached[self.forward.carries..], &of_loop[self.forward.carries..]].concat();
        let (backward, reached) = transform(&self.backward, &mut of_backward);
        of_cotangents.copy_from_slice(&reached);
        (Sweep { forward, backward }, reached)
    }

    #[track_caller]
    fn map(&self, level: &Level, inputs: &[Arg]) -> Outputs {
        let size = batch_size(inputs, level);
        let (given, operands) = (tracked_by(inputs, level), unwrap_all(inputs, level));
        let mut batched = given.clone();
        let (mapped, reached) = self.transformed(&mut batched, |repeat, batched| repeat.for_batch(size, batched));
        if !batched[0] {
            return wrap_batched(apply_all(&mapped, &with_batches(operands, &given, &batched, size)), &reached, level);
        }
        let phases = Phases::new(&self.forward, size, &mut batched[..self.loop_inputs()]);
        batched[self.loop_inputs()..].fill(true);
        let (together, reached) = self.transformed(&mut batched, |repeat, batched| repeat.for_batch(size, batched));
        let mut operands = phases.sweep_operands(operands, &given);
        if size == 0 {
            return wrap_batched(operands.split_off(1 + self.loop_inputs()), &reached, level);
        }
        let sweep = self
            .backward
            .body
            .derived((together.forward.body.id(), together.backward.body.id()), || phases.sweep(&together.backward));
        wrap_batched(apply_all(&*sweep, &operands), &reached, level)
    }

    /// The same by two scans, for inputs that have values. They may be tracked or batched.
    fn as_scans(&self, mut inputs: Vec<Tensor>) -> Vec<Tensor> {
        let cotangents = inputs.split_off(self.loop_inputs());
        let constants = inputs[self.forward.carries..].to_vec();
        let counts = self.count_steps(&inputs);
        let length = if counts.base().numel() == 0 { 0 } else { counts.base().max().item_as::<i64>() as usize };
        // Examples that take fewer steps must skip the others.
        let is_uneven = counts.layers().any(|tracked| matches!(tracked.mark, Mark::Batch));
        let [forward, backward] =
            if is_uneven { self.guarded() } else { [self.forward.clone(), self.backward.clone()] };
        let kept = Loop { steps: Steps::Count { length, reverse: false }, ..forward }
            .call(inputs)
            .split_off(self.forward.carries);
        Loop { steps: Steps::Count { length, reverse: true }, ..backward }.call([cotangents, kept, constants].concat())
    }

    fn count_steps(&self, inputs: &[Tensor]) -> Tensor {
        let Loop { carries, ref body, .. } = self.forward;
        let zero = inputs[0].device().with_dtype(DType::I64).zeros(());
        let counting = body.derived("counting", || {
            Trace::derive(|trace| {
                let types = body.input_types();
                let mut values = trace.add(types[..carries].iter().cloned());
                let count = trace.add_one(Type::of(&zero));
                values.extend(trace.add(types[carries..].iter().cloned()));
                [&body.evaluate(values)[..carries], &[count + 1]].concat()
            })
        });
        let inputs: Vec<Tensor> = inputs.iter().map(Tensor::detach).collect();
        let operands = [&inputs[..carries], &[zero], &inputs[carries..]].concat();
        Loop { body: Arc::clone(&*counting), carries: carries + 1, ..self.forward }.call(operands).remove(carries)
    }

    /// Both loops, with a body that does nothing unless the flag was true in that step. The flags are the last of the `ys`.
    fn guarded(&self) -> [Loop; 2] {
        let Sweep { forward, backward } = self;
        let forward_body = forward.body.derived("guarded forward", || {
            Trace::derive(|trace| {
                let inputs = trace.add(forward.body.input_types());
                let (carries, constants) = inputs.split_at(forward.carries);
                let zeros =
                    forward.body.output_types().split_off(forward.carries).iter().map(Type::zero).collect::<Vec<_>>();
                let step = |values: &[Tensor]| forward.body.evaluate([&values[..forward.carries], constants].concat());
                [only_if(forward.name, inputs[0].clone(), [carries, &zeros].concat(), &step), vec![inputs[0].clone()]]
                    .concat()
            })
        });
        let backward_body = backward.body.derived("guarded backward", || {
            Trace::derive(|trace| {
                let types = backward.body.input_types();
                let varying = trace.add(types[..backward.first_constant()].iter().cloned());
                let flag = trace.add_one(forward.body.input_types().remove(0));
                let constants = trace.add(types[backward.first_constant()..].iter().cloned());
                let (cotangents, rows) = varying.split_at(backward.carries);
                let step = |cotangents: &[Tensor]| backward.body.evaluate([cotangents, rows, &constants].concat());
                only_if(forward.name, flag, cotangents.to_vec(), &step)
            })
        });
        [
            Loop { body: Arc::clone(&*forward_body), ..*forward },
            Loop { body: Arc::clone(&*backward_body), xs: backward.xs + 1, ..*backward },
        ]
    }
}
