//! RAdam.

use furnace_core::internal::formulas::sqrt_flat_at_zero;
use furnace_core::internal::numbers::operand;
use furnace_core::{DType, Operand, Tensor, Tree};

use super::engine::Engine;
use super::interface::{betas, optimizer};
use super::rule::{Kind, Rule, Settings, Update, decayed, move_mean};
use super::setting::{Setting, choose};

static KIND: Kind = Kind {
    name: "RAdam",
    settings: &[
        Setting::below_one("beta1", 0.9),
        Setting::below_one("beta2", 0.999),
        Setting::not_negative("eps", 1e-8),
        Setting::not_negative("weight_decay", 0.0),
    ],
    slots: &["exp_avg", "exp_avg_sq"],
};

/// The mean square is trusted once it is worth more than this many samples.
const LEAST_SAMPLES: f64 = 5.0;

/// Adam that adapts its steps only as far as it can trust the mean square, and so needs no warm-up, as `torch.optim.RAdam`.
#[derive(Clone, Debug, Tree)]
pub struct RAdam {
    #[tree(flatten)]
    engine: Engine,
    #[tree(flatten)]
    rule: RAdamRule,
}

optimizer!(RAdam {
    /// Sets what is added to the divisor. The default is 1e-8.
    eps;
    /// Sets the factor of the weights that is added to their gradient. The default is 0.
    weight_decay;
});

impl RAdam {
    /// Makes the optimizer with a learning rate.
    #[track_caller]
    pub fn new(lr: impl Operand) -> RAdam {
        RAdam { engine: Engine::new(&KIND, lr), rule: RAdamRule { decoupled_weight_decay: false } }
    }

    betas!();

    /// Sets whether weight decay shrinks the weights instead, as in `AdamW`. The default is `false`.
    #[must_use]
    pub fn decoupled_weight_decay(self, decoupled_weight_decay: bool) -> RAdam {
        RAdam { rule: RAdamRule { decoupled_weight_decay }, ..self }
    }
}

#[derive(Clone, Debug, Tree)]
struct RAdamRule {
    decoupled_weight_decay: bool,
}

impl Rule for RAdamRule {
    fn initial(&self, _: &str, _: &Settings) -> Option<Tensor> {
        Some(operand(0))
    }

    fn temporaries(&self) -> usize {
        5
    }

    fn update(&self, update: Update) {
        let [beta1, beta2, eps, decay] = update.settings.others();
        let (weights, gradient) = decayed(&update, decay, self.decoupled_weight_decay);
        let Update { parameter, step, settings, slots, .. } = update;
        let [Some(mean), Some(square)] = slots else { unreachable!("both moments have initial values") };
        move_mean(square, beta2, gradient.square());
        move_mean(mean, beta1, gradient);

        // The number of samples is a small difference of large numbers.
        let beta2 = beta2.to(DType::F64);
        let correction = 1 - beta2.pow(step);
        let most_samples = 2 / (1 - &beta2) - 1;
        let samples = &most_samples - 2 * step * beta2.pow(step) / &correction;
        let is_trusted = samples.gt(LEAST_SAMPLES);
        let spread = |samples: &Tensor| {
            let samples = samples.maximum(LEAST_SAMPLES);
            (&samples - 4) * (&samples - 2) / samples
        };
        let rectified = (spread(&samples) / spread(&most_samples) * correction).sqrt();

        let (zero, one) = (operand(0.0), operand(1.0));
        let size = sqrt_flat_at_zero(square) * choose(&is_trusted, &one, &zero) + choose(&is_trusted, eps, &one);
        let lr = &settings.lr * choose(&is_trusted, &rectified, &one) / (1 - beta1.pow(step));
        *parameter = (weights - &*mean / size * lr).to(parameter.dtype());
    }
}
