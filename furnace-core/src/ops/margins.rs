//! Losses that compare pairs and triplets of examples.

use crate::args::{broadcast_shapes, options};
use crate::error::ensure;
use crate::{NormOptions, Reduction, Tensor, where_};

options! {
    /// Options of [`Tensor::margin_ranking_loss_with`] and [`Tensor::cosine_embedding_loss_with`].
    MarginOptions {
        /// The margin. The default is 0.
        margin: f64 = 0.0, |margin: f64| margin;
        /// How the elements are combined. The default is the mean.
        reduction: Reduction = Reduction::Mean, |reduction: Reduction| reduction;
    }
}

options! {
    /// Options of [`Tensor::triplet_margin_loss_with`].
    TripletOptions {
        /// How much further than the positive the negative is to be. The default is 1.
        margin: f64 = 1.0, |margin: f64| margin;
        /// The order of the norm. The default is 2.
        p: f64 = 2.0, |p: f64| p;
        /// Added to each difference before the norm is taken. The default is 1e-6.
        eps: f64 = 1e-6, |eps: f64| eps;
        /// Whether the negative's distance from the positive counts, where that is the smaller. The default is `false`.
        swap: bool = false, |swap: bool| swap;
        /// How the elements are combined. The default is the mean.
        reduction: Reduction = Reduction::Mean, |reduction: Reduction| reduction;
    }
}

/// PyTorch adds this to both squared norms of a cosine, so that a vector of zeros has one.
const COSINE_EPS: f64 = 1e-12;

/// Computes the losses of operands that have one rank and broadcast, in floats of at least 32 bits, and reduces them.
#[track_caller]
fn compared(name: &str, operands: &[&Tensor], reduction: Reduction, losses: &dyn Fn(&[Tensor]) -> Tensor) -> Tensor {
    let (first, mut dtype) = (operands[0].shape(), operands[0].dtype().or_float());
    for operand in operands {
        let shape = operand.shape();
        ensure!(shape.len() == first.len(), Shape, name, "{first:?} and {shape:?} need the same number of dimensions");
        broadcast_shapes(name, first, shape);
        dtype = dtype.promote(operand.dtype());
    }
    let wide: Vec<Tensor> =
        operands.iter().map(|operand| operand.cast(dtype.accumulator()).expect_float(name).clone()).collect();
    reduction.of(losses(&wide)).cast(if crate::autocast::active().is_some() { dtype.accumulator() } else { dtype })
}

impl Tensor {
    /// Gives the mean of `max(0, -target * (x - other))`. A target is 1 where `x` should be the greater, and otherwise -1.
    #[track_caller]
    pub fn margin_ranking_loss(&self, other: &Tensor, target: &Tensor) -> Tensor {
        self.margin_ranking_loss_with(other, target, MarginOptions::new())
    }

    /// [`margin_ranking_loss`](Self::margin_ranking_loss) with options.
    #[track_caller]
    pub fn margin_ranking_loss_with(&self, other: &Tensor, target: &Tensor, options: MarginOptions) -> Tensor {
        compared("margin_ranking_loss", &[self, other, target], options.reduction, &|x| {
            ((&x[1] - &x[0]) * &x[2] + options.margin).relu()
        })
    }

    /// Gives the mean, over rows, of `1 - cos(x, other)` where the target is 1, and of `max(0, cos(x, other))` where it is -1.
    #[track_caller]
    pub fn cosine_embedding_loss(&self, other: &Tensor, target: &Tensor) -> Tensor {
        self.cosine_embedding_loss_with(other, target, MarginOptions::new())
    }

    /// [`cosine_embedding_loss`](Self::cosine_embedding_loss) with options.
    #[track_caller]
    pub fn cosine_embedding_loss_with(&self, other: &Tensor, target: &Tensor, options: MarginOptions) -> Tensor {
        let name = "cosine_embedding_loss";
        self.expect_rank(name, 1..=2, "[batch, features] or [features]");
        compared(name, &[self, other], options.reduction, &|x| {
            let length = |x: &Tensor| (x.square().sum_dim(-1) + COSINE_EPS).sqrt();
            let cosine = (&x[0] * &x[1]).sum_dim(-1) / length(&x[0]) / length(&x[1]);
            let target = target.broadcast_to(name, cosine.shape());
            where_(&target.eq(1), 1 - &cosine, where_(&target.eq(-1), (&cosine - options.margin).relu(), 0))
        })
    }

    /// Gives the mean of `max(0, d(x, positive) - d(x, negative) + 1)`, with Euclidean distances along the last dimension.
    #[track_caller]
    pub fn triplet_margin_loss(&self, positive: &Tensor, negative: &Tensor) -> Tensor {
        self.triplet_margin_loss_with(positive, negative, TripletOptions::new())
    }

    /// [`triplet_margin_loss`](Self::triplet_margin_loss) with options.
    #[track_caller]
    pub fn triplet_margin_loss_with(&self, positive: &Tensor, negative: &Tensor, options: TripletOptions) -> Tensor {
        let (name, TripletOptions { margin, p, eps, swap, reduction }) = ("triplet_margin_loss", options);
        self.expect_rank(name, 1.., "[.., features]");
        compared(name, &[self, positive, negative], reduction, &|x| {
            let distance = |a: usize, b: usize| (&x[a] - &x[b] + eps).norm_with(NormOptions::new().ord(p).dims(-1));
            let apart = if swap { distance(0, 2).minimum(distance(1, 2)) } else { distance(0, 2) };
            (distance(0, 1) - apart + margin).relu()
        })
    }
}
