//! Mixed precision: products in 16 bits, and what is sensitive to range or rounding in `f32`.

use std::borrow::Cow;

use crate::dispatch::context::{CASTS, Casts, ORIGIN, SETTINGS, Settings};
use crate::dispatch::is_observed;
use crate::error::ensure;
use crate::{DType, Tensor};

/// Casting this many elements pays for looking at one entry of the [`Casts`].
const ELEMENTS_PER_LOOK: usize = 16;

/// Runs `f` in mixed precision on this thread, on any device. `dtype` is `BF16` or `F16`, or `F32` to turn it off.
///
/// Matrix products, `linear`, convolutions and attention cast their `f32` operands to `dtype`. Each tensor is cast once for
/// the whole scope. Losses, softmax, layer, RMS and group norms, sums, products, `exp`, `log` and `pow` cast 16-bit operands
/// to `f32`. `f64` is left alone, and weights and their gradients keep their dtype. With `F16`, use a `GradScaler`.
///
/// ```
/// use furnace::prelude::*;
///
/// let (layer, x) = (nn::Linear::new(4, 3), randn([2, 4]));
/// let gradients = autocast(DType::BF16, || {
///     assert_eq!(layer.forward(&x).dtype(), DType::BF16);
///     grad(|layer| layer.forward(&x).mse_loss(&zeros([2, 3])), &layer)
/// });
/// assert_eq!(gradients.weight.dtype(), DType::F32);
/// ```
///
/// # Panics
/// If `dtype` is another.
#[track_caller]
pub fn autocast<R>(dtype: DType, f: impl FnOnce() -> R) -> R {
    ensure!(
        dtype.accumulator() == DType::F32,
        DType,
        "autocast",
        "takes bf16 or f16, or f32 to turn it off, but got {dtype}"
    );
    let _restore = Settings { precision: (dtype != DType::F32).then_some(dtype), ..SETTINGS.get() }.enter();
    f()
}

/// Runs `f` on this thread with or without leave to round the `f32` operands of products and convolutions to TF32.
///
/// That format keeps the range of `f32` and ten bits of its fraction, so results have about three digits. NVIDIA GPUs of compute
/// capability 8.0 and later then use their tensor cores. Other devices, and attention, go on in `f32`. A product's derivatives
/// follow the choice that it was made under, wherever they are taken.
///
/// ```
/// use furnace::prelude::*;
///
/// let x = randn([8, 8]);
/// let product = furnace::allow_tf32(true, || x.matmul(&eye(8)));
/// assert!((product - x).abs().max().item() < 1e-2);
/// ```
pub fn allow_tf32<R>(allow: bool, f: impl FnOnce() -> R) -> R {
    let _restore = Settings { tf32: allow, ..SETTINGS.get() }.enter();
    f()
}

/// Whether a product that the user makes now, of this dtype, may be in TF32.
#[inline]
pub(crate) fn is_tf32_allowed(dtype: DType) -> bool {
    is_observed() && dtype == DType::F32 && SETTINGS.get().tf32 && ORIGIN.get().is_none()
}

/// The dtype, unless this is the work of a rule, whose dtypes follow from those of its primitive.
#[inline]
pub(crate) fn active() -> Option<DType> {
    if is_observed() { SETTINGS.get().precision.filter(|_| ORIGIN.get().is_none()) } else { None }
}

impl Tensor {
    /// This as an operand of a product.
    #[inline]
    #[track_caller]
    pub(crate) fn autocast_low(&self) -> Cow<'_, Tensor> {
        match active() {
            Some(dtype) if self.dtype() != dtype && self.dtype().accumulator() == DType::F32 => {
                Cow::Owned(self.cast_once(dtype))
            }
            _ => Cow::Borrowed(self),
        }
    }

    /// This as an operand of a function that 16 bits do not suit.
    #[inline]
    #[track_caller]
    pub(crate) fn autocast_wide(&self) -> Cow<'_, Tensor> {
        if active().is_some() { Cow::Owned(self.cast(self.dtype().accumulator())) } else { Cow::Borrowed(self) }
    }

    #[track_caller]
    fn cast_once(&self, dtype: DType) -> Tensor {
        let address = self.address();
        if let Some(cast) = with_casts(|casts| Some(casts.known.get(&address)?.1.clone())) {
            return cast;
        }
        with_casts(|Casts { known, looks_paid_for }| {
            *looks_paid_for += 2 + self.numel() / ELEMENTS_PER_LOOK;
            if *looks_paid_for > known.len() {
                // Nobody can ask again for a tensor that only this table still has, such as an activation.
                known.retain(|_, (original, _)| !original.is_unique());
                *looks_paid_for = 0;
            }
        });
        let cast = self.cast(dtype);
        with_casts(|casts| casts.known.insert(address, (self.clone(), cast.clone())));
        cast
    }
}

fn with_casts<R>(f: impl FnOnce(&mut Casts) -> R) -> R {
    CASTS.with(|casts| f(casts.as_mut().expect("`autocast` makes a table")))
}
