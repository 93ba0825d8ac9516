//! RMSprop.

use furnace_core::internal::formulas::sqrt_flat_at_zero;
use furnace_core::internal::numbers::operand;
use furnace_core::{Operand, Tensor, Tree};

use super::engine::Engine;
use super::interface::optimizer;
use super::rule::{Kind, Rule, Settings, Update, with_decay};
use super::setting::{Setting, is_zero};

static KIND: Kind = Kind {
    name: "RmsProp",
    settings: &[
        Setting::not_negative("alpha", 0.99),
        Setting::not_negative("eps", 1e-8),
        Setting::not_negative("weight_decay", 0.0),
        Setting::not_negative("momentum", 0.0),
    ],
    slots: &["square_avg", "grad_avg", "momentum_buffer"],
};

/// Divides each gradient by the root of its recent mean square, as `torch.optim.RMSprop`.
#[derive(Clone, Debug, Tree)]
pub struct RmsProp {
    #[tree(flatten)]
    engine: Engine,
    #[tree(flatten)]
    rule: RmsPropRule,
}

optimizer!(RmsProp {
    /// Sets how slowly the mean square changes. The default is 0.99.
    alpha;
    /// Sets what is added to the divisor. The default is 1e-8.
    eps;
    /// Sets the factor of the weights that is added to their gradient. The default is 0.
    weight_decay;
    /// Sets the momentum. The default is 0.
    momentum;
});

impl RmsProp {
    /// Makes the optimizer with a learning rate.
    #[track_caller]
    pub fn new(lr: impl Operand) -> RmsProp {
        RmsProp { engine: Engine::new(&KIND, lr), rule: RmsPropRule { centered: false } }
    }

    /// Sets whether to divide by the gradient's standard deviation instead. The default is `false`.
    #[must_use]
    pub fn centered(self, centered: bool) -> RmsProp {
        RmsProp { rule: RmsPropRule { centered }, ..self }
    }
}

#[derive(Clone, Debug, Tree)]
struct RmsPropRule {
    centered: bool,
}

impl Rule for RmsPropRule {
    fn initial(&self, slot: &str, settings: &Settings) -> Option<Tensor> {
        let [_, _, _, momentum] = settings.others();
        let is_used = match slot {
            "grad_avg" => self.centered,
            "momentum_buffer" => !is_zero(momentum),
            _ => true,
        };
        is_used.then(|| operand(0))
    }

    fn temporaries(&self) -> usize {
        4 + usize::from(self.centered)
    }

    fn update(&self, Update { parameter, gradient, settings, slots, .. }: Update) {
        let [alpha, eps, decay, momentum] = settings.others();
        let [Some(square), mean, velocity] = slots else { unreachable!("the mean square has an initial value") };
        let gradient = with_decay(gradient, parameter, decay);
        *square = square.lerp(gradient.square(), 1 - alpha);
        let mut spread = square.clone();
        if let Some(mean) = mean.as_mut().filter(|_| self.centered) {
            *mean = mean.lerp(&gradient, 1 - alpha);
            // Under a steady gradient, rounding can take the variance below zero.
            spread = (spread - mean.square()).relu();
        }
        let mut direction = gradient / (sqrt_flat_at_zero(&spread) + eps);
        if let Some(velocity) = velocity.as_mut().filter(|_| !is_zero(momentum)) {
            *velocity = &*velocity * momentum + direction;
            direction = velocity.clone();
        }
        *parameter = (&*parameter - direction * &settings.lr).to(parameter.dtype());
    }
}
