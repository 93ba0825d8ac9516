//! Loss functions. Each is a method of the prediction, and gives the mean; its `_with` form takes options.

use super::shape::spliced;
use super::special::stirling::HALF_LOG_TAU;
use crate::args::{Int, options};
use crate::backend::{CrossEntropy, Gather, Support};
use crate::dispatch::{Arg, apply, apply_one, unpack};
use crate::error::ensure;
use crate::{DType, Tensor, autocast, where_};

/// How a loss combines its elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Not at all.
    None,
    /// The mean. With class indices, it is weighted by the classes' weights and leaves out ignored targets.
    #[default]
    Mean,
    /// The sum.
    Sum,
    /// The sum, divided by the size of dimension 0.
    BatchMean,
}

impl Reduction {
    #[track_caller]
    pub(super) fn of(self, losses: Tensor) -> Tensor {
        match self {
            Reduction::None => losses,
            Reduction::Mean => losses.mean(),
            Reduction::Sum => losses.sum(),
            Reduction::BatchMean => losses.sum() / losses.shape().first().unwrap_or(&1),
        }
    }
}

options! {
    /// Options of the loss functions. Setting one that a loss does not have is an error.
    LossOptions {
        /// How the elements are combined. The default is the mean.
        reduction: Reduction = Reduction::Mean, |reduction: Reduction| reduction;
        /// A factor for each class or, in the binary losses, for each element.
        weight: Option<Tensor> = None, |weight: &Tensor| Some(weight.clone());
        /// In the losses over classes, a target that counts for nothing. The default is -100.
        ignore_index: Option<i64> = None, |index: impl Int| Some(index.to_i64());
        /// In `cross_entropy`, the share of each target that is spread evenly over the classes. The default is 0.
        label_smoothing: Option<f64> = None, |share: f64| Some(share);
        /// In `binary_cross_entropy_with_logits`, a factor for the positive targets.
        pos_weight: Option<Tensor> = None, |weight: &Tensor| Some(weight.clone());
        /// In `huber_loss`, where the square gives way to a line. The default is 1.
        delta: Option<f64> = None, |delta: f64| Some(delta);
        /// In `kl_div`, whether the target holds logarithms too. The default is `false`.
        log_target: Option<bool> = None, |log: bool| Some(log);
        /// In `smooth_l1_loss`, where the square gives way to a line. The default is 1.
        beta: Option<f64> = None, |beta: f64| Some(beta);
        /// In `poisson_nll_loss`, whether the prediction is the logarithm of the rate. The default is `true`.
        log_input: Option<bool> = None, |log: bool| Some(log);
        /// In the Poisson and Gaussian losses, whether to add the term that no prediction changes. The default is `false`.
        full: Option<bool> = None, |full: bool| Some(full);
        /// What is added to a Poisson rate, 1e-8 by default, or the least Gaussian variance, 1e-6 by default.
        eps: Option<f64> = None, |eps: f64| Some(eps);
    }
}

/// One call of a loss function.
struct Loss {
    name: &'static str,
    options: LossOptions,
    prediction: Tensor,
    /// That of the result.
    dtype: DType,
}

/// The class indices of a loss.
struct Targets {
    /// It is 0 where the target is ignored.
    index: Tensor,
    ignored: Tensor,
}

impl Loss {
    #[track_caller]
    fn new(name: &'static str, input: &Tensor, target: &Tensor, options: LossOptions, allowed: &[&str]) -> Loss {
        let given = [
            ("weight", options.weight.is_some()),
            ("ignore_index", options.ignore_index.is_some()),
            ("label_smoothing", options.label_smoothing.is_some()),
            ("pos_weight", options.pos_weight.is_some()),
            ("delta", options.delta.is_some()),
            ("log_target", options.log_target.is_some()),
            ("beta", options.beta.is_some()),
            ("log_input", options.log_input.is_some()),
            ("full", options.full.is_some()),
            ("eps", options.eps.is_some()),
        ];
        for (option, is_set) in given {
            ensure!(!is_set || allowed.contains(&option), Value, name, "has no option `{option}`");
        }
        let is_real = !input.is_complex() && !target.is_complex();
        ensure!(is_real, DType, name, "is not defined for complex numbers; apply it to `.view_as_real()`");
        let own = if autocast::active().is_some() { input.dtype().accumulator() } else { input.dtype() };
        Loss { name, options, prediction: input.clone(), dtype: own.promote(target.dtype()).or_float() }
    }

