//! What the backend says when it has no kernel.

use furnace_core::{Error, ErrorKind};

/// The error for a variant of a primitive that is newer than this backend, or a dtype outside its contract.
#[cold]
pub(crate) fn no_kernel(primitive: &dyn std::fmt::Debug) -> Error {
    Error::new(ErrorKind::Unsupported, "cpu", format_args!("there is no kernel for {primitive:?}"))
}
