//! Stochastic gradient descent.

use furnace_core::internal::formulas::sgd_step;
use furnace_core::internal::numbers::{is_number, operand};
use furnace_core::{Operand, Tensor, Tree};

use super::engine::Engine;
use super::interface::optimizer;
use super::rule::{IdleRows, Kind, Rule, Settings, Update};
use super::setting::{Setting, is_zero};

static KIND: Kind = Kind {
    name: "Sgd",
    settings: &[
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
    #[tree(flatten)]
    rule: SgdRule,
}

optimizer!(Sgd {
    /// Sets the momentum. The default is 0.
    momentum;
    /// Sets the share of each gradient that is kept out of the momentum. The default is 0.
    dampening;
    /// Sets the factor of the weights that is added to their gradient. The default is 0.
    weight_decay;
});

impl Sgd {
    /// Makes the optimizer with a learning rate.
    #[track_caller]
    pub fn new(lr: impl Operand) -> Sgd {
        Sgd { engine: Engine::new(&KIND, lr), rule: SgdRule { nesterov: false, lazy: false } }
    }

    /// Sets whether to use Nesterov momentum, which needs a momentum and no dampening. The default is `false`.
    #[must_use]
    pub fn nesterov(self, nesterov: bool) -> Sgd {
        Sgd { rule: SgdRule { nesterov, ..self.rule }, ..self }
    }

    /// Sets whether a row whose gradient is all zeros keeps its values and its momentum, as under
    /// [`SparseAdam`](super::SparseAdam). The default is `false`.
    ///
    /// A step on a sparse gradient costs only its rows with this, or without momentum and weight decay.
    #[must_use]
    pub fn lazy(self, lazy: bool) -> Sgd {
        Sgd { rule: SgdRule { lazy, ..self.rule }, ..self }
    }
}

#[derive(Clone, Debug, Tree)]
struct SgdRule {
    nesterov: bool,
    lazy: bool,
}

impl Rule for SgdRule {
    fn objection(&self, settings: &Settings) -> Option<&'static str> {
        let [momentum, dampening, _] = settings.others();
        let is_dampened = || is_number(dampening) && !is_zero(dampening);
        (self.nesterov && (is_zero(momentum) || is_dampened())).then_some("Nesterov needs a momentum, and no dampening")
    }

    fn idle_rows(&self, settings: &Settings) -> IdleRows {
        let [momentum, _, decay] = settings.others();
        if is_zero(momentum) && is_zero(decay) {
            IdleRows::Stay
        } else if self.lazy {
            IdleRows::AreKept
        } else {
            IdleRows::Change
        }
    }

    fn initial(&self, _: &str, settings: &Settings) -> Option<Tensor> {
        let [momentum, _, _] = settings.others();
        (!is_zero(momentum)).then(|| operand(0))
    }

    fn temporaries(&self) -> usize {
        0
    }

    fn update(&self, Update { parameter, gradient, step, settings, slots }: Update) {
        let [momentum, dampening, decay] = settings.others();
        let buffer = slots[0].as_mut().filter(|_| !is_zero(momentum));
        sgd_step(parameter, gradient, buffer, [step, &settings.lr, momentum, dampening, decay], self.nesterov);
    }
}
