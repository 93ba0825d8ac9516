//! Normalisation.

use super::shape::spliced;
use crate::args::{Int, Ints, at_least, broadcast_shapes, options, sizes};
use crate::backend::{BatchNorm, LayerNorm};
use crate::dispatch::{Arg, apply, unpack};
use crate::error::{ensure, fail};
use crate::{Buffer, NormOptions, Operand, Tensor};

options! {
    /// Options of [`Tensor::batch_norm`].
    BatchNormOptions {
        /// Whether to use the batch's statistics and update the running ones, instead of using those. The default is `false`.
        training: bool = false, |training: bool| training;
        /// The share of the batch in the new running statistics: a number, or a tensor with one element. The default is 0.1.
        momentum: Tensor = Tensor::number(0.1), |momentum: impl Operand| momentum.into_operand().into_owned();
        /// Added to the variance. The default is 1e-5.
        eps: f64 = 1e-5, |eps: f64| eps;
    }
}

/// A weight or bias as a vector in `x`'s dtype, or the number that does nothing.
#[track_caller]
fn affine(operation: &str, role: &str, given: Option<&Tensor>, shape: &[usize], x: &Tensor) -> Tensor {
    match given {
        Some(given) => given.expect_shape(operation, role, shape).ravel().cast(x.dtype()),
        None => Tensor::number(i64::from(role == "weight")),
    }
}

