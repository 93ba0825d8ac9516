//! The CPU backend of Furnace.

mod batch_norm;
mod cast;
mod cpu;
mod layer_norm;
mod map;
mod math;
mod movement;
mod optimizer;
mod parallel;
mod random;
mod reduce;
mod scan;
mod simd;
mod softmax;
mod strided;
mod view;

pub use cpu::Cpu;
pub use parallel::num_threads;
pub use simd::instruction_set;
