//! Adam and AdamW.

use furnace_core::internal::formulas::{adam_step, sqrt_flat_at_zero};
use furnace_core::internal::numbers::operand;
use furnace_core::{Operand, Tensor, Tree};

use super::engine::Engine;
use super::interface::{betas, optimizer};
use super::rule::{Kind, Rule, Settings, Update};
use super::setting::Setting;

macro_rules! adam {
    ($(#[doc = $doc:literal])+ $name:ident, decoupled: $decoupled:literal, $(#[doc = $decay_doc:literal])+ decay: $decay:literal) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            #[tree(flatten)]
            engine: Engine,
            #[tree(flatten)]
            rule: AdamRule,
        }

        optimizer!($name {
            /// Sets what is added to the divisor. The default is 1e-8.
            eps;
            $(#[doc = $decay_doc])+
            weight_decay;
        });

        impl $name {
            /// Makes the optimizer with a learning rate.
            #[track_caller]
            pub fn new(lr: impl Operand) -> Self {
                static KIND: Kind = Kind {
                    name: stringify!($name),
                    settings: &[
                        Setting::below_one("beta1", 0.9),
                        Setting::below_one("beta2", 0.999),
                        Setting::not_negative("eps", 1e-8),
                        Setting::not_negative("weight_decay", $decay),
                    ],
                    slots: &["exp_avg", "exp_avg_sq", "max_exp_avg_sq"],
                };
                let rule = AdamRule { amsgrad: false, decoupled_weight_decay: $decoupled };
                Self { engine: Engine::new(&KIND, lr), rule }
            }

            betas!();

            /// Sets whether to divide by the largest mean square so far (AMSGrad). The default is `false`.
            #[must_use]
            pub fn amsgrad(mut self, amsgrad: bool) -> Self {
                self.rule.amsgrad = amsgrad;
                self
            }
        }
    };
}

adam! {
    /// Adam, as `torch.optim.Adam`.
    Adam, decoupled: false,
    /// Sets the factor of the weights that is added to their gradient. The default is 0.
    decay: 0.0
}

adam! {
    /// Adam with weight decay that is apart from the gradient, as `torch.optim.AdamW`.
    AdamW, decoupled: true,
    /// Sets the share, times the learning rate, by which weights shrink in each step. The default is 0.01.
    decay: 0.01
}

#[derive(Clone, Debug, Tree)]
struct AdamRule {
    amsgrad: bool,
    decoupled_weight_decay: bool,
}

impl Rule for AdamRule {
    fn initial(&self, slot: &str, _: &Settings) -> Option<Tensor> {
        (self.amsgrad || slot != "max_exp_avg_sq").then(|| operand(0))
    }

    fn temporaries(&self) -> usize {
        if self.amsgrad { 4 } else { 0 }
    }

    fn update(&self, Update { parameter, gradient, step, settings, slots }: Update) {
        let lr = &settings.lr;
        let [beta1, beta2, eps, decay] = settings.others();
        let [Some(mean), Some(square), largest] = slots else { unreachable!("both moments have initial values") };
        let before = self.amsgrad.then(|| parameter.to(mean.dtype()));
        let decoupled = self.decoupled_weight_decay;
        adam_step(parameter, gradient, [mean, square], [step, lr, beta1, beta2, eps, decay], decoupled);
        // AMSGrad has the same moments, and only moves the parameter differently.
        if let (Some(before), Some(largest)) = (before, largest) {
            *largest = largest.maximum(&*square);
            let size = sqrt_flat_at_zero(largest) / (1 - beta2.pow(step)).sqrt() + eps;
            let decayed = if decoupled { before * (1 - lr * decay) } else { before };
            *parameter = (decayed - &*mean / size * (lr / (1 - beta1.pow(step)))).to(parameter.dtype());
        }
    }
}
