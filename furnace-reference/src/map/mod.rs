//! Elementwise functions.
//!
//! Each is written once, in `functions`, and becomes a function of a contiguous tile through `tile`.

mod functions;
mod tile;

use furnace_core::backend::Elementwise;
use furnace_core::{Error, ErrorKind};

pub(crate) use self::functions::{Kernel, LIGHT, after_product, formula, has_formula, kernel};
use self::tile::ZeroDivisor;
pub(crate) use self::tile::{Source, Tile};

impl ZeroDivisor {
    #[cold]
    pub(crate) fn during(self, function: Elementwise) -> Error {
        Error::new(
            ErrorKind::Value,
            function.name(),
            "integer division by zero; cast to a float dtype to get infinity or NaN",
        )
    }
}
