//! A loop as a primitive, and its rules for forward mode and `vmap`.
//!
//! Each rule makes a loop of the transformed body. Which carries the transformation reaches is not known at first: in
//! `(a, b) <- (w * a, a + b)` with `w` tracked, `a` is tracked after one step and `b` after two. So the body is transformed again
//! until a step reaches no further carry.

use std::sync::Arc;

use super::phases::Phases;
use super::switch::known_index;
use crate::compile::host::run_nested;
use crate::dispatch::batch::{batch_size, replicate};
use crate::dispatch::{
    Arg, Effects, Host, Level, Outputs, Plan, Primitive, Transform, Type, apply_all, is_tracing, nan,
};
use crate::error::OrRaise;
use crate::program::derive::Transformed;
use crate::program::nested::{Loop, Steps};
use crate::transforms::flat::{tracked_by, unwrap_all, wrap_batched};
use crate::transforms::taylor::Operands;
use crate::{Tensor, stack};

impl Primitive for Loop {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        let mut outputs: Vec<Type> = self.body.output_types().iter().map(Type::packed).collect();
        match self.steps {
            Steps::Count { length, .. } => {
                outputs[self.carries..].iter_mut().for_each(|y| *y = y.stacked(length));
                Plan::Host(Host { outputs, effects: self.body.effects })
            }
            Steps::While { .. } => Plan::Host(Host { outputs, effects: self.body.effects.max(Effects::MayFail) }),
        }
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        // The plan refuses outputs that are too large to exist.
        self.plan(inputs);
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
                let (pushed, reached) = self.with_tangents(operands.order, &mut tracked);
                operands.wrap_interleaved(apply_all(&pushed, &operands.interleaved(&tracked)), &reached)
            }
            Transform::Batch => self.map(level, inputs),
            Transform::Reverse => super::reverse::record(self, level, inputs),
        }
    }
}

impl Loop {
    /// Applies the loop. While NaN detection is on, its steps are taken one by one instead, so that the operation is found.
    #[track_caller]
    pub(super) fn call(&self, inputs: Vec<Tensor>) -> Vec<Tensor> {
        if nan::is_on() && !is_tracing() { self.step_by_step(inputs) } else { apply_all(self, &inputs).into_vec() }
    }

    #[track_caller]
    fn step_by_step(&self, mut carries: Vec<Tensor>) -> Vec<Tensor> {
        let constants = carries.split_off(self.first_constant());
        let xs = carries.split_off(self.carries);
        match self.steps {
            Steps::While { .. } => loop {
                match known_index(&carries[0]) {
                    Some(0) => return carries,
                    Some(_) => carries = self.body.evaluate([&carries[..], &constants].concat()),
                    None => return apply_all(self, &[carries, constants].concat()).into_vec(),
                }
            },
            Steps::Count { length: 0, .. } => apply_all(self, &[carries, xs, constants].concat()).into_vec(),
            Steps::Count { length, reverse } => {
                let mut ys = vec![Vec::new(); length];
                for taken in 0..length {
                    let step = if reverse { length - 1 - taken } else { taken };
                    let rows = xs.iter().map(|x| x.select(0, step)).collect();
                    carries = self.body.evaluate([carries, rows, constants.clone()].concat());
                    ys[step] = carries.split_off(self.carries);
                }
                carries.extend((0..ys[0].len()).map(|y| stack(ys.iter().map(|rows| &rows[y]), 0)));
                carries
            }
        }
    }

    /// Transforms the body until the carries that it reaches are `flagged`, which starts as the inputs that it is given.
    fn to_fixed_point(
        &self,
        flagged: &mut [bool],
        transform: impl Fn(&[bool]) -> Arc<Transformed>,
    ) -> Arc<Transformed> {
        loop {
            let transformed = transform(flagged);
            if transformed.reached[..self.carries] == flagged[..self.carries] {
                return transformed;
            }
            flagged[..self.carries].copy_from_slice(&transformed.reached[..self.carries]);
        }
    }

    /// The loop in which each `tracked` input is followed by its derivatives up to `order`, and which outputs are. Carries
    /// may become tracked.
    pub(super) fn with_tangents(&self, order: usize, tracked: &mut [bool]) -> (Loop, Vec<bool>) {
        let pushed =
            self.to_fixed_point(tracked, |tracked| self.body.with_tangents(order, tracked, &tracked[..self.carries]));
        let with_tangents = |flags: &[bool]| flags.len() + order * flags.iter().filter(|flag| **flag).count();
        let carries = with_tangents(&tracked[..self.carries]);
        let xs = with_tangents(&tracked[self.carries..self.first_constant()]);
        (Loop { body: pushed.program.clone(), carries, xs, ..*self }, pushed.reached.clone())
    }

    /// The loop whose body takes a batch in the `batched` inputs, and which outputs have one. Carries may become batched.
    pub(super) fn for_batch(&self, size: usize, batched: &mut [bool]) -> (Loop, Vec<bool>) {
        let mapped =
            self.to_fixed_point(batched, |batched| self.body.for_batch(size, batched, &batched[..self.carries]));
        let steps = match self.steps {
            Steps::While { kept_bytes } => Steps::While { kept_bytes: kept_bytes.saturating_mul(size) },
            counted => counted,
        };
        (Loop { body: mapped.program.clone(), steps, ..*self }, mapped.reached.clone())
    }

    #[track_caller]
    fn map(&self, level: &Level, inputs: &[Arg]) -> Outputs {
        let size = batch_size(inputs, level);
        let given = tracked_by(inputs, level);
        let mut batched = given.clone();
        let (mapped, reached) = self.for_batch(size, &mut batched);
        if self.is_while() && batched[0] {
            let phases = Phases::new(self, size, &mut batched);
            let outputs = phases.run(with_batches(unwrap_all(inputs, level), &given, &batched, size));
            return wrap_batched(outputs, &batched[..self.carries], level);
        }
        // The steps stay outermost, so that a row has the batch as its dimension 0.
        let swap = |values: &mut [Tensor], batched: &[bool]| {
            values
                .iter_mut()
                .zip(batched)
                .filter(|(_, batched)| **batched)
                .for_each(|(value, _)| *value = value.transpose(0, 1));
        };
        let xs = self.carries..self.first_constant();
        let mut operands = with_batches(unwrap_all(inputs, level), &given, &batched, size);
        swap(&mut operands[xs.clone()], &batched[xs]);
        let mut outputs = apply_all(&mapped, &operands);
        swap(&mut outputs[self.carries..], &reached[self.carries..]);
        wrap_batched(outputs, &reached, level)
    }
}

/// Repeats for each example the values that are to be `batched`, but are not `given` so.
pub(super) fn with_batches(mut values: Vec<Tensor>, given: &[bool], batched: &[bool], size: usize) -> Vec<Tensor> {
    for (position, value) in values.iter_mut().enumerate() {
        if batched[position] && !given[position] {
            *value = replicate(value, size);
        }
    }
    values
}
