//! The CPU kernels, through the public API.

mod attention;
mod factorizations;
mod indexing;
mod matmul;
mod naive;
mod threads;
mod windows;
