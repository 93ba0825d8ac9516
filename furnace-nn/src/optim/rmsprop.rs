//! RMSprop.

use furnace_core::internal::sqrt_flat_at_zero;
use furnace_core::{Operand, Tree};

use super::engine::{Engine, Kind, Setting, Update, is_zero, slot, with_decay};
use super::interface::optimizer;

static KIND: Kind = Kind {
    name: "RmsProp",
    settings: &[
        Setting::LR,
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
    centered: bool,
}

optimizer!(RmsProp {
    /// Sets how slowly the mean square changes. The default is 0.99.
    alpha = 1;
    /// Sets what is added to the divisor. The default is 1e-8.
    eps = 2;
    /// Sets the factor of the weights that is added to their gradient. The default is 0.
    weight_decay = 3;
    /// Sets the momentum. The default is 0.
    momentum = 4;
});

impl RmsProp {
    /// Makes the optimizer with a learning rate.
    #[track_caller]
    pub fn new(lr: impl Operand) -> RmsProp {
        RmsProp { engine: Engine::new(&KIND, lr), centered: false }
    }

    /// Sets whether to divide by the gradient's standard deviation instead. The default is `false`.
    #[must_use]
    pub fn centered(self, centered: bool) -> RmsProp {
        RmsProp { centered, ..self }
    }

    fn update(&self) -> impl Fn(Update) + use<> {
        let centered = self.centered;
        move |Update { parameter, gradient, settings, slots, .. }| {
            let ([lr, alpha, eps, decay, momentum], [square, mean, velocity]) = (settings, slots) else {
                unreachable!("these are the kind's settings and slots")
            };
            let (gradient, square) = (with_decay(gradient, parameter, decay), slot(square, parameter, 0.0));
            *square = square.lerp(gradient.square(), 1 - alpha);
            let mut spread = square.clone();
            if centered {
                let mean = slot(mean, parameter, 0.0);
                *mean = mean.lerp(&gradient, 1 - alpha);
                // Under a steady gradient, rounding can take the variance below zero.
                spread = (spread - mean.square()).relu();
            }
            let mut direction = gradient / (sqrt_flat_at_zero(&spread) + eps);
            if !is_zero(momentum) {
                let velocity = slot(velocity, parameter, 0.0);
                *velocity = &*velocity * momentum + direction;
                direction = velocity.clone();
            }
            *parameter = (&*parameter - direction * lr).to(parameter.dtype());
        }
    }
}
