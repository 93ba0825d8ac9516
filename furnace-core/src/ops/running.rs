//! Running extremes, differences between neighbours, and integrals of samples.

use crate::args::{Int, at_least, options};
use crate::backend::{RunningExtreme, Scan, ScanKind};
use crate::dispatch::apply_one;
use crate::error::ensure;
use crate::{DType, Operand, Tensor, cat, where_};

options! {
    /// Options of [`Tensor::diff_with`].
    DiffOptions {
        /// How many times to take differences. The default is 1.
        n: usize = 1, |n: impl Int| at_least("diff", "order", 0, n);
        /// What to join to the start of the dimension first. The default is nothing.
        prepend: Option<Tensor> = None, |values: &Tensor| Some(values.clone());
        /// What to join to the end of the dimension first. The default is nothing.
        append: Option<Tensor> = None, |values: &Tensor| Some(values.clone());
    }
}

impl Tensor {
    /// Gives the largest element so far along a dimension, and the last index that has it. NaN is the largest.
    ///
    /// ```
    /// use furnace::tensor;
    ///
    /// assert_eq!(tensor([1, 3, 2]).cummax(0), (tensor([1, 3, 3]), tensor([0, 1, 1])));
    /// ```
    #[track_caller]
    pub fn cummax(&self, dim: impl Int) -> (Tensor, Tensor) {
        self.running_extreme(RunningExtreme { dim: self.axis("cummax", dim), least: false })
    }

    /// Gives the smallest element so far along a dimension, and the last index that has it. NaN is the smallest.
    #[track_caller]
    pub fn cummin(&self, dim: impl Int) -> (Tensor, Tensor) {
        self.running_extreme(RunningExtreme { dim: self.axis("cummin", dim), least: true })
    }

    #[track_caller]
    fn running_extreme(&self, search: RunningExtreme) -> (Tensor, Tensor) {
        let indices = apply_one(&search, [&self.detach().cast(self.dtype().or_i64().accumulator())]);
        (self.gather(search.dim, &indices), indices)
    }

    /// Computes `ln(cumsum(exp(x)))` along a dimension, without overflow or underflow.
    #[track_caller]
    pub fn logcumsumexp(&self, dim: impl Int) -> Tensor {
        let (dim, x) = (self.axis("logcumsumexp", dim), self.widened());
        // Each sum is kept relative to the largest element so far, and is rescaled when that changes.
        let largest = x.detach().cummax(dim).0;
        let is_finite = largest.isfinite();
        let shift = where_(&is_finite, &largest, 0);
        let rescaling = where_(&is_finite, (largest.roll(1, dim) - &shift).clamp_max(0).exp().nan_replaced(0.0), 0);
        let terms = where_(&is_finite, (x - &shift).exp(), 1);
        let sums = apply_one(&Scan { kind: ScanKind::Recurrence, dim, reverse: false }, [&rescaling, &terms]);
        where_(&is_finite, sums.log() + shift, largest).cast(self.dtype().or_float())
    }

    /// Gives each element along a dimension less the one before it, or for bools whether they differ.
    ///
    /// For the derivative of a function, see [`diff`](crate::diff).
    #[track_caller]
    pub fn diff(&self, dim: impl Int) -> Tensor {
        self.diff_with(dim, DiffOptions::new())
    }

    /// [`diff`](Self::diff) with options.
    #[track_caller]
    pub fn diff_with(&self, dim: impl Int, options: DiffOptions) -> Tensor {
        let (dim, DiffOptions { n, prepend, append }) = (self.axis("diff", dim), options);
        let mut x = match (&prepend, &append) {
            (None, None) => self.unchanged(),
            _ if n == 0 => self.unchanged(),
            _ => cat(prepend.iter().chain([self]).chain(&append), dim),
        };
        if n >= x.shape()[dim] || x.numel() == 0 {
            return x.narrow(dim, 0, x.shape()[dim].saturating_sub(n));
        }
        for _ in 0..n {
            let [earlier, later] = x.neighbours(dim);
            x = if x.dtype() == DType::Bool { later ^ earlier } else { later - earlier };
        }
        x
    }

    /// The first and the second of each pair of adjacent elements.
    #[track_caller]
    pub(super) fn neighbours(&self, dim: usize) -> [Tensor; 2] {
        let pairs = self.shape()[dim].saturating_sub(1);
        [self.narrow(dim, 0, pairs), self.narrow(dim, self.shape()[dim] - pairs, pairs)]
    }

    /// Integrates samples along a dimension by the trapezoid rule.
    ///
    /// `spacing` is the distance between samples, as a number. Or it has their positions: a vector, or a tensor that broadcasts.
    ///
    /// ```
    /// use furnace::tensor;
    ///
    /// let y = tensor([0.0, 2.0, 2.0]);
    /// assert_eq!((y.trapezoid(0.5, 0).item(), y.trapezoid(tensor([0.0, 1.0, 3.0]), 0).item()), (1.5, 5.0));
    /// ```
    #[track_caller]
    pub fn trapezoid(&self, spacing: impl Operand, dim: impl Int) -> Tensor {
        self.integrated("trapezoid", &spacing.into_operand(), dim.to_i64(), |areas, dim| areas.sum_dim(dim))
    }

    /// Gives the [`trapezoid`](Self::trapezoid) integral up to each sample but the first.
    #[track_caller]
    pub fn cumulative_trapezoid(&self, spacing: impl Operand, dim: impl Int) -> Tensor {
        self.integrated("cumulative_trapezoid", &spacing.into_operand(), dim.to_i64(), |areas, dim| areas.cumsum(dim))
    }

    #[track_caller]
    fn integrated(&self, name: &str, spacing: &Tensor, dim: i64, add_up: fn(&Tensor, i64) -> Tensor) -> Tensor {
        let dim = self.axis(name, dim);
        let from_end = dim as i64 - self.ndim() as i64;
        let widths = if spacing.ndim() == 0 {
            spacing.clone()
        } else {
            let positions =
                if spacing.ndim() == 1 { spacing.with_ones_at(1, self.ndim() - dim - 1) } else { spacing.clone() };
            let positions = positions.with_ones_at(0, self.ndim().saturating_sub(positions.ndim()));
            let (ours, theirs) = (self.shape()[dim], positions.size(from_end));
            ensure!(ours == theirs, Shape, name, "there are {ours} samples but {theirs} positions; give one for each");
            positions.widened().diff(from_end)
        };
        let [left, right] = self.widened().neighbours(dim);
        let dtype = crate::promotion::result_type([self, spacing]).or_float();
        add_up(&((left + right) * (widths * 0.5)), from_end).cast(dtype)
    }
}
