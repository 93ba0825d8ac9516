//! Finding values among others, and the distinct values of a tensor.

use super::shape::spliced;
use crate::args::{Int, options};
use crate::error::ensure;
use crate::promotion::result_type;
use crate::{DType, Tensor, cat, where_};

options! {
    /// Options of [`Tensor::unique_with`] and [`Tensor::unique_consecutive_with`].
    UniqueOptions {
        /// A dimension whose slices are compared as wholes. By default the elements are compared.
        dim: Option<i64> = None, |dim: impl Int| Some(dim.to_i64());
    }
}

const NO_ONE_SHAPE: &str = "so the result would have no one shape; use `sort`, and compare neighbours to get a mask";

impl Tensor {
    /// Gives the `i64` places where `values` would go into these ascending rows: before equal elements, or with `right` after them.
    ///
    /// A vector serves values of any shape. Otherwise all sizes but the last must agree. NaN goes to the end.
    ///
    /// ```
    /// use furnace::tensor;
    ///
    /// assert_eq!(tensor([1, 3, 3, 5]).searchsorted(&tensor([3, 6]), false), tensor([1, 4]));
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: &Tensor, right: bool) -> Tensor {
        let (name, ours, theirs) = ("searchsorted", self.shape(), values.shape());
        let leading = self.expect_rank(name, 1.., "sorted rows").ndim() - 1;
        let fits = leading == 0 || (ours.len() == theirs.len() && ours[..leading] == theirs[..leading]);
        ensure!(fits, Shape, name, "cannot look for {theirs:?} in {ours:?}; make all sizes but the last equal");
        let dtype = self.dtype().promote(values.dtype());
        let (sorted, sought) = (self.detach().cast(dtype), values.detach().cast(dtype));
        let places = count_before(&sorted, &if leading == 0 { sought.ravel() } else { sought }, right).reshaped(theirs);
        if values.is_floating_point() { places.masked_fill(&values.isnan(), ours[leading]) } else { places }
    }

    /// Gives the number of each element's bucket among ascending `boundaries`. With `right`, a bucket includes its lower boundary
    /// instead of its upper one.
    #[track_caller]
    pub fn bucketize(&self, boundaries: &Tensor, right: bool) -> Tensor {
        boundaries.expect_rank("bucketize", 1..=1, "a vector of boundaries").searchsorted(self, right)
    }

    /// Gives `true` for each element that equals one of `test_elements`.
    #[track_caller]
    pub fn isin(&self, test_elements: &Tensor) -> Tensor {
        if test_elements.numel() == 0 {
            return self.device().with_dtype(DType::Bool).zeros(self.shape());
        }
        let dtype = result_type([self, test_elements]);
        let dtype = if dtype.is_floating_point() { dtype } else { self.dtype().promote(test_elements.dtype()) };
        let (sought, sorted) =
            (self.detach().cast(dtype).ravel(), test_elements.detach().cast(dtype).ravel().sort(0, false).0);
        let places = count_before(&sorted.narrow(0, 0, sorted.numel() - 1), &sought, false);
        sorted.gather(0, &places).eq(sought).reshaped(self.shape())
    }

    /// Gives the distinct elements, ascending. Each NaN is distinct.
    ///
    /// Their number depends on the values, so this is refused inside `vmap` and `compile`.
    #[track_caller]
    pub fn unique(&self) -> Tensor {
        self.expect_readable("unique", NO_ONE_SHAPE);
        self.ravel().sort(0, false).0.unique_consecutive()
    }

    /// Gives the values of [`unique`](Self::unique), the place of each element among them, and how often each occurs.
    ///
    /// ```
    /// use furnace::{UniqueOptions, tensor};
    ///
    /// let (values, inverse, counts) = tensor([7, 2, 7]).unique_with(UniqueOptions::new());
    /// assert_eq!((values, inverse, counts), (tensor([2, 7]), tensor([1, 0, 1]), tensor([1, 2])));
    /// ```
    #[track_caller]
    pub fn unique_with(&self, options: UniqueOptions) -> (Tensor, Tensor, Tensor) {
        let name = "unique";
        self.expect_readable(name, NO_ONE_SHAPE);
        let (items, dim) = self.items(name, &options);
        let order = if items.ndim() == 1 { items.argsort(0, false) } else { lexicographic_order(&items, dim) };
        let (values, run, counts) = runs(name, &items.take_slices(name, dim, &order), dim);
        let inverse = run.zeros_like().scatter(0, &order, &run);
        (values, if options.dim.is_none() { inverse.reshaped(self.shape()) } else { inverse }, counts)
    }

    /// Gives the first of each run of equal elements, in row-major order. It is refused inside `vmap` and `compile`.
    #[track_caller]
    pub fn unique_consecutive(&self) -> Tensor {
        let (name, items) = ("unique_consecutive", self.ravel());
        self.expect_readable(name, NO_ONE_SHAPE);
        items.compressed(name, &starts_run(&items, 0))
    }

    /// Gives the values of [`unique_consecutive`](Self::unique_consecutive), the run of each element, and the runs' lengths.
    #[track_caller]
    pub fn unique_consecutive_with(&self, options: UniqueOptions) -> (Tensor, Tensor, Tensor) {
        let name = "unique_consecutive";
        self.expect_readable(name, NO_ONE_SHAPE);
        let (items, dim) = self.items(name, &options);
        let (values, run, counts) = runs(name, &items, dim);
        (values, if options.dim.is_none() { run.reshaped(self.shape()) } else { run }, counts)
    }

    /// What is compared, and the dimension that counts those items.
    #[track_caller]
    fn items(&self, operation: &str, options: &UniqueOptions) -> (Tensor, usize) {
        match options.dim {
            Some(dim) => (self.unchanged(), self.axis(operation, dim)),
            None => (self.ravel(), 0),
        }
    }
}

