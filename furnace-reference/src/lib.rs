//! The CPU backend of Furnace.

mod parallel;

pub use parallel::num_threads;

mod simd;

pub use simd::instruction_set;
