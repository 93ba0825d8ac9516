//! Order statistics: the elements that would stand at given places after a sort.

use super::shape::spliced;
use crate::args::{Int, options};
use crate::error::ensure;
use crate::{DType, Operand, Tensor, where_};

/// What a quantile that falls between two elements is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QuantileInterpolation {
    /// The point as far between them.
    #[default]
    Linear,
    /// The lesser.
    Lower,
    /// The greater.
    Higher,
    /// Their mean.
    Midpoint,
    /// The one whose place is nearer.
    Nearest,
}

options! {
    /// Options of [`Tensor::quantile_with`] and [`Tensor::nanquantile_with`].
    QuantileOptions {
        /// The dimension to reduce. The default is all of them.
        dim: Option<i64> = None, |dim: impl Int| Some(dim.to_i64());
        /// Whether each reduced dimension stays, with size 1. The default is `false`.
        keepdim: bool = false, |keepdim: bool| keepdim;
        /// What to give between two elements. The default is [`QuantileInterpolation::Linear`].
        interpolation: QuantileInterpolation = QuantileInterpolation::Linear, |interpolation: QuantileInterpolation| interpolation;
    }
}

/// Declares the two forms of a method that chooses an element along a dimension. `$index` finds it, and keeps the dimension.
macro_rules! choices {
    ($($(#[doc = $doc:literal])+ $name:literal: $dim:ident $keepdim:ident($($k:ident)?) = $index:ident;)*) => {
        impl Tensor {$(
            $(#[doc = $doc])+
            #[track_caller]
            pub fn $dim(&self, $($k: impl Int,)? dim: impl Int) -> (Tensor, Tensor) {
                let (values, indices) = self.$keepdim($($k,)? dim);
                (values.squeeze(dim.to_i64()), indices.squeeze(dim.to_i64()))
            }

            #[doc = concat!("As [`", stringify!($dim), "`](Self::", stringify!($dim), "), keeping the dimension with size 1.")]
            #[track_caller]
            pub fn $keepdim(&self, $($k: impl Int,)? dim: impl Int) -> (Tensor, Tensor) {
                let dim = self.occupied_axis($name, dim.to_i64());
                let indices = $index(&self.detach(), $($k.to_i64(),)? dim);
                (self.gather(dim, &indices), indices)
            }
        )*}
    };
}
choices! {
    /// Gives the [`median`](Self::median) along a dimension, and its index.
    "median": median_dim median_keepdim() = median_index;
    /// Gives the [`nanmedian`](Self::nanmedian) along a dimension, and its index.
    "nanmedian": nanmedian_dim nanmedian_keepdim() = nanmedian_index;
    /// Gives the `k`th smallest element along a dimension, counting from 1, and its index. NaN is the largest.
    "kthvalue": kthvalue kthvalue_keepdim(k) = kth_index;
    /// Gives the most frequent value along a dimension, the least if several are, and the last index that has it.
    "mode": mode mode_keepdim() = mode_index;
}

#[track_caller]
fn kth_index(x: &Tensor, k: i64, dim: usize) -> Tensor {
    let (shape, size) = (x.shape(), x.shape()[dim]);
    ensure!(
        (1..=size as i64).contains(&k),
        Index,
        "kthvalue",
        "dimension {dim} of {shape:?} has no element number {k}; use one from 1 to {size}"
    );
    x.order(k as usize, dim, false).narrow(dim, k - 1, 1)
}

#[track_caller]
fn median_index(x: &Tensor, dim: usize) -> Tensor {
    let middle = kth_index(x, x.shape()[dim].div_ceil(2) as i64, dim);
    if !x.is_floating_point() || x.is_seen_finite() {
        return middle;
    }
    let (largest, index) = x.max_keepdim(dim);
    where_(&largest.isnan(), index, middle)
}

#[track_caller]
fn nanmedian_index(x: &Tensor, dim: usize) -> Tensor {
    let last = (x.eq(x).sum_keepdim(dim) - 1).maximum(0);
    x.order(x.shape()[dim].div_ceil(2), dim, false).gather(dim, &last.trunc_divide(2))
}

#[track_caller]
fn mode_index(x: &Tensor, dim: usize) -> Tensor {
    let (sorted, order) = x.sort(dim, false);
    let pairs = x.shape()[dim] - 1;
    let changes = sorted.narrow(dim, 1, pairs).ne(sorted.narrow(dim, 0, pairs));
    let first = order.like().zeros(&spliced(x.shape(), dim..dim + 1, &[1])[..]);
    let run = crate::cat([first, changes.cumsum(dim)], dim);
    let lengths = order.zeros_like().scatter_add(dim, &run, 1);
    let end = lengths.cumsum(dim).gather(dim, &lengths.argmax_keepdim(dim));
    order.gather(dim, &(end - 1))
}

impl Tensor {
    /// Resolves a dimension from which an element is to be chosen.
    #[track_caller]
    fn occupied_axis(&self, operation: &str, dim: i64) -> usize {
        let (dim, shape) = (self.axis(operation, dim), self.shape());
        ensure!(shape[dim] > 0, Shape, operation, "shape {shape:?} has no element to choose in dimension {dim}");
        dim
    }

    /// Gives the middle element, or the lower of the two. It is NaN if any element is.
    ///
    /// ```
    /// assert_eq!(furnace::tensor([4, 1, 3, 2]).median().item(), 2.0);
    /// ```
    #[track_caller]
    pub fn median(&self) -> Tensor {
        self.ravel().median_dim(0).0
    }

    /// Gives the [`median`](Self::median) of the elements that are not NaN.
    #[track_caller]
    pub fn nanmedian(&self) -> Tensor {
        self.ravel().nanmedian_dim(0).0
    }

    /// Gives the value below which the share `q` of the elements lies. It is NaN if any element is.
    ///
    /// `q` is a number or a tensor, from 0 to 1. A vector of them adds a leading dimension to the result.
    ///
    /// ```
    /// use furnace::tensor;
    ///
    /// assert_eq!(tensor([0.0, 4.0, 2.0]).quantile(tensor([0.25, 1.0])), tensor([1.0, 4.0]));
    /// ```
    #[track_caller]
    pub fn quantile(&self, q: impl Operand) -> Tensor {
        self.quantile_with(q, QuantileOptions::new())
    }

    /// [`quantile`](Self::quantile) with options.
    #[track_caller]
    pub fn quantile_with(&self, q: impl Operand, options: QuantileOptions) -> Tensor {
        self.quantiles("quantile", &q.into_operand(), &options, false)
    }

    /// Gives the [`quantile`](Self::quantile) of the elements that are not NaN.
    #[track_caller]
    pub fn nanquantile(&self, q: impl Operand) -> Tensor {
        self.nanquantile_with(q, QuantileOptions::new())
    }

    /// [`nanquantile`](Self::nanquantile) with options.
    #[track_caller]
    pub fn nanquantile_with(&self, q: impl Operand, options: QuantileOptions) -> Tensor {
        self.quantiles("nanquantile", &q.into_operand(), &options, true)
    }

    #[track_caller]
    fn quantiles(&self, name: &str, q: &Tensor, options: &QuantileOptions, skips_nan: bool) -> Tensor {
        let q = q.as_tensor(self.device(), DType::F64).cast(DType::F64);
        q.expect_rank(name, ..=1, "one share `q` or a vector of them");
        (q.ge(0) & q.le(1)).expect_all(name, "`q` must lie between 0 and 1");
        let dim = options.dim.map(|dim| self.axis(name, dim));
        let rows = dim.map_or_else(|| self.ravel(), |dim| self.movedim(dim, -1)).widened();
        let size = rows.shape()[rows.occupied_axis(name, -1)];

        // NaN sorts last, so the last place gives NaN for a row that has one.
        let count = rows.eq(&rows).sum_keepdim(-1);
        let rank = q.ravel() * (&count - 1).maximum(0);
        let rank = if skips_nan { rank } else { rank.masked_fill(&count.lt(size), size - 1) };
        let order = rows.argsort(-1, false);
        let at = |place: Tensor| rows.gather(-1, &order.gather(-1, &place.cast(DType::I64).clamp(0, size - 1)));
        let between = |share: Tensor| {
            let (below, above) = (at(rank.floor()), at(rank.ceil()));
            // An infinite element is its own quantile, though it has no distance from itself.
            where_(&(below.isinf() & below.eq(&above)), &below, below.lerp(&above, share))
        };
        let values = match options.interpolation {
            QuantileInterpolation::Linear => between((&rank - rank.floor()).cast(rows.dtype())),
            QuantileInterpolation::Midpoint => between(Tensor::number(0.5)),
            QuantileInterpolation::Lower => at(rank.floor()),
            QuantileInterpolation::Higher => at(rank.ceil()),
            QuantileInterpolation::Nearest => at(rank.round()),
        };

        let reduced = dim.map_or(0..self.ndim(), |dim| dim..dim + 1);
        let kept = vec![1; if options.keepdim { reduced.len() } else { 0 }];
        let shape = [q.shape(), &spliced(self.shape(), reduced, &kept)].concat();
        values.movedim(-1, 0).reshaped(&shape).cast(self.dtype().or_float())
    }
}
