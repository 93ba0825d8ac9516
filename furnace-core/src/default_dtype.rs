//! The float dtype of whatever has no other reason for one.

use crate::dispatch::context::{ORIGIN, SETTINGS, Settings};
use crate::dispatch::is_observed;
use crate::error::ensure;
use crate::{DType, Scalar};

/// Runs `f` with `dtype`, which is `F32` or `F64`, as this thread's default float dtype.
///
/// Constructors and layers then make their floats in it, and so does arithmetic that makes floats of integers. Tensors that are
/// made from elements keep the dtype of those, and so do floats that exist already. A compiled function is traced for each default.
///
/// ```
/// use furnace::prelude::*;
///
/// furnace::with_default_dtype(DType::F64, || {
///     let counts = arange(0, 3, 1);
///     for x in [zeros([2]), 2.0 * &counts, counts.exp(), nn::Linear::new(2, 2).weight] {
///         assert_eq!(x.dtype(), DType::F64);
///     }
/// });
/// ```
///
/// # Panics
/// If `dtype` is another.
#[track_caller]
pub fn with_default_dtype<R>(dtype: DType, f: impl FnOnce() -> R) -> R {
    let is_wide = matches!(dtype, DType::F32 | DType::F64);
    ensure!(is_wide, DType, "with_default_dtype", "takes f32 or f64, but got {dtype}; for 16 bits use `autocast`");
    let _restore = Settings { float: dtype, ..SETTINGS.get() }.enter();
    f()
}

/// The float dtype that [`with_default_dtype`] has chosen on this thread, or else `F32`.
#[inline]
pub fn default_dtype() -> DType {
    // The dtypes in a derivative's rule follow from those of its primitive, wherever it runs.
    if is_observed() && ORIGIN.get().is_none() { SETTINGS.get().float } else { DType::F32 }
}

impl DType {
    /// The dtype that functions such as `exp` give for this one.
    #[inline]
    pub(crate) fn or_float(self) -> DType {
        if self.is_floating_point() || self.is_complex() { self } else { default_dtype() }
    }
}

impl Scalar {
    /// The dtype of a tensor made from this number when nothing else decides.
    #[inline]
    pub(crate) fn default_dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Float(_) => default_dtype(),
            Self::Complex(_) => default_dtype().to_complex(),
        }
    }
}
