//! The library's behaviour through its public API, in one binary so that it links once.

mod captures;
mod compiled;
mod complex;
mod errors;
mod extremes;
mod fourier;
mod gradients;
mod growth;
mod in_place;
mod long_tail;
mod loop_errors;
mod loops;
mod masking;
mod nests;
mod numbers;
mod optimizers;
mod parts;
mod pitfalls;
mod printing;
mod process;
mod profiling;
mod programs;
mod quantized;
mod random;
mod recovery;
mod segments;
mod selectors;
#[path = "../cuda/stand_in.rs"]
#[allow(dead_code, reason = "the CUDA tests use the rest")]
mod stand_in;
mod support;
mod tensors;
mod transforms;
mod trees;
mod vectors;
mod windows;
