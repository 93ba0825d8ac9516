//! Muon.

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::numbers::operand;
use furnace_core::{Int, Operand, Tensor, Tree};

use super::engine::Engine;
use super::interface::optimizer;
use super::rule::{Kind, Rule, Settings, Update, decayed, move_mean};
use super::setting::Setting;

static KIND: Kind = Kind {
    name: "Muon",
    settings: &[
        Setting::not_negative("momentum", 0.95),
        Setting::not_negative("weight_decay", 0.1),
        Setting::not_negative("eps", 1e-7),
    ],
    slots: &["momentum_buffer"],
};

/// PyTorch's limit. A few steps are the point of the method.
const MOST_NS_STEPS: usize = 99;

/// How [`Muon`] adjusts the rate to a matrix's shape.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AdjustLr {
    /// By `sqrt(max(1, rows / columns))`.
    #[default]
    Original,
    /// By `0.2 * sqrt(max(rows, columns))`, so that a rate and a weight decay that suit `AdamW` suit it too.
    MatchRmsAdamW,
}

/// Steps along a matrix's momentum after making that nearly orthogonal, as `torch.optim.Muon`.
///
/// It takes only matrices, and is meant for those of hidden layers. Give the rest to another optimizer. The Newton-Schulz
/// iteration runs in `f32` or wider, where PyTorch's runs in `bf16`; inside `autocast`, its products are in 16 bits.
///
/// ```
/// use furnace::prelude::*;
///
/// let (mut model, x) = (nn::Linear::new(4, 4), randn([8, 4]));
/// let matrices = Selector::from_fn(&model, |_, tensor| tensor.ndim() == 2);
/// let mut muon = optim::Muon::new(0.02).params(&matrices);
/// let mut adamw = optim::AdamW::new(1e-3).params(!matrices);
/// let gradients = grad(|model| model.forward(&x).square().mean(), &model);
/// muon.step(&mut model, &gradients);
/// adamw.step(&mut model, &gradients);
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Muon {
    #[tree(flatten)]
    engine: Engine,
    #[tree(flatten)]
    rule: MuonRule,
}

optimizer!(Muon {
    /// Sets how slowly the mean of the gradient changes. The default is 0.95.
    momentum;
    /// Sets the share, times the learning rate, by which weights shrink in each step. The default is 0.1.
    weight_decay;
    /// Sets the least norm that the momentum is divided by. The default is 1e-7.
    eps;
});

impl Muon {
    /// Makes the optimizer with a learning rate.
    #[track_caller]
    pub fn new(lr: impl Operand) -> Muon {
        let ns_coefficients = [3.4445, -4.775, 2.0315];
        let rule = MuonRule { nesterov: true, ns_coefficients, ns_steps: 5, matches_rms_of_adamw: false };
        Muon { engine: Engine::new(&KIND, lr), rule }
    }

    /// Sets whether to use Nesterov momentum. The default is `true`.
    #[must_use]
    pub fn nesterov(mut self, nesterov: bool) -> Muon {
        self.rule.nesterov = nesterov;
        self
    }

    /// Sets the polynomial `a s + b s³ + c s⁵` that each iteration applies to the singular values. The defaults are 3.4445,
    /// -4.775 and 2.0315.
    #[must_use]
    pub fn ns_coefficients(mut self, a: f64, b: f64, c: f64) -> Muon {
        self.rule.ns_coefficients = [a, b, c];
        self
    }

    /// Sets the number of iterations, which must be less than 100. The default is 5.
    #[must_use]
    #[track_caller]
    pub fn ns_steps(mut self, steps: impl Int) -> Muon {
        let steps = at_least(KIND.name, "number of iterations", 0, steps);
        ensure!(steps <= MOST_NS_STEPS, Value, KIND.name, "`ns_steps` must be at most {MOST_NS_STEPS}, but is {steps}");
        self.rule.ns_steps = steps;
        self
    }

    /// Sets how the rate is adjusted to a matrix's shape. The default is [`AdjustLr::Original`].
    #[must_use]
    pub fn adjust_lr_fn(mut self, adjust: AdjustLr) -> Muon {
        self.rule.matches_rms_of_adamw = adjust == AdjustLr::MatchRmsAdamW;
        self
    }
}

#[derive(Clone, Debug, Tree)]
struct MuonRule {
    nesterov: bool,
    ns_coefficients: [f64; 3],
    ns_steps: usize,
    /// Files keep a `bool`, but not the variant of an enum.
    matches_rms_of_adamw: bool,
}

impl MuonRule {
    /// Takes the singular values of a matrix towards 1.
    fn orthogonalized(&self, matrix: &Tensor, eps: &Tensor) -> Tensor {
        if matrix.size(0) > matrix.size(1) {
            // The Gram matrix of the transpose is the smaller one.
            return self.orthogonalized(&matrix.t(), eps).t();
        }
        let [a, b, c] = self.ns_coefficients;
        let mut x = matrix / matrix.norm().maximum(eps);
        for _ in 0..self.ns_steps.min(MOST_NS_STEPS) {
            let gram = x.matmul(&x.t());
            let higher_terms = gram.matmul(&gram) * c + gram * b;
            x = higher_terms.matmul(&x) + x * a;
        }
        x
    }
}

impl Rule for MuonRule {
    fn objection_to_shape(&self, shape: &[usize]) -> Option<String> {
        (shape.len() != 2).then(|| {
            format!(
                "has shape {shape:?}, and is no matrix; choose the matrices with `params`, and give the rest to `AdamW`"
            )
        })
    }

    fn is_rowwise(&self) -> bool {
        false
    }

    fn initial(&self, _: &str, _: &Settings) -> Option<Tensor> {
        Some(operand(0))
    }

    fn temporaries(&self) -> usize {
        10
    }

    fn update(&self, update: Update) {
        let [momentum, decay, eps] = update.settings.others();
        let (weights, gradient) = decayed(&update, decay, true);
        let Update { parameter, settings, slots, .. } = update;
        let [Some(mean)] = slots else { unreachable!("the momentum has an initial value") };
        move_mean(mean, momentum, gradient.clone());
        let mut direction = mean.clone();
        if self.nesterov {
            move_mean(&mut direction, momentum, gradient);
        }
        let (rows, columns) = (parameter.size(0) as f64, parameter.size(1) as f64);
        let adjustment =
            if self.matches_rms_of_adamw { 0.2 * rows.max(columns).sqrt() } else { (rows / columns).max(1.0).sqrt() };
        let change = self.orthogonalized(&direction, eps) * (&settings.lr * adjustment);
        *parameter = (weights - change).to(parameter.dtype());
    }
}
