//! The same values in another dtype, on another device or in another order in memory.

use crate::dispatch::apply_one;
use crate::primitives::copy::Transfer;
use crate::{DType, Device, Tensor};

/// What [`Tensor::to`] converts to: a [`DType`], or a [`Device`] or a reference to one.
pub trait Target: sealed::Target {}

impl<T: sealed::Target> Target for T {}

pub(crate) mod sealed {
    pub trait Target {
        fn parts(self) -> (Option<crate::Device>, Option<crate::DType>);
    }
}

impl sealed::Target for DType {
    fn parts(self) -> (Option<Device>, Option<DType>) {
        (None, Some(self))
    }
}

impl sealed::Target for Device {
    fn parts(self) -> (Option<Device>, Option<DType>) {
        (Some(self.without_dtype()), self.dtype())
    }
}

impl sealed::Target for &Device {
    fn parts(self) -> (Option<Device>, Option<DType>) {
        (*self).parts()
    }
}

impl Tensor {
    /// Casts to a dtype, or moves to a device. A handle with a dtype casts floats to it as well.
    ///
    /// If nothing changes, the result shares this tensor's buffer. Integers wrap, and floats are truncated to integers.
    #[must_use]
    #[track_caller]
    pub fn to(&self, target: impl Target) -> Tensor {
        let (device, dtype) = target.parts();
        let moved = match device {
            Some(device) if !self.is_number() && device != self.device() => apply_one(&Transfer(device), [self]),
            _ => self.unchanged(),
        };
        match dtype {
            Some(dtype) if device.is_none() || (self.is_floating_point() && dtype.is_floating_point()) => {
                moved.cast(dtype)
            }
            _ => moved,
        }
    }

    /// Gives the tensor in row-major order without gaps, copying only if it is not.
    #[must_use]
    #[track_caller]
    pub fn contiguous(&self) -> Tensor {
        if self.is_contiguous() { self.unchanged() } else { self.copied() }
    }

    /// Casts to `dtype`. Unlike [`to`](Self::to), it refuses an integer that `dtype` cannot hold.
    #[track_caller]
    pub(crate) fn narrowed(&self, operation: &str, dtype: DType) -> Tensor {
        if let Some(number) = self.as_number() {
            dtype.expect_holds(operation, number);
        } else if dtype.is_integer() && self.dtype().is_integer() && self.dtype().promote(dtype) != dtype {
            let range = dtype.integer_range();
            let requirement = format!("{dtype} holds only {range:?}, but a value lies outside; use a wider dtype");
            (self.ge(range.start()) & self.le(range.end())).expect_all(operation, &requirement);
        }
        self.cast(dtype)
    }

    /// What is to be written into a tensor of `dtype`. A single value must fit; a whole tensor is cast as by [`to`](Self::to).
    #[track_caller]
    pub(crate) fn as_fill(&self, operation: &str, dtype: DType) -> Tensor {
        if self.ndim() == 0 && dtype.is_integer() { self.narrowed(operation, dtype) } else { self.cast(dtype) }
    }

    /// A tensor as it is, or a number as a tensor of `dtype` without dimensions.
    #[track_caller]
    pub(crate) fn as_tensor(&self, device: Device, dtype: DType) -> Tensor {
        if self.is_number() {
            self.copy_into(crate::tensor::Spec { dtype, device, layout: crate::backend::Layout::SCALAR })
        } else {
            self.unchanged()
        }
    }
}
