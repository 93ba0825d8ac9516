//! Cotangents that know which of their elements are masked out.
//!
//! In `where_(x.gt(0), x.sqrt(), 0)`, the square root of a negative element has no part in the result. Giving it a cotangent of
//! 0 is not enough, because its slope is NaN, and so is 0 times that. So a choice hands its condition back with the cotangent.
//! Elementwise rules and views pass that mask on, and zeros are put in only where a rule mixes elements. A zero that comes
//! from arithmetic has no mask, and is not special.

use std::mem;

use smallvec::{SmallVec, smallvec};

use crate::layout::Span;
use crate::memory::Shared;
use crate::{DType, Tensor};

/// A cotangent, of which perhaps only some elements count.
#[derive(Clone)]
pub(crate) struct Cotangent {
    value: Tensor,
    /// `None` if all elements count.
    reach: Option<Shared<Reach>>,
}

/// The elements that count.
#[derive(Clone)]
enum Reach {
    /// Those where these bools, which broadcast to the value, are true. Unless `is_zeroed`, the others hold anything.
    Mask { mask: Tensor, is_zeroed: bool },
    /// These slices along one dimension. The others hold zeros. Slices often end up covering everything, and then need no mask.
    Slices { dim: usize, spans: SmallVec<[Span; 4]> },
}

impl From<Tensor> for Cotangent {
    #[inline]
    fn from(value: Tensor) -> Cotangent {
        Cotangent { value, reach: None }
    }
}

impl Cotangent {
    /// A cotangent that counts only where `mask` is true.
    pub(crate) fn masked(value: Tensor, mask: Option<Tensor>, is_zeroed: bool) -> Cotangent {
        Cotangent { value, reach: mask.map(|mask| Shared::new(Reach::Mask { mask, is_zeroed })) }
    }

    #[inline]
    pub(crate) fn is_masked(&self) -> bool {
        self.reach.is_some()
    }

    #[inline]
    pub(super) fn dtype(&self) -> DType {
        self.value.dtype()
    }

    /// The value as it is, and the mask.
    pub(crate) fn into_parts(mut self) -> (Tensor, Option<Tensor>) {
        let mask = self.take_mask();
        (self.value, mask)
    }

    /// The same, with its mask worked out, for a rule that uses it several times.
    pub(crate) fn simplified(self) -> Cotangent {
        self.rearranged(Tensor::clone)
    }

    /// The value with zeros where it does not count, and the mask.
    pub(crate) fn into_zeroed_parts(mut self) -> (Tensor, Option<Tensor>) {
        self.zero();
        self.into_parts()
    }

    /// The value with zeros where it does not count.
    #[inline]
    pub(crate) fn into_zeroed(mut self) -> Tensor {
        if self.is_masked() {
            self.zero();
        }
        self.value
    }

    fn zero(&mut self) {
        if let Some(Reach::Mask { mask, is_zeroed: false }) = self.reach.as_deref() {
            let value = mem::replace(&mut self.value, Tensor::VACANT).zeroed_unless(mask);
            *self = Cotangent::masked(value, Some(mask.clone()), true);
        }
    }

    fn take_reach(&mut self) -> Option<Reach> {
        let mut shared = self.reach.take()?;
        Some(match shared.get_mut() {
            Some(reach) => mem::replace(reach, Reach::Slices { dim: 0, spans: SmallVec::new() }),
            None => Reach::clone(&shared),
        })
    }

    fn take_mask(&mut self) -> Option<Tensor> {
        match self.take_reach()? {
            Reach::Mask { mask, .. } => Some(mask),
            Reach::Slices { dim, spans } => mask_of_slices(&self.value, dim, spans),
        }
    }

    /// Applies an elementwise function to the value, which may spoil its zeros.
    #[inline]
    pub(crate) fn map_value(self, f: impl FnOnce(Tensor) -> Tensor) -> Cotangent {
        if !self.is_masked() {
            return f(self.value).into();
        }
        let (value, mask) = self.into_parts();
        Cotangent::masked(f(value), mask, false)
    }

    #[inline]
    pub(crate) fn cast(self, dtype: DType) -> Cotangent {
        if self.dtype() == dtype { self } else { Cotangent { value: self.value.cast(dtype), reach: self.reach } }
    }

    /// Moves or repeats the elements by `f`, and the mask with them.
    pub(crate) fn rearranged(self, f: impl Fn(&Tensor) -> Tensor) -> Cotangent {
        if !self.is_masked() {
            return f(&self.value).into();
        }
        let is_zeroed = !matches!(self.reach.as_deref(), Some(Reach::Mask { is_zeroed: false, .. }));
        let (value, mask) = self.into_parts();
        Cotangent::masked(f(&value), mask.map(|mask| f(&mask.broadcast(value.shape()))), is_zeroed)
    }

    /// Masks out the elements where `taken` is false, too.
    pub(crate) fn restricted(self, taken: Tensor) -> Cotangent {
        let (value, mask) = self.into_parts();
        let both = match mask {
            Some(mask) => mask & taken,
            None => taken,
        };
        Cotangent::masked(value, Some(both), false)
    }

