//! What core needs from a device that works through a queue, and can replay a stretch of it with one launch.

use super::{Backend, Call, Input, Op, Outcome, Output, RawTensor, Storage};
use crate::backend::unsupported;
use crate::{Device, Result, Scalar};

/// A device that records launches, as CUDA does with graphs.
///
/// Such a device reports a bad index or divisor when it is next read, and declines no primitive that it has said it supports.
pub trait Recorder: Send + Sync {
    /// Where a buffer starts. A recording is tied to the addresses that it was made with.
    fn address(&self, storage: &Storage) -> Result<u64>;

    /// Queues a copy between two addresses.
    fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()>;

    /// Reports a bad index or divisor in what this thread has queued. It waits only if there may be one.
    fn check(&self) -> Result<()>;

    /// What the user could install to make the primitive faster. The profiler passes it on.
    fn advice(&self, op: &Op) -> Option<String>;

    /// Records the calls that `launch` makes on this thread, and runs none. They may name this many [`Input::Symbol`]s.
    fn record(&self, symbols: usize, launch: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Recording>>;
}

/// Recorded launches.
pub trait Recording: Send {
    /// Queues them all, with these values for the symbols.
    fn launch(&mut self, symbols: &[Scalar]) -> Result<()>;
}

/// Has `host` run a call of `own`'s, whose inputs are all tensors. `write` puts the bytes of each result into its output.
pub fn run_on_host(
    call: &mut Call<'_>,
    own: &dyn Backend,
    host: Device,
    write: &dyn Fn(&Storage, &[u8]) -> Result<()>,
) -> Result<()> {
    let tensors: Vec<RawTensor> = (0..call.input_count()).map(|position| call.tensor(position)).collect();
    let copies = tensors.iter().map(|tensor| own.download(tensor.storage)).collect::<Result<Vec<_>>>()?;
    let inputs: Vec<Input> =
        tensors.iter().zip(&copies).map(|(&tensor, storage)| Input::Tensor(RawTensor { storage, ..tensor })).collect();
    let allocate = |output: &Output| Storage::host(output.layout.numel() * output.dtype.size());
    let mut results = call.all_outputs().map(allocate).collect::<Result<Vec<_>>>()?;
    let outputs = call.all_outputs().zip(&mut results).map(|(output, storage)| Output {
        dtype: output.dtype,
        layout: output.layout,
        storage,
    });
    if host.backend().run(&mut Call::new(call.op(), &inputs).with_outputs(outputs))? != Outcome::Done {
        return Err(unsupported(call.op(), host, tensors[0].dtype));
    }
    call.all_outputs().zip(&results).try_for_each(|(output, result)| write(output.storage, result.as_slice()))
}
