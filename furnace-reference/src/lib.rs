//! The CPU backend of Furnace.

mod attention;
mod batch_norm;
mod cached_attention;
mod cast;
mod complex_linalg;
mod cpu;
mod fourier;
mod fused;
mod incomplete_gamma;
mod index;
mod layer_norm;
mod linalg;
mod lstm;
mod map;
mod math;
mod matmul;
mod matrix;
mod movement;
mod narrow;
mod native;
mod operand;
mod optimizer;
mod parallel;
mod random;
mod reduce;
mod routine;
mod scan;
mod simd;
mod softmax;
mod sort;
mod strided;
mod view;
mod window;

pub use cpu::Cpu;
pub use parallel::{num_threads, share_cores};
pub use simd::instruction_set;
