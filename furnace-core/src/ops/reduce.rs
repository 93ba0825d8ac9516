//! Reductions and running reductions.

use crate::args::{Int, Ints};
use crate::backend::{Reduce, ReduceKind, Scan, ScanKind};
use crate::dispatch::apply_one;
use crate::error::ensure;
use crate::layout::Dims;
use crate::primitives::logsumexp::LogSumExp;
use crate::{DType, Tensor};

/// The dimensions that a reduction runs over.
#[derive(Clone, Copy)]
pub(crate) struct Over {
    dims: u64,
    pub(super) keepdim: bool,
}

impl Over {
    /// `None` is all dimensions.
    #[track_caller]
    pub(crate) fn new(operation: &str, x: &Tensor, dims: Option<&[i64]>, keepdim: bool) -> Over {
        let dims = dims.map_or_else(|| (0..x.ndim()).collect(), |dims| x.axes(operation, dims));
        Over { dims: dims.iter().fold(0, |bits, dim| bits | 1 << dim), keepdim }
    }

    pub(super) fn keeping(self) -> Over {
        Over { keepdim: true, ..self }
    }

    pub(super) fn has(self, dim: usize) -> bool {
        self.dims >> dim & 1 == 1
    }

    /// How many elements go into each result.
    pub(crate) fn count(self, x: &Tensor) -> usize {
        (0..x.ndim()).filter(|&dim| self.has(dim)).map(|dim| x.shape()[dim]).product()
    }

    #[track_caller]
    pub(super) fn reduce(self, reduction: ReduceKind, x: &Tensor) -> Tensor {
        if self.dims == 0 {
            x.unchanged()
        } else {
            apply_one(&Reduce { reduction, dims: self.dims, keepdim: self.keepdim }, [x])
        }
    }

    #[track_caller]
    pub(super) fn sum(self, x: &Tensor) -> Tensor {
        self.reduce(ReduceKind::Sum, &x.cast(x.dtype().or_i64()).autocast_wide())
    }

    #[track_caller]
    pub(super) fn mean(self, x: &Tensor) -> Tensor {
        (self.sum(&x.widened()) / self.count(x)).cast(x.dtype().or_float())
    }

    #[track_caller]
    fn extreme(self, operation: &str, reduction: ReduceKind, x: &Tensor) -> Tensor {
        let shape = x.shape();
        ensure!(
            self.count(x) > 0,
            Shape,
            operation,
            "shape {shape:?} has no element to choose in the reduced dimensions"
        );
        self.reduce(reduction, x)
    }

    #[track_caller]
    pub(super) fn amax(self, x: &Tensor) -> Tensor {
        self.extreme("amax", ReduceKind::Max, x)
    }

    #[track_caller]
    pub(super) fn amin(self, x: &Tensor) -> Tensor {
        self.extreme("amin", ReduceKind::Min, x)
    }

    #[track_caller]
    fn any(self, x: &Tensor) -> Tensor {
        if self.count(x) == 0 { self.sum(x).ne(0) } else { self.amax(&x.cast(DType::Bool)) }
    }

    #[track_caller]
    fn all(self, x: &Tensor) -> Tensor {
        if self.count(x) == 0 { self.sum(x).eq(0) } else { self.amin(&x.cast(DType::Bool)) }
    }

    #[track_caller]
    fn logsumexp(self, x: &Tensor) -> Tensor {
        let wide = x.widened();
        if self.count(x) == 0 {
            return self.sum(&wide).log().cast(x.dtype().or_float());
        }
        let (reduced, kept): (Dims, Dims) = (0..x.ndim()).partition(|&dim| self.has(dim));
        let result = match reduced[..] {
            [] => wide,
            [dim] => apply_one(&LogSumExp { dim }, [&wide]),
            _ => {
                let rows = wide.permuted(kept.iter().chain(&reduced).copied().collect()).flatten(kept.len(), -1);
                apply_one(&LogSumExp { dim: kept.len() }, [&rows])
            }
        };
        result.reshaped(&self.result_shape(x)).cast(x.dtype().or_float())
    }

    pub(super) fn result_shape(self, x: &Tensor) -> Dims {
        let dims = (0..x.ndim()).filter(|&dim| self.keepdim || !self.has(dim));
        dims.map(|dim| if self.has(dim) { 1 } else { x.shape()[dim] }).collect()
    }

    // The rest run over exactly one dimension.

    #[track_caller]
    fn prod(self, x: &Tensor) -> Tensor {
        self.reduce(ReduceKind::Prod, &x.cast(x.dtype().or_i64()).autocast_wide())
    }

    #[track_caller]
    fn argmax(self, x: &Tensor) -> Tensor {
        self.extreme("argmax", ReduceKind::ArgMax, x)
    }

    #[track_caller]
    fn argmin(self, x: &Tensor) -> Tensor {
        self.extreme("argmin", ReduceKind::ArgMin, x)
    }

    /// The chosen elements, and their indices.
    #[track_caller]
    fn pick(self, operation: &str, reduction: ReduceKind, x: &Tensor) -> (Tensor, Tensor) {
        let (indices, dim) = (self.keeping().extreme(operation, reduction, x), self.dims.trailing_zeros());
        let values = x.gather(dim, &indices);
        if self.keepdim { (values, indices) } else { (values.squeeze(dim), indices.squeeze(dim)) }
    }

