//! Batch normalisation.

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{BatchNormOptions, Buffer, DType, Int, Mode, Tensor, Tree};
use furnace_device::{default_device, ones, zeros};

use super::parameter::{setters, switched};
use crate::Module;

macro_rules! batch_norms {
    ($($name:ident $ranks:pat, $layout:literal;)*) => {$(
        #[doc = concat!("Normalises each channel of `", $layout, "`.")]
        ///
        /// Training uses the batch's statistics and updates the running ones, which evaluation uses. See [`Tree::train`].
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            /// `[num_features]`
            pub weight: Option<Tensor>,
            /// `[num_features]`
            pub bias: Option<Tensor>,
            /// `[num_features]`
            pub running_mean: Option<Buffer>,
            /// `[num_features]`
            pub running_var: Option<Buffer>,
            /// The number of batches seen in training, an `i64`.
            pub num_batches_tracked: Option<Buffer>,
            #[tree(static)]
            num_features: usize,
            #[tree(static)]
            eps: f64,
            #[tree(static)]
            momentum: Option<f64>,
            mode: Mode,
        }

        impl $name {
            /// Makes a layer that is training, with a weight of ones and a bias of zeros.
            #[track_caller]
            pub fn new(num_features: impl Int) -> Self {
                let bare = Self {
                    weight: None,
                    bias: None,
                    running_mean: None,
                    running_var: None,
                    num_batches_tracked: None,
                    num_features: at_least(stringify!($name), "number of features", 0, num_features),
                    eps: 1e-5,
                    momentum: Some(0.1),
                    mode: Mode::default(),
                };
                bare.affine(true).track_running_stats(true)
            }

            setters! {
                /// Sets what is added to the variance. The default is 1e-5.
                eps: f64;
            }

            /// Sets the share of each batch in the running statistics. The default is 0.1; `None` weighs all batches equally.
            #[must_use]
            pub fn momentum(self, momentum: impl Into<Option<f64>>) -> Self {
                Self { momentum: momentum.into(), ..self }
            }

            /// Sets whether the layer has a weight and a bias. The default is `true`.
            #[must_use]
            pub fn affine(self, affine: bool) -> Self {
                let weight = switched(self.weight, affine, || ones(self.num_features));
                Self { weight, bias: switched(self.bias, affine, || zeros(self.num_features)), ..self }
            }

            /// Sets whether to keep running statistics, without which evaluation also uses the batch's. The default is `true`.
            #[must_use]
            pub fn track_running_stats(self, track: bool) -> Self {
                Self {
                    running_mean: track.then(|| Buffer::new(zeros(self.num_features))),
                    running_var: track.then(|| Buffer::new(ones(self.num_features))),
                    num_batches_tracked: track.then(|| Buffer::new(default_device().with_dtype(DType::I64).zeros(()))),
                    ..self
                }
            }
        }

        impl Module for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                let (channels, shape) = (self.num_features, x.shape());
                let fits = matches!(x.ndim(), $ranks) && shape[1] == channels;
                ensure!(fits, Shape, stringify!($name), "needs {} with {channels} channels, but got {shape:?}", $layout);
                let running = self.running_mean.as_ref().zip(self.running_var.as_ref());
                let counter = self.num_batches_tracked.as_ref().filter(|_| self.mode.is_training());
                let options = BatchNormOptions::new().eps(self.eps).training(self.mode.is_training() || running.is_none());
                let options = match (self.momentum, counter) {
                    (None, Some(counter)) => options.momentum((counter.get() + 1).to(DType::F64).reciprocal()),
                    (momentum, _) => options.momentum(momentum.unwrap_or(0.0)),
                };
                let y = x.batch_norm(running, self.weight.as_ref(), self.bias.as_ref(), options);
                if let Some(counter) = counter {
                    counter.set(counter.get() + 1);
                }
                y
            }
        }
    )*};
}
batch_norms! {
    BatchNorm1d 2 | 3, "[batch, channels] or [batch, channels, length]";
    BatchNorm2d 4, "[batch, channels, height, width]";
    BatchNorm3d 5, "[batch, channels, depth, height, width]";
}
