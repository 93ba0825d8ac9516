//! Adagrad.

use furnace_core::internal::formulas::sqrt_flat_at_zero;
use furnace_core::{Operand, Tensor, Tree};

use super::engine::Engine;
use super::interface::optimizer;
use super::rule::{Kind, Rule, Settings, Update, with_decay};
use super::setting::Setting;

static KIND: Kind = Kind {
    name: "Adagrad",
    settings: &[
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
    #[tree(flatten)]
    rule: AdagradRule,
}

optimizer!(Adagrad {
    /// Sets the decay: after `n` steps, the learning rate is divided by `1 + n * lr_decay`. The default is 0.
    lr_decay;
    /// Sets the factor of the weights that is added to their gradient. The default is 0.
    weight_decay;
    /// Sets where the sum of squares starts. The default is 0.
    initial_accumulator_value;
    /// Sets what is added to the divisor. The default is 1e-10.
    eps;
});

impl Adagrad {
    /// Makes the optimizer with a learning rate.
    #[track_caller]
    pub fn new(lr: impl Operand) -> Adagrad {
        Adagrad { engine: Engine::new(&KIND, lr), rule: AdagradRule }
    }
}

#[derive(Clone, Debug, Tree)]
struct AdagradRule;

impl Rule for AdagradRule {
    fn initial(&self, _: &str, settings: &Settings) -> Option<Tensor> {
        let [_, _, initial, _] = settings.others();
        Some(initial.clone())
    }

    fn temporaries(&self) -> usize {
        4
    }

    fn update(&self, Update { parameter, gradient, step, settings, slots }: Update) {
        let [lr_decay, decay, _, eps] = settings.others();
        let [Some(sum)] = slots else { unreachable!("the sum has an initial value") };
        let gradient = with_decay(gradient, parameter, decay);
        *sum += gradient.square();
        let lr = &settings.lr / (1 + (step - 1) * lr_decay);
        let change = gradient / (sqrt_flat_at_zero(sum) + eps) * lr;
        *parameter = (&*parameter - change).to(parameter.dtype());
    }
}
