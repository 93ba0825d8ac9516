//! A program under forward mode and under `vmap`.

use std::sync::Arc;

use super::{Program, Trace};
use crate::dispatch::batch::replicate;
use crate::dispatch::context::SALT;
use crate::transforms::flat::map_examples;
use crate::transforms::taylor::{Jet, push_jets};

/// A transformed program, and which outputs of the original the transformation reaches.
pub(crate) struct Transformed {
    pub(crate) program: Arc<Program>,
    pub(crate) reached: Vec<bool>,
}

#[derive(PartialEq)]
enum Key {
    Forward { order: usize, tracked: Vec<bool>, forced: Vec<bool> },
    Batch { size: usize, batched: Vec<bool>, forced: Vec<bool>, salt: i64 },
}

/// `forced` may be shorter than the outputs.
fn with_forced(reached: impl IntoIterator<Item = bool>, forced: &[bool]) -> Vec<bool> {
    reached
        .into_iter()
        .enumerate()
        .map(|(output, is_reached)| is_reached || forced.get(output) == Some(&true))
        .collect()
}

impl Program {
    /// The program in which each `tracked` input is followed by its derivatives up to `order`, and so is each output that gets
    /// any. An output that is `forced` has them in any case.
    pub(crate) fn with_tangents(&self, order: usize, tracked: &[bool], forced: &[bool]) -> Arc<Transformed> {
        self.derived(Key::Forward { order, tracked: tracked.to_vec(), forced: forced.to_vec() }, || {
            let mut reached = Vec::new();
            let program = Trace::derive(|inputs| {
                let mut list = Vec::new();
                for (kind, &is_tracked) in self.input_types().into_iter().zip(tracked) {
                    list.push(inputs.add_one(kind.clone()));
                    list.extend(inputs.add(vec![kind.packed(); if is_tracked { order } else { 0 }]));
                }
                let outputs = push_jets(Jet::gather(list, tracked, order), order, |values| self.evaluate(values));
                reached = with_forced(outputs.iter().map(Jet::varies), forced);
                Jet::interleave(&outputs, &reached)
            });
            Transformed { program, reached }
        })
    }

    /// The program for a batch of `size`, which is dimension 0 of the `batched` inputs and of the outputs that it reaches. An
    /// output that is `forced` has that dimension in any case.
    pub(crate) fn for_batch(&self, size: usize, batched: &[bool], forced: &[bool]) -> Arc<Transformed> {
        self.derived(Key::Batch { size, batched: batched.to_vec(), forced: forced.to_vec(), salt: SALT.get() }, || {
            let mut reached = Vec::new();
            let program = Trace::derive(|inputs| {
                let types = self.input_types().into_iter().zip(batched);
                let list =
                    inputs.add(types.map(|(kind, &is_batched)| if is_batched { kind.stacked(size) } else { kind }));
                let (mut outputs, has_batch) = map_examples(list, batched, |values| self.evaluate(values));
                reached = with_forced(has_batch.iter().copied(), forced);
                for (position, output) in outputs.iter_mut().enumerate() {
                    if reached[position] && !has_batch[position] {
                        *output = replicate(output, size);
                    }
                }
                outputs
            });
            Transformed { program, reached }
        })
    }
}
