//! One primitive with its operands, as a backend sees it.

use bytemuck::Pod;

use super::{Layout, Op, Storage};

use crate::{DType, Scalar};

/// The most outputs that a primitive has.
const MAX_OUTPUTS: usize = 3;

/// A primitive to run, with its inputs and its allocated outputs.
///
/// Only Furnace makes these, so a backend can rely on them: shapes and dtypes are as the [`Op`] states, and every layout
/// lies inside its buffer. Inputs may have any strides and offset, and may be empty. At least one output is not empty.
#[derive(Debug)]
pub struct Call<'a> {
    op: &'a Op,
    inputs: &'a [Input<'a>],
    outputs: [Option<Output<'a>>; MAX_OUTPUTS],
}

/// An operand of a primitive.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    /// A tensor to read.
    Tensor(RawTensor<'a>),
    /// A number, where the [`Op`] allows one.
    Scalar(Scalar),
    /// The present contents of the output with this position, where the [`Op`] may work in place.
    Output(usize),
    /// A compiled function's run-time number, by its position and its present value. Only a backend that is recording gets one.
    #[doc(hidden)]
    Symbol(u32, Scalar),
}

/// A tensor to read.
#[derive(Clone, Copy, Debug)]
pub struct RawTensor<'a> {
    pub(crate) dtype: DType,
    pub(crate) layout: &'a Layout,
    pub(crate) storage: &'a Storage,
}

/// A tensor to write. It is dense, its offset is 0, and it is contiguous unless the [`Op`] says otherwise.
#[derive(Debug)]
pub struct Output<'a> {
    pub(crate) dtype: DType,
    pub(crate) layout: &'a Layout,
    pub(crate) storage: &'a mut Storage,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn new(op: &'a Op, inputs: &'a [Input<'a>]) -> Self {
        Call { op, inputs, outputs: [const { None }; MAX_OUTPUTS] }
    }

    #[inline(always)]
    pub(crate) fn set_output(&mut self, position: usize, output: Output<'a>) {
        self.outputs[position] = Some(output);
    }

    pub(crate) fn with_outputs(mut self, outputs: impl IntoIterator<Item = Output<'a>>) -> Self {
        outputs.into_iter().enumerate().for_each(|(position, output)| self.set_output(position, output));
        self
    }

    pub(crate) fn all_outputs(&self) -> impl Iterator<Item = &Output<'a>> {
        self.outputs.iter().flatten()
    }

    /// The primitive.
    #[inline]
    pub fn op(&self) -> &'a Op {
        self.op
    }

    /// The number of inputs.
    #[inline]
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// The input at `position`.
    #[inline]
    pub fn input(&self, position: usize) -> Input<'a> {
        self.inputs[position]
    }

    /// The input at `position`, where the [`Op`] promises a tensor.
    ///
    /// # Panics
    /// If it is a number or an output.
    #[inline]
    pub fn tensor(&self, position: usize) -> RawTensor<'a> {
        let Input::Tensor(tensor) = self.inputs[position] else { panic!("the input is not a tensor") };
        tensor
    }

    /// The number of outputs.
    pub fn output_count(&self) -> usize {
        self.all_outputs().count()
    }

    /// The first `N` outputs.
    ///
    /// # Panics
    /// If there are fewer.
    #[inline]
    pub fn outputs<const N: usize>(&mut self) -> [Output<'_>; N] {
        let mut outputs = self.outputs.iter_mut();
        std::array::from_fn(|_| {
            let Some(Some(Output { dtype, layout, storage })) = outputs.next() else {
                panic!("the primitive has fewer outputs")
            };
            Output { dtype: *dtype, layout, storage }
        })
    }
}

impl<'a> RawTensor<'a> {
    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the elements lie in the buffer.
    #[inline]
    pub fn layout(&self) -> &'a Layout {
        self.layout
    }

    /// The whole buffer, which the layout's positions index.
    #[inline]
    pub fn storage(&self) -> &'a Storage {
        self.storage
    }
}

impl<'a> Output<'a> {
    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the elements lie in the buffer.
    #[inline]
    pub fn layout(&self) -> &'a Layout {
        self.layout
    }

    /// The buffer, for a backend that keeps its own kind.
    #[inline]
    pub fn storage(&self) -> &Storage {
        self.storage
    }

    /// The host memory of the elements, in memory order. Bools are `u8`, and must be written as 0 or 1.
    ///
    /// # Panics
    /// If the buffer is not in host memory.
    #[inline]
    pub fn into_slice<T: Pod>(self) -> &'a mut [T] {
        let len = self.layout.numel() * self.dtype.size() / size_of::<T>();
        &mut self.storage.as_mut_slice().expect("an output has one owner")[..len]
    }
}