    /// The prediction, in the dtype that the loss is computed in.
    #[track_caller]
    fn input(&self) -> Tensor {
        self.prediction.cast(self.dtype.accumulator())
    }

    /// A target with an element for each of the prediction's. Broadcasting here is nearly always a mistake.
    #[track_caller]
    fn matching(&self, target: &Tensor) -> Tensor {
        target.expect_shape(self.name, "target", self.prediction.shape()).cast(self.dtype.accumulator())
    }

    #[track_caller]
    fn reduce(&self, losses: Tensor) -> Tensor {
        self.options.reduction.of(losses).cast(self.dtype)
    }

    #[track_caller]
    fn reduce_weighted(&self, losses: Tensor) -> Tensor {
        let Some(weight) = &self.options.weight else { return self.reduce(losses) };
        self.reduce(weight.broadcast_to(self.name, self.prediction.shape()).times_maskable(&losses))
    }

    #[track_caller]
    fn class_dim(&self) -> usize {
        usize::from(self.prediction.expect_rank(self.name, 1.., "[classes] or [batch, classes, ..]").ndim() > 1)
    }

    /// `x` times the weight of each class, if there are weights.
    #[track_caller]
    fn by_class(&self, x: &Tensor) -> Tensor {
        let (Some(weight), dim) = (&self.options.weight, self.class_dim()) else { return x.clone() };
        let weight = weight.expect_shape(self.name, "weight", &[x.shape()[dim]]).cast(x.dtype());
        weight.with_ones_at(1, x.ndim() - dim - 1).times_maskable(x)
    }

    /// The negative log-likelihood of class indices.
    #[track_caller]
    fn of_classes(&self, log_probabilities: &Tensor, target: &Tensor, smoothing: f64) -> Tensor {
        let (targets, dim, weighted) = (self.targets(target), self.class_dim(), self.by_class(log_probabilities));
        let index = targets.index.unsqueeze(dim);
        let mut picked = apply_one(&Gather::new(self.name, dim), [&weighted, &index]).squeeze(dim);
        if smoothing > 0.0 {
            let spread = weighted.mean_dim(dim) * smoothing;
            picked = if smoothing < 1.0 { picked * (1.0 - smoothing) + spread } else { spread };
        }
        self.reduce_over_targets(-picked, targets)
    }

    #[track_caller]
    fn targets(&self, target: &Tensor) -> Targets {
        let (dim, shape) = (self.class_dim(), self.prediction.shape());
        let has_classes_last = shape.len() > 2 && target.shape() == &shape[..shape.len() - 1];
        ensure!(
            !has_classes_last || target.shape() == &spliced(shape, dim..dim + 1, &[])[..],
            Shape,
            self.name,
            "the classes go in dimension 1, but the input {shape:?} has them last, beside the target {:?}; use `.movedim(-1, 1)` on the input",
            target.shape()
        );
        let target = target.expect_shape(self.name, "target", &spliced(shape, dim..dim + 1, &[])).as_indices(self.name);
        let ignored = target.eq(self.options.ignore_index.unwrap_or(-100));
        Targets { index: target.masked_fill(&ignored, 0), ignored }
    }

    #[track_caller]
    fn reduce_over_targets(&self, losses: Tensor, Targets { index, ignored }: Targets) -> Tensor {
        let losses = where_(&ignored, 0, losses);
        if self.options.reduction != Reduction::Mean {
            return self.reduce(losses);
        }
        let total = match &self.options.weight {
            Some(weight) => weight.cast(losses.dtype()).take_slices(self.name, 0, &index).masked_fill(&ignored, 0),
            None => (!ignored).cast(losses.dtype()),
        };
        (losses.sum() / total.sum()).cast(self.dtype)
    }

    #[track_caller]
    fn mse_loss(self, target: &Tensor) -> Tensor {
        self.reduce((&self.input() - self.matching(target)).square())
    }

    #[track_caller]
    fn l1_loss(self, target: &Tensor) -> Tensor {
        self.reduce((&self.input() - self.matching(target)).abs())
    }

    #[track_caller]
    fn huber_loss(self, target: &Tensor) -> Tensor {
        let (error, delta) = (&self.input() - self.matching(target), self.options.delta.unwrap_or(1.0));
        ensure!(delta > 0.0, Value, self.name, "delta must be positive, but is {delta}");
        let distance = error.abs();
        self.reduce(where_(&distance.lt(delta), error.square() * 0.5, (distance - 0.5 * delta) * delta))
    }

