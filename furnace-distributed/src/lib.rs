//! Training across processes and machines. Use it through the `furnace` crate, as `furnace::distributed`.

mod agreement;
mod buckets;
mod collective;
mod early;
mod gradients;
mod group;
mod launch;
mod link;
#[cfg(feature = "mpi")]
mod mpi;
mod parts;
mod route;
mod transport;
mod zero;

pub use group::{ProcessGroup, ReduceOp};
pub use zero::ZeroRedundancyOptimizer;
