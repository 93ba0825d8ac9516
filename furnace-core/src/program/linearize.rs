//! A program under reverse mode.
//!
//! It is traced once while a tape records it. The tape then holds values of that trace, which the backward pass needs. Those are
//! *cut* into two kinds: residuals, which the forward program gives as further outputs, and the rest, which the backward program
//! computes again from the residuals and the inputs. A backward program is the trace of a pass over that tape.

use std::sync::Arc;

use super::flow::Parts;
use super::trace::Inputs;
use super::{Atom, Equation, Program, Trace};
use crate::Tensor;
use crate::dispatch::{Edge, Effects, Plan, Tracking, Type, ValueId};
use crate::transforms::flat::Recorded;

pub(crate) struct Linearized {
    /// The original's work, with what the tape has saved as further outputs.
    pub(crate) whole: Arc<Program>,
    saved: Vec<Tensor>,
    tape: Recorded,
    /// What reverse mode wants of each of the original's outputs.
    pub(crate) reached: Vec<Tracking>,
}

impl Program {
    pub(crate) fn linearized(&self, tracking: &[Tracking]) -> Arc<Linearized> {
        self.derived(tracking.to_vec(), || {
            let mut recorded = None;
            let whole = Trace::derive(|inputs| {
                let (mut outputs, tape) =
                    Recorded::run(inputs.add(self.input_types()), tracking, |values| self.evaluate(values));
                let mut saved = Edge::saved_values(tape.roots.iter().flatten());
                saved.retain(|value| value.place_in_trace().is_some());
                outputs.extend(saved.iter().cloned());
                recorded = Some((saved, tape));
                outputs
            });
            let (saved, tape) = recorded.expect("the trace has run");
            Linearized { whole, saved, reached: tape.output_tracking(), tape }
        })
    }
}

/// A choice of residuals.
pub(crate) struct Cut {
    pub(crate) linearized: Arc<Linearized>,
    /// From the original's inputs to its outputs and then the residuals.
    pub(crate) forward: Arc<Program>,
    /// The types of the original's inputs and outputs, and of the residuals.
    pub(crate) input_types: Vec<Type>,
    pub(crate) output_types: Vec<Type>,
    pub(crate) residual_types: Vec<Type>,
    /// For each input, whether the backward pass reads it.
    pub(crate) reads_input: Vec<bool>,
    /// From the inputs and the residuals to what the tape has saved.
    restore: Arc<Program>,
}

impl Cut {
    /// `is_worth_keeping` is asked about each needed tensor that a kernel or a nested program makes. The others are computed again.
    pub(crate) fn new(linearized: Arc<Linearized>, is_worth_keeping: impl Fn(ValueId, &Equation) -> bool) -> Cut {
        let whole = &linearized.whole;
        let (outputs, saved) = whole.outputs.split_at(linearized.reached.len());
        let makers = whole.makers();
        let mut is_visited = vec![false; whole.value_count()];
        let mut residuals = Vec::new();
        let mut waiting: Vec<ValueId> = saved.iter().filter_map(Atom::id).collect();
        while let Some(id) = waiting.pop() {
            if std::mem::replace(&mut is_visited[id.index()], true) {
                continue;
            }
            let Some(maker) = makers[id.index()] else { continue };
            let is_kept = match (&maker.plan, whole.type_of(id)) {
                (_, Type::Number(_) | Type::Vacant) => false,
                (Plan::View(_), kind) => {
                    // A view is free to make again, unless it is a small part of something that would have to be kept for it.
                    let base = maker.reads().next();
                    base.is_some_and(|base| 2 * kind.bytes() < whole.type_of(base).bytes())
                        && is_worth_keeping(id, maker)
                }
                _ => is_worth_keeping(id, maker),
            };
            if is_kept {
                residuals.push(id);
            } else {
                waiting.extend(maker.reads());
            }
        }
        residuals.sort_unstable();

        let restore = whole.between([&whole.inputs[..], &residuals].concat(), saved.to_vec());
        Cut {
            forward: whole
                .with_outputs(outputs.iter().cloned().chain(residuals.iter().copied().map(Atom::Value)).collect()),
            input_types: whole.input_types(),
            output_types: whole.output_types()[..outputs.len()].to_vec(),
            residual_types: residuals.iter().map(|&id| whole.type_of(id).at_start()).collect(),
            reads_input: whole.inputs.iter().map(|&input| restore.is_used(input)).collect(),
            restore,
            linearized,
        }
    }

    /// The inputs, of which those that the backward pass does not read are vacant.
    pub(crate) fn needed(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        inputs
            .iter()
            .zip(&self.reads_input)
            .map(|(input, &is_read)| if is_read { input.clone() } else { Tensor::VACANT })
            .collect()
    }

    /// Adds to a backward program the original's inputs that are `given`, and then residuals of these types. It gives them as
    /// [`pull`](Self::pull) takes them.
    pub(crate) fn add_inputs(&self, trace: &mut Inputs, given: &[bool], residuals: &[Type]) -> Vec<Tensor> {
        let mut values = Vec::new();
        for (kind, &is_given) in self.input_types.iter().zip(given) {
            values.push(if is_given { trace.add_one(kind.clone()) } else { Tensor::VACANT });
        }
        values.extend(trace.add(residuals.iter().cloned()));
        values
    }

    /// Traces the backward pass, from the outputs' cotangents to the inputs'. Each of those is added to its entry in `sums`.
    ///
    /// `values` are the original's inputs, which may be vacant where they are not read, and then the residuals.
    pub(crate) fn pull(
        &self,
        trace: &Inputs,
        values: Vec<Tensor>,
        given: Vec<Option<Parts>>,
        sums: Vec<Option<Parts>>,
    ) -> Vec<Option<Parts>> {
        for (saved, restored) in self.linearized.saved.iter().zip(self.restore.evaluate(values)) {
            trace.substitute(saved, &restored);
        }
        let cotangents =
            |list: Vec<Option<Parts>>| list.into_iter().map(|parts| parts.map(Parts::into_cotangent)).collect();
        self.linearized.tape.pull(cotangents(given), cotangents(sums)).into_iter().map(Parts::of).collect()
    }
}

/// Whether an equation can be run again in the backward pass without anyone noticing.
pub(crate) fn can_repeat(equation: &Equation) -> bool {
    equation.effects < Effects::External
}
