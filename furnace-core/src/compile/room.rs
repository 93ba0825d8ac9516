//! Whether there is memory for what reverse mode keeps of a loop that goes on and on.

use crate::{Error, ErrorKind, Result};

/// What keeping one more tensor costs besides its elements.
pub(super) const BYTES_PER_TENSOR: usize = 256;

/// Ends a loop whose backward pass could not keep `bytes` for each of its steps so far.
///
/// The system may promise memory that it does not have, and kill the process that touches it. So this only asks for it.
pub(super) fn expect_room(name: &str, steps: usize, bytes: usize) -> Result<()> {
    if bytes == 0 || steps < 1024 || !steps.is_power_of_two() {
        return Ok(());
    }
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(steps.saturating_mul(bytes)).map_err(|_| out_of_memory(name, steps))?;
    std::hint::black_box(&probe);
    Ok(())
}

#[cold]
pub(super) fn out_of_memory(name: &str, steps: usize) -> Error {
    let problem = format_args!(
        "out of memory: reverse mode cannot keep more than {steps} steps; make sure that the loop ends, or set `max_steps` or `checkpointing`"
    );
    Error::new(ErrorKind::OutOfMemory, name, problem)
}
