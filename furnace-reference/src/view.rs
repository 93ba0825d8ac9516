//! Gives kernels their operands as plain slices, in the dtype and the order that they want.
//!
//! Whatever already is so is borrowed. The rest passes through memory from the pool.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use furnace_core::backend::{Input, Output, RawTensor, Storage};
use furnace_core::{DType, Result, Scalar};
use smallvec::SmallVec;

use crate::cast::{Element, cast};
use crate::strided::{Axis, Route};

/// One number for each dimension.
pub(crate) type Dims = SmallVec<[usize; 6]>;

/// Calls a function that is generic over `Real` with the type that `dtype` is computed in.
macro_rules! with_real {
    ($dtype:expr, $function:ident $args:tt) => {
        if $dtype == furnace_core::DType::F64 { $function::<f64> $args } else { $function::<f32> $args }
    };
}
pub(crate) use with_real;

/// Strided elements to read.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) dtype: DType,
    /// From the first element to the end of the buffer.
    pub(crate) bytes: &'a [u8],
    pub(crate) shape: &'a [usize],
    pub(crate) strides: &'a [usize],
}

impl<'a> From<RawTensor<'a>> for View<'a> {
    #[inline]
    fn from(tensor: RawTensor<'a>) -> Self {
        let (dtype, layout) = (tensor.dtype(), tensor.layout());
        let bytes = &tensor.storage().as_slice()[layout.offset() * dtype.size()..];
        Self { dtype, bytes, shape: layout.shape(), strides: layout.strides() }
    }
}

impl<'a> View<'a> {
    /// Casts the elements into a target with these strides. If the dtypes differ, they must fill the target.
    pub(crate) fn write(self, target: &mut [u8], dtype: DType, strides: &[usize]) -> Result<()> {
        let route = Route::between(self.shape, strides, self.strides);
        if dtype == self.dtype {
            route.copy(dtype.size(), target, self.bytes);
        } else {
            cast(target, dtype, self.follow(&route)?.get(), self.dtype);
        }
        Ok(())
    }

    /// The elements as `dtype`, arranged without gaps by these strides.
    pub(crate) fn arranged(self, dtype: DType, strides: &[usize]) -> Result<Buffer<'a>> {
        self.follow(&Route::between(self.shape, strides, self.strides))?.cast(self.dtype, dtype)
    }

    /// The elements as `dtype`, in row-major order.
    pub(crate) fn contiguous(self, dtype: DType) -> Result<Buffer<'a>> {
        self.arranged(dtype, &dense_strides(self.shape, 0..self.shape.len()))
    }

    /// The elements where a route with a dense target puts them.
    pub(crate) fn follow(self, route: &Route) -> Result<Buffer<'a>> {
        let len = route.numel() * self.dtype.size();
        if route.is_straight() || len == 0 {
            return Ok(Buffer::Borrowed(&self.bytes[..len]));
        }
        let mut copy = Scratch::new(len)?;
        route.copy(self.dtype.size(), copy.get_mut(), self.bytes);
        Ok(Buffer::Owned(copy))
    }
}

