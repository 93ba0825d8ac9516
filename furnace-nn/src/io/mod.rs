//! Files.

pub(crate) mod atomic;
pub(crate) mod limits;
pub(crate) mod problem;
pub(crate) mod text;
