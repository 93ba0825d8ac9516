//! Variances, norms and covariances.

use super::reduce::{Over, along_dims};
use crate::args::{IntList, Ints, options};
use crate::error::ensure;
use crate::layout::Span;
use crate::{DType, Tensor, where_};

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

/// A sum of squares, as `value / scale²`, so that neither part overflows or underflows.
pub(crate) struct Squares {
    /// The terms that were squared: the given ones, times the scale.
    pub(crate) terms: Tensor,
    /// These two keep the reduced dimensions. The scale is a constant, and is the number 1 unless the values need another.
    pub(crate) sum: Tensor,
    pub(crate) scale: Tensor,
}

impl Over {
    /// The sum of the squared magnitudes of floats of at least 32 bits, or of complex numbers. Small terms are scaled up by at most `largest_scale`.
    #[track_caller]
    pub(crate) fn squares(self, x: &Tensor, largest_scale: f64) -> Squares {
        let (over, epsilon) = (self.keeping(), x.dtype().epsilon());
        let square = |x: &Tensor| if x.is_complex() { x.real().square() + x.imag().square() } else { x.square() };
        // The range is narrow enough for the powers in higher derivatives too.
        let least = if largest_scale < epsilon.recip() { 0.0 } else { epsilon.powi(2) };
        let sum = over.sum(&square(x));
        if x.numel() == 0 || sum.is_seen_to(|sum| (least..epsilon.powi(-2)).contains(&sum)) {
            return Squares { terms: x.clone(), sum, scale: Tensor::number(1) };
        }
        let scale = Over::scale_to_one(&over.amax(&x.detach().abs())).clamp_max(largest_scale.max(1.0));
        let terms = x * &scale;
        Squares { sum: over.sum(&square(&terms)), terms, scale }
    }

    /// A finite factor that brings a magnitude near 1. It is exactly 1 for one that is moderate.
    #[track_caller]
    fn scale_to_one(magnitude: &Tensor) -> Tensor {
        let (epsilon, least) = (magnitude.dtype().epsilon(), magnitude.dtype().smallest_normal());
        let is_extreme = (magnitude.gt(0) & magnitude.lt(epsilon)) | magnitude.gt(epsilon.recip());
        where_(&is_extreme, magnitude.clamp(least, least.recip()).reciprocal(), 1)
    }

    /// The [`squares`](Self::squares) of the deviations from the mean.
    #[track_caller]
    fn deviations(self, x: &Tensor, largest_scale: f64) -> Squares {
        let mut x = x.widened();
        if x.numel() == 0 {
            return self.squares(&x, 1.0);
        }
        // Measuring from the first element makes the variance of equal values exactly 0.
        let reduced = (0..x.ndim()).filter(|&dim| self.has(dim));
        let first = reduced.fold(x.detach(), |first, dim| first.sliced(dim, Span::new(0, 1)));
        let shifted = &x - &first;
        let mean = self.keeping().mean(&shifted);
        if mean.is_seen_to(|mean| mean.abs() < x.dtype().largest().sqrt()) {
            return self.squares(&(shifted - mean), largest_scale);
        }
        // Differences and their sum can overflow too. A power of two shrinks them exactly.
        let is_huge = self.keeping().amax(&x.detach().abs()).gt(x.dtype().largest().sqrt());
        let shrink = where_(&is_huge, x.real().like().full((), 0.5f64.powi(50)), 1);
        x = x * &shrink - first * &shrink;
        let squares = self.squares(&(&x - self.keeping().mean(&x)), largest_scale);
        let floor = x.dtype().smallest_normal() / 2.0;
        let scale = (&shrink * &squares.scale).clamp_min(floor);
        let adjustment = &scale / shrink / &squares.scale;
        Squares { terms: squares.terms * &adjustment, sum: squares.sum * adjustment.square(), scale }
    }

    /// The divisor of a variance.
    fn degrees_of_freedom(self, x: &Tensor, correction: f64) -> f64 {
        (self.count(x) as f64 - correction).max(0.0)
    }

    #[track_caller]
    fn variance(self, x: &Tensor, correction: f64) -> Tensor {
        // If the squares underflow, so does the result.
        let Squares { sum, scale, .. } = self.deviations(x, 1.0);
        self.finish(unscaled(unscaled(sum / self.degrees_of_freedom(x, correction), &scale), &scale), x)
    }

    #[track_caller]
    fn deviation(self, x: &Tensor, correction: f64) -> Tensor {
        let Squares { sum, scale, .. } = self.deviations(x, f64::INFINITY);
        self.finish(unscaled((sum / self.degrees_of_freedom(x, correction)).sqrt_flat_at_zero(), &scale), x)
    }

