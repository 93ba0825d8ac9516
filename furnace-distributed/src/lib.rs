//! Training across processes and machines. Use it through the `furnace` crate, as `furnace::distributed`.

mod agreement;
mod buckets;
mod collective;
mod group;
mod launch;
mod link;
#[cfg(feature = "mpi")]
mod mpi;
mod route;
mod transport;

pub use group::{ProcessGroup, ReduceOp};
