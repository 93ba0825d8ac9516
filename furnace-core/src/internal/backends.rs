//! The parts of a backend's contract that only Furnace's own backends implement.

pub use crate::backend::collectives::{Collectives, Communicator, fill_raw};
pub use crate::backend::fuser::{
    Across, Fuser, Instruction, Kernel, Load, MAX_ROW, Operands, Producer, Register, Rotation, Runnable, Store,
};
pub use crate::backend::recorder::{Recorder, Recording, run_on_host};
pub use crate::layout::{Dims, MAX_RANK, merge_axes};
