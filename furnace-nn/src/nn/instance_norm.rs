//! Instance normalisation.

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::{BatchNormOptions, Buffer, DType, Int, Mode, Tensor, Tree};
use furnace_device::{default_device, ones, zeros};

use super::parameter::{setters, switched};
use crate::Module;

macro_rules! instance_norms {
    ($($name:ident $dims:literal, $layout:literal;)*) => {$(
        #[doc = concat!("Normalises each channel of each example of `", $layout, "`. The batch may be left out.")]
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
            /// PyTorch's files have it, and it stays 0 there too.
            num_batches_tracked: Option<Buffer>,
            #[tree(static)]
            num_features: usize,
            #[tree(static)]
            eps: f64,
            #[tree(static)]
            momentum: f64,
            mode: Mode,
        }

        impl $name {
            /// Makes a layer without a weight, a bias or running statistics.
            #[track_caller]
            pub fn new(num_features: impl Int) -> Self {
                Self {
                    weight: None,
                    bias: None,
                    running_mean: None,
                    running_var: None,
                    num_batches_tracked: None,
                    num_features: at_least(stringify!($name), "number of features", 1, num_features),
                    eps: 1e-5,
                    momentum: 0.1,
                    mode: Mode::default(),
                }
            }

            setters! {
                /// Sets what is added to the variance. The default is 1e-5.
                eps: f64;
                /// Sets the share of each batch in the running statistics. The default is 0.1.
                momentum: f64;
            }

            /// Sets whether the layer has a weight of ones and a bias of zeros. The default is `false`.
            #[must_use]
            pub fn affine(mut self, affine: bool) -> Self {
                self.weight = switched(self.weight, affine, || ones(self.num_features));
                self.bias = switched(self.bias, affine, || zeros(self.num_features));
                self
            }

            /// Sets whether training keeps running statistics, which evaluation then uses. The default is `false`.
            #[must_use]
            pub fn track_running_stats(mut self, track: bool) -> Self {
                let buffer = |value: Tensor| track.then(|| Buffer::new(value));
                self.running_mean = buffer(zeros(self.num_features));
                self.running_var = buffer(ones(self.num_features));
                self.num_batches_tracked = buffer(default_device().with_dtype(DType::I64).zeros(()));
                self
            }
        }

        impl Module for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                let (name, channels, shape) = (stringify!($name), self.num_features, x.shape());
                let batch = if x.ndim() == $dims + 1 { x.unsqueeze(0) } else { x.clone() };
                let fits = batch.ndim() == $dims + 2 && batch.size(1) == channels;
                ensure!(fits, Shape, name, "needs {} with {channels} channels, but got {shape:?}", $layout);
                let running = self.running_mean.as_ref().zip(self.running_var.as_ref());
                let uses_own = running.is_none() || self.mode.is_training();
                let options = BatchNormOptions::new().training(uses_own).momentum(self.momentum).eps(self.eps);
                batch.instance_norm(running, self.weight.as_ref(), self.bias.as_ref(), options).reshape(shape)
            }
        }
    )*};
}
instance_norms! {
    InstanceNorm1d 1, "[batch, channels, length]";
    InstanceNorm2d 2, "[batch, channels, height, width]";
    InstanceNorm3d 3, "[batch, channels, depth, height, width]";
}
