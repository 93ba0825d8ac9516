//! Cotangents as the inputs and outputs of a program.
//!
//! On a tape, a cotangent may be absent or masked. A program has a fixed list of tensors, so it is traced for one [`Flow`] of
//! each cotangent, which says what tensors stand for it.

use crate::dispatch::{Backward, Cotangent, Spec, Tracking, Type};
use crate::layout::Span;
use crate::primitives::view::View;
use crate::{DType, Tensor};

/// Each kind can stand for those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flow {
    /// No tensor: there is no cotangent.
    Absent,
    /// Its value.
    Whole,
    /// Its value, and one bool that says whether it counts. If it does not, the value is zeros.
    Switched,
    /// Its value, and a bool for each element.
    Masked,
}

/// A cotangent whose masked elements have been set to zero.
#[derive(Clone)]
pub(crate) struct Parts {
    pub(crate) value: Tensor,
    pub(crate) mask: Option<Tensor>,
}

impl Parts {
    pub(crate) fn of(cotangent: Option<Cotangent>) -> Option<Parts> {
        let (value, mask) = cotangent?.into_zeroed_parts();
        Some(Parts { value, mask })
    }

    pub(crate) fn into_cotangent(self) -> Cotangent {
        Cotangent::masked(self.value, self.mask, true)
    }
}

impl Flow {
    pub(crate) fn of(parts: &Option<Parts>) -> Flow {
        match parts {
            None => Flow::Absent,
            Some(Parts { mask: None, .. }) => Flow::Whole,
            Some(Parts { mask: Some(mask), .. }) if mask.layout().distinct() == 1 => Flow::Switched,
            Some(_) => Flow::Masked,
        }
    }

    /// The least flow that can stand for both. Zeros do for an absent cotangent unless the tape wants to know of masks.
    pub(crate) fn join(self, other: Flow, tracking: Tracking) -> Flow {
        match (self.min(other), self.max(other)) {
            (_, Flow::Absent) => Flow::Absent,
            _ if tracking != Tracking::CotangentAndMask => Flow::Whole,
            (Flow::Absent, Flow::Whole) => Flow::Switched,
            (_, most) => most,
        }
    }

    /// How many tensors it has.
    pub(crate) fn len(self) -> usize {
        match self {
            Flow::Absent => 0,
            Flow::Whole => 1,
            Flow::Switched | Flow::Masked => 2,
        }
    }

    /// The types of its tensors, where the cotangent has this one.
    pub(crate) fn types(self, value: &Type) -> Vec<Type> {
        let Some(spec) = value.spec() else { return Vec::new() };
        let mask_shape = if self == Flow::Switched { &[] } else { spec.shape() };
        let both = [value.packed(), Type::Tensor(spec.with_shape(mask_shape).with_dtype(DType::Bool))];
        both.into_iter().take(self.len()).collect()
    }

    /// Appends the tensors that stand for a cotangent, whose type is to be `value`.
    pub(crate) fn pack(self, parts: Option<Parts>, value: &Type, list: &mut Vec<Tensor>) {
        let Some(spec) = value.spec().filter(|_| self != Flow::Absent) else { return };
        let all = |counts: bool| Spec::with_shape(spec, &[]).with_dtype(DType::Bool).constant(counts);
        let (value, mask) = match parts {
            Some(Parts { value, mask }) => (value.cast(spec.dtype), mask.ok_or(true)),
            None => (spec.constant(0), Err(false)),
        };
        list.push(value);
        match self {
            Flow::Absent | Flow::Whole => {}
            Flow::Switched => list.push(mask.map_or_else(all, |mask| first_element(&mask))),
            Flow::Masked => list.push(mask.unwrap_or_else(all).broadcast(spec.shape())),
        }
    }

    /// Takes the tensors of one cotangent from a list.
    pub(crate) fn unpack(self, list: &mut impl Iterator<Item = Tensor>) -> Option<Parts> {
        let mut tensors = list.take(self.len());
        Some(Parts { value: tensors.next()?, mask: tensors.next() })
    }
}

fn first_element(tensor: &Tensor) -> Tensor {
    if tensor.ndim() == 0 {
        return tensor.clone();
    }
    tensor.view(&View::Slice(tensor.shape().iter().map(|_| Span::new(0, 1)).collect())).reshaped(&[])
}

impl Backward<'_> {
    /// Gives each input its entry, if it has one.
    pub(crate) fn give_all(&mut self, cotangents: impl IntoIterator<Item = Option<Parts>>) {
        for (input, parts) in cotangents.into_iter().enumerate() {
            if let Some(parts) = parts {
                self.give(input, |_| parts.into_cotangent());
            }
        }
    }

    /// Takes the cotangent of each output.
    pub(crate) fn take_all(&mut self) -> Vec<Option<Parts>> {
        (0..self.output_count()).map(|output| Parts::of(self.try_take_masked(output))).collect()
    }
}
