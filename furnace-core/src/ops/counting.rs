//! Counting elements, and reductions that pass over NaN.

use super::reduce::{Over, along_dims};
use crate::args::{Int, Ints, at_least};
use crate::error::ensure;
use crate::{DType, Tensor, where_};

impl Over {
    #[track_caller]
    fn nansum(self, x: &Tensor) -> Tensor {
        self.sum(&x.nan_replaced(0.0))
    }

    #[track_caller]
    fn nanmean(self, x: &Tensor) -> Tensor {
        (self.nansum(&x.widened()) / self.sum(&x.eq(x))).cast(x.dtype().or_float())
    }

    #[track_caller]
    fn count_nonzero(self, x: &Tensor) -> Tensor {
        self.sum(&x.detach().cast(DType::Bool))
    }
}

along_dims! {
    "the sum of the elements that are not NaN": nansum, nansum_dim, nansum_keepdim (dims: Ints) -> Tensor;
    "the mean of the elements that are not NaN": nanmean, nanmean_dim, nanmean_keepdim (dims: Ints) -> Tensor;
    "the number of elements that are not zero": count_nonzero, count_nonzero_dim, count_nonzero_keepdim (dims: Ints) -> Tensor;
}

impl Tensor {
    /// Gives the sum of the elements that are not NaN.
    #[track_caller]
    pub fn nansum(&self) -> Tensor {
        self.over_all().nansum(self)
    }

    /// Gives the mean of the elements that are not NaN, or NaN if there are none.
    #[track_caller]
    pub fn nanmean(&self) -> Tensor {
        self.over_all().nanmean(self)
    }

    /// Gives the number of elements that are not zero, as an `i64`.
    #[track_caller]
    pub fn count_nonzero(&self) -> Tensor {
        self.over_all().count_nonzero(self)
    }

    /// Counts the elements in each of `bins` equal parts of `min..=max`, in the tensor's dtype. NaN is in none.
    ///
    /// A bin includes its lower edge, and the last one both. If `min` equals `max`, the range is that of the elements.
    ///
    /// ```
    /// use furnace::tensor;
    ///
    /// assert_eq!(tensor([0.0, 0.4, 1.0, 7.0]).histc(2, 0.0, 1.0), tensor([2.0, 1.0]));
    /// ```
    #[track_caller]
    pub fn histc(&self, bins: impl Int, min: f64, max: f64) -> Tensor {
        let (name, x) = ("histc", self.detach().ravel().cast(DType::F64));
        let bins = at_least(name, "number of bins", 1, bins);
        let is_range = min <= max && (max - min).is_finite();
        ensure!(is_range, Value, name, "{min}..={max} is no finite range; give a `min` that is not above `max`");
        let (low, high) = if min == max && x.numel() > 0 {
            let (least, most) = (x.nan_replaced(f64::INFINITY).min(), x.nan_replaced(f64::NEG_INFINITY).max());
            (&most - &least).lt(f64::INFINITY).expect_all(name, "the elements have no finite range; give one");
            let margin = least.eq(&most).cast(DType::F64);
            (least - &margin, most + margin)
        } else {
            (Tensor::number(min), Tensor::number(max))
        };
        let bin = ((&x - &low) * bins / (&high - &low)).clamp_max(bins - 1);
        // What is outside goes to one more bin, which is dropped.
        let bin = where_(&(x.ge(&low) & x.le(&high)), bin, bins).cast(DType::I64);
        bin.like().zeros([bins.saturating_add(1)]).scatter_add(0, &bin, 1).narrow(0, 0, bins).cast(self.dtype())
    }
}
