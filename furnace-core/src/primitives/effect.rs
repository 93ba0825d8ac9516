//! Work outside the backends, such as an exchange with other processes.

use std::sync::Arc;

use crate::backend::{Layout, Storage};
use crate::compile::graph::Work;
use crate::compile::trace::{Trace, trace_of};
use crate::dispatch::{Arg, Outputs, Primitive, Tangents, apply_all};
use crate::error::OrRaise;
use crate::tape::{Backward, Linearity};
use crate::transforms::batch::Batch;
use crate::{Result, Tensor};

/// Work that others can observe, so `compile` never removes it, merges it or reorders it against other effects.
///
/// It has one output for each input, which is a linear function of that input, with its dtype and on its device.
/// It must carry a further last dimension along, because that is where `vmap` puts its batch.
pub trait Effect: Send + Sync {
    /// The name in errors and explanations.
    fn name(&self) -> &'static str;

    /// The shape of the output for an input of this shape.
    fn output_shape(&self, input: &[usize]) -> Vec<usize>;

    /// Does the work, on tensors that nothing tracks or traces. It must not keep them.
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// The effect that takes the tangents of the inputs at `positions` or, if `transposed`, their outputs' cotangents.
    fn derivative(&self, positions: &[usize], transposed: bool) -> Arc<dyn Effect>;
}

/// Applies an effect, under any transformations. No input may be a number leaf.
#[track_caller]
pub fn perform(effect: Arc<dyn Effect>, inputs: &[Tensor]) -> Vec<Tensor> {
    apply_all(&Perform(effect), inputs).into_vec()
}

/// Runs an effect for a compiled program, which needs each output to be contiguous in a buffer that it may overwrite.
pub(crate) fn replay(effect: &dyn Effect, inputs: &[Tensor]) -> Result<Vec<Storage>> {
    let own_buffer = |output: Tensor| {
        let fits = output.is_contiguous() && output.layout().offset() == 0;
        if fits && output.is_unique() && output.raw().storage.is_unique() {
            output.raw().storage.clone()
        } else {
            output.copy_as(output.dtype(), Layout::contiguous(output.shape())).raw().storage.clone()
        }
    };
    crate::catch(|| effect.run(inputs).or_raise().into_iter().map(own_buffer).collect())
}

#[derive(Clone)]
struct Perform(Arc<dyn Effect>);

impl Perform {
    /// All floats take part, zeros too: which derivatives are zero may differ between the processes that share an effect.
    #[track_caller]
    fn derivative(&self, values: Vec<Tensor>, transposed: bool) -> impl Iterator<Item = (usize, Tensor)> + use<> {
        let (positions, floats): (Vec<usize>, Vec<Tensor>) =
            values.into_iter().enumerate().filter(|(_, value)| value.is_floating_point()).unzip();
        let results = perform(self.0.derivative(&positions, transposed), &floats);
        positions.into_iter().zip(results)
    }
}

impl Primitive for Perform {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        // Unlike other work, it belongs in the graph even if all its inputs are constants.
        match inputs.iter().find_map(|input| trace_of(self.name(), input).cloned()).or_else(Trace::active) {
            Some(trace) => {
                let specs = inputs.iter().map(|input| input.spec().with_shape(&self.0.output_shape(input.shape())));
                trace.record_many(Work::Effect(self.0.clone()), inputs, specs.collect(), &[])
            }
            None => self.0.run(&inputs.iter().map(|input| Tensor::clone(input)).collect::<Vec<_>>()).or_raise().into(),
        }
    }

    fn jvp(&self, inputs: &[Arg], _: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let dense = inputs.iter().zip(tangents).map(|(x, dx)| dx.clone().unwrap_or_else(|| x.spec().constant(0)));
        let mut results = Tangents::from_elem(None, inputs.len());
        self.derivative(dense.collect(), false).for_each(|(position, tangent)| results[position] = Some(tangent));
        results
    }

    fn vjp(&self, backward: &mut Backward) {
        let cotangents = (0..backward.input_count()).map(|output| backward.take(output)).collect();
        self.derivative(cotangents, true).for_each(|(position, cotangent)| backward.give(position, |_| cotangent));
    }

    fn linearity(&self, varied: &[bool]) -> Linearity {
        super::linear_in_all(varied)
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        let inputs: Vec<Tensor> = batch.all().iter().map(|input| input.movedim(0, -1)).collect();
        apply_all(self, &inputs).iter().map(|output| output.movedim(-1, 0)).collect()
    }
}
