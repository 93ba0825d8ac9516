//! The operations that users call, by family. Each checks its arguments and composes primitives.

pub(crate) mod activation;
pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod convert;
mod create;
pub(crate) mod einsum;
pub(crate) mod gather;
mod in_place;
pub(crate) mod interpolate;
pub(crate) mod join;
pub mod linalg;
pub(crate) mod loss;
pub(crate) mod matmul;
pub(crate) mod norm;
mod operators;
pub(crate) mod pad;
pub(crate) mod pointwise;
pub(crate) mod pool;
mod random;
pub(crate) mod reduce;
pub(crate) mod runs;
pub(crate) mod segment;
pub(crate) mod shape;
mod sort;
pub(crate) mod statistics;
pub(crate) mod subscript;
mod window;
