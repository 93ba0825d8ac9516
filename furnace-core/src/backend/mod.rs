//! How a device plugs in.
//!
//! A [`Backend`] holds memory and runs primitives on raw tensors. Shape checks, promotion, views, differentiation and
//! batching are all built once, above it.
//!
//! A backend that works today keeps working, because the contract grows by these rules:
//! - A new field never changes what a call that exists today computes.
//! - An operation never comes to need a new primitive, function or variant without a definition to fall back on. So answer
//!   [`Outcome::Unsupported`] to whatever you do not know.
//! - A *fused* primitive is only an offer. A later release may stop making it, in favour of another.

mod call;
pub(crate) mod collectives;
pub(crate) mod device;
pub(crate) mod elementwise;
pub(crate) mod fuser;
mod op;
mod parameters;
pub(crate) mod recorder;
#[allow(missing_docs, reason = "it is hidden, and its fields say what they are")]
pub(crate) mod routine;

pub use call::{Call, Input, Output, RawTensor};
pub use elementwise::Elementwise;
pub use op::*;
pub use parameters::*;

pub use crate::layout::Layout;
pub use crate::memory::storage::Storage;
use crate::{DType, Device, Error, ErrorKind, Result};

/// Raw tensor operations on one device. A backend that works in host memory needs only `name` and `run`.
pub trait Backend: Send + Sync + 'static {
    /// The device's name, such as `cpu` or `cuda:0`.
    fn name(&self) -> &str;

    /// Runs one primitive, writing every element of its outputs.
    ///
    /// The call has been checked against the contract of its [`Op`], except for the values of elements.
    fn run(&self, call: &mut Call<'_>) -> Result<Outcome>;

    /// Gives a buffer of `bytes` bytes, with any contents, that nothing else shares.
    fn allocate(&self, bytes: usize) -> Result<Storage> {
        Storage::host(bytes)
    }

    /// Gives a buffer on the device with the contents of a host buffer.
    fn upload(&self, host: Storage) -> Result<Storage> {
        Ok(host)
    }

    /// [`upload`](Self::upload) for bytes that are not in a buffer yet.
    fn upload_slice(&self, bytes: &[u8]) -> Result<Storage> {
        let mut host = Storage::host(bytes.len())?;
        host.as_mut_slice().expect("a new buffer has one owner").copy_from_slice(bytes);
        self.upload(host)
    }

    /// Gives a host buffer with the contents of one of the device's, once the work that writes it is done.
    fn download(&self, storage: &Storage) -> Result<Storage> {
        Ok(storage.clone())
    }

    /// Waits until all work given to the device is done.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// Gives back the memory that is kept for reuse.
    fn empty_cache(&self) -> Result<()> {
        crate::memory::empty_cache();
        Ok(())
    }

    /// How much memory its tensors take. The default is right for a backend that works in host memory.
    fn memory_stats(&self) -> crate::memory::Stats {
        crate::memory::stats()
    }

    /// How it would run a primitive whose first output has this dtype. It is asked before any output is allocated, and lets
    /// `compile` fuse the definition of a primitive that has no kernel.
    #[doc(hidden)]
    fn support(&self, op: &Op, _dtype: DType) -> Support {
        if op.is_on_request() { Support::None } else { Support::Kernel }
    }

    /// How Furnace's own backends replay a compiled function with one launch.
    #[doc(hidden)]
    fn recorder(&self) -> Option<&dyn recorder::Recorder> {
        None
    }

    /// How Furnace's own backends fuse work for `compile`. Without one, a compiled function runs primitive by primitive.
    #[doc(hidden)]
    fn fuser(&self) -> Option<&dyn fuser::Fuser> {
        None
    }

    /// How Furnace's own backends exchange tensors between processes. Without that, tensors can only go through the host.
    #[doc(hidden)]
    fn collectives(&self) -> Option<&dyn collectives::Collectives> {
        None
    }
}

/// What a backend has for a primitive.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// A kernel, which may still decline a call.
    Kernel,
    /// A way through host memory, which is slow and cannot be recorded.
    OnHost,
    /// Nothing. Only a fused primitive may get this answer.
    None,
}

/// Whether a backend ran a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The outputs are written, or the work is queued.
    Done,
    /// The backend has no kernel for this call, and has written nothing. A fused primitive is then computed from its
    /// definition in plain operations; for any other this is an error.
    Unsupported,
}

#[cold]
pub(crate) fn unsupported(op: &Op, device: Device, dtype: DType) -> Error {
    Error::new(ErrorKind::Unsupported, op.name(), format_args!("{device} has no kernel for {op:?} giving {dtype}"))
}
