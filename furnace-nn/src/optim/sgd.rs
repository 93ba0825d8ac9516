//! Stochastic gradient descent.

use furnace_core::internal::{ensure, sgd_step};
use furnace_core::{Operand, Tensor, Tree};

use super::engine::{Engine, Kind, Rule, Setting, Update, is_zero, slot};
use super::interface::optimizer;

static KIND: Kind = Kind {
    name: "Sgd",
    settings: &[
        Setting::LR,
        Setting::not_negative("momentum", 0.0),
        Setting::not_negative("dampening", 0.0),
        Setting::not_negative("weight_decay", 0.0),
    ],
    slots: &["momentum_buffer"],
};

/// Stochastic gradient descent, with optional momentum, as `torch.optim.SGD`.
#[derive(Clone, Debug, Tree)]
pub struct Sgd {
    #[tree(flatten)]
    engine: Engine,
    nesterov: bool,
}

optimizer!(Sgd {
    /// Sets the momentum. The default is 0.
    momentum = 1;
    /// Sets the share of each gradient that is kept out of the momentum. The default is 0.
    dampening = 2;
    /// Sets the factor of the weights that is added to their gradient. The default is 0.
    weight_decay = 3;
});

impl Sgd {
    /// Makes the optimizer with a learning rate.
    #[track_caller]
    pub fn new(lr: impl Operand) -> Sgd {
        Sgd { engine: Engine::new(&KIND, lr), nesterov: false }
    }

    /// Sets whether to use Nesterov momentum, which needs a momentum and no dampening. The default is `false`.
    #[must_use]
    pub fn nesterov(self, nesterov: bool) -> Sgd {
        Sgd { nesterov, ..self }
    }

    fn update(&self) -> Descent {
        Descent { nesterov: self.nesterov }
    }
}

struct Descent {
    nesterov: bool,
}

impl Rule for Descent {
    fn update(&self, Update { parameter, gradient, step, settings, slots }: Update) {
        let [lr, momentum, dampening, decay] = settings else { unreachable!("these are the kind's settings") };
        let buffer = (!is_zero(momentum)).then(|| slot(&mut slots[0], parameter, 0.0));
        sgd_step(parameter, gradient, buffer, [step, lr, momentum, dampening, decay], self.nesterov);
    }

    fn check(&self, settings: &[Tensor]) {
        let [_, momentum, dampening, _] = settings else { unreachable!("these are the kind's settings") };
        let dampened = || furnace_core::internal::is_number(dampening) && !is_zero(dampening);
        let fits = !self.nesterov || !(is_zero(momentum) || dampened());
        ensure!(fits, Value, "Sgd", "Nesterov needs a momentum, and no dampening");
    }
}
