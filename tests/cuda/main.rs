//! The CUDA backend, on a GPU or on the stand-in driver: `scripts/with-cuda cargo test --release --test cuda`.
//!
//! The conformance cases check values at small sizes. These check larger ones against the CPU, and what the backend promises
//! about launches, memory and failure. Those that count or break the driver's calls check less on a real GPU, and say so.

mod attention;
mod convolution;
mod factorisations;
mod failures;
mod graphs;
mod kernel_cache;
mod kernels;
mod language;
mod large;
mod launches;
mod linear;
#[cfg(unix)]
mod loading;
mod memory;
mod ordering;
mod packs;
#[allow(dead_code, reason = "the benchmarks use the rest")]
mod stand_in;
mod support;
mod transformer;
