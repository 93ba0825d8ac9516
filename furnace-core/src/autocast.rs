//! Mixed precision: products in 16 bits, and what is sensitive to range or rounding in `f32`.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use crate::defer::{Defer, set_for_now};
use crate::dispatch::{Origin, is_observed, observe};
use crate::error::ensure;
use crate::{DType, Tensor};

thread_local! {
    static CHOSEN: Cell<Option<DType>> = const { Cell::new(None) };
    static CASTS: RefCell<Casts> = RefCell::default();
}

/// Casting this many elements pays for looking at one entry of the [`Casts`].
const ELEMENTS_PER_LOOK: usize = 16;

/// The tensors that the innermost scope has lowered.
#[derive(Default)]
struct Casts {
    /// Each tensor and its cast, by the tensor's address.
    known: HashMap<usize, (Tensor, Tensor)>,
    looks_paid_for: usize,
}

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
    with_chosen((dtype != DType::F32).then_some(dtype), f)
}

/// The dtype of this thread's innermost scope. Compiled programs and kept closures depend on it.
pub(crate) fn chosen() -> Option<DType> {
    CHOSEN.get()
}

pub(crate) fn with_chosen<R>(dtype: Option<DType>, f: impl FnOnce() -> R) -> R {
    let mut outer = CASTS.take();
    let _leave = (
        dtype.map(|_| observe()),
        set_for_now(&CHOSEN, dtype),
        Defer(|| drop(CASTS.replace(std::mem::take(&mut outer)))),
    );
    f()
}

/// The dtype, unless this is the work of a rule, whose dtypes follow from those of its primitive.
#[inline]
pub(crate) fn active() -> Option<DType> {
    if is_observed() { chosen().filter(|_| Origin::current().is_none()) } else { None }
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
        if let Some(cast) = CASTS.with_borrow(|casts| Some(casts.known.get(&address)?.1.clone())) {
            return cast;
        }
        CASTS.with_borrow_mut(|Casts { known, looks_paid_for }| {
            *looks_paid_for += 2 + self.numel() / ELEMENTS_PER_LOOK;
            if *looks_paid_for > known.len() {
                // Nobody can ask again for a tensor that only this table still has, such as an activation.
                known.retain(|_, (original, _)| !original.is_unique());
                *looks_paid_for = 0;
            }
        });
        let cast = self.cast(dtype);
        CASTS.with_borrow_mut(|casts| casts.known.insert(address, (self.clone(), cast.clone())));
        cast
    }
}
