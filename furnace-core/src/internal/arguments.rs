//! Reading the arguments of public functions.

pub use crate::args::{at_least, broadcast_shapes, options, sizes};
use crate::{Device, Int, Ints, Point};

/// The value of an integer argument.
pub fn int(value: impl Int) -> i64 {
    value.to_i64()
}

/// The values of a list argument.
pub fn ints(values: impl Ints) -> Vec<i64> {
    values.to_list().to_vec()
}

/// A handle to the same device that has no dtype.
#[inline]
pub fn without_dtype(device: &Device) -> Device {
    device.without_dtype()
}

/// The tree that a point stands for.
pub fn point<T>(point: &impl Point<T>) -> T {
    point.to_tree()
}