impl Tensor {
    /// Gives the last dimensions, of sizes `normalized_shape`, mean 0 and variance 1, then scales and shifts them.
    /// The weight and the bias have that shape, or are `None`. PyTorch's default `eps` is 1e-5.
    #[track_caller]
    pub fn layer_norm<'a>(
        &self,
        normalized_shape: impl Ints,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
        eps: f64,
    ) -> Tensor {
        self.normalize_last(
            "layer_norm",
            LayerNorm { eps, center: true },
            &sizes("layer_norm", normalized_shape),
            weight.into(),
            bias.into(),
        )
    }

    /// Divides the last dimensions, of sizes `normalized_shape`, by their root mean square, then scales them.
    #[track_caller]
    pub fn rms_norm<'a>(&self, normalized_shape: impl Ints, weight: impl Into<Option<&'a Tensor>>, eps: f64) -> Tensor {
        self.normalize_last(
            "rms_norm",
            LayerNorm { eps, center: false },
            &sizes("rms_norm", normalized_shape),
            weight.into(),
            None,
        )
    }

    #[track_caller]
    fn normalize_last(
        &self,
        name: &str,
        norm: LayerNorm,
        last: &[usize],
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
    ) -> Tensor {
        let shape = self.expect_float(name).shape();
        ensure!(
            !last.is_empty() && shape.ends_with(last),
            Shape,
            name,
            "the input {shape:?} does not end with the normalized shape {last:?}"
        );
        let x = self.autocast_wide();
        let rows = x.flatten(shape.len() - last.len(), -1);
        let (weight, bias) = (affine(name, "weight", weight, last, &x), affine(name, "bias", bias, last, &x));
        let [normalized] = unpack(apply(&norm, &mut [&rows, &weight, &bias].map(Arg::Kept)));
        normalized.reshaped(shape)
    }

    /// Normalises each group of channels of each example in `[batch, channels, ..]`, then scales and shifts each channel.
    #[track_caller]
    pub fn group_norm<'a>(
        &self,
        num_groups: impl Int,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
        eps: f64,
    ) -> Tensor {
        let name = "group_norm";
        let (x, groups) = (self.expect_float(name).widened(), at_least(name, "number of groups", 1, num_groups));
        let shape = x.expect_rank(name, 2.., "[batch, channels, ..]").shape();
        ensure!(
            shape[1].is_multiple_of(groups),
            Shape,
            name,
            "{groups} groups do not divide the channels of {shape:?}"
        );
        let size = shape[1..].iter().product::<usize>() / groups;
        let mut y = x.reshaped(&[shape[0], groups, size]).layer_norm(size, None, None, eps).reshaped(shape);
        if let Some(weight) = weight.into() {
            y *= weight.expect_shape(name, "weight", &shape[1..2]).with_ones_at(1, shape.len() - 2);
        }
        if let Some(bias) = bias.into() {
            y += bias.expect_shape(name, "bias", &shape[1..2]).with_ones_at(1, shape.len() - 2);
        }
        if crate::autocast::active().is_some() { y } else { y.cast(self.dtype()) }
    }

    /// Normalises each channel of `[batch, channels, ..]`, then scales and shifts it.
    ///
    /// `running` is the running mean and variance. Training updates them, if they are given; evaluation needs them.
    #[track_caller]
    pub fn batch_norm<'a>(
        &self,
        running: Option<(&Buffer, &Buffer)>,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
        options: BatchNormOptions,
    ) -> Tensor {
        let (name, BatchNormOptions { training, momentum, eps }) = ("batch_norm", options);
        let shape = self.expect_float(name).expect_rank(name, 2.., "[batch, channels, ..]").shape();
        let channels = &shape[1..2];
        let (weight, bias) =
            (affine(name, "weight", weight.into(), channels, self), affine(name, "bias", bias.into(), channels, self));
        let running = running.map(|(mean, variance)| [(mean, mean.get()), (variance, variance.get())]);
        for (_, value) in running.iter().flatten() {
            value.expect_shape(name, "running statistic", channels);
        }
        if !training {
            let Some([(_, mean), (_, variance)]) = running else {
                fail!(Value, name, "evaluation needs running statistics; give them, or set `training(true)`");
            };
            let wide = self.dtype().accumulator();
            let column = |x: Tensor| if x.is_number() { x } else { x.cast(wide).with_ones_at(1, shape.len() - 2) };
            let scale = (variance.widened() + eps).rsqrt() * weight;
            return ((self.widened() - column(mean)) * column(scale) + column(bias)).cast(self.dtype());
        }
        let count: usize = spliced(shape, 1..2, &[]).iter().product();
        ensure!(
            count != 1,
            Shape,
            name,
            "training needs more than one value for each channel, but got {shape:?}; call `train(false)`"
        );
        let [y, mean, variance] = unpack(apply(&BatchNorm { eps }, &mut [self, &weight, &bias].map(Arg::Kept)));
        if let Some(running) = running.filter(|_| count > 0) {
            let unbiased = variance.detach() * (count as f64 / (count - 1) as f64);
            for ((buffer, old), new) in running.into_iter().zip([mean.detach(), unbiased]) {
                buffer.set(old.widened() * (1 - &momentum) + new * &momentum);
            }
        }
        y
    }

    /// Normalises each channel of each example of `[batch, channels, ..]`, then scales and shifts it.
    ///
    /// The arguments are those of [`batch_norm`](Self::batch_norm), with `training` for PyTorch's `use_input_stats`. The running
    /// statistics move towards the average of the examples' own.
    #[track_caller]
    pub fn instance_norm<'a>(
        &self,
        running: Option<(&Buffer, &Buffer)>,
        weight: impl Into<Option<&'a Tensor>>,
        bias: impl Into<Option<&'a Tensor>>,
        options: BatchNormOptions,
    ) -> Tensor {
        let (name, weight, bias) = ("instance_norm", weight.into(), bias.into());
        let shape =
            self.expect_float(name).expect_rank(name, 3.., "[batch, channels, ..] with more dimensions").shape();
        if !options.training {
            ensure!(
                running.is_some(),
                Value,
                name,
                "evaluation needs running statistics; give them, or set `training(true)`"
            );
            return self.batch_norm(running, weight, bias, options);
        }
        let values = self.flatten(2, -1);
        ensure!(values.size(2) > 1, Shape, name, "needs more than one value for each channel, but got {shape:?}");
        for given in weight.iter().chain(&bias) {
            given.expect_shape(name, "weight or bias", &shape[1..2]);
        }
        let normalized = self.group_norm(shape[1].max(1), weight, bias, options.eps);
        if let Some((mean, variance)) = running.filter(|_| values.numel() > 0) {
            let values = values.detach().widened();
            for (buffer, new) in [(mean, values.mean_dim([0, 2])), (variance, values.var_dim(2).mean_dim(0))] {
                buffer.set(
                    buffer.get().expect_shape(name, "running statistic", &shape[1..2]).lerp(new, &options.momentum),
                );
            }
        }
        normalized
    }

    /// Divides the vectors along `dim` by their Euclidean norm, or by 1e-12 if that is greater.
    #[track_caller]
    pub fn normalize(&self, dim: impl Int) -> Tensor {
        self.normalize_with(dim, 2.0, 1e-12)
    }

    /// Divides the vectors along `dim` by their `p`-norm, or by `eps` if that is greater.
    #[track_caller]
    pub fn normalize_with(&self, dim: impl Int, p: f64, eps: f64) -> Tensor {
        let (x, dim) = (self.widened(), self.axis("normalize", dim));
        (&x / x.norm_with(NormOptions::new().ord(p).dims(dim).keepdim(true)).clamp_min(eps))
            .cast(self.dtype().or_float())
    }

    /// Gives the cosine of the angle between the vectors along `dim`. Norms below 1e-8 count as that.
    #[track_caller]
    pub fn cosine_similarity(&self, other: &Tensor, dim: impl Int) -> Tensor {
        self.cosine_similarity_with(other, dim, 1e-8)
    }

    /// [`cosine_similarity`](Self::cosine_similarity) with another least norm.
    #[track_caller]
    pub fn cosine_similarity_with(&self, other: &Tensor, dim: impl Int, eps: f64) -> Tensor {
        let (shape, dtype) =
            (broadcast_shapes("cosine_similarity", self.shape(), other.shape()), self.dtype().promote(other.dtype()));
        let [a, b] = [self, other].map(|x| x.cast(dtype.or_float().accumulator()).broadcast(&shape));
        let dim = a.expect_float("cosine_similarity").axis("cosine_similarity", dim);
        (a.normalize_with(dim, 2.0, eps) * b.normalize_with(dim, 2.0, eps)).sum_dim(dim).cast(dtype.or_float())
    }
}