/// The strides that put dimensions in memory in `order`, outermost first.
pub(crate) fn dense_strides(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Dims {
    let (mut strides, mut step) = (Dims::from_elem(0, shape.len()), 1);
    for dim in order.rev() {
        strides[dim] = step;
        step *= shape[dim];
    }
    strides
}

/// A tensor's elements in row-major order, in the dtype that they are computed in.
#[inline]
pub(crate) fn widened(tensor: RawTensor<'_>) -> Result<Buffer<'_>> {
    let (view, dtype) = (View::from(tensor), tensor.dtype().accumulator());
    if tensor.layout().is_contiguous() && dtype == view.dtype {
        return Ok(Buffer::Borrowed(&view.bytes[..tensor.layout().numel() * dtype.size()]));
    }
    view.contiguous(dtype)
}

/// An operand that is a vector or one number for all `len` positions, as elements of `dtype`.
pub(crate) fn vector_or_number(input: Input<'_>, len: usize, dtype: DType) -> Result<Buffer<'_>> {
    match input {
        Input::Tensor(tensor) => View::from(tensor).contiguous(dtype),
        _ => {
            let mut filled = Scratch::new(len * dtype.size())?;
            fill(filled.get_mut(), dtype, number(input));
            Ok(Buffer::Owned(filled))
        }
    }
}

/// The value of an operand that is a number, or a tensor with one element.
#[inline]
pub(crate) fn number(input: Input<'_>) -> Scalar {
    #[inline(never)]
    fn only_element(tensor: RawTensor<'_>) -> Scalar {
        let View { dtype, bytes, .. } = tensor.into();
        let wide = if dtype.is_floating_point() { DType::F64 } else { DType::I64 };
        let mut value = Element([0; 8]);
        crate::cast::caster(dtype, wide)(&mut value.0, &bytes[..dtype.size()]);
        if wide == DType::F64 { f64::from_ne_bytes(value.0).into() } else { i64::from_ne_bytes(value.0).into() }
    }
    match input {
        Input::Scalar(number) => number,
        Input::Tensor(tensor) => only_element(tensor),
        _ => unreachable!("an output never stands for a number"),
    }
}

pub(crate) fn fill(target: &mut [u8], dtype: DType, number: Scalar) {
    // Below this, planning a route takes longer than writing.
    const SMALL_BYTES: usize = 1024;
    let element = Element::new(number, dtype);
    match dtype.size() {
        4 if target.len() <= SMALL_BYTES => {
            return cast_slice_mut(target).fill(bytemuck::cast::<_, [u32; 2]>(element.0)[0]);
        }
        8 if target.len() <= SMALL_BYTES => return cast_slice_mut(target).fill(u64::from_ne_bytes(element.0)),
        _ => {}
    }
    let route = Route::new([Axis { len: target.len() / dtype.size(), to: 1, from: 0 }].into_iter());
    route.copy(dtype.size(), target, &element.0);
}

/// Memory from the pool, with any contents.
pub(crate) struct Scratch(Storage);

impl Scratch {
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        Storage::host(bytes).map(Self)
    }

    pub(crate) fn of<T>(len: usize) -> Result<Self> {
        Self::new(len.saturating_mul(size_of::<T>()))
    }

    pub(crate) fn get<T: Pod>(&self) -> &[T] {
        self.0.as_slice()
    }

    pub(crate) fn get_mut<T: Pod>(&mut self) -> &mut [T] {
        self.0.as_mut_slice().expect("scratch memory is never shared")
    }
}

/// Elements without gaps.
pub(crate) enum Buffer<'a> {
    Borrowed(&'a [u8]),
    Owned(Scratch),
}

impl Buffer<'_> {
    pub(crate) fn get<T: Pod>(&self) -> &[T] {
        match self {
            Self::Borrowed(bytes) => cast_slice(bytes),
            Self::Owned(scratch) => scratch.get(),
        }
    }

    fn cast(self, from: DType, to: DType) -> Result<Self> {
        if from == to {
            return Ok(self);
        }
        let mut converted = Scratch::new(self.get::<u8>().len() / from.size() * to.size())?;
        cast(converted.get_mut(), to, self.get(), from);
        Ok(Self::Owned(converted))
    }
}

/// An output, in the dtype that it is computed in. For a 16-bit float that is a copy, which `finish` rounds.
pub(crate) struct Widened<'a> {
    dtype: DType,
    output: &'a mut [u8],
    singles: Option<Scratch>,
}

impl<'a> Widened<'a> {
    /// Starts with any contents.
    #[inline(always)]
    pub(crate) fn blank(output: Output<'a>) -> Result<Self> {
        let (dtype, numel) = (output.dtype(), output.layout().numel());
        let singles = if dtype.accumulator() == dtype { None } else { Some(Scratch::of::<f32>(numel)?) };
        Ok(Self { dtype, output: output.into_slice(), singles })
    }

    /// Starts as `initial`: a tensor of the output's shape, a number, or the output's present contents.
    #[inline(always)]
    pub(crate) fn starting_as(initial: Input<'_>, output: Output<'a>) -> Result<Self> {
        let strides = output.layout().strides();
        let mut this = Self::blank(output)?;
        let wide = this.dtype.accumulator();
        match (initial, &mut this.singles) {
            (Input::Tensor(tensor), _) => View::from(tensor).write(this.get_mut(), wide, strides)?,
            (Input::Scalar(number), _) => fill(this.get_mut(), wide, number),
            (_, Some(singles)) => cast(singles.get_mut(), wide, this.output, this.dtype),
            (_, None) => {}
        }
        Ok(this)
    }

    pub(crate) fn get_mut<T: Pod>(&mut self) -> &mut [T] {
        match &mut self.singles {
            Some(singles) => singles.get_mut(),
            None => cast_slice_mut(self.output),
        }
    }

    #[inline]
    pub(crate) fn finish(self) {
        if let Some(singles) = self.singles {
            cast(self.output, self.dtype, singles.get(), DType::F32);
        }
    }
}
