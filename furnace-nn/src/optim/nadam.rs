//! NAdam.

use furnace_core::internal::backends::Dims;
use furnace_core::internal::formulas::sqrt_flat_at_zero;
use furnace_core::internal::numbers::operand;
use furnace_core::{DType, Operand, Tensor, Tree};

use super::engine::Engine;
use super::interface::{betas, optimizer};
use super::rule::{Kind, Rule, Settings, Update, decayed, move_mean};
use super::setting::Setting;

static KIND: Kind = Kind {
    name: "NAdam",
    settings: &[
        Setting::below_one("beta1", 0.9),
        Setting::below_one("beta2", 0.999),
        Setting::not_negative("eps", 1e-8),
        Setting::not_negative("weight_decay", 0.0),
        Setting::not_negative("momentum_decay", 4e-3),
    ],
    slots: &["exp_avg", "exp_avg_sq", "mu_product"],
};

/// Adam with Nesterov momentum, as `torch.optim.NAdam`.
#[derive(Clone, Debug, Tree)]
pub struct NAdam {
    #[tree(flatten)]
    engine: Engine,
    #[tree(flatten)]
    rule: NAdamRule,
}

optimizer!(NAdam {
    /// Sets what is added to the divisor. The default is 1e-8.
    eps;
    /// Sets the factor of the weights that is added to their gradient. The default is 0.
    weight_decay;
    /// Sets how quickly the momentum rises from half of `beta1` to all of it. The default is 0.004.
    momentum_decay;
});

impl NAdam {
    /// Makes the optimizer with a learning rate.
    #[track_caller]
    pub fn new(lr: impl Operand) -> NAdam {
        NAdam { engine: Engine::new(&KIND, lr), rule: NAdamRule { decoupled_weight_decay: false } }
    }

    betas!();

    /// Sets whether weight decay shrinks the weights instead, as in `AdamW`. The default is `false`.
    #[must_use]
    pub fn decoupled_weight_decay(self, decoupled_weight_decay: bool) -> NAdam {
        NAdam { rule: NAdamRule { decoupled_weight_decay }, ..self }
    }
}

#[derive(Clone, Debug, Tree)]
struct NAdamRule {
    decoupled_weight_decay: bool,
}

impl Rule for NAdamRule {
    fn slot_shape(&self, slot: &str, shape: &[usize]) -> Option<Dims> {
        Some(if slot == "mu_product" { Dims::new() } else { shape.into() })
    }

    fn initial(&self, slot: &str, _: &Settings) -> Option<Tensor> {
        Some(operand(i64::from(slot == "mu_product")))
    }

    fn temporaries(&self) -> usize {
        6
    }

    fn update(&self, update: Update) {
        let [beta1, beta2, eps, decay, momentum_decay] = update.settings.others();
        let (weights, gradient) = decayed(&update, decay, self.decoupled_weight_decay);
        let Update { parameter, step, settings, slots, .. } = update;
        let [Some(mean), Some(square), Some(product)] = slots else { unreachable!("all have initial values") };
        let momentum_at = |step: &Tensor| beta1 * (1 - operand(0.96).pow(step * momentum_decay) / 2);
        let (momentum, next_momentum) = (momentum_at(step), momentum_at(&(step + 1)));
        *product *= &momentum;
        move_mean(mean, beta1, gradient.clone());
        move_mean(square, beta2, gradient.square());

        let product = product.to(DType::F64);
        let gradient_share = ((1 - momentum) / (1 - &product)).to(mean.dtype());
        let mean_share = (&next_momentum / (1 - product * &next_momentum)).to(mean.dtype());
        let size = sqrt_flat_at_zero(square) / (1 - beta2.pow(step)).sqrt() + eps;
        let direction = (gradient * gradient_share + &*mean * mean_share) / size;
        *parameter = (weights - direction * &settings.lr).to(parameter.dtype());
    }
}
