//! Variances, norms and covariances.

use super::reduce::{Over, along_dims};
use crate::Tensor;
use crate::args::{IntList, Ints, options};
use crate::error::ensure;
use crate::primitives::view::Span;

options! {
    /// Options of [`Tensor::var_with`] and [`Tensor::std_with`].
    VarOptions {
        /// The dimensions to reduce. The default is all.
        dims: Option<IntList> = None, |dims: impl Ints| Some(dims.to_list());
        /// What is subtracted from the count in the divisor. The default is 1, Bessel's correction.
        correction: f64 = 1.0, |correction: f64| correction;
        /// Whether to keep the reduced dimensions, with size 1. The default is `false`.
        keepdim: bool = false, |keepdim: bool| keepdim;
    }
}

options! {
    /// Options of [`Tensor::norm_with`].
    NormOptions {
        /// The order `p` of `sum(|x|ᵖ)^(1/p)`. It may be infinite, and 0 counts what is not zero. The default is 2.
        ord: f64 = 2.0, |ord: f64| ord;
        /// The dimensions to reduce. The default is all.
        dims: Option<IntList> = None, |dims: impl Ints| Some(dims.to_list());
        /// Whether to keep the reduced dimensions, with size 1. The default is `false`.
        keepdim: bool = false, |keepdim: bool| keepdim;
    }
}

options! {
    /// Options of [`Tensor::cov_with`].
    CovOptions {
        /// What is subtracted from the count in the divisor. The default is 1.
        correction: f64 = 1.0, |correction: f64| correction;
        /// How many times each observation was made.
        fweights: Option<Tensor> = None, |weights: &Tensor| Some(weights.clone());
        /// The importance of each observation.
        aweights: Option<Tensor> = None, |weights: &Tensor| Some(weights.clone());
    }
}

impl Over {
    /// In the accumulator dtype.
    #[track_caller]
    fn variance(self, x: &Tensor, correction: f64) -> Tensor {
        let mut x = x.widened();
        if x.numel() > 0 {
            // Measuring from the first element makes the variance of equal values exactly 0.
            let reduced = (0..x.ndim()).filter(|&dim| self.has(dim));
            x = &x - reduced.fold(x.detach(), |first, dim| first.sliced(dim, Span::new(0, 1)));
        }
        let (mean, count) = (self.keeping().mean(&x), self.count(&x));
        self.sum(&(x - mean).square()) / (count as f64 - correction).max(0.0)
    }

    #[track_caller]
    fn var(self, x: &Tensor) -> Tensor {
        self.variance(x, 1.0).cast(x.dtype().or_float())
    }

    #[track_caller]
    fn std(self, x: &Tensor) -> Tensor {
        self.variance(x, 1.0).sqrt_flat_at_zero().cast(x.dtype().or_float())
    }

    #[track_caller]
    fn norm(self, x: &Tensor) -> Tensor {
        self.norm_of_order(x, 2.0)
    }

    #[track_caller]
    fn norm_of_order(self, x: &Tensor, ord: f64) -> Tensor {
        let wide = x.widened();
        let norm = match ord {
            2.0 => self.sum(&wide.square()).sqrt_flat_at_zero(),
            1.0 => self.sum(&wide.abs()),
            0.0 => self.sum(&wide.ne(0)),
            f64::INFINITY => self.amax(&wide.abs()),
            f64::NEG_INFINITY => self.amin(&wide.abs()),
            _ => {
                // Zeros are guarded on the way in and out, where the powers have no finite derivative.
                let powers = wide.abs().nonzero_or_one().pow(ord).masked_fill(&wide.eq(0), 0f64.powf(ord));
                let total = self.sum(&powers);
                total.nonzero_or_one().pow(1.0 / ord).masked_fill(&total.eq(0), 0f64.powf(1.0 / ord))
            }
        };
        norm.cast(x.dtype().or_float())
    }
}

along_dims! {
    "the variance, with Bessel's correction,": var, var_dim, var_keepdim (dims: Ints) -> Tensor;
    "the standard deviation, with Bessel's correction,": std, std_dim, std_keepdim (dims: Ints) -> Tensor;
    "the Euclidean norm": norm, norm_dim, norm_keepdim (dims: Ints) -> Tensor;
}

impl Tensor {
    /// Gives the variance of all elements, with Bessel's correction.
    #[track_caller]
    pub fn var(&self) -> Tensor {
        self.over_all().var(self)
    }

