//! The backend itself: one kernel for each primitive.

use furnace_core::backend::{Backend, Call, Op, Outcome, Storage, Support};
use furnace_core::{DType, Error, ErrorKind, Result};

use crate::{
    attention, batch_norm, complex_linalg, fourier, index, layer_norm, linalg, lstm, matmul, movement, native,
    optimizer, parallel, random, reduce, scan, simd, softmax, sort, window,
};
use crate::{cached_attention, narrow};

/// The CPU backend.
#[derive(Debug)]
#[non_exhaustive]
pub struct Cpu;

impl Cpu {
    /// Chooses the instruction set.
    ///
    /// # Errors
    /// If the environment variable `FURNACE_ISA` names an instruction set that is unknown, or that this processor lacks,
    /// `FURNACE_NUM_THREADS` is not a number, or `FURNACE_JIT` is neither 0 nor 1.
    pub fn new() -> Result<Cpu> {
        let checked = simd::choose_tier().map_err(str::to_owned).and_then(|()| parallel::check_request());
        let checked = checked.and_then(|()| native::is_wanted());
        checked.map_err(|problem| Error::new(ErrorKind::Device, "cpu", problem))?;
        Ok(Cpu)
    }
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn upload_slice(&self, bytes: &[u8]) -> Result<Storage> {
        const TASK_BYTES: usize = 128 << 10;
        let mut storage = Storage::host(bytes.len())?;
        let target = storage.as_mut_slice().expect("a new buffer has one owner");
        let pieces = target.chunks_mut(TASK_BYTES).zip(bytes.chunks(TASK_BYTES));
        parallel::for_each_item(pieces, |(target, source)| target.copy_from_slice(source));
        Ok(storage)
    }

    fn support(&self, op: &Op, dtype: DType) -> Support {
        match op {
            Op::CrossEntropy(_) | Op::SumOfSquares(_) | Op::Scale(_) => Support::None,
            Op::Attention(op) if op.dropout > 0.0 => Support::None,
            Op::MixedMatmul(op) if !narrow::can_multiply(op, dtype) => Support::None,
            Op::Dequantize(op) if !narrow::has_kernel(op.format) => Support::None,
            _ => Support::Kernel,
        }
    }

    fn fuser(&self) -> Option<&dyn furnace_core::internal::backends::Fuser> {
        Some(self)
    }

    fn run(&self, call: &mut Call<'_>) -> Result<Outcome> {
        // Tiny elementwise calls are the most common, and should not pay for the other kernels' stack frame.
        if let Op::Map(op) = call.op() {
            crate::elementwise::map(op, call).map(|()| Outcome::Done)
        } else {
            Self::run_other(call)
        }
    }
}

impl Cpu {
    #[inline(never)]
    fn run_other(call: &mut Call<'_>) -> Result<Outcome> {
        match call.op() {
            Op::Convert(_) => movement::convert(call),
            Op::Place(op) => movement::place(op, call),
            Op::Cat(op) => movement::cat(op, call),
            Op::Arange(_) => movement::arange(call),
            Op::Random(op) => random::random(op, call),
            Op::Reduce(op) => reduce::reduce(op, call),
            Op::Scan(op) => scan::scan(op, call),
            Op::RunningExtreme(op) => scan::running_extreme(op, call),
            Op::Triangle(op) => movement::triangle(op, call),
            Op::GammaMass(_) => crate::incomplete_gamma::scaled_mass(call),
            Op::Gather(op) => index::gather(op, call),
            Op::Scatter(op) => index::scatter(op, call),
            Op::ArgSort(op) => sort::argsort(op, call),
            Op::Compress(_) => sort::compress(call),
            Op::Nonzero(_) => sort::nonzero(call),
            Op::Matmul(_) if narrow::suits(call.tensor(1)) => narrow::matmul(call),
            Op::Matmul(_) => matmul::matmul(call),
            Op::MixedMatmul(op) if narrow::can_multiply(op, call.tensor(0).dtype()) => narrow::mixed_matmul(op, call),
            Op::Dequantize(op) if narrow::has_kernel(op.format) => narrow::dequantize(op, call),
            Op::Conv(op) => window::conv(op, call),
            Op::MaxPool(op) => window::max_pool(&op.window, call),
            Op::MaxPoolBackward(op) => window::max_pool_backward(&op.window, call),
            Op::SumPool(op) => window::sum_pool(op, call),
            Op::Softmax(op) => softmax::forward(op, call),
            Op::SoftmaxBackward(op) => softmax::backward(op, call),
            Op::LayerNorm(op) => return layer_norm::forward(op, call),
            Op::LayerNormBackward(op) => layer_norm::backward(op, call),
            Op::BatchNorm(op) => return batch_norm::forward(op, call),
            Op::BatchNormBackward(op) => return batch_norm::backward(op, call),
            Op::Attention(op) if op.dropout == 0.0 => attention::forward(op, call),
            Op::AttentionBackward(op) if op.dropout == 0.0 => attention::backward(op, call),
            Op::CachedAttention(op) => cached_attention::attend(op, call),
            Op::Lstm(op) => lstm::forward(op, call),
            Op::LstmBackward(op) => lstm::backward(op, call),
            Op::SgdStep(op) => optimizer::sgd(op, call),
            Op::AdamStep(op) => optimizer::adam(op, call),
            Op::Solve(op) => linalg::solve(op, call),
            Op::Det(_) => linalg::det(call),
            Op::Cholesky(op) => linalg::cholesky(op.lenient, call),
            Op::Cofactors(_) => linalg::cofactors(call),
            Op::Lu(_) => linalg::lu(call),
            Op::Qr(_) => linalg::qr(call),
            Op::Eigh(op) => linalg::eigh(op.vectors, call),
            Op::Svd(op) => linalg::svd(op.vectors, call),
            Op::ComplexFactor(op) => complex_linalg::factor(op, call),
            Op::Fourier(op) => fourier::fourier(op, call),
            _ => return Ok(Outcome::Unsupported),
        }?;
        Ok(Outcome::Done)
    }
}
