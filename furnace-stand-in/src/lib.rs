//! A stand-in for the CUDA driver, cuBLAS, cuDNN and NCCL, so that the CUDA backend can be tested without a GPU.
//!
//! It is one shared library with the symbols of all four. `scripts/with-cuda` builds it and puts it on the loader's
//! path under their names. The backend runs unchanged: the real NVRTC compiles its kernels, and the stand-in
//! interprets their PTX, given as text or taken from a cubin compiled with `-lineinfo`.
//!
//! # What it checks
//!
//! It is stricter than hardware, and it prints the cause of each error to the standard error stream. A fault in queued
//! work names the kernel, the thread and the instruction, is reported by the next synchronisation, and then sticks.
//!
//! - **Memory.** Bounds of each allocation, shared array and local frame; alignment; use after free; memory of another
//!   device; reads of bytes that nothing wrote. Copies may read such bytes: a copy on the device keeps them unwritten,
//!   and the host receives `0xff`.
//! - **Races.** A plain write, and any other access to the same bytes by another thread, must have a barrier or a
//!   `__syncwarp` between them. Nothing orders two blocks of one launch. Blocks and warps run in a seeded order.
//! - **Warps.** A shuffle from a lane that has exited or is not in the mask, lanes that never arrive, and threads at
//!   different barriers.
//! - **Launches.** Limits on the grid, the block and shared memory, `__launch_bounds__`, and the size of packed
//!   arguments. Instructions and modifiers that it does not know are refused when the module is loaded.
//! - **Streams.** Work waits in its queue until something waits for it, so a missing synchronisation shows. Every call
//!   needs the right context to be current.
//! - **Graphs.** Allocating, freeing, loading a module, synchronising or copying pageable memory invalidates a capture,
//!   as does a matrix product without a workspace. A graph that outlives a buffer or a module faults.
//! - **cuBLAS, cuDNN and NCCL.** Every argument, overlap of a product with its operands, and agreement between ranks. Ranks
//!   are processes or threads on one machine, and meet in a temporary folder.
//!
//! # What it cannot show
//!
//! Speed, weak memory ordering, register limits, bugs in `ptxas`, the exact bits of approximate instructions and of
//! cuBLAS, and what the real libraries accept. It misses a race between an atomic and a plain read, because a
//! compare-and-swap loop starts with one. It wrongly reports a race when blocks talk through `__threadfence`.
//!
//! Of tensor cores it knows `mma.m16n8k16` with `f32` sums, `ldmatrix` and `cp.async`. It refuses the rest, `redux`, `match` and other special-purpose instructions, recursion, indirect calls, module
//! variables that are written or hold pointers, and captures across streams.
//!
//! # What it counts
//!
//! On request, for each launch: the sectors of global memory read and written, the widths of the accesses, bank conflicts in
//! shared memory, and the blocks, registers and shared memory that decide occupancy.
//!
//! # Settings
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `FURNACE_STAND_IN_DEVICES` | 2 | The number of devices |
//! | `FURNACE_STAND_IN_DRIVER_VERSION` | 13000 | The version that the driver reports |
//! | `FURNACE_STAND_IN_INIT_STATUS` | 0 | The error that `cuInit` gives |
//! | `FURNACE_STAND_IN_CUDNN_VERSION` | 9 | The major version that cuDNN reports |
//! | `FURNACE_STAND_IN_FACTOR` | 1 | Multiplies the products of tensor cores, cuBLASLt and cuDNN, to make them wrong |
//! | `FURNACE_STAND_IN_SEED` | 0 | Decides the order of blocks and warps |
//! | `FURNACE_STAND_IN_TIMEOUT` | 120 | The seconds that a rank waits for the others |
//!
//! Tests steer it through the functions in [`control`].

mod address;
#[allow(unsafe_code, non_snake_case)]
mod api;
mod collective;
mod convolution;
mod driver;
mod error;
mod gemm;
mod host_bytes;
mod machine;
mod memory;
mod number;
mod ptx;
mod traffic;

pub use api::control;

/// What tensor cores, cuBLASLt and cuDNN multiply their products by: 1, unless a test asks for wrong answers.
static FACTOR_OF_FAST_PRODUCTS: std::sync::LazyLock<f64> = std::sync::LazyLock::new(|| setting("FACTOR", 1) as f64);

/// The number in the environment variable `FURNACE_STAND_IN_{name}`.
fn setting(name: &str, default: u64) -> u64 {
    let name = format!("FURNACE_STAND_IN_{name}");
    std::env::var(&name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}