    #[track_caller]
    fn smooth_l1_loss(self, target: &Tensor) -> Tensor {
        let (error, beta) = (&self.input() - self.matching(target), self.options.beta.unwrap_or(1.0));
        ensure!(beta >= 0.0, Value, self.name, "beta must not be negative, but is {beta}");
        let distance = error.abs();
        self.reduce(where_(&distance.lt(beta), error.square() * (0.5 / beta), distance - 0.5 * beta))
    }

    #[track_caller]
    fn poisson_nll_loss(self, target: &Tensor) -> Tensor {
        let (x, target) = (self.input(), self.matching(target));
        let mut losses = match self.options.log_input {
            Some(false) => &x - (&x + self.options.eps.unwrap_or(1e-8)).log() * &target,
            _ => x.exp() - x * &target,
        };
        if self.options.full == Some(true) {
            // Stirling's formula for the logarithm of the target's factorial.
            losses += where_(&target.gt(1), (&target + 0.5) * target.log() - &target + HALF_LOG_TAU, 0);
        }
        self.reduce(losses)
    }

    #[track_caller]
    fn gaussian_nll_loss(self, target: &Tensor, variance: &Tensor) -> Tensor {
        let (x, target) = (self.input(), self.matching(target));
        let is_for_each_row = x.ndim() > 0 && variance.shape() == &x.shape()[..x.ndim() - 1];
        let variance = variance.with_ones_at(variance.ndim(), usize::from(is_for_each_row)).cast(x.dtype());
        variance.broadcast_to(self.name, x.shape());
        (!variance.lt(0)).expect_all(self.name, "a variance must not be negative");
        // As in PyTorch, a variance that is raised to the least one keeps its derivative.
        let least = self.options.eps.unwrap_or(1e-6);
        let variance = where_(&variance.lt(least), &variance - variance.detach() + least, &variance);
        let constant = if self.options.full == Some(true) { HALF_LOG_TAU } else { 0.0 };
        self.reduce(((x - target).square() / &variance + variance.log()) * 0.5 + constant)
    }

    #[track_caller]
    fn nll_loss(self, target: &Tensor) -> Tensor {
        self.of_classes(&self.input(), target, 0.0)
    }

    fn has_cross_entropy_kernel(&self) -> bool {
        let logits = &self.prediction;
        let fits = logits.is_floating_point() && logits.ndim() == 2 && logits.numel() > 0;
        let support =
            logits.device().backend().support(&CrossEntropy { in_range: false }.into(), self.dtype.accumulator());
        fits && self.options.weight.is_none() && support == Support::Kernel
    }

    #[track_caller]
    fn cross_entropy(self, target: &Tensor) -> Tensor {
        let (dim, smoothing) = (self.class_dim(), self.options.label_smoothing.unwrap_or(0.0));
        ensure!(
            (0.0..=1.0).contains(&smoothing),
            Value,
            self.name,
            "label smoothing must lie between 0 and 1, but is {smoothing}"
        );
        if smoothing == 0.0 && !target.is_floating_point() && self.has_cross_entropy_kernel() {
            let targets = self.targets(target);
            let index = targets.index.unsqueeze(1);
            let [losses] =
                unpack(apply(&CrossEntropy { in_range: false }, &mut [&self.prediction, &index].map(Arg::Kept)));
            return self.reduce_over_targets(losses.squeeze(1), targets);
        }
        let log_probabilities = self.input().log_softmax(dim);
        if !target.is_floating_point() {
            return self.of_classes(&log_probabilities, target, smoothing);
        }
        let (ours, theirs) = (self.prediction.shape(), target.shape());
        ensure!(
            ours == theirs,
            Shape,
            self.name,
            "a float target holds probabilities, so {theirs:?} must be {ours:?}; cast class indices to `I64`"
        );
        let probabilities = self.matching(target) * (1.0 - smoothing) + smoothing / ours[dim] as f64;
        self.reduce(-probabilities.times_maskable(&self.by_class(&log_probabilities)).sum_dim(dim))
    }

    #[track_caller]
    fn binary_cross_entropy(self, target: &Tensor) -> Tensor {
        let (x, target) = (&self.input(), self.matching(target));
        (x.ge(0) & x.le(1)).expect_all(
            self.name,
            "predictions must lie between 0 and 1; for logits use `binary_cross_entropy_with_logits`",
        );
        // As in PyTorch, logarithms stop at -100.
        let (log, log_complement) = (x.log().clamp_min(-100), (-x).log1p().clamp_min(-100));
        self.reduce_weighted((&target - 1) * log_complement - target * log)
    }

