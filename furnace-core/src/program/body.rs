//! Tracing a closure of the user's, which may do more than compute on its arguments.
//!
//! It may use tensors that it has captured, draw random numbers, and write `Buffer`s. A program is a pure function, so all of
//! that is *lifted*: each captured tensor and each cell that it reads becomes an input, and each cell that it writes an output.

use std::rc::Rc;
use std::sync::Arc;

use super::trace::dense_results;
use super::{Program, Purpose, Trace};
use crate::Tensor;
use crate::dispatch::cell::{Cell, CellUse, Layer, StandIn};
use crate::dispatch::context::MARKER;

/// A closure that has been traced. Its user chooses the order of the program's inputs and outputs.
pub(crate) struct Body {
    pub(crate) trace: Rc<Trace>,
    layer: Rc<Layer>,
    /// What the closure got, and what it gave.
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) outputs: Vec<Tensor>,
}

impl Body {
    /// Traces `f` on the inputs that `arguments` makes.
    #[track_caller]
    pub(crate) fn trace(
        name: &'static str,
        purpose: Purpose,
        arguments: impl FnOnce(&Trace) -> Vec<Tensor>,
        f: impl FnOnce(&[Tensor]) -> Vec<Tensor>,
    ) -> Body {
        let (trace, (layer, inputs, outputs)) = Trace::record(name, purpose, |trace| {
            let inputs = arguments(trace);
            let layer = Layer::private(stand_in(purpose, trace.clone()));
            let _layer = layer.enter();
            // A function's draws are batched by whatever `vmap` calls it later, so its marker is its last argument.
            let _marker = matches!(purpose, Purpose::Function { .. }).then(|| MARKER.set(inputs.last().cloned()));
            let outputs = dense_results(f(&inputs));
            (layer, inputs, outputs)
        });
        let mut local = Vec::with_capacity(outputs.len());
        for output in &outputs {
            local.push(trace.localize_result(output));
        }
        Body { trace, layer, inputs, outputs: local }
    }

    /// The cells that the closure has read or written.
    pub(crate) fn cells(&self) -> Vec<CellUse> {
        self.layer.uses()
    }

    /// What the closure did with a cell, which may be nothing.
    pub(crate) fn use_of(&self, cell: &Arc<Cell>) -> CellUse {
        self.layer.use_of(cell)
    }

    /// What a cell holds after the closure, as a value of its trace.
    #[track_caller]
    pub(crate) fn last_value(&self, used: &CellUse) -> Tensor {
        self.trace.localize_result(used.written.as_ref().unwrap_or(&used.first_seen))
    }

    /// Makes the program, as the one that is known already if there is one with the same content.
    #[track_caller]
    pub(crate) fn finish(&self, inputs: &[Tensor], outputs: &[Tensor]) -> Arc<Program> {
        super::intern(self.trace.finish(inputs, outputs))
    }
}

/// What a closure sees in a cell from outside.
fn stand_in(purpose: Purpose, trace: Rc<Trace>) -> Option<StandIn> {
    match purpose {
        Purpose::Function { .. } => Some(Box::new(move |value| trace.input_like(value))),
        Purpose::Body => Some(Box::new(move |value| trace.input(crate::dispatch::Type::of(value).packed()))),
        // A part runs exactly once, so it can see the value itself, and capture that.
        Purpose::Part { .. } | Purpose::Derivation | Purpose::Lowering => None,
    }
}
