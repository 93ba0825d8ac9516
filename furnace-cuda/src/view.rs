//! Strided views of device memory, for kernels that are made of several launches.

use std::ops::Deref;

use furnace_core::backend::Layout;
use furnace_core::internal::backends::Dims;
use furnace_core::{DType, Scalar, bf16, f16};

use crate::launch::argument::arguments;

arguments! {
    /// Where a kernel finds an operand. `prelude.cu` reads the kinds.
    pub(crate) struct Operand { value: u64, kind: u64 }
}

impl Operand {
    const TENSOR: u64 = 0;
    const NUMBER: u64 = 1;
    const STORED_NUMBER: u64 = 2;

    pub(crate) fn tensor(address: u64) -> Operand {
        Operand { value: address, kind: Self::TENSOR }
    }

    pub(crate) fn number(bits: u64) -> Operand {
        Operand { value: bits, kind: Self::NUMBER }
    }

    #[inline]
    pub(crate) fn is_tensor(self) -> bool {
        self.kind == Self::TENSOR
    }

    pub(crate) fn stored_number(address: u64) -> Operand {
        Operand { value: address, kind: Self::STORED_NUMBER }
    }
}

/// A number as an element of `dtype`, in the low bytes.
#[inline]
pub(crate) fn bits_of(number: Scalar, dtype: DType) -> u64 {
    match dtype {
        DType::F32 => number.to::<f32>().to_bits().into(),
        DType::F64 => number.to::<f64>().to_bits(),
        DType::F16 => number.to::<f16>().to_bits().into(),
        DType::BF16 => number.to::<bf16>().to_bits().into(),
        DType::Bool => number.to::<bool>().into(),
        DType::U8 => number.to::<u8>().into(),
        DType::I8 => number.to::<i8>() as u64,
        DType::I16 => number.to::<i16>() as u64,
        DType::I32 => number.to::<i32>() as u64,
        DType::I64 => number.to::<i64>() as u64,
        _ => unreachable!("a GPU has no elements of {dtype}"),
    }
}

/// A tensor, or a number, which has no dimensions and so broadcasts to any.
#[derive(Clone)]
pub(crate) struct View<D = Dims> {
    pub(crate) start: Operand,
    pub(crate) dtype: DType,
    pub(crate) shape: D,
    pub(crate) strides: D,
}

/// A view that borrows its sizes. An elementwise launch would notice the cost of copying them.
pub(crate) type Borrowed<'a> = View<&'a [usize]>;

impl Borrowed<'_> {
    pub(crate) fn owned(&self) -> View {
        View {
            start: self.start,
            dtype: self.dtype,
            shape: Dims::from_slice(self.shape),
            strides: Dims::from_slice(self.strides),
        }
    }
}

/// The sizes or strides of a view.
pub(crate) trait Sizes: Deref<Target = [usize]> {}
impl<D: Deref<Target = [usize]>> Sizes for D {}

impl<D: Sizes> View<D> {
    /// The stride along a dimension of a shape of `rank` dimensions that this is broadcast to.
    #[inline(always)]
    pub(crate) fn broadcast_stride(&self, rank: usize, dim: usize) -> usize {
        (dim + self.shape.len()).checked_sub(rank).filter(|&own| self.shape[own] > 1).map_or(0, |own| self.strides[own])
    }
}

impl View {
    #[inline]
    pub(crate) fn new(address: u64, dtype: DType, layout: &Layout) -> View {
        View::strided(address, dtype, layout.shape(), layout.strides())
    }

    #[inline]
    pub(crate) fn strided(address: u64, dtype: DType, shape: &[usize], strides: &[usize]) -> View {
        View {
            start: Operand::tensor(address),
            dtype,
            shape: Dims::from_slice(shape),
            strides: Dims::from_slice(strides),
        }
    }

    pub(crate) fn contiguous(address: u64, dtype: DType, shape: &[usize]) -> View {
        let strides: Dims = (1..=shape.len()).map(|inner| shape[inner..].iter().product()).collect();
        View::strided(address, dtype, shape, &strides)
    }

    #[inline]
    pub(crate) fn number(start: Operand, dtype: DType) -> View {
        View { start, dtype, shape: Dims::new(), strides: Dims::new() }
    }

    pub(crate) fn zero(dtype: DType) -> View {
        View::number(Operand::number(0), dtype)
    }

    /// Not memory, but a way to tell a kernel where it is: the "address" of each element is `Σ index[dim] * step`.
    pub(crate) fn coordinate(shape: &[usize], steps: &[(usize, usize)]) -> View {
        let mut strides = Dims::from_elem(0, shape.len());
        steps.iter().for_each(|&(dim, step)| strides[dim] = step);
        View::strided(0, DType::U8, shape, &strides)
    }

    pub(crate) fn address(&self) -> u64 {
        self.start.value
    }

    pub(crate) fn is_number(&self) -> bool {
        !self.start.is_tensor()
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// The position of the last element.
    pub(crate) fn extent(&self) -> usize {
        self.shape.iter().zip(&self.strides).map(|(size, stride)| size.saturating_sub(1) * stride).sum()
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        let mut dims = self.shape.iter().zip(&self.strides).rev();
        dims.try_fold(1, |step, (&size, &stride)| (size == 1 || stride == step).then_some(step * size)).is_some()
    }

    /// The same bits as integers. Moving them needs one kernel for each size, not for each dtype.
    pub(crate) fn as_bits(&self) -> View {
        let dtype = match self.dtype.size() {
            1 => DType::I8,
            2 => DType::I16,
            4 => DType::I32,
            _ => DType::I64,
        };
        View { dtype, ..self.clone() }
    }

    pub(crate) fn narrow(&self, dim: usize, first: usize, len: usize) -> View {
        let mut view = self.clone();
        if !self.is_number() {
            view.start.value += (first * self.strides[dim] * self.dtype.size()) as u64;
            view.shape[dim] = len;
        }
        view
    }

    pub(crate) fn permute(&self, order: &[usize]) -> View {
        let pick = |values: &Dims| order.iter().map(|&dim| values[dim]).collect();
        View { shape: pick(&self.shape), strides: pick(&self.strides), ..*self }
    }

    /// Swaps the last two dimensions.
    pub(crate) fn transposed(&self) -> View {
        let (mut view, last) = (self.clone(), self.rank() - 1);
        view.shape.swap(last - 1, last);
        view.strides.swap(last - 1, last);
        view
    }

    /// Inserts a dimension along which the view repeats.
    pub(crate) fn repeated(&self, dim: usize, size: usize) -> View {
        let mut view = self.clone();
        if !self.is_number() {
            view.shape.insert(dim, size);
            view.strides.insert(dim, 0);
        }
        view
    }

    /// Splits a dimension into `outer` equal parts.
    pub(crate) fn split(&self, dim: usize, outer: usize) -> View {
        let mut view = self.repeated(dim, outer);
        view.shape[dim + 1] /= outer;
        view.strides[dim] = view.shape[dim + 1] * view.strides[dim + 1];
        view
    }

    /// A contiguous view with another shape.
    pub(crate) fn reshape(&self, shape: &[usize]) -> View {
        View::contiguous(self.address(), self.dtype, shape)
    }
}
