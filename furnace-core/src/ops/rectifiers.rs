//! The activations of mobile networks, and the other relatives of `relu`.

use super::shortcut;
use crate::args::Int;
use crate::backend::Elementwise as E;
use crate::dispatch::apply_one;
use crate::error::ensure;
use crate::primitives::prelu::Prelu;
use crate::promotion::result_type;
use crate::{Tensor, where_};

const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

impl Tensor {
    /// Computes a function in floats of at least 32 bits, and rounds its result once.
    #[track_caller]
    pub(super) fn in_wide_floats(&self, function: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
        function(&self.widened()).cast(self.dtype().or_float())
    }

    /// Limits each element to `min_val..=max_val`. Its derivative at a bound is 0.
    #[track_caller]
    pub fn hardtanh(&self, min_val: f64, max_val: f64) -> Tensor {
        ensure!(min_val <= max_val, Value, "hardtanh", "the lower bound {min_val} is above the upper bound {max_val}");
        self.clamp(min_val, max_val)
    }

    /// Limits each element to `0..=6`.
    #[track_caller]
    pub fn relu6(&self) -> Tensor {
        self.clamp(0, 6)
    }

    /// Computes `relu6(x + 3) / 6`.
    #[track_caller]
    pub fn hardsigmoid(&self) -> Tensor {
        shortcut::elementwise(E::Hardsigmoid, &[self], &|| self.in_wide_floats(|x| (x + 3).relu6() / 6))
    }

    /// Computes `x * hardsigmoid(x)`.
    #[track_caller]
    pub fn hardswish(&self) -> Tensor {
        self.in_wide_floats(|x| x.hardsigmoid() * x)
    }

    /// Computes `x * tanh(softplus(x))`.
    #[track_caller]
    pub fn mish(&self) -> Tensor {
        self.in_wide_floats(|x| x.logaddexp(0).tanh() * x)
    }

    /// Computes the multiple of [`elu`](Self::elu) that keeps a mean of 0 and a variance of 1.
    #[track_caller]
    pub fn selu(&self) -> Tensor {
        self.in_wide_floats(|x| x.elu(SELU_ALPHA) * SELU_SCALE)
    }

    /// Gives `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere.
    #[track_caller]
    pub fn celu(&self, alpha: f64) -> Tensor {
        ensure!(alpha != 0.0, Value, "celu", "alpha must not be 0");
        self.in_wide_floats(|x| where_(&x.gt(0), x, (x / alpha).expm1() * alpha))
    }

    /// Computes `x / (1 + |x|)`.
    #[track_caller]
    pub fn softsign(&self) -> Tensor {
        self.in_wide_floats(|x| x / (x.expect_float("softsign").abs() + 1))
    }

    /// Multiplies the first half of a dimension by the sigmoid of its second half.
    #[track_caller]
    pub fn glu(&self, dim: impl Int) -> Tensor {
        let (dim, shape) = (self.axis("glu", dim), self.shape());
        ensure!(shape[dim].is_multiple_of(2), Shape, "glu", "dimension {dim} of {shape:?} has no two equal halves");
        let half = shape[dim] / 2;
        self.in_wide_floats(|x| x.narrow(dim, half, half).sigmoid() * x.narrow(dim, 0, half))
    }

    /// Gives `x` where it is positive and `weight * x` elsewhere, with one weight, or one for each channel of `[batch, channels, ..]`.
    #[track_caller]
    pub fn prelu(&self, weight: &Tensor) -> Tensor {
        let (slopes, shape) = (weight.numel(), self.shape());
        let mut by_channel = vec![1; self.ndim()];
        if slopes != 1 {
            let fits = shape.get(1) == Some(&slopes);
            ensure!(fits, Shape, "prelu", "needs [batch, {slopes}, ..] for its {slopes} slopes, but got {shape:?}");
            by_channel[1] = slopes;
        }
        let dtype = result_type([self, weight]).or_float();
        let slopes = weight.expect_float("prelu").cast(dtype).reshaped(&by_channel).broadcast(shape);
        apply_one(&Prelu, [self.cast(dtype).expect_float("prelu"), &slopes])
    }

    /// `x` where it is positive, and `slope * x` elsewhere.
    #[track_caller]
    pub(crate) fn leaking(&self, slope: &Tensor) -> Tensor {
        shortcut::elementwise(E::LeakyRelu, &[self, slope], &|| where_(&self.gt(0), self, self * slope))
    }

    /// Draws from the relaxed categorical distribution with these logits along `dim`, at the temperature `tau`.
    ///
    /// With `hard` each draw is a one-hot vector, which has the derivative of the relaxed draw.
    #[track_caller]
    pub fn gumbel_softmax(&self, tau: f64, hard: bool, dim: impl Int) -> Tensor {
        let (name, dim) = ("gumbel_softmax", self.axis("gumbel_softmax", dim));
        ensure!(tau > 0.0, Value, name, "the temperature must be positive, but is {tau}");
        self.expect_float(name).in_wide_floats(|logits| {
            // A draw of 0 would give infinite noise.
            let uniform = logits.rand_like().clamp_min(logits.dtype().smallest_normal());
            let soft = ((logits - (-uniform.log()).log()) / tau).softmax(dim);
            if !hard || soft.numel() == 0 {
                return soft;
            }
            (&soft - soft.detach()) + soft.zeros_like().scatter(dim, &soft.argmax_keepdim(dim), 1)
        })
    }
}
