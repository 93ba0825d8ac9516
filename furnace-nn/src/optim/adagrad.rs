//! Adagrad.

use furnace_core::internal::sqrt_flat_at_zero;
use furnace_core::{Operand, Tree};

use super::engine::{Engine, Kind, Setting, Update, slot, with_decay};
use super::interface::optimizer;

static KIND: Kind = Kind {
    name: "Adagrad",
    settings: &[
        Setting::LR,
        Setting::not_negative("lr_decay", 0.0),
        Setting::not_negative("weight_decay", 0.0),
        Setting::not_negative("initial_accumulator_value", 0.0),
        Setting::not_negative("eps", 1e-10),
    ],
    slots: &["sum"],
};

/// Divides each gradient by the root of the sum of all its squares so far, as `torch.optim.Adagrad`.
#[derive(Clone, Debug, Tree)]
pub struct Adagrad {
    #[tree(flatten)]
    engine: Engine,
}

optimizer!(Adagrad {
    /// Sets the decay: after `n` steps, the learning rate is divided by `1 + n * lr_decay`. The default is 0.
    lr_decay = 1;
    /// Sets the factor of the weights that is added to their gradient. The default is 0.
    weight_decay = 2;
    /// Sets where the sum of squares starts. The default is 0.
    initial_accumulator_value = 3;
    /// Sets what is added to the divisor. The default is 1e-10.
    eps = 4;
});

impl Adagrad {
    /// Makes the optimizer with a learning rate.
    #[track_caller]
    pub fn new(lr: impl Operand) -> Adagrad {
        Adagrad { engine: Engine::new(&KIND, lr) }
    }

    fn update(&self) -> impl Fn(Update) + use<> {
        |Update { parameter, gradient, step, settings, slots }| {
            let [lr, lr_decay, decay, initial, eps] = settings else { unreachable!("these are the kind's settings") };
            let (gradient, is_first) = (with_decay(gradient, parameter, decay), slots[0].is_none());
            let sum = slot(&mut slots[0], parameter, 0.0);
            if is_first {
                *sum += initial;
            }
            *sum += gradient.square();
            let change = gradient / (sqrt_flat_at_zero(sum) + eps) * (lr / (1 + (step - 1) * lr_decay));
            *parameter = (&*parameter - change).to(parameter.dtype());
        }
    }
}
