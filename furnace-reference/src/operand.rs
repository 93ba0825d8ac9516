//! Inputs and temporary buffers of the matrix-like kernels, as typed slices.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use furnace_core::backend::RawTensor;
use furnace_core::internal::backends::merge_axes;
use furnace_core::{DType, Result};

use crate::matrix::Mat;
use crate::view::{Buffer, Dims, Scratch, View, dense_strides};

/// An input that keeps its strides.
pub(crate) struct Operand<'a, T> {
    buffer: Buffer<'a>,
    pub(crate) shape: &'a [usize],
    pub(crate) strides: Dims,
    element: PhantomData<T>,
}

impl<'a, T: Pod + Send + Sync> Operand<'a, T> {
    /// `T` has the size of the tensor's dtype, or is `f32` for a 16-bit float.
    pub(crate) fn new(tensor: RawTensor<'a>) -> Result<Self> {
        Self::of_view(tensor.into())
    }

    pub(crate) fn of_view(view: View<'a>) -> Result<Self> {
        let View { dtype, bytes, shape, strides } = view;
        if dtype.size() == size_of::<T>() {
            return Ok(Operand {
                buffer: Buffer::Borrowed(bytes),
                shape,
                strides: strides.into(),
                element: PhantomData,
            });
        }
        // What is broadcast is widened once, and stays broadcast.
        let distinct: Dims =
            shape.iter().zip(strides).map(|(&size, &step)| if step == 0 { size.min(1) } else { size }).collect();
        let mut packed = dense_strides(&distinct, 0..shape.len());
        let mut copy = Scratch::of::<T>(distinct.iter().product())?;
        View { shape: &distinct, ..view }.write(copy.get_mut(), DType::F32, &packed)?;
        packed.iter_mut().zip(strides).filter(|(_, step)| **step == 0).for_each(|(packed, _)| *packed = 0);
        Ok(Operand { buffer: Buffer::Owned(copy), shape, strides: packed, element: PhantomData })
    }

    /// The buffer, from the first element on.
    pub(crate) fn data(&self) -> &[T] {
        self.buffer.get()
    }

    /// The position of the block with row-major number `index` among the first `dims` dimensions.
    pub(crate) fn start_of(&self, mut index: usize, dims: usize) -> usize {
        let mut position = 0;
        for dim in (1..dims).rev() {
            position += index % self.shape[dim] * self.strides[dim];
            index /= self.shape[dim];
        }
        position + if dims > 0 { index * self.strides[0] } else { 0 }
    }

    /// The one stride that steps through all of `dims` in row-major order, if there is one.
    pub(crate) fn merged_stride(&self, dims: Range<usize>) -> Option<usize> {
        match merge_axes(dims.map(|dim| (self.shape[dim], [self.strides[dim]])))[..] {
            [(_, [stride])] => Some(stride),
            _ => None,
        }
    }

    /// One of the matrices that the last two dimensions hold.
    pub(crate) fn matrix(&self, index: usize) -> Mat<'_, T> {
        let dim = self.shape.len() - 2;
        let (shape, strides) = ([self.shape[dim], self.shape[dim + 1]], [self.strides[dim], self.strides[dim + 1]]);
        Mat::strided(self.data(), self.start_of(index, dim), shape, strides)
    }
}

/// [`Scratch`] memory that holds one type.
pub(crate) struct Temp<T>(Scratch, PhantomData<T>);

impl<T: Pod> Temp<T> {
    /// `len` elements with any values.
    pub(crate) fn new(len: usize) -> Result<Self> {
        Ok(Temp(Scratch::of::<T>(len)?, PhantomData))
    }

    pub(crate) fn copy_of(values: &[T]) -> Result<Self> {
        let mut copy = Self::new(values.len())?;
        copy.copy_from_slice(values);
        Ok(copy)
    }
}

impl<T: Pod> Deref for Temp<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.get()
    }
}

impl<T: Pod> DerefMut for Temp<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.0.get_mut()
    }
}
