//! Adam and AdamW.

use furnace_core::internal::{adam_step, sqrt_flat_at_zero};
use furnace_core::{Operand, Tree};

use super::engine::{Engine, Kind, Setting, Update, slot};
use super::interface::optimizer;

macro_rules! adam {
    ($(#[doc = $doc:literal])+ $name:ident, decoupled: $decoupled:literal, $(#[doc = $decay_doc:literal])+ decay: $decay:literal) => {
        $(#[doc = $doc])+
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            #[tree(flatten)]
            engine: Engine,
            amsgrad: bool,
        }

        optimizer!($name {
            /// Sets what is added to the divisor. The default is 1e-8.
            eps = 3;
            $(#[doc = $decay_doc])+
            weight_decay = 4;
        });

        impl $name {
            /// Makes the optimizer with a learning rate.
            #[track_caller]
            pub fn new(lr: impl Operand) -> Self {
                static KIND: Kind = Kind {
                    name: stringify!($name),
                    settings: &[
                        Setting::LR,
                        Setting::below_one("beta1", 0.9),
                        Setting::below_one("beta2", 0.999),
                        Setting::not_negative("eps", 1e-8),
                        Setting::not_negative("weight_decay", $decay),
                    ],
                    slots: &["exp_avg", "exp_avg_sq", "max_exp_avg_sq"],
                };
                Self { engine: Engine::new(&KIND, lr), amsgrad: false }
            }

            /// Sets how slowly the means of the gradient and of its square change. The defaults are 0.9 and 0.999.
            #[must_use]
            #[track_caller]
            pub fn betas(mut self, beta1: impl Operand, beta2: impl Operand) -> Self {
                self.engine.configure(1, beta1);
                self.engine.configure(2, beta2);
                self
            }

            /// Sets whether to divide by the largest mean square so far (AMSGrad). The default is `false`.
            #[must_use]
            pub fn amsgrad(self, amsgrad: bool) -> Self {
                Self { amsgrad, ..self }
            }

            fn update(&self) -> impl Fn(Update) + use<> {
                let amsgrad = self.amsgrad;
                move |update| update_one(update, $decoupled, amsgrad)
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

fn update_one(Update { parameter, gradient, step, settings, slots }: Update, decoupled: bool, amsgrad: bool) {
    let ([lr, beta1, beta2, eps, decay], [mean, square, largest]) = (settings, slots) else {
        unreachable!("these are the kind's settings and slots")
    };
    let (mean, square) = (slot(mean, parameter, 0.0), slot(square, parameter, 0.0));
    let before = amsgrad.then(|| parameter.to(mean.dtype()));
    adam_step(parameter, gradient, [mean, square], [step, lr, beta1, beta2, eps, decay], decoupled);
    // AMSGrad has the same moments, and only moves the parameter differently.
    if let Some(before) = before {
        let largest = slot(largest, parameter, 0.0);
        *largest = largest.maximum(&*square);
        let size = sqrt_flat_at_zero(largest) / (1 - beta2.pow(step)).sqrt() + eps;
        let decayed = if decoupled { before * (1 - lr * decay) } else { before };
        *parameter = (decayed - &*mean / size * (lr / (1 - beta1.pow(step)))).to(parameter.dtype());
    }
}