    /// Gives a result that kept its dimensions the shape and the dtype that it is to have.
    #[track_caller]
    fn finish(self, result: Tensor, x: &Tensor) -> Tensor {
        result.reshaped(&self.result_shape(x)).cast(x.dtype().or_float().to_real())
    }

    #[track_caller]
    fn var(self, x: &Tensor) -> Tensor {
        self.variance(x, 1.0)
    }

    #[track_caller]
    fn std(self, x: &Tensor) -> Tensor {
        self.deviation(x, 1.0)
    }

    #[track_caller]
    fn norm(self, x: &Tensor) -> Tensor {
        self.norm_of_order(x, 2.0)
    }

    #[track_caller]
    fn norm_of_order(self, x: &Tensor, ord: f64) -> Tensor {
        let (over, wide) = (self.keeping(), x.widened());
        let norm = match ord {
            2.0 => {
                let Squares { sum, scale, .. } = self.squares(&wide, f64::INFINITY);
                unscaled(sum.sqrt_flat_at_zero(), &scale)
            }
            1.0 => over.sum(&wide.abs()),
            0.0 => over.sum(&wide.ne(0)),
            f64::INFINITY => over.amax(&wide.abs()),
            f64::NEG_INFINITY => over.amin(&wide.abs()),
            _ => over.norm_by_powers(&wide.abs(), ord),
        };
        self.finish(norm, x)
    }

    #[track_caller]
    fn norm_by_powers(self, magnitudes: &Tensor, ord: f64) -> Tensor {
        // In units of the element with the greatest power, no power overflows.
        let unit = match magnitudes.numel() {
            0 => Tensor::number(1),
            _ => {
                let leader = if ord > 0.0 { self.amax(&magnitudes.detach()) } else { self.amin(&magnitudes.detach()) };
                where_(&(leader.gt(0) & leader.isfinite()), leader, 1)
            }
        };
        // At zero the powers have no finite derivative, so it is taken to be 0.
        let flat_power = |x: Tensor, exponent: f64| x.pow(exponent).masked_fill(&x.eq(0), 0f64.powf(exponent));
        flat_power(self.sum(&flat_power(magnitudes / &unit, ord)), 1.0 / ord) * unit
    }
}

/// Undoes the scale of some [`Squares`].
#[track_caller]
pub(crate) fn unscaled(x: Tensor, scale: &Tensor) -> Tensor {
    if scale.is_number() { x } else { x / scale }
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
        over.variance(self, options.correction)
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
        over.deviation(self, options.correction)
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

    /// See [`formulas::norm_times`](crate::internal::formulas::norm_times).
    #[track_caller]
    pub(crate) fn norm_times(&self, ord: f64, factor: f64) -> Tensor {
        let over = self.over_all();
        let wide = self.widened();
        let (norm, scale) = if ord == 2.0 {
            let Squares { sum, scale, .. } = over.squares(&wide, f64::INFINITY);
            (sum.sqrt_flat_at_zero(), scale)
        } else {
            let scale = Over::scale_to_one(&over.amax(&wide.detach().abs()));
            (over.norm_of_order(&(wide * &scale), ord), scale)
        };
        unscaled(norm.cast(DType::F64) * factor, &scale).reshaped(&[])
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
        let Squares { terms, sum, .. } = over.deviations(self, f64::INFINITY);
        let variance = sum / over.count(self).saturating_sub(1).max(1);
        (terms / variance.sqrt()).masked_fill(&variance.eq(0), 0).cast(self.dtype().or_float())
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
        let mut weights = x.real().like().ones([observations]);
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
        // Dividing first keeps the sum of the products from overflowing where their mean does not.
        let divisor = (total - lost * options.correction).clamp_min(0);
        let shrink = divisor.detach().clamp_min(1);
        let covariance = centered.matmul(&(&centered * (weights / &shrink)).adjoint()) / (divisor / shrink);
        covariance.squeeze_all().cast(self.dtype().or_float())
    }

    /// Gives the matrix of Pearson correlations between the rows, whose columns are observations.
    #[track_caller]
    pub fn corrcoef(&self) -> Tensor {
        let rows = self.expect_rank("corrcoef", ..=2, "[variables, observations]").with_ones_at(0, 2 - self.ndim());
        // Correlations do not depend on the rows' scales.
        let covariance = Over::new("corrcoef", &rows, Some(&[1]), true).deviations(&rows, f64::INFINITY).terms.cov();
        let deviations = if covariance.ndim() == 0 { covariance.sqrt() } else { covariance.diagonal(0, 0, 1).sqrt() };
        let correlation = covariance / &deviations / deviations.with_ones_at(deviations.ndim(), deviations.ndim());
        // Rounding can step past 1, which is no reason to lose the derivative.
        let excess = correlation.detach() - correlation.detach().clamp(-1, 1);
        (correlation - excess).cast(self.dtype().or_float())
    }
}
