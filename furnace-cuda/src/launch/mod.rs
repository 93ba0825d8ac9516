//! From a kernel's source to a launch.

pub(crate) mod argument;
mod kernel;
mod shared;

pub(crate) use argument::{Argument, arguments};
pub(crate) use kernel::{Kernel, Parameter, c_type, kernels, module_source};
pub(crate) use shared::{Divisor, Team};

/// The most threads that a block has.
pub(crate) const THREADS: usize = 256;
