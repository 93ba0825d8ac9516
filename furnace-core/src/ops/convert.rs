//! The same values in another dtype, on another device or in another order in memory.

use crate::dispatch::apply_one;
use crate::primitives::copy::{Cast, Order, Transfer};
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
    /// A real dtype takes the real parts of complex numbers, and `Bool` tests both.
    #[must_use]
    #[track_caller]
    pub fn to(&self, target: impl Target) -> Tensor {
        let (device, dtype) = target.parts();
        let moved = match device {
            Some(device) if !self.is_number() && device != self.device() => apply_one(&Transfer(device), [self]),
            _ => self.unchanged(),
        };
        match dtype {
            Some(dtype) if self.is_complex() && device.is_some() => moved.with_precision_of(dtype),
            Some(dtype) if self.is_complex() && !dtype.is_complex() && dtype != DType::Bool => moved.real().cast(dtype),
            Some(dtype) if device.is_none() || (self.is_floating_point() && dtype.is_floating_point()) => {
                moved.cast(dtype)
            }
            _ => moved,
        }
    }

    /// A complex tensor as precise as `dtype`, if there is a complex type like that.
    #[track_caller]
    pub(crate) fn with_precision_of(&self, dtype: DType) -> Tensor {
        if matches!(dtype.to_real(), DType::F32 | DType::F64) {
            self.cast(dtype.to_complex())
        } else {
            self.unchanged()
        }
    }

    /// Gives the tensor in row-major order without gaps, copying only if it is not.
    #[must_use]
    #[track_caller]
    pub fn contiguous(&self) -> Tensor {
        if let Some(parts) = self.parts() {
            return parts.map(Tensor::contiguous);
        }
        // A program may later run on inputs with other strides, so it records the wish whatever they are now.
        if self.is_contiguous() && self.base().staged().is_none() {
            return self.unchanged();
        }
        apply_one(&Cast { dtype: self.dtype(), order: Order::Contiguous }, [self])
    }

    /// Casts to `dtype`. Unlike [`to`](Self::to), it refuses an integer that `dtype` cannot hold.
    #[track_caller]
    pub(crate) fn narrowed(&self, operation: &str, dtype: DType) -> Tensor {
        if self.is_number() {
            if dtype.is_integer() {
                dtype.expect_holds(operation, self.as_number().expect("it is a number"));
            }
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
            self.copy_into(crate::dispatch::Spec { dtype, device, layout: crate::backend::Layout::SCALAR })
        } else {
            self.unchanged()
        }
    }
}
