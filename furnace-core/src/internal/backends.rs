//! The parts of a backend's contract that only Furnace's own backends implement.

pub use crate::backend::collectives::{Collectives, Communicator};
pub use crate::backend::fuser::{
    Across, Fuser, Instruction, Kernel, Load, MAX_ROW, Operands, Producer, Register, Rotation, Runnable, Store,
};
pub use crate::backend::recorder::{Recorder, Recording, run_on_host};
use crate::backend::{Output, RawTensor};
use crate::dispatch::Content;
pub use crate::layout::{Dims, MAX_RANK, merge_axes};
use crate::{Result, Tensor};

/// Makes a tensor of `shape`, with the dtype and device of `input`, that `fill` writes from a contiguous form of that.
/// Nothing may track or trace the input.
pub fn fill_raw(
    input: &Tensor,
    shape: &[usize],
    fill: impl FnOnce(RawTensor<'_>, Output<'_>) -> Result<()>,
) -> Result<Tensor> {
    let (input, spec) = (input.contiguous(), input.spec().with_shape(shape));
    let storage = spec.device.backend().allocate(spec.layout.numel() * spec.dtype.size())?;
    let mut output = Tensor::from_parts(spec, Content::Data(storage));
    fill(input.raw(), output.raw_mut())?;
    Ok(output)
}
