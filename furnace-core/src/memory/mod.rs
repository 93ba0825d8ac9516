//! The pool that host tensors take their memory from.
//!
//! A dropped tensor's memory is kept for the next tensor of about that size, so a steady training step asks the system
//! for none. Each thread keeps up to 4 MiB of small blocks for itself. The rest is shared, and bounded twice: by
//! [`set_cache_limit`], and, whenever more is taken from the system, by twice the most that was in use at once.
//!
//! ```
//! use furnace::{memory, randn};
//!
//! drop(randn([1000, 1000]));
//! assert!(memory::stats().cached_bytes >= 4_000_000);
//! memory::empty_cache();
//! ```

mod block;
mod pool;
mod shared;
pub(crate) mod storage;

pub use pool::{Stats, empty_cache, set_cache_limit, stats};
pub(crate) use shared::Shared;
