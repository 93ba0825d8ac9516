//! Activations that are compositions, softmax, and the linear and embedding maps.

use super::shape::spliced;
use crate::args::{Int, options};
use crate::backend::{Gather, Softmax};
use crate::dispatch::apply_one;
use crate::error::ensure;
use crate::{Tensor, where_};

options! {
    /// Options of [`Tensor::softplus_with`].
    SoftplusOptions {
        /// The sharpness: the result is `softplus(beta * x) / beta`. The default is 1.
        beta: f64 = 1.0, |beta: f64| beta;
        /// Where `beta * x` is above this, the result is `x`. The default is 20.
        threshold: f64 = 20.0, |threshold: f64| threshold;
    }
}

options! {
    /// Options of [`Tensor::embedding_with`].
    EmbeddingOptions {
        /// A row that gets no gradient. The default is none.
        padding_idx: Option<i64> = None, |index: impl Int| Some(index.to_i64());
        /// Whether the weight's gradient holds only the rows that were looked up, so that its cost does not grow with the
        /// table. Its values are the same either way. The default is `false`.
        sparse: bool = false, |sparse: bool| sparse;
    }
}

impl Tensor {
    /// Gives `x` where it is positive, and `negative_slope * x` elsewhere.
    #[track_caller]
    pub fn leaky_relu(&self, negative_slope: f64) -> Tensor {
        self.leaking(&Tensor::number(negative_slope))
    }

    /// Gives `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Tensor {
        let (x, positive) = (self.widened(), self.gt(0));
        where_(&positive, &x, x.masked_fill(&positive, 0).expm1() * alpha).cast(self.dtype().or_float())
    }

    /// Computes `ln(1 + exp(x))`, without overflow for large `x`.
    ///
    /// ```
    /// use furnace::{grad, tensor};
    ///
    /// assert_eq!(grad(|x| x.softplus().sum(), &tensor([-1000.0, 0.0, 1000.0])), tensor([0.0, 0.5, 1.0]));
    /// ```
    #[track_caller]
    pub fn softplus(&self) -> Tensor {
        self.softplus_with(SoftplusOptions::new())
    }

    /// [`softplus`](Self::softplus) with options.
    #[track_caller]
    pub fn softplus_with(&self, options: SoftplusOptions) -> Tensor {
        let (x, SoftplusOptions { beta, threshold }) = (self.widened(), options);
        let scaled = &x * beta;
        where_(&scaled.gt(threshold), x, scaled.logaddexp(0) / beta).cast(self.dtype().or_float())
    }

    /// Computes `ln(sigmoid(x))`, without underflow for very negative `x`.
    #[track_caller]
    pub fn logsigmoid(&self) -> Tensor {
        -(-self.cast(self.dtype().or_float())).logaddexp(0)
    }

    /// Computes `exp(x) / sum(exp(x))` along a dimension, without overflow.
    #[track_caller]
    pub fn softmax(&self, dim: impl Int) -> Tensor {
        apply_one(
            &Softmax { dim: self.axis("softmax", dim), log: false },
            [&self.cast(self.dtype().or_float()).autocast_wide()],
        )
    }

    /// Computes the logarithm of [`softmax`](Self::softmax), without underflow.
    #[track_caller]
    pub fn log_softmax(&self, dim: impl Int) -> Tensor {
        apply_one(
            &Softmax { dim: self.axis("log_softmax", dim), log: true },
            [&self.cast(self.dtype().or_float()).autocast_wide()],
        )
    }

    /// Computes `x weightᵀ + bias`, for a weight `[out, in]` and a bias `[out]` or `None`.
    #[track_caller]
    pub fn linear<'a>(&self, weight: &Tensor, bias: impl Into<Option<&'a Tensor>>) -> Tensor {
        let (ours, theirs) = (self.shape(), weight.expect_rank("linear", 1..=2, "a weight [out, in]").shape());
        let features = theirs[theirs.len() - 1];
        ensure!(
            ours.last() == Some(&features),
            Shape,
            "linear",
            "the input {ours:?} does not fit the weight {theirs:?}; give the input a last size of {features}"
        );
        let product = self.matmul(&weight.autocast_low().t());
        let Some(bias) = bias.into() else { return product };
        if bias.numel() != 1 && bias.ndim() == 1 {
            bias.expect_shape("linear", "bias", &theirs[..theirs.len() - 1]);
        }
        product + &*bias.autocast_low()
    }

    /// Looks these integers up in the rows of `weight`.
    #[track_caller]
    pub fn embedding(&self, weight: &Tensor) -> Tensor {
        self.embedding_with(weight, EmbeddingOptions::new())
    }

    /// [`embedding`](Self::embedding) with options.
    #[track_caller]
    pub fn embedding_with(&self, weight: &Tensor, options: EmbeddingOptions) -> Tensor {
        weight.expect_rank("embedding", 2..=2, "a weight [count, features]");
        let gather = Gather { sparse_gradient: options.sparse, ..Gather::new("embedding", 0) };
        let packing = weight.packing().filter(|packing| !packing.is_transposed);
        let table = if packing.is_some() { weight.stored_ref() } else { weight };
        let mut rows = apply_one(&gather, [table, &table.slice_indices("embedding", 0, self)]);
        if let Some(packing) = packing {
            rows = packing.dequantize(&rows);
        }
        let rows = rows.reshaped(&spliced(weight.shape(), 0..1, self.shape()));
        let Some(padding) = options.padding_idx else { return rows };
        let padding = weight.position("embedding", 0, padding);
        where_(&self.eq(padding).unsqueeze(-1), rows.detach(), rows)
    }
}
