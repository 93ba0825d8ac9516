//! What convolution and pooling share: images with or without a batch, and sizes given once or for each dimension.

use crate::Tensor;
use crate::args::at_least;
use crate::backend::Window;
use crate::error::ensure;

/// Larger kernels, strides and paddings are refused, so that no product of two overflows.
pub(super) const LIMIT: usize = i32::MAX as usize;

/// An operation on images with `dims` spatial dimensions.
#[derive(Clone, Copy)]
pub(super) struct Spatial {
    pub(super) name: &'static str,
    pub(super) dims: usize,
}

impl Spatial {
    /// The input as `[batch, channels, ..]`.
    #[track_caller]
    pub(super) fn batched(self, x: &Tensor) -> Tensor {
        let expected = [
            "[batch, channels, length]",
            "[batch, channels, height, width]",
            "[batch, channels, depth, height, width]",
        ];
        x.expect_rank(self.name, self.dims + 1..=self.dims + 2, expected[self.dims - 1])
            .with_ones_at(0, self.dims + 2 - x.ndim())
    }

    /// The result with a batch only if the input had one.
    #[track_caller]
    pub(super) fn like_input(self, result: &Tensor, input: &Tensor) -> Tensor {
        result.reshaped(&result.shape()[self.dims + 2 - input.ndim()..])
    }

    /// The spatial sizes of `x`, as a `Window` holds them.
    pub(super) fn sizes(self, x: &Tensor) -> [usize; 3] {
        let mut sizes = [1; 3];
        sizes[3 - self.dims..].copy_from_slice(&x.shape()[x.ndim() - self.dims..]);
        sizes
    }

    /// An argument given once or for each dimension, as a `Window` holds it. Unused entries are `least`.
    #[track_caller]
    pub(super) fn each(self, role: &str, least: usize, values: &[i64]) -> [usize; 3] {
        let fits = values.len() == 1 || values.len() == self.dims;
        ensure!(fits, Value, self.name, "the {role} {values:?} needs one entry, or {}", self.dims);
        let mut each = [least; 3];
        for (slot, &value) in each[3 - self.dims..].iter_mut().zip(values.iter().cycle()) {
            *slot = at_least(self.name, role, least, value);
            ensure!(*slot <= LIMIT, Value, self.name, "the {role} {value} is above the limit of {LIMIT}");
        }
        each
    }

    /// Sets how many windows fit, with `after` places of padding at the end. With `ceil`, a last partial one counts too.
    #[track_caller]
    pub(super) fn count(self, window: &mut Window, after: [usize; 3], ceil: bool) {
        for (dim, after) in after.into_iter().enumerate() {
            let (stride, reach) = (window.stride[dim], window.extent(dim));
            let (start, slack) = (window.image[dim] + window.padding[dim], if ceil { stride - 1 } else { 0 });
            let (image, padded) = (&window.image[3 - self.dims..], start + after);
            ensure!(
                padded + slack >= reach && window.image[dim] > 0,
                Shape,
                self.name,
                "a window that spans {reach} does not fit the padded size {padded} of an image {image:?}; use a smaller kernel or more padding"
            );
            let count = (padded + slack - reach) / stride + 1;
            // A window must not start in the padding at the end.
            window.count[dim] = count - usize::from(ceil && (count - 1) * stride >= start);
        }
    }
}

impl Window {
    /// The distance that one window spans.
    pub(super) fn extent(&self, dim: usize) -> usize {
        (self.kernel[dim] - 1).saturating_mul(self.dilation[dim]).saturating_add(1)
    }
}
