//! A PyTorch tensor, which the pickle describes as a view of a storage.

use std::cmp::Reverse;

use furnace_core::{DType, Tensor};

use super::pickle::{Id, Object, Pickle, damaged};
use crate::io::elements::Encoding;
use crate::io::float8::Float8;
use crate::io::limits::{REPEATED_ELEMENTS, count_elements};
use crate::io::problem::{Outcome, require};

/// The encoding of a storage's class, such as `torch.FloatStorage`, or of a dtype that has no such class.
pub(super) fn encoding(name: &str) -> Option<Encoding> {
    Some(match name.strip_prefix("torch.")?.trim_start_matches("cuda.") {
        "BoolStorage" => Encoding::of(DType::Bool),
        "ByteStorage" | "storage.UntypedStorage" => Encoding::of(DType::U8),
        "CharStorage" => Encoding::of(DType::I8),
        "ShortStorage" => Encoding::of(DType::I16),
        "IntStorage" => Encoding::of(DType::I32),
        "LongStorage" => Encoding::of(DType::I64),
        "HalfStorage" => Encoding::of(DType::F16),
        "BFloat16Storage" => Encoding::of(DType::BF16),
        "FloatStorage" => Encoding::of(DType::F32),
        "DoubleStorage" => Encoding::of(DType::F64),
        "ComplexFloatStorage" => Encoding::of(DType::C64),
        "ComplexDoubleStorage" => Encoding::of(DType::C128),
        "uint16" => Encoding::unsigned(DType::I16),
        "uint32" => Encoding::unsigned(DType::I32),
        "uint64" => Encoding::unsigned(DType::I64),
        "float8_e4m3fn" => Encoding::float8(Float8::E4m3fn),
        "float8_e4m3fnuz" => Encoding::float8(Float8::E4m3fnuz),
        "float8_e5m2" => Encoding::float8(Float8::E5m2),
        "float8_e5m2fnuz" => Encoding::float8(Float8::E5m2fnuz),
        "float8_e8m0fnu" => Encoding::float8(Float8::E8m0fnu),
        _ => return None,
    })
}

/// What the pickle says of a storage, whose bytes lie outside it.
#[derive(Clone, Copy)]
pub(super) struct Storage<'a> {
    pub(super) key: &'a str,
    pub(super) class: &'a str,
    /// The number of elements of its class.
    pub(super) len: usize,
}

impl<'a> Storage<'a> {
    pub(super) fn of(pickle: &'a Pickle, id: Id) -> Outcome<Storage<'a>> {
        let Object::Persistent(description) = pickle[id] else { return Err(damaged("a tensor has no storage")) };
        let &[_, class, key, _device, len, ref window @ ..] = pickle.sequence(description)? else {
            return Err(damaged("a storage is not described"));
        };
        let whole = window.iter().all(|&window| matches!(pickle[window], Object::None));
        require!(whole, "refused a view of a storage, from before PyTorch 0.4; load and save it with a newer one");
        Ok(Storage { key: pickle.text(key)?, class: pickle.text(class)?, len: pickle.size(len)? })
    }

    /// Its size, which is known also for the classes that cannot be read.
    pub(super) fn bytes(self) -> Outcome<u64> {
        let element = match self.class.rsplit('.').next() {
            Some("QInt32Storage") => 4,
            Some("QInt8Storage" | "QUInt8Storage" | "QUInt4x2Storage" | "QUInt2x4Storage") => 1,
            _ => encoding(self.class).ok_or_else(|| damaged("a storage has no dtype"))?.size() as u64,
        };
        Ok((count_elements(&[self.len])? as u64).saturating_mul(element))
    }
}

pub(super) struct View<'a> {
    /// The storage's key.
    pub(super) storage: &'a str,
    pub(super) offset: usize,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
}

impl View<'_> {
    /// How many of the storage's elements lie from the view's first to its last, if it has any.
    fn span(&self) -> Option<usize> {
        let mut dims = self.shape.iter().zip(&self.strides);
        dims.try_fold(1usize, |span, (size, &stride)| span.checked_add(size.checked_sub(1)?.checked_mul(stride)?))
    }

    pub(super) fn check(&self, len: usize) -> Outcome<()> {
        let (View { offset, shape, strides, .. }, count) = (self, count_elements(&self.shape)?);
        require!(strides.len() == shape.len(), "the shape {shape:?} has {} strides", strides.len());
        let end = self.span().and_then(|span| span.checked_add(*offset));
        require!(
            count == 0 || end.is_some_and(|end| end <= len),
            "the shape {shape:?}, with strides {strides:?} and offset {offset}, reaches outside its storage of {len}"
        );
        require!(
            count <= len.max(REPEATED_ELEMENTS),
            "the shape {shape:?} repeats its storage to more than the limit of {REPEATED_ELEMENTS} elements"
        );
        Ok(())
    }

    /// Makes the view without a copy, by cutting the span into windows one dimension at a time, longest stride first.
    pub(super) fn of(&self, storage: &Tensor) -> Tensor {
        let Some(span) = self.span() else { return storage.like().zeros(&self.shape) };
        let mut dims: Vec<usize> =
            (0..self.shape.len()).filter(|&dim| self.shape[dim] > 1 && self.strides[dim] > 0).collect();
        dims.sort_by_key(|&dim| Reverse(self.strides[dim]));
        let mut view = storage.narrow(0, self.offset, span);
        for &dim in &dims {
            let (size, stride) = (self.shape[dim], self.strides[dim]);
            view = view.unfold(-1, view.size(-1) - (size - 1) * stride, stride);
        }
        let mut order: Vec<usize> = (0..dims.len()).collect();
        order.sort_by_key(|&position| dims[position]);
        view = view.squeeze(-1).permute(order);
        let repeated = (0..self.shape.len()).filter(|dim| !dims.contains(dim));
        repeated.fold(view, |view, dim| view.unsqueeze(dim)).expand(&self.shape)
    }
}
