//! The check of a pattern that the user has given.
//!
//! An entry that the pattern lacks is lost, or is added to another of its colour. So the derivative is taken along one more direction,
//! whose elements all differ, and the sparse matrix must give the same product with that.

use furnace_core::internal::errors::expect_all;
use furnace_core::internal::solvers::epsilon;
use furnace_core::{Tensor, cat};

use super::colouring::{Mode, Rows};
use super::indices;

/// The two products may differ by this share of the terms of an element, since a function may compute in fewer bits inside.
const OWN_SHARE: f64 = 1e-3;
/// An element in which terms cancel has their rounding errors. So they may also differ by this share of the largest element's terms.
const LARGEST_SHARE: f64 = 1e-5;

pub(super) struct Probe {
    pub(super) direction: Tensor,
}

impl Probe {
    /// The direction is irregular, but draws nothing from the user's generator.
    pub(super) fn new(len: usize, like: &Tensor) -> Probe {
        let elements: Vec<f64> = (0..len).map(|place| 2.0 + (place as f64).powi(2).sin()).collect();
        Probe { direction: like.like().tensor(elements).to(like.dtype()) }
    }

    /// `derivative` is the function's along the direction, and `values` are the pattern's entries.
    #[track_caller]
    pub(super) fn check(&self, name: &str, pattern: &Rows, mode: Mode, values: &Tensor, derivative: &Tensor) {
        let (values, derivative) = (values.detach(), derivative.detach());
        let rows = indices(values.device(), pattern.coordinates().map(|(row, _)| row));
        let columns = indices(values.device(), pattern.columns.iter().copied());
        let (summed, kept) = if mode == Mode::Rows { (rows, columns) } else { (columns, rows) };
        let terms = (values * self.direction.gather(0, &summed)).to(derivative.dtype());
        let product = derivative.zeros_like().index_add(0, &kept, &terms);
        let sizes = derivative.zeros_like().index_add(0, &kept, terms.abs());

        let rounding = 100.0 * epsilon(sizes.dtype());
        let largest = cat([&sizes, &sizes.like().zeros([1])], 0).max();
        let allowed = OWN_SHARE * sizes + LARGEST_SHARE.max(rounding) * largest + rounding;
        let problem = "the pattern lacks an entry that is not zero; add it, or find the pattern with `of_jacobian` or `of_hessian`";
        expect_all(&!(derivative - product).abs().gt(allowed), name, problem);
    }
}