/// How many elements of its ascending row are less than each value or, with `inclusive`, not greater. It is one binary search for
/// all values at once.
#[track_caller]
pub(super) fn count_before(sorted: &Tensor, values: &Tensor, inclusive: bool) -> Tensor {
    let size = sorted.size(-1);
    let mut count = values.device().with_dtype(DType::I64).zeros(values.shape());
    // The answer is one of so many numbers from `count` on.
    let mut candidates = size + 1;
    while candidates > 1 {
        let half = candidates / 2;
        let probe = sorted.narrow(-1, half - 1, size + 1 - half).gather(-1, &count);
        let is_before = if inclusive { probe.le(values) } else { probe.lt(values) };
        count = where_(&is_before, &count + half, count);
        candidates -= half;
    }
    count
}

/// For each slice along `dim`, whether it differs from the one before.
#[track_caller]
fn starts_run(items: &Tensor, dim: usize) -> Tensor {
    let [earlier, later] = items.neighbours(dim);
    let others: Vec<usize> = (0..items.ndim()).filter(|&other| other != dim).collect();
    let changes = if others.is_empty() { later.ne(earlier) } else { later.ne(earlier).any_dim(others) };
    cat([changes.like().ones([items.shape()[dim].min(1)]), changes], 0)
}

/// The first slice of each run of equal ones, the run of each slice, and the runs' lengths.
#[track_caller]
fn runs(operation: &'static str, items: &Tensor, dim: usize) -> (Tensor, Tensor, Tensor) {
    let is_start = starts_run(items, dim);
    let starts = is_start.true_positions(operation);
    let lengths = cat([&starts, &starts.like().full([1], is_start.numel())], 0).diff(0);
    (items.take_slices(operation, dim, &starts), is_start.cumsum(0) - 1, lengths)
}

/// The order of the slices along `dim`, each read as a word in row-major order.
#[track_caller]
fn lexicographic_order(items: &Tensor, dim: usize) -> Tensor {
    let (count, width) = (items.shape()[dim], spliced(items.shape(), dim..dim + 1, &[]).iter().product::<usize>());
    // Ranks compare as the elements do, whatever their dtype.
    let ranks: Vec<i64> = items.detach().movedim(dim, 0).unique_with(UniqueOptions::new()).1.to_vec();
    let mut order: Vec<i64> = items.device().indices(count).to_vec();
    order.sort_by_key(|&item| &ranks[item as usize * width..][..width]);
    items.device().tensor(order)
}
