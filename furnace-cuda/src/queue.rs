//! What one primitive launches its kernels through.

use std::cell::RefCell;

use furnace_core::backend::{Input, Layout, Output, Storage};
use furnace_core::{DType, Result};

use crate::allocator::Buffer;
use crate::driver::{Current, Grid, Stream};
use crate::fault::Reporter;
use crate::gpu::Gpu;
use crate::launch::{Argument, Kernel, Parameter, THREADS};
use crate::record::{self, Target};
use crate::view::{Borrowed, Operand, View, bits_of};

/// The device's stream, or the graph that this thread is recording, with scratch memory that lasts as long as the queue.
pub(crate) struct Queue {
    pub(crate) gpu: &'static Gpu,
    pub(crate) current: Current,
    pub(crate) stream: Stream,
    recording: Option<Target>,
    scratch: RefCell<Vec<Buffer>>,
}

impl Queue {
    /// Runs the launches of one primitive.
    #[inline]
    pub(crate) fn run<R>(gpu: &'static Gpu, launch: impl FnOnce(&Queue) -> Result<R>) -> Result<R> {
        let recording = record::target();
        let stream = recording.map_or(gpu.stream, |target| target.stream);
        let entered = gpu.context.enter()?;
        let result = launch(&Queue { gpu, current: *entered, stream, recording, scratch: RefCell::default() })?;
        if gpu.settings.sync && recording.is_none() { gpu.synchronize().map(|()| result) } else { Ok(result) }
    }

    #[inline(always)]
    pub(crate) fn launch<A: Argument>(
        &self,
        kernel: &'static Kernel<A>,
        parameters: &[Parameter],
        grid: Grid,
        arguments: &A,
    ) -> Result<()> {
        if grid.blocks == 0 {
            return Ok(());
        }
        let function = kernel.function(self.gpu, self.current, parameters)?;
        self.current.launch(self.stream, function, grid, arguments)
    }

    /// Makes launches whose kernels may report bad elements in the name of `operation`.
    pub(crate) fn reporting(&self, operation: &str, launch: impl FnOnce(Reporter) -> Result<()>) -> Result<()> {
        let note = match self.recording {
            Some(target) => Operand::stored_number(target.address_of_note()),
            None => Operand::number(self.gpu.faults.watch_own(self.current, self.stream)?),
        };
        launch(Reporter::new(note, operation))
    }

    /// Enough blocks to keep the device busy. Kernels loop over what is left.
    pub(crate) fn most_blocks(&self) -> usize {
        self.gpu.context.multiprocessors * 32
    }

    /// A grid with a thread for each item, as far as that is of use.
    #[inline]
    pub(crate) fn grid(&self, items: usize) -> Grid {
        let blocks = items.div_ceil(THREADS).min(self.most_blocks());
        Grid { blocks: blocks as u32, layers: 1, threads: items.min(THREADS).next_multiple_of(32) as u32 }
    }

    /// The type to index with, where no count or position is above `largest`. 64-bit division is many times slower.
    #[inline]
    pub(crate) fn index_type(&self, largest: usize) -> Parameter {
        Parameter::Index { wide: self.gpu.settings.wide || largest > i32::MAX as usize }
    }

    /// Uninitialised contiguous memory.
    pub(crate) fn scratch(&self, dtype: DType, shape: &[usize]) -> Result<View> {
        let bytes = shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size));
        let reused = self.recording.and_then(|_| record::take_scratch(bytes));
        let buffer = reused.map_or_else(|| self.gpu.allocate(bytes), Ok)?;
        let view = View::contiguous(buffer.address, dtype, shape);
        self.scratch.borrow_mut().push(buffer);
        Ok(view)
    }

    /// Where the first element lies.
    #[inline]
    pub(crate) fn address(&self, storage: &Storage, dtype: DType, layout: &Layout) -> Result<u64> {
        Ok(self.gpu.buffer(storage)?.address + (layout.offset() * dtype.size()) as u64)
    }

    #[inline(always)]
    fn borrow<'a>(&self, storage: &Storage, dtype: DType, layout: &'a Layout) -> Result<Borrowed<'a>> {
        let start = Operand::tensor(self.address(storage, dtype, layout)?);
        Ok(View { start, dtype, shape: layout.shape(), strides: layout.strides() })
    }

    #[inline(always)]
    pub(crate) fn borrow_output<'a>(&self, output: &Output<'a>) -> Result<Borrowed<'a>> {
        let view = self.borrow(output.storage(), output.dtype(), output.layout())?;
        self.gpu.buffer(output.storage())?.set_writer();
        Ok(view)
    }

    pub(crate) fn output(&self, output: &Output<'_>) -> Result<View> {
        Ok(self.borrow_output(output)?.owned())
    }

    /// An input that is not an output. A number becomes a `number_dtype` without dimensions.
    #[inline(always)]
    pub(crate) fn borrow_input<'a>(&self, input: Input<'a>, number_dtype: DType) -> Result<Borrowed<'a>> {
        let start = match (input, self.recording) {
            (Input::Tensor(tensor), _) => return self.borrow(tensor.storage(), tensor.dtype(), tensor.layout()),
            (Input::Symbol(symbol, _), Some(target)) => {
                Operand::stored_number(target.address_of(symbol as usize, number_dtype))
            }
            (Input::Scalar(number) | Input::Symbol(_, number), _) => Operand::number(bits_of(number, number_dtype)),
            _ => return Err(crate::no_kernel(&input)),
        };
        Ok(View { start, dtype: number_dtype, shape: &[], strides: &[] })
    }

    /// An input, which may be one of `outputs`.
    pub(crate) fn input(&self, input: Input<'_>, number_dtype: DType, outputs: &[View]) -> Result<View> {
        if let Input::Output(position) = input {
            Ok(outputs[position].clone())
        } else {
            Ok(self.borrow_input(input, number_dtype)?.owned())
        }
    }
}

impl Drop for Queue {
    #[inline]
    fn drop(&mut self) {
        if self.recording.is_some() {
            record::keep_scratch(self.scratch.get_mut().drain(..));
        }
    }
}
