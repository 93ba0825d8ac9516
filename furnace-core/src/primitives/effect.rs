//! Work outside the backends, such as an exchange with other processes.

use std::sync::Arc;

use crate::dispatch::{
    Arg, Backward, Batch, Effects, Host, Linearity, Outputs, Plan, Primitive, Tangents, Type, apply_all,
};
use crate::error::OrRaise;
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

#[derive(Clone)]
struct Perform(Arc<dyn Effect>);

/// Effects cannot be compared, so each is like no other.
impl std::fmt::Debug for Perform {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}@{:p}", self.0.name(), Arc::as_ptr(&self.0).cast::<()>())
    }
}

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

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let output = |input: &Arg| Type::Tensor(input.spec().with_shape(&self.0.output_shape(input.shape())));
        Plan::Host(Host { outputs: inputs.iter().map(output).collect(), effects: Effects::External })
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        self.0.run(&inputs.iter().map(|input| Tensor::clone(input)).collect::<Vec<_>>()).or_raise().into()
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
