//! A while loop under `vmap`, whose examples take different numbers of steps.
//!
//! It runs in *phases*. During one, all examples step together, until one of them is done. An example that was done before stands
//! in for an active one meanwhile, so that it meets no NaN, no bad index and no endless loop, and its results are thrown away.
//! Choosing once a phase instead of once a step lets the steps update a large carry in place.

use std::sync::Arc;

use super::loops::with_batches;
use super::switch::{StandIn, choose_examples, expect_no_external_effects, fail_on_number};
use crate::Tensor;
use crate::dispatch::context::SALT;
use crate::dispatch::{Type, apply_all};
use crate::program::nested::{Loop, Steps, Sweep};
use crate::program::{Program, Trace};

/// Both loops have one more carry in front of the original's: their own flag.
pub(super) struct Phases {
    /// It goes on while all examples do.
    inner: Loop,
    /// Each of its steps is a phase. It goes on while any example does.
    outer: Loop,
    /// Which inputs of the original are batched.
    batched: Vec<bool>,
    size: usize,
}

impl Phases {
    /// All the carries that are tensors become `batched`. Any `ys` of the loop are those of the inner one.
    #[track_caller]
    pub(super) fn new(repeat: &Loop, size: usize, batched: &mut [bool]) -> Arc<Phases> {
        expect_no_external_effects(repeat.name, &repeat.body);
        let types = repeat.body.output_types();
        for (carry, kind) in types[..repeat.carries].iter().enumerate() {
            match kind {
                Type::Tensor(_) => batched[carry] = true,
                Type::Number(number)
                    if number.counts_streams || repeat.body.outputs[carry].id() == Some(repeat.body.inputs[carry]) => {}
                Type::Number(_) => fail_on_number(repeat.name),
                Type::Vacant => {}
            }
        }
        let batched = batched.to_vec();
        let key = (size, batched.clone(), repeat.carries, repeat.steps, SALT.get());
        repeat.body.derived(key, || {
            let (together, _) = repeat.for_batch(size, &mut batched.clone());
            let inner = with_flag(&together, |flags| flags.all(), |inputs| together.body.evaluate(inputs));
            let mut phases = Phases { outer: inner.clone(), inner, batched, size };
            phases.outer = with_flag(&together, |flags| flags.any(), |inputs| phases.one(inputs));
            phases
        })
    }

    /// Takes the inputs of the original loop, batched, and gives its carries.
    #[track_caller]
    pub(super) fn run(&self, mut inputs: Vec<Tensor>) -> Vec<Tensor> {
        if self.size == 0 {
            inputs.truncate(self.carries());
            return inputs;
        }
        apply_all(&self.outer, &[vec![inputs[0].any()], inputs].concat()).into_iter().skip(1).collect()
    }

    fn carries(&self) -> usize {
        self.inner.carries - 1
    }

    /// The inputs of the inner loop for one phase.
    fn start(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        let stand_in = StandIn::new(&inputs[0]);
        let operands = inputs
            .iter()
            .zip(&self.batched)
            .map(|(input, &is_batched)| if is_batched { stand_in.apply(input) } else { input.clone() });
        [inputs[0].device().full((), true)].into_iter().chain(operands).collect()
    }

    /// One phase, from the original's inputs to its carries.
    fn one(&self, inputs: Vec<Tensor>) -> Vec<Tensor> {
        if self.size == 0 {
            return inputs[..self.carries()].to_vec();
        }
        let body = self.inner.body.keeping_outputs(
            &(0..self.inner.body.outputs.len()).map(|output| output < self.inner.carries).collect::<Vec<_>>(),
        );
        let results = apply_all(&Loop { body, ..self.inner }, &self.start(&inputs));
        results.into_iter().skip(1).zip(&inputs).map(|(new, old)| choose_examples(&inputs[0], new, old)).collect()
    }

    /// The sweep of the loop that these are the phases of. `backward` is its second loop for a batch, with all carries batched.
    ///
    /// Each phase has a sweep of its own. Every example has its own cotangents, so one that was idle simply keeps them.
    pub(super) fn sweep(&self, backward: &Loop) -> Sweep {
        let carries = self.carries();
        let types = self.outer.body.input_types();
        // A phase keeps the carries that it started from.
        let forward_body = Trace::derive(|trace| {
            let inputs = trace.add(types.iter().cloned());
            let kept: Vec<Tensor> =
                inputs[1..=carries].iter().filter_map(|carry| super::reverse::to_row(carry, &inputs[0])).collect();
            [self.outer.body.evaluate(inputs), kept].concat()
        });
        let inner = Sweep { forward: self.inner.clone(), backward: backward.clone() };
        let cotangent_types = &backward.body.input_types()[..backward.carries];
        let row_types = forward_body.output_types().split_off(self.outer.carries);
        let backward_body = Trace::derive(|trace| {
            let cotangents = trace.add(cotangent_types.iter().cloned());
            let mut rows = trace.add(row_types.iter().map(Type::packed)).into_iter();
            let mut inputs: Vec<Tensor> =
                types[1..=carries].iter().map(|kind| super::reverse::from_row(&mut rows, kind)).collect();
            inputs.extend(trace.add(types[self.outer.carries..].iter().cloned()));
            let results = apply_all(&inner, &[self.start(&inputs), cotangents.clone()].concat());
            results.into_iter().zip(&cotangents).map(|(new, old)| choose_examples(&inputs[0], new, old)).collect()
        });
        Sweep {
            forward: Loop { body: forward_body, steps: Steps::While { kept_bytes: 0 }, ..self.outer },
            backward: Loop { body: backward_body, xs: row_types.len(), ..*backward },
        }
    }

    /// The operands of [`sweep`](Self::sweep), from those of the original's.
    pub(super) fn sweep_operands(&self, operands: Vec<Tensor>, given: &[bool]) -> Vec<Tensor> {
        let mut batched = self.batched.clone();
        batched.resize(operands.len(), true);
        let operands = with_batches(operands, given, &batched, self.size);
        [vec![operands[0].any()], operands].concat()
    }
}

/// The loop of `step`, which is like the body of `together`, with a flag that `combine` makes from those of the examples.
fn with_flag(together: &Loop, combine: fn(&Tensor) -> Tensor, step: impl FnOnce(Vec<Tensor>) -> Vec<Tensor>) -> Loop {
    let types = together.body.input_types();
    let body: Arc<Program> = Trace::derive(|trace| {
        trace.add_one(types[0].row());
        let outputs = step(trace.add(types));
        [vec![combine(&outputs[0])], outputs].concat()
    });
    Loop { body, carries: together.carries + 1, ..*together }
}
