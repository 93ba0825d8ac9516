//! The stand-in, loaded as a program would load the real libraries, running what the real NVRTC compiles.
//!
//! Run with `FURNACE_STAND_IN=1 scripts/with-cuda cargo test -p furnace-stand-in --features nvrtc`.

// Nearly every line calls a C interface, with pointers to locals that outlive the call or the wait that follows it.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod arithmetic;
mod cublas;
mod driver;
mod faults;
mod harness;
mod kernels;
mod nccl;
mod tensor_cores;
mod traffic;
