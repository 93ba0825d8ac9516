//! Large tensors that stay in their file until a load wants them, so that each can be converted piece by piece as it is read.

use std::fs::File;
use std::sync::Arc;

use furnace_core::internal::bytes;
use furnace_core::{DType, Quantization, Tensor};
use furnace_device::cpu;

use super::elements::Encoding;
use super::problem::Outcome;
use super::safetensors::read_in_parallel;

/// About how many elements are converted at a time.
const PIECE: usize = 1 << 17;

/// Little-endian elements in row-major order. The reader has checked that the file is long enough.
#[derive(Clone)]
pub(super) struct Deferred {
    pub(super) file: Arc<File>,
    pub(super) start: u64,
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
}

impl Deferred {
    pub(super) fn read(&self) -> Outcome<Tensor> {
        self.read_part(0, &self.shape)
    }

    pub(super) fn read_as(&self, dtype: DType) -> Outcome<Tensor> {
        if dtype == self.dtype {
            return self.read();
        }
        self.read_converted(dtype, &self.shape, [1, dtype.size()], |piece| piece.to(dtype))
    }

    /// The last size is a multiple of the format's blocks.
    pub(super) fn read_quantized(&self, format: Quantization) -> Outcome<Tensor> {
        let mut shape = self.shape.clone();
        shape.last_mut().into_iter().for_each(|last| *last = *last / format.block_len() * format.block_bytes());
        let to_blocks = |piece: &Tensor| piece.to(DType::F32).quantize(format).blocks().expect("it is quantised");
        let blocks = self.read_converted(DType::U8, &shape, [format.block_len(), format.block_bytes()], to_blocks)?;
        Ok(Tensor::from_blocks(&blocks, format))
    }

    /// Makes a tensor of what `convert` gives for each piece: `size` bytes for every `unit` elements.
    fn read_converted(
        &self,
        dtype: DType,
        shape: &[usize],
        [unit, size]: [usize; 2],
        convert: impl Fn(&Tensor) -> Tensor,
    ) -> Outcome<Tensor> {
        let mut outcome = Ok(());
        let tensor = bytes::from_bytes(&cpu(), dtype, shape, |bytes| {
            outcome = bytes.chunks_mut(PIECE / unit * size).enumerate().try_for_each(|(number, out)| {
                let piece = self.read_part(number * PIECE, &[out.len() / size * unit])?;
                bytes::with_bytes(&convert(&piece), |converted| out.copy_from_slice(converted));
                Outcome::Ok(())
            });
        });
        outcome.map(|()| tensor)
    }

    fn read_part(&self, first: usize, shape: &[usize]) -> Outcome<Tensor> {
        let start = self.start + (first * self.dtype.size()) as u64;
        Encoding::of(self.dtype).read(shape, |bytes| read_in_parallel(&self.file, start, bytes))
    }
}