    #[track_caller]
    fn max(self, x: &Tensor) -> (Tensor, Tensor) {
        self.pick("max", ReduceKind::ArgMax, x)
    }

    #[track_caller]
    fn min(self, x: &Tensor) -> (Tensor, Tensor) {
        self.pick("min", ReduceKind::ArgMin, x)
    }
}

/// Declares `name_dim` and `name_keepdim` for a method of `Over`.
macro_rules! along_dims {
    ($($what:literal: $method:ident, $dim:ident, $keepdim:ident ($dims:ident: $bound:ident) -> $result:ty;)*) => {
        impl Tensor {$(
            #[doc = concat!("Gives ", $what, " over `", stringify!($dims), "`.")]
            #[track_caller]
            pub fn $dim(&self, $dims: impl $bound) -> $result {
                Over::new(stringify!($method), self, Some(&along_dims!(@$bound $dims)), false).$method(self)
            }

            #[doc = concat!("As [`", stringify!($dim), "`](Self::", stringify!($dim), "), keeping each reduced dimension with size 1.")]
            #[track_caller]
            pub fn $keepdim(&self, $dims: impl $bound) -> $result {
                Over::new(stringify!($method), self, Some(&along_dims!(@$bound $dims)), true).$method(self)
            }
        )*}
    };
    (@Ints $dims:ident) => { $dims.to_list() };
    (@Int $dim:ident) => { [$dim.to_i64()] };
}
pub(super) use along_dims;

along_dims! {
    "the sum": sum, sum_dim, sum_keepdim (dims: Ints) -> Tensor;
    "the mean": mean, mean_dim, mean_keepdim (dims: Ints) -> Tensor;
    "the largest value, whose derivative ties share equally,": amax, amax_dim, amax_keepdim (dims: Ints) -> Tensor;
    "the smallest value, whose derivative ties share equally,": amin, amin_dim, amin_keepdim (dims: Ints) -> Tensor;
    "whether any element is not zero": any, any_dim, any_keepdim (dims: Ints) -> Tensor;
    "whether no element is zero": all, all_dim, all_keepdim (dims: Ints) -> Tensor;
    "`ln(sum(exp(x)))`": logsumexp, logsumexp_dim, logsumexp_keepdim (dims: Ints) -> Tensor;
    "the product": prod, prod_dim, prod_keepdim (dim: Int) -> Tensor;
    "the index of the first largest value": argmax, argmax_dim, argmax_keepdim (dim: Int) -> Tensor;
    "the index of the first smallest value": argmin, argmin_dim, argmin_keepdim (dim: Int) -> Tensor;
    "the first largest value and its index": max, max_dim, max_keepdim (dim: Int) -> (Tensor, Tensor);
    "the first smallest value and its index": min, min_dim, min_keepdim (dim: Int) -> (Tensor, Tensor);
}

impl Tensor {
    #[track_caller]
    pub(super) fn over_all(&self) -> Over {
        Over::new("reduce", self, None, false)
    }

    /// Gives the sum of all elements. Integers and bools give `i64`.
    #[track_caller]
    pub fn sum(&self) -> Tensor {
        self.over_all().sum(self)
    }

    /// Gives the mean of all elements. Integers and bools give `f32`.
    #[track_caller]
    pub fn mean(&self) -> Tensor {
        self.over_all().mean(self)
    }

    /// Gives the largest element, or NaN if there is one. Ties share the derivative equally.
    #[track_caller]
    pub fn max(&self) -> Tensor {
        self.over_all().extreme("max", ReduceKind::Max, self)
    }

    /// Gives the smallest element, or NaN if there is one. Ties share the derivative equally.
    #[track_caller]
    pub fn min(&self) -> Tensor {
        self.over_all().extreme("min", ReduceKind::Min, self)
    }

    /// Gives whether any element is not zero.
    #[track_caller]
    pub fn any(&self) -> Tensor {
        self.over_all().any(self)
    }

    /// Gives whether no element is zero.
    #[track_caller]
    pub fn all(&self) -> Tensor {
        self.over_all().all(self)
    }

    /// Computes `ln(sum(exp(x)))` over all elements, without overflow.
    #[track_caller]
    pub fn logsumexp(&self) -> Tensor {
        self.over_all().logsumexp(self)
    }

    /// Gives the product of all elements. Integers and bools give `i64`.
    #[track_caller]
    pub fn prod(&self) -> Tensor {
        self.ravel().prod_dim(0)
    }

    /// Gives the row-major position of the first largest element. NaN is the largest.
    #[track_caller]
    pub fn argmax(&self) -> Tensor {
        self.ravel().argmax_dim(0)
    }

    /// Gives the row-major position of the first smallest element. NaN is the smallest.
    #[track_caller]
    pub fn argmin(&self) -> Tensor {
        self.ravel().argmin_dim(0)
    }

    /// Gives the running sum along a dimension.
    #[track_caller]
    pub fn cumsum(&self, dim: impl Int) -> Tensor {
        self.scan(ScanKind::Sum, self.axis("cumsum", dim))
    }

    /// Gives the running product along a dimension.
    #[track_caller]
    pub fn cumprod(&self, dim: impl Int) -> Tensor {
        self.scan(ScanKind::Prod, self.axis("cumprod", dim))
    }

    #[track_caller]
    fn scan(&self, kind: ScanKind, dim: usize) -> Tensor {
        apply_one(&Scan { kind, dim, reverse: false }, [&self.cast(self.dtype().or_i64()).autocast_wide()])
    }
}
