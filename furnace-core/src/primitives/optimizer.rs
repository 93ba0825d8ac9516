//! Optimizer updates: one pass in place, or, when training itself is differentiated, plain operations.

use smallvec::smallvec;

use crate::backend::{AdamStep, Op, SgdStep};
use crate::dispatch::launch::run_in_place;
use crate::dispatch::{Arg, Outputs, Plan, Primitive, Transform, apply, unpack};
use crate::{DType, Tensor, where_};

/// One update of `torch.optim.SGD`. `settings` are the step number from 1, lr, momentum, dampening and weight decay.
///
/// The momentum buffer is a tensor in the parameter's accumulator dtype, or `None` without momentum.
#[track_caller]
pub fn sgd_step(
    parameter: &mut Tensor,
    gradient: &Tensor,
    buffer: Option<&mut Tensor>,
    settings: [&Tensor; 5],
    nesterov: bool,
) {
    let mut none = Tensor::number(0);
    let buffer = buffer.unwrap_or(&mut none);
    let [step, lr, momentum, dampening, decay] = settings.map(Arg::Kept);
    let inputs =
        &mut [Arg::Spare(parameter), Arg::Kept(gradient), Arg::Spare(buffer), step, lr, momentum, dampening, decay];
    for (updated, target) in apply(&SgdStep { nesterov }, inputs).into_iter().zip([parameter, buffer]) {
        *target = updated;
    }
}

/// One update of `torch.optim.Adam` or, if `decoupled`, of `AdamW`.
///
/// `settings` are the step number from 1, lr, both betas, eps and weight decay. The moments are in the parameter's
/// accumulator dtype.
#[track_caller]
pub fn adam_step(
    parameter: &mut Tensor,
    gradient: &Tensor,
    [mean, square]: [&mut Tensor; 2],
    settings: [&Tensor; 6],
    decoupled: bool,
) {
    let [step, lr, beta1, beta2, eps, decay] = settings.map(Arg::Kept);
    let inputs = &mut [
        Arg::Spare(parameter),
        Arg::Kept(gradient),
        Arg::Spare(mean),
        Arg::Spare(square),
        step,
        lr,
        beta1,
        beta2,
        eps,
        decay,
    ];
    [*parameter, *mean, *square] = unpack(apply(&AdamStep { decoupled }, inputs));
}

/// The plan of an update whose outputs replace the inputs at `positions`, in place if they are spare.
#[track_caller]
fn plan_update<const N: usize>(
    op: &(impl Primitive + Clone + Into<Op>),
    inputs: &[Arg],
    positions: [usize; N],
) -> Plan {
    let outputs = positions.map(|position| inputs[position].spec().with_shape(inputs[position].shape()));
    Plan::fused(op.name(), op.clone(), inputs, outputs).in_place_of(&positions)
}

/// Settings in `f64` and without dimensions, which keeps `1 - beta^step` accurate and leaves dtypes to the state.
fn settings<const N: usize>(inputs: &[Arg]) -> [Tensor; N] {
    std::array::from_fn(|position| inputs[inputs.len() - N + position].reshaped(&[]).cast(DType::F64))
}

/// `x + factor * term`, without the product if the factor is the number 0, so that an infinite term makes no NaN.
fn add_multiple(x: Tensor, factor: &Tensor, term: &Tensor) -> Tensor {
    match factor.constant() {
        Some(number) if number.to::<f64>() == 0.0 => x,
        None if factor.is_number() => x + where_(&factor.as_tensor(term.device(), DType::F64).eq(0), 0, term * factor),
        _ => x + term * factor,
    }
}

impl Primitive for SgdStep {
    fn name(&self) -> &'static str {
        "Sgd::step"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        if inputs[2].is_number() { plan_update(self, inputs, [0]) } else { plan_update(self, inputs, [0, 2]) }
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let [step, lr, momentum, dampening, decay] = settings(inputs);
        let (parameter, dtype) = (inputs[0].widened(), inputs[0].dtype());
        let gradient = add_multiple(inputs[1].widened(), &decay, &parameter);
        if inputs[2].is_number() {
            return smallvec![(parameter - gradient * lr).cast(dtype)];
        }
        // The first update is not dampened.
        let later = step.gt(1);
        let buffer = &*inputs[2] * (&momentum * &later) + &gradient * (1 - dampening * later);
        let direction = if self.nesterov { gradient + &buffer * momentum } else { buffer.clone() };
        smallvec![(parameter - direction * lr).cast(dtype), buffer.cast(dtype.accumulator())]
    }
}

impl Primitive for AdamStep {
    fn name(&self) -> &'static str {
        "Adam::step"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        plan_update(self, inputs, [0, 2, 3])
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        run_in_place(self, inputs, [0, 2, 3])
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let [step, lr, beta1, beta2, eps, decay] = settings(inputs);
        let (mut parameter, mut gradient, dtype) = (inputs[0].widened(), inputs[1].widened(), inputs[0].dtype());
        if self.decoupled {
            parameter *= 1 - &lr * decay;
        } else {
            gradient = add_multiple(gradient, &decay, &parameter);
        }
        let mean = &*inputs[2] * &beta1 + &gradient * (1 - &beta1);
        let square = &*inputs[3] * &beta2 + gradient.square() * (1 - &beta2);
        let size = square.sqrt_flat_at_zero() / (1 - beta2.pow(&step)).sqrt() + eps;
        parameter -= &mean / size * (lr / (1 - beta1.pow(&step)));
        smallvec![parameter.cast(dtype), mean.cast(dtype.accumulator()), square.cast(dtype.accumulator())]
    }
}