    #[track_caller]
    fn binary_cross_entropy_with_logits(self, target: &Tensor) -> Tensor {
        let (x, target) = (&self.input(), self.matching(target));
        let positive_weight = match &self.options.pos_weight {
            Some(weight) => &target * weight.broadcast_to(self.name, x.shape()),
            None => target.clone(),
        };
        let positive = positive_weight.times_maskable(&(-x).logaddexp(0));
        self.reduce_weighted((1 - target).times_maskable(&x.logaddexp(0)) + positive)
    }

    #[track_caller]
    fn kl_div(self, target: &Tensor) -> Tensor {
        let (x, target) = (&self.input(), self.matching(target));
        self.reduce(if self.options.log_target == Some(true) {
            (target.exp() * (&target - x)).masked_fill(&target.eq(f64::NEG_INFINITY), 0)
        } else {
            target.xlogy(&target) - target.times_maskable(x)
        })
    }
}

macro_rules! losses {
    ($($(#[doc = $doc:literal])+ $name:ident $with:ident [$($option:ident)*];)*) => {
        impl Tensor {$(
            $(#[doc = $doc])+
            #[track_caller]
            pub fn $name(&self, target: &Tensor) -> Tensor {
                self.$with(target, LossOptions::new())
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") with options: `reduction`", $(", `", stringify!($option), "`",)* ".")]
            #[track_caller]
            pub fn $with(&self, target: &Tensor, options: LossOptions) -> Tensor {
                Loss::new(stringify!($name), self, target, options, &[$(stringify!($option)),*]).$name(target)
            }
        )*}
    };
}
losses! {
    /// Gives the mean squared difference from a target of the same shape.
    mse_loss mse_loss_with [];
    /// Gives the mean absolute difference from a target of the same shape.
    l1_loss l1_loss_with [];
    /// Gives the mean of `d² / 2` where the difference `d` is below 1, and of `|d| - 1/2` elsewhere.
    huber_loss huber_loss_with [delta];
    /// Gives [`huber_loss`](Self::huber_loss) over its `delta`, which is called `beta` here, and may be 0.
    smooth_l1_loss smooth_l1_loss_with [beta];
    /// Gives the mean of `exp(x) - target * x`: the negative log-likelihood of counts, for the logarithms `x` of Poisson rates.
    poisson_nll_loss poisson_nll_loss_with [log_input full eps];
    /// Gives the mean negative log-probability of the target classes, from log-probabilities `[batch, classes, ..]`.
    nll_loss nll_loss_with [weight ignore_index];
    /// Gives the mean cross-entropy of logits `[batch, classes, ..]`. The target holds class indices or, as floats, probabilities.
    ///
    /// ```
    /// use furnace::{tensor, zeros};
    ///
    /// assert!(zeros([2, 4]).cross_entropy(&tensor([0, 3])).allclose(&tensor(4f32.ln())));
    /// ```
    cross_entropy cross_entropy_with [weight ignore_index label_smoothing];
    /// Gives the mean binary cross-entropy of probabilities.
    binary_cross_entropy binary_cross_entropy_with [weight];
    /// Gives the mean binary cross-entropy of `sigmoid(x)`, without overflow.
    binary_cross_entropy_with_logits binary_cross_entropy_with_logits_with [weight pos_weight];
    /// Gives the mean of `target * (ln(target) - x)` for log-probabilities `x`. [`Reduction::BatchMean`] gives the divergence itself.
    kl_div kl_div_with [log_target];
}

impl Tensor {
    /// Gives the mean negative log-likelihood of the target, under normal distributions with these means and the variances `var`.
    ///
    /// `var` broadcasts, or has the shape of the means without their last size.
    #[track_caller]
    pub fn gaussian_nll_loss(&self, target: &Tensor, var: &Tensor) -> Tensor {
        self.gaussian_nll_loss_with(target, var, LossOptions::new())
    }

    /// [`gaussian_nll_loss`](Self::gaussian_nll_loss) with options: `reduction`, `full`, `eps`.
    #[track_caller]
    pub fn gaussian_nll_loss_with(&self, target: &Tensor, var: &Tensor, options: LossOptions) -> Tensor {
        Loss::new("gaussian_nll_loss", self, target, options, &["full", "eps"]).gaussian_nll_loss(target, var)
    }
}
