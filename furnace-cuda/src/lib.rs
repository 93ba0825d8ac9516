//! Furnace's backend for NVIDIA GPUs. Use it through `furnace::cuda`.
//!
//! | Module | Job |
//! |---|---|
//! | `backend`, `collectives` | The traits that core calls. |
//! | `kernels` | For each family of primitives, the CUDA source and the Rust that packs its arguments. |
//! | `fused` | The source of the kernels that `compile` asks for. |
//! | `launch` | Argument structs, and the way from a kernel's source to a loaded function. |
//! | `queue`, `gpu`, `allocator`, `upload`, `fault`, `record` | One device: its stream, memory, transfers, deferred errors and graphs. |
//! | `driver` | Safe wrappers of the driver, NVRTC, cuBLAS, cuDNN and NCCL. All `unsafe` is here. |
//!
//! All work on tensors goes to one stream, so a buffer can be reused as soon as the host has launched its last reader.

mod allocator;
mod backend;
mod collectives;
mod disk_cache;
mod driver;
mod fault;
mod fused;
mod gpu;
mod kernels;
mod launch;
mod modules;
mod queue;
mod record;
mod settings;
mod upload;
mod view;

pub use backend::Cuda;
pub use driver::device_count;
pub use driver::nvrtc::compilations;

/// Locks a mutex whose contents no panic can leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The error for a variant of a primitive that is newer than this backend.
#[cold]
fn no_kernel(primitive: &dyn std::fmt::Debug) -> furnace_core::Error {
    let problem = format!("there is no kernel for {primitive:?}");
    furnace_core::Error::new(furnace_core::ErrorKind::Unsupported, "cuda", problem)
}
