//! One device, and what is resolved once for it.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};

use furnace_core::Result;
use furnace_core::backend::Storage;

use crate::allocator::{Allocator, Buffer};
use crate::driver::blas::Blas;
use crate::driver::blas_lt::BlasLt;
use crate::driver::dnn::Dnn;
use crate::driver::{Context, Stream, device_error};
use crate::fault::Faults;
use crate::modules::Modules;
use crate::settings::Settings;
use crate::upload::Uploader;

pub(crate) struct Gpu {
    pub(crate) name: String,
    pub(crate) settings: Settings,
    pub(crate) context: Context,
    /// Where all work runs, from every thread.
    pub(crate) stream: Stream,
    /// Where graphs are captured, one at a time, so that other threads can go on launching meanwhile.
    pub(crate) capture_stream: Mutex<Stream>,
    pub(crate) allocator: Allocator,
    pub(crate) uploader: Uploader,
    pub(crate) modules: Modules,
    pub(crate) faults: Faults,
    /// Which fast paths have passed their trials.
    pub(crate) verdicts: Mutex<HashMap<String, bool>>,
    /// Made by the first product that has an epilogue.
    pub(crate) blas_lt: Mutex<Option<BlasLt>>,
    /// Made by the first convolution. It holds `None` if cuDNN is missing or does not start.
    pub(crate) dnn: OnceLock<Option<Mutex<Dnn>>>,
    /// Made by the first product, with its workspace.
    pub(crate) blas: Mutex<Option<(Blas, Buffer)>>,
}

impl Gpu {
    pub(crate) fn open(ordinal: usize) -> Result<&'static Gpu> {
        let (settings, context) = (Settings::from_environment()?, Context::open(ordinal)?);
        let current = context.enter()?;
        let stream = current.new_stream()?;
        Ok(Box::leak(Box::new(Gpu {
            name: format!("cuda:{ordinal}"),
            settings,
            context,
            stream,
            capture_stream: Mutex::new(current.new_stream()?),
            allocator: Allocator::new(),
            uploader: Uploader::new(current.new_stream()?),
            modules: Modules::default(),
            faults: Faults::new(*current, stream)?,
            verdicts: Mutex::default(),
            blas_lt: Mutex::new(None),
            dnn: OnceLock::new(),
            blas: Mutex::new(None),
        })))
    }

    /// The memory behind a tensor of this device, which this thread is about to use.
    #[inline]
    pub(crate) fn buffer<'a>(&self, storage: &'a Storage) -> Result<&'a Buffer> {
        let own = storage.as_foreign::<Buffer>().filter(|buffer| std::ptr::eq(buffer.gpu, self));
        own.inspect(|buffer| self.faults.watch_writer(buffer.stamp()))
            .ok_or_else(|| device_error(format_args!("the buffer is not on {}", self.name)))
    }

    /// Waits for all work, and reports what any thread's kernels found wrong.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let current = self.context.enter()?;
        current.wait(self.stream)?;
        self.faults.watch_all();
        self.faults.check(*current, self.stream)
    }
}