    /// Gives a variance, with options.
    #[track_caller]
    pub fn var_with(&self, options: VarOptions) -> Tensor {
        let over = Over::new("var", self, options.dims.as_deref(), options.keepdim);
        over.variance(self, options.correction).cast(self.dtype().or_float())
    }

    /// Gives the standard deviation of all elements, with Bessel's correction. Its derivative at equal values is 0.
    #[track_caller]
    pub fn std(&self) -> Tensor {
        self.over_all().std(self)
    }

    /// Gives a standard deviation, with options.
    #[track_caller]
    pub fn std_with(&self, options: VarOptions) -> Tensor {
        let over = Over::new("std", self, options.dims.as_deref(), options.keepdim);
        over.variance(self, options.correction).sqrt_flat_at_zero().cast(self.dtype().or_float())
    }

    /// Gives the Euclidean norm of all elements. Its derivative at zero is 0.
    #[track_caller]
    pub fn norm(&self) -> Tensor {
        self.over_all().norm(self)
    }

    /// Gives a vector norm, as `torch.linalg.vector_norm` does.
    #[track_caller]
    pub fn norm_with(&self, options: NormOptions) -> Tensor {
        Over::new("norm", self, options.dims.as_deref(), options.keepdim).norm_of_order(self, options.ord)
    }

    /// Subtracts the mean of all elements, and divides by their standard deviation. Equal values give zeros.
    #[track_caller]
    pub fn standardize(&self) -> Tensor {
        self.standardize_over(self.over_all().keeping())
    }

    /// As [`standardize`](Self::standardize), over `dims`.
    #[track_caller]
    pub fn standardize_dim(&self, dims: impl Ints) -> Tensor {
        self.standardize_over(Over::new("standardize", self, Some(&dims.to_list()), true))
    }

    #[track_caller]
    fn standardize_over(&self, over: Over) -> Tensor {
        let x = self.widened();
        let variance = over.variance(&x, if over.count(&x) > 1 { 1.0 } else { 0.0 });
        ((&x - over.mean(&x)) / variance.nonzero_or_one().sqrt())
            .masked_fill(&variance.eq(0), 0)
            .cast(self.dtype().or_float())
    }

    /// Gives the covariance matrix of the rows, whose columns are observations.
    #[track_caller]
    pub fn cov(&self) -> Tensor {
        self.cov_with(CovOptions::new())
    }

    /// [`cov`](Self::cov) with weights or another correction.
    #[track_caller]
    pub fn cov_with(&self, options: CovOptions) -> Tensor {
        let x = self.expect_rank("cov", ..=2, "[variables, observations]").widened().with_ones_at(0, 2 - self.ndim());
        let observations = x.shape()[1];
        let mut weights = x.like().ones([observations]);
        for (role, given) in [("fweights", &options.fweights), ("aweights", &options.aweights)] {
            let Some(given) = given else { continue };
            let counts = role == "aweights" || given.dtype().is_integer();
            ensure!(counts, DType, "cov", "fweights are counts, but are {}; use `aweights` for floats", given.dtype());
            given.ge(0).expect_all("cov", &format!("the {role} must not be negative"));
            weights *= given.expect_rank("cov", ..=1, "a vector of weights").ravel().expect_shape(
                "cov",
                role,
                &[observations],
            );
        }
        let total = weights.sum();
        if options.fweights.is_some() || options.aweights.is_some() {
            total.ne(0).expect_all("cov", "the weights must not all be 0");
        }
        let lost = options.aweights.map_or_else(|| Tensor::number(1), |aweights| (&weights * aweights).sum() / &total);
        let centered = &x - (&x * &weights).sum_keepdim(1) / &total;
        let covariance = centered.matmul(&(&centered * weights).t()) / (total - lost * options.correction).clamp_min(0);
        covariance.squeeze_all().cast(self.dtype().or_float())
    }

    /// Gives the matrix of Pearson correlations between the rows, whose columns are observations.
    #[track_caller]
    pub fn corrcoef(&self) -> Tensor {
        let covariance = self.expect_rank("corrcoef", ..=2, "[variables, observations]").widened().cov();
        let deviations = if covariance.ndim() == 0 { covariance.sqrt() } else { covariance.diagonal(0, 0, 1).sqrt() };
        let correlation = covariance / &deviations / deviations.with_ones_at(deviations.ndim(), deviations.ndim());
        // Rounding can step past 1, which is no reason to lose the derivative.
        let excess = correlation.detach() - correlation.detach().clamp(-1, 1);
        (correlation - excess).cast(self.dtype().or_float())
    }
}
