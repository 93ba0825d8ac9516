//! The traits through which core reaches the device.

use furnace_core::backend::{Backend, Call, Op, Outcome, Storage};
use furnace_core::internal::{Collectives, Fuser, Kernel, Recorder, Recording, Runnable, run_on_host};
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

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() { Ok(()) } else { self.gpu.context.enter()?.upload(self.gpu.stream, address, bytes) }
    }
}

impl Backend for Cuda {
    fn name(&self) -> &str {
        &self.gpu.name
    }

    fn run(&self, call: &mut Call<'_>) -> Result<Outcome> {
        if self.uses_host(call.op()) {
            run_on_host(call, self, self.host, &|output, bytes| self.write(self.address(output)?, bytes))?;
        } else {
            Queue::run(self.gpu, |queue| kernels::run(queue, call))?;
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
        self.write(buffer.address, bytes)?;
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
        self.gpu.empty_cache()
    }

    /// An LSTM goes step by step, and `compile` fuses each step's work.
    fn has_kernel(&self, op: &Op) -> bool {
        !matches!(op, Op::Lstm(_))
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

    /// Wider products take so long that the pass which follows them does not count.
    fn takes_producer(&self, op: &Op, dtype: DType) -> bool {
        matches!((op, dtype), (Op::Matmul(_), DType::F16 | DType::BF16))
    }
}

impl Recorder for Cuda {
    fn uses_host(&self, op: &Op) -> bool {
        matches!(op, Op::Solve(_) | Op::Det(_) | Op::Cholesky(_) | Op::Qr(_) | Op::Eigh(_) | Op::Svd(_))
    }

    fn advice(&self, op: &Op) -> Option<String> {
        matches!(op, Op::Conv(_)).then(kernels::advice_on_convolution).flatten()
    }

    fn address(&self, storage: &Storage) -> Result<u64> {
        Ok(self.gpu.buffer(storage)?.address)
    }

    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.gpu.context.enter()?.copy(self.gpu.stream, to, from, bytes)
    }

    fn record(&self, symbols: usize, launch: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Recording>> {
        Ok(Box::new(Recorded::new(self.gpu, symbols, launch)?))
    }
}
