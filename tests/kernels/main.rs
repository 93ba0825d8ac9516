//! The CPU kernels against naive loops, at sizes that cross their vector, tile and thread thresholds.

mod accuracy;
mod attention;
mod distributions;
mod elementwise;
mod factorizations;
mod indexing;
mod matmul;
mod naive;
mod narrow;
mod native;
mod norms;
mod reductions;
mod sweep;
mod threads;
mod tiers;
mod windows;
