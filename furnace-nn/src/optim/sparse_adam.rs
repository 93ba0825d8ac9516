//! Lazy Adam.

use furnace_core::internal::formulas::adam_step;
use furnace_core::internal::numbers::operand;
use furnace_core::{Operand, Tensor, Tree};

use super::engine::Engine;
use super::interface::{betas, optimizer};
use super::rule::{IdleRows, Kind, Rule, Settings, Update};
use super::setting::Setting;

static KIND: Kind = Kind {
    name: "SparseAdam",
    settings: &[
        Setting::below_one("beta1", 0.9),
        Setting::below_one("beta2", 0.999),
        Setting::not_negative("eps", 1e-8),
    ],
    slots: &["exp_avg", "exp_avg_sq"],
};

/// Adam that leaves a row and its moments alone when the row's gradient is all zeros, as `torch.optim.SparseAdam`.
///
/// With the gradient of a [sparse](crate::nn::Embedding::sparse) embedding, a step costs only the rows that were looked up.
/// Unlike PyTorch's, it also takes dense gradients, and gives the same results for them.
///
/// ```
/// use furnace::prelude::*;
///
/// let (mut table, mut adam) = (nn::Embedding::new(1000, 4).sparse(true), optim::SparseAdam::new(0.1));
/// let before = table.weight.clone();
/// let gradient = grad(|table| table.forward(&tensor([7, 7, 9])).sum(), &table);
/// adam.step(&mut table, &gradient);
/// assert_eq!(table.weight.ne(before).any_dim(1).nonzero(), tensor([[7], [9]]));
/// ```
#[derive(Clone, Debug, Tree)]
pub struct SparseAdam {
    #[tree(flatten)]
    engine: Engine,
    #[tree(flatten)]
    rule: SparseAdamRule,
}

optimizer!(SparseAdam {
    /// Sets what is added to the divisor, before that is corrected for its bias. The default is 1e-8.
    eps;
});

impl SparseAdam {
    /// Makes the optimizer with a learning rate.
    #[track_caller]
    pub fn new(lr: impl Operand) -> SparseAdam {
        SparseAdam { engine: Engine::new(&KIND, lr), rule: SparseAdamRule }
    }

    betas!();
}

#[derive(Clone, Debug, Tree)]
struct SparseAdamRule;

impl Rule for SparseAdamRule {
    fn idle_rows(&self, _: &Settings) -> IdleRows {
        IdleRows::AreKept
    }

    fn initial(&self, _: &str, _: &Settings) -> Option<Tensor> {
        Some(operand(0))
    }

    fn temporaries(&self) -> usize {
        0
    }

    fn update(&self, Update { parameter, gradient, step, settings, slots }: Update) {
        let [beta1, beta2, eps] = settings.others();
        let [Some(mean), Some(square)] = slots else { unreachable!("both moments have initial values") };
        // Adam adds its `eps` after the correction.
        let eps = eps / (1 - beta2.pow(step)).sqrt();
        adam_step(parameter, gradient, [mean, square], [step, &settings.lr, beta1, beta2, &eps, &operand(0.0)], false);
    }
}
