//! Adafactor.

use furnace_core::internal::backends::Dims;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::numbers::operand;
use furnace_core::{Operand, Tensor, Tree};

use super::engine::Engine;
use super::interface::optimizer;
use super::rule::{Kind, Rule, Settings, Update, decayed, move_mean};
use super::setting::Setting;
use crate::float_limits::FloatLimits;

static KIND: Kind = Kind {
    name: "Adafactor",
    settings: &[
        Setting::new("beta2_decay", -0.8).at_most(0.0),
        Setting::not_negative("eps2", 1e-3),
        Setting::new("d", 1.0).at_least(1.0),
        Setting::not_negative("weight_decay", 0.0),
    ],
    slots: &["row_var", "col_var", "variance"],
};

/// Keeps a matrix's mean squares only by row and by column, and steps in proportion to the weights, as `torch.optim.Adafactor`.
#[derive(Clone, Debug, Tree)]
pub struct Adafactor {
    #[tree(flatten)]
    engine: Engine,
    #[tree(flatten)]
    rule: AdafactorRule,
}

optimizer!(Adafactor {
    /// Sets the power of the step's number that is each new square's share in the mean. The default is -0.8.
    beta2_decay;
    /// Sets the largest root mean square of an update, before the rate is applied. The default is 1.
    d;
    /// Sets the share, times the learning rate, by which weights shrink in each step. The default is 0.
    weight_decay;
});

impl Adafactor {
    /// Makes the optimizer with the largest relative step. PyTorch's default is 0.01.
    #[track_caller]
    pub fn new(lr: impl Operand) -> Adafactor {
        Adafactor { engine: Engine::new(&KIND, lr), rule: AdafactorRule { eps1: None } }
    }

    /// Sets the least divisor, and the least size that weights count as having. The defaults are `None`, which is the precision
    /// of the state's dtype, and 0.001.
    #[must_use]
    #[track_caller]
    pub fn eps(mut self, eps1: impl Into<Option<f64>>, eps2: impl Operand) -> Adafactor {
        self.rule.eps1 = eps1.into();
        if let Some(eps1) = self.rule.eps1 {
            ensure!(eps1 >= 0.0, Value, KIND.name, "`eps1` must be at least 0, but is {eps1}");
        }
        self.engine.configure("eps2", eps2);
        self
    }
}

#[derive(Clone, Debug, Tree)]
struct AdafactorRule {
    eps1: Option<f64>,
}

fn root_mean_square(x: &Tensor) -> Tensor {
    x.norm() / (x.numel().max(1) as f64).sqrt()
}

impl Rule for AdafactorRule {
    fn is_rowwise(&self) -> bool {
        false
    }

    fn slot_shape(&self, slot: &str, shape: &[usize]) -> Option<Dims> {
        match (slot, shape) {
            ("row_var", [outer @ .., rows, _]) => Some(outer.iter().copied().chain([*rows, 1]).collect()),
            ("col_var", [outer @ .., _, columns]) => Some(outer.iter().copied().chain([1, *columns]).collect()),
            ("variance", [] | [_]) => Some(shape.into()),
            _ => None,
        }
    }

    fn initial(&self, _: &str, _: &Settings) -> Option<Tensor> {
        Some(operand(0))
    }

    fn temporaries(&self) -> usize {
        6
    }

    fn update(&self, update: Update) {
        let [beta2_decay, eps2, most, decay] = update.settings.others();
        let (weights, gradient) = decayed(&update, decay, true);
        let Update { parameter, step, settings, slots, .. } = update;
        let eps1 = self.eps1.unwrap_or(FloatLimits::of(gradient.dtype()).epsilon);
        let beta2 = 1 - step.pow(beta2_decay);
        let variance = match slots {
            [Some(by_row), Some(by_column), _] => {
                let squares = gradient.square();
                move_mean(by_row, &beta2, squares.mean_keepdim(-1));
                move_mean(by_column, &beta2, squares.mean_keepdim(-2));
                &*by_row / by_row.mean_keepdim(-2).clamp_min(eps1) * &*by_column
            }
            [_, _, Some(variance)] => {
                move_mean(variance, &beta2, gradient.square());
                variance.clone()
            }
            _ => unreachable!("a parameter has both factors, or its whole variance"),
        };
        let direction = variance.clamp_min(eps1 * eps1).rsqrt() * gradient;

        let relative_step = settings.lr.minimum(1 / step.sqrt());
        let size = root_mean_square(&parameter.to(direction.dtype())).maximum(eps2);
        let excess = (root_mean_square(&direction) / most).clamp_min(1);
        *parameter = (weights - direction * (size * relative_step / excess)).to(parameter.dtype());
    }
}
