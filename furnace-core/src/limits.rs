//! The ranges and the precisions of the dtypes.

use crate::DType;
use crate::error::ensure;

/// The limits of a float dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct FloatInfo {
    /// The size of an element in bits.
    pub bits: u32,
    /// The distance from 1 to the next value.
    pub eps: f64,
    /// The lowest finite value.
    pub min: f64,
    /// The largest finite value.
    pub max: f64,
    /// The least positive value that has all its digits: PyTorch's `tiny`.
    pub smallest_normal: f64,
}

/// The limits of an integer dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IntegerInfo {
    /// The size of an element in bits.
    pub bits: u32,
    /// The lowest value.
    pub min: i64,
    /// The largest value.
    pub max: i64,
}

impl DType {
    /// The limits of a float dtype, or of the parts of a complex one, as `torch.finfo` gives them.
    ///
    /// ```
    /// assert_eq!(furnace::DType::F16.finfo().max, 65504.0);
    /// ```
    ///
    /// # Panics
    /// If it is another dtype.
    #[track_caller]
    pub fn finfo(self) -> FloatInfo {
        ensure!(
            self.to_real().is_floating_point(),
            DType,
            "finfo",
            "needs a float dtype, but got {self}; integers have `iinfo`"
        );
        let (bits, max) = (8 * self.to_real().size() as u32, self.largest());
        FloatInfo { bits, eps: self.epsilon(), min: -max, max, smallest_normal: self.smallest_normal() }
    }

    /// The limits of an integer dtype, as `torch.iinfo` gives them.
    ///
    /// # Panics
    /// If it is another dtype.
    #[track_caller]
    pub fn iinfo(self) -> IntegerInfo {
        ensure!(self.is_integer(), DType, "iinfo", "needs an integer dtype, but got {self}; floats have `finfo`");
        let (min, max) = self.integer_range().into_inner();
        IntegerInfo { bits: 8 * self.size() as u32, min, max }
    }
}
