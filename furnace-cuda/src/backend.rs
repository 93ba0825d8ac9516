//! The traits through which core reaches the device.

use furnace_core::backend::{Backend, Call, Op, Outcome, Storage, Support};
use furnace_core::internal::backends::{Collectives, Fuser, Kernel, Recorder, Recording, Runnable, run_on_host};
use furnace_core::memory::Stats;
use furnace_core::{DType, Device, Result};

use crate::fused::Fused;
use crate::gpu::Gpu;
use crate::kernels;
use crate::queue::Queue;
use crate::record::Recorded;

/// The backend of one GPU.
pub struct Cuda {
    pub(crate) gpu: &'static Gpu,
    host: Device,
}

impl Cuda {
    /// Opens a GPU for the rest of the process. `host` runs the dense factorisations.
    ///
    /// # Errors
    /// If there is no such GPU, or the driver, NVRTC or cuBLAS is missing or mismatched. The error says what to install.
    pub fn new(ordinal: usize, host: Device) -> Result<Cuda> {
        Ok(Cuda { gpu: Gpu::open(ordinal)?, host })
    }
}

impl Backend for Cuda {
    fn name(&self) -> &str {
        &self.gpu.name
    }

    fn run(&self, call: &mut Call<'_>) -> Result<Outcome> {
        if !uses_host(call.op()) {
            Queue::run(self.gpu, |queue| kernels::run(queue, call))?;
        } else if !Queue::run(self.gpu, |queue| kernels::try_on_device(queue, call))? {
            run_on_host(call, self, self.host, &|output, bytes| self.gpu.upload(self.address(output)?, bytes))?;
        }
        Ok(Outcome::Done)
    }

    fn allocate(&self, bytes: usize) -> Result<Storage> {
        Storage::foreign(self.gpu.allocate(bytes)?)
    }

    fn upload(&self, host: Storage) -> Result<Storage> {
        self.upload_slice(host.as_slice())
    }

    fn upload_slice(&self, bytes: &[u8]) -> Result<Storage> {
        let buffer = self.gpu.allocate(bytes.len())?;
        self.gpu.upload(buffer.address, bytes)?;
        Storage::foreign(buffer)
    }

    fn download(&self, storage: &Storage) -> Result<Storage> {
        let (gpu, buffer) = (self.gpu, self.gpu.buffer(storage)?);
        let (mut host, current) = (Storage::host(buffer.bytes())?, gpu.context.enter()?);
        if buffer.bytes() > 0 {
            current.download(gpu.stream, host.as_mut_slice().expect("a new buffer has one owner"), buffer.address)?;
        }
        gpu.faults.check(*current, gpu.stream).map(|()| host)
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.synchronize()
    }

    fn empty_cache(&self) -> Result<()> {
        self.gpu.empty_cache().inspect(|()| self.gpu.allocator.reset_peak())
    }

    fn memory_stats(&self) -> Stats {
        self.gpu.allocator.stats()
    }

    fn support(&self, op: &Op, _: DType) -> Support {
        match op {
            Op::Cofactors(_) | Op::RunningExtreme(_) | Op::Triangle(_) | Op::GammaMass(_) | Op::Compress(_) => {
                Support::None
            }
            // Its definition is made of large products, which suit a GPU.
            Op::Fourier(_) => Support::None,
            Op::MixedMatmul(_) | Op::Dequantize(_) | Op::CachedAttention(_) => Support::None,
            _ if uses_host(op) => Support::OnHost,
            _ => Support::Kernel,
        }
    }

    fn fuser(&self) -> Option<&dyn Fuser> {
        Some(self)
    }

    fn collectives(&self) -> Option<&dyn Collectives> {
        Some(self)
    }

    fn recorder(&self) -> Option<&dyn Recorder> {
        Some(self)
    }
}

impl Fuser for Cuda {
    fn prepare(&self, kernel: &Kernel) -> Result<Box<dyn Runnable>> {
        Ok(Box::new(Fused::new(self.gpu, kernel)?))
    }

    fn run_together(&self, calls: &mut [Call<'_>]) -> Result<()> {
        Queue::run(self.gpu, |queue| kernels::update_all(queue, calls))
    }

    fn largest_group(&self) -> usize {
        crate::fused::LARGEST_GROUP
    }

    fn joins_updates_below(&self) -> usize {
        usize::MAX
    }

    /// Wider products take so long that the pass which follows them does not count.
    fn takes_producer(&self, op: &Op, dtype: DType) -> bool {
        matches!((op, dtype), (Op::Matmul(_), DType::F16 | DType::BF16))
    }
}

fn uses_host(op: &Op) -> bool {
    matches!(
        op,
        Op::Solve(_)
            | Op::Det(_)
            | Op::Cholesky(_)
            | Op::Lu(_)
            | Op::Qr(_)
            | Op::Eigh(_)
            | Op::Svd(_)
            | Op::ComplexFactor(_)
    )
}

impl Recorder for Cuda {
    fn advice(&self, op: &Op) -> Option<String> {
        matches!(op, Op::Conv(_)).then(kernels::advice_on_convolution).flatten()
    }

    fn address(&self, storage: &Storage) -> Result<u64> {
        Ok(self.gpu.buffer(storage)?.address)
    }

    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.gpu.context.enter()?.copy(self.gpu.stream, to, from, bytes)
    }

    fn check(&self) -> Result<()> {
        self.gpu.faults.check(*self.gpu.context.enter()?, self.gpu.stream)
    }

    fn record(&self, symbols: usize, launch: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Recording>> {
        Ok(Box::new(Recorded::new(self.gpu, symbols, launch)?))
    }
}
