//! Loss scaling, which keeps small `f16` gradients from vanishing.

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::gradients::stored_values;
use furnace_core::internal::trees::update;
use furnace_core::{DType, Frozen, Int, Tensor, Tree, where_};
use furnace_device::default_device;

use super::Optimizer;

/// The least factor: the least normal `f16`. If a step overflows even then, its batch is bad, and no factor would help.
const FLOOR: f64 = 1.0 / 16_384.0;
/// What `growth_tracker` holds after such a step.
const FAILED_AT_FLOOR: i64 = -1;

/// Multiplies the loss by a factor, and divides the gradients by it again, as `torch.amp.GradScaler` does.
///
/// A step whose gradients are not all finite is skipped, and shrinks the factor. Many good steps in a row grow it. It never
/// waits for the device, so it works inside `compile_mut`, and it is a `Tree`, so it is saved with the optimizer.
///
/// Unlike PyTorch's, the factor never falls below 2⁻¹⁴. Steps that fail even there have bad data, and not too large a
/// factor, so the next good step takes it back to 1.
///
/// ```
/// use furnace::prelude::*;
///
/// let (mut model, x, y) = (nn::Linear::new(4, 3), randn([8, 4]), randn([8, 3]));
/// let (mut adam, mut scaler) = (optim::Adam::new(1e-2), optim::GradScaler::new());
/// let loss = |model: &nn::Linear| autocast(DType::F16, || model.forward(&x).mse_loss(&y));
/// let before = loss(&model).item();
/// for _ in 0..20 {
///     let gradients = grad(|model| scaler.scale(&loss(model)), &model);
///     scaler.step(&mut adam, &mut model, &gradients);
/// }
/// assert!(loss(&model).item() < before);
/// ```
#[derive(Clone, Debug, Tree)]
pub struct GradScaler {
    scale: Frozen<Tensor>,
    /// The good steps since the factor last changed, or [`FAILED_AT_FLOOR`].
    growth_tracker: Tensor,
    growth_factor: f64,
    backoff_factor: f64,
    growth_interval: usize,
}

impl Default for GradScaler {
    fn default() -> GradScaler {
        GradScaler::new()
    }
}

impl GradScaler {
    /// Makes a scaler with PyTorch's defaults.
    pub fn new() -> GradScaler {
        let device = default_device();
        GradScaler {
            scale: Frozen(device.with_dtype(DType::F32).full((), 65_536)),
            growth_tracker: device.with_dtype(DType::I64).zeros(()),
            growth_factor: 2.0,
            backoff_factor: 0.5,
            growth_interval: 2000,
        }
    }

    /// Sets the first factor. The default is 65,536.
    #[must_use]
    #[track_caller]
    pub fn init_scale(self, scale: f64) -> GradScaler {
        ensure!(
            (scale as f32).is_normal() && scale > 0.0,
            Value,
            "GradScaler",
            "`init_scale` must be a positive f32, but is {scale}"
        );
        GradScaler { scale: Frozen(self.scale.full_like(scale)), ..self }
    }

    /// Sets what the factor is multiplied by when it grows. The default is 2.
    #[must_use]
    #[track_caller]
    pub fn growth_factor(self, growth_factor: f64) -> GradScaler {
        ensure!(
            growth_factor > 1.0,
            Value,
            "GradScaler",
            "`growth_factor` must be more than 1, but is {growth_factor}"
        );
        GradScaler { growth_factor, ..self }
    }

    /// Sets what the factor is multiplied by when a step is skipped. The default is 0.5.
    #[must_use]
    #[track_caller]
    pub fn backoff_factor(self, backoff_factor: f64) -> GradScaler {
        let fits = backoff_factor > 0.0 && backoff_factor < 1.0;
        ensure!(fits, Value, "GradScaler", "`backoff_factor` must lie between 0 and 1, but is {backoff_factor}");
        GradScaler { backoff_factor, ..self }
    }

    /// Sets after how many good steps in a row the factor grows. The default is 2,000.
    #[must_use]
    #[track_caller]
    pub fn growth_interval(self, steps: impl Int) -> GradScaler {
        GradScaler { growth_interval: at_least("GradScaler", "growth interval", 1, steps), ..self }
    }

    /// The present factor.
    pub fn current_scale(&self) -> f64 {
        self.factor().item()
    }

    /// A cast of the whole training state to `f16` makes the first factor infinite, and no backing off would mend that.
    fn factor(&self) -> Tensor {
        let wide = self.scale.dtype().accumulator();
        if wide == self.scale.dtype() { self.scale.0.clone() } else { self.scale.nan_to_num().to(wide) }
    }

    /// The loss times the factor, in at least `f32`.
    #[track_caller]
    pub fn scale(&self, loss: &Tensor) -> Tensor {
        loss.to(loss.dtype().accumulator()) * self.factor().to(loss.device())
    }

    /// Updates `model` from the gradients of a scaled loss, unless one is not finite, and then adjusts the factor.
    #[track_caller]
    pub fn step<T: Tree>(&mut self, optimizer: &mut impl Optimizer, model: &mut T, gradients: &T) {
        self.step_with(optimizer, model, gradients, |_| ());
    }

    /// [`step`](Self::step), with a closure that sees and may change the true gradients first, to clip them for example.
    #[track_caller]
    pub fn step_with<T: Tree, R>(
        &mut self,
        optimizer: &mut impl Optimizer,
        model: &mut T,
        gradients: &T,
        adjust: impl FnOnce(&mut T) -> R,
    ) -> R {
        let (mut gradients, factor, device) = (gradients.mirror(), self.factor(), self.scale.device());
        let mut finite = device.with_dtype(DType::Bool).ones(());
        update(&mut gradients, &mut |leaf, gradient| {
            if leaf.is_trained() {
                *gradient =
                    (gradient.to(gradient.dtype().accumulator()) / factor.to(gradient.device())).to(gradient.dtype());
                finite = &finite & stored_values(gradient).isfinite().all().to(device);
            }
        });
        let result = adjust(&mut gradients);
        let (scale, growth_tracker) = self.after_step(&factor, &finite);
        optimizer.step_if(model, &gradients, &finite);
        *self.scale = scale;
        self.growth_tracker = growth_tracker;
        result
    }

    /// The factor and the tracker after a step whose gradients were `finite`, or were not.
    fn after_step(&self, factor: &Tensor, finite: &Tensor) -> (Tensor, Tensor) {
        let streak = &self.growth_tracker + 1;
        let is_due = streak.ge(self.growth_interval);
        let grown = factor * self.growth_factor;
        let if_good = where_(&(&is_due & grown.isfinite()), &grown, factor);
        let if_good = if_good.masked_fill(&self.growth_tracker.eq(FAILED_AT_FLOOR), 1);
        let if_bad = (factor * self.backoff_factor).clamp_min(FLOOR);
        let tracker_if_bad = streak.zeros_like().masked_fill(&factor.le(FLOOR), FAILED_AT_FLOOR);
        (where_(finite, if_good, if_bad), where_(finite, streak.masked_fill(&is_due, 0), tracker_if_bad))
    }
}
