//! From a kernel's source to a launch.

mod argument;
mod disk_cache;
mod kernel;
mod modules;
mod shared;

pub(crate) use argument::{Argument, arguments};
pub(crate) use disk_cache::DiskCache;
pub(crate) use kernel::{Kernel, Parameter, c_type, kernels, module_source};
pub(crate) use modules::Modules;
pub(crate) use shared::{Divisor, Team};

/// The most threads that a block has.
pub(crate) const THREADS: usize = 256;