    /// Undoes a broadcast from `shape` by summing. With `keep_mask`, a sum counts if one of its terms does.
    #[inline]
    pub(crate) fn sum_to(self, shape: &[usize], keep_mask: bool) -> Cotangent {
        if !keep_mask || !self.is_masked() || self.value.numel() == 0 {
            return self.into_zeroed().sum_to(shape).into();
        } else if self.value.shape() == shape {
            return self;
        }
        let (value, mask) = self.into_zeroed_parts();
        let mask = mask.map(|mask| mask.broadcast(value.shape()).any_to(shape));
        Cotangent::masked(value.sum_to(shape), mask, true)
    }

    /// The sum, which counts wherever one of the two does.
    #[inline]
    pub(super) fn plus(self, other: Cotangent) -> Cotangent {
        if !self.is_masked() || !other.is_masked() {
            return (self.into_zeroed() + other.into_zeroed()).into();
        }
        self.plus_masked(other)
    }

    fn plus_masked(self, other: Cotangent) -> Cotangent {
        if let (Some(Reach::Mask { mask: ours, .. }), Some(Reach::Mask { mask: theirs, .. })) =
            (self.reach.as_deref(), other.reach.as_deref())
            && ours.is_same(theirs)
        {
            return self.map_value(|value| value + other.value);
        }
        let (first, ours) = self.into_zeroed_parts();
        let (second, theirs) = other.into_zeroed_parts();
        Cotangent::masked(first + second, ours.zip(theirs).map(|(ours, theirs)| ours | theirs), true)
    }

    /// Adds `part` to some elements of `sum`, in place.
    ///
    /// `add` adds its second argument to the right elements of its first, which may be a number. It is also given bools, to
    /// keep the mask, if `keep_mask` is set. `slice` says which elements those are, where one slice does.
    pub(super) fn add_part(
        sum: Option<Cotangent>,
        part: Cotangent,
        slice: Option<(usize, Span)>,
        keep_mask: bool,
        add: &dyn Fn(&mut Tensor, &Tensor) -> Tensor,
    ) -> Cotangent {
        let keep_mask = keep_mask && sum.as_ref().is_none_or(Cotangent::is_masked);
        let is_first = sum.is_none();
        let mut sum = sum.unwrap_or_else(|| Tensor::number(0).into());
        sum.zero();
        if !keep_mask {
            return add(&mut sum.value, &part.into_zeroed()).into();
        }
        let (part, part_mask) = part.into_zeroed_parts();
        let value = add(&mut sum.value, &part);
        let reach = match (sum.take_reach(), slice.filter(|_| part_mask.is_none())) {
            (None, Some((dim, span))) => Reach::Slices { dim, spans: smallvec![span] },
            (Some(Reach::Slices { dim, mut spans }), Some((same, span))) if dim == same => {
                spans.push(span);
                Reach::Slices { dim, spans }
            }
            (reach, _) => {
                let so_far = match reach {
                    Some(Reach::Mask { mask, .. }) => Some(mask),
                    Some(Reach::Slices { dim, spans }) => mask_of_slices(&value, dim, spans),
                    None => is_first.then(|| Tensor::number(false)),
                };
                let Some(mut so_far) = so_far else { return value.into() };
                if !so_far.is_number() && so_far.shape() != value.shape() {
                    so_far = so_far.broadcast(value.shape());
                }
                let added = part_mask.unwrap_or_else(|| part.device().full((), true)).broadcast(part.shape());
                Reach::Mask { mask: add(&mut so_far, &added), is_zeroed: true }
            }
        };
        Cotangent { value, reach: Some(Shared::new(reach)) }
    }

    /// Masks out some elements, in place. `clear` writes its second argument, a zero, to those elements of its first.
    pub(crate) fn without_part(self, keep_mask: bool, clear: &dyn Fn(&mut Tensor, Tensor) -> Tensor) -> Cotangent {
        let (mut value, mask) = self.into_zeroed_parts();
        let value = clear(&mut value, Tensor::number(0));
        let mask = keep_mask.then(|| {
            let mut mask = mask.unwrap_or_else(|| value.device().full((), true));
            if mask.shape() != value.shape() {
                mask = mask.broadcast(value.shape());
            }
            clear(&mut mask, Tensor::number(false))
        });
        Cotangent::masked(value, mask, true)
    }
}

/// Bools that are true in these slices of a tensor, or `None` if they would be true everywhere.
fn mask_of_slices(like: &Tensor, dim: usize, mut spans: SmallVec<[Span; 4]>) -> Option<Tensor> {
    let size = like.shape()[dim];
    spans.sort_unstable_by_key(|span| span.start);
    let mut covered = 0;
    for span in &spans {
        if span.start <= covered && (span.step == 1 || span.len == 1) {
            covered = covered.max(span.start + span.len);
        }
    }
    if covered == size {
        return None;
    }
    let mask = like.device().true_in(size, &spans);
    Some(mask.with_ones_at(1, like.ndim() - dim - 1))
}
