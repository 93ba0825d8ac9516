//! How a device exchanges tensors with the devices of other processes, without the host.

use super::{Output, RawTensor};
use crate::Result;

/// A device's library of collective operations, such as NCCL.
pub trait Collectives: Send + Sync {
    /// Makes the name under which ranks find each other.
    ///
    /// Every rank calls this, so that one whose library is missing fails before any waits for it. Rank 0's name is used.
    fn unique_id(&self) -> Result<Vec<u8>>;

    /// Joins the `size` ranks that call this with one `id`, and may wait for them all.
    ///
    /// It is called on a thread of its own, which is abandoned if another rank fails.
    fn connect(&self, id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>>;
}

/// One rank's end of a connection between devices.
///
/// All ranks make the same calls in the same order, one at a time, from any thread. An input is contiguous from its layout's
/// offset, is not empty, and has the dtype of the output, which is never `bool` or `i16`. The work may be queued, in order with
/// the device's other work.
pub trait Communicator: Send + Sync {
    /// Writes the sum of all ranks' inputs.
    fn all_reduce(&self, input: RawTensor<'_>, output: Output<'_>) -> Result<()>;

    /// Writes the input of rank `root`, on that rank too.
    fn broadcast(&self, input: RawTensor<'_>, output: Output<'_>, root: usize) -> Result<()>;

    /// Writes all ranks' inputs, one after another.
    fn all_gather(&self, input: RawTensor<'_>, output: Output<'_>) -> Result<()>;
}
