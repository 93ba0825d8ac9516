//! Whether code is generated, and with which instructions.

use std::sync::LazyLock;

use super::ir::Shape;
use crate::simd::instruction_set;

/// The instructions that generated code may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Avx2,
    Avx512,
}

impl Target {
    /// That of the tier in use, or `None` if no code is to be generated.
    pub(crate) fn chosen() -> Option<Target> {
        static IS_WANTED: LazyLock<bool> = LazyLock::new(|| is_wanted().unwrap_or(false));
        match instruction_set() {
            "avx2" if *IS_WANTED => Some(Target::Avx2),
            "avx512" if *IS_WANTED => Some(Target::Avx512),
            _ => None,
        }
    }

    /// All that the tier in use can run.
    #[cfg(all(test, unix))]
    pub(crate) fn available() -> Vec<Target> {
        match Target::chosen() {
            Some(Target::Avx512) => vec![Target::Avx2, Target::Avx512],
            chosen => chosen.into_iter().collect(),
        }
    }

    /// The widest vector of `f64`, or of `f32`.
    pub(crate) fn vector(self, is_double: bool) -> Shape {
        let singles = if self == Target::Avx512 { 16 } else { 8 };
        Shape { is_double, lanes: if is_double { singles / 2 } else { singles } }
    }

    pub(crate) fn vector_registers(self) -> usize {
        if self == Target::Avx512 { 32 } else { 16 }
    }
}

/// What `FURNACE_JIT` says, or what is wrong with it.
pub(crate) fn is_wanted() -> Result<bool, String> {
    match std::env::var_os("FURNACE_JIT").unwrap_or_default().to_string_lossy().trim() {
        "" | "1" => Ok(true),
        "0" => Ok(false),
        other => Err(format!("FURNACE_JIT is {other:?}; give 0 to generate no machine code, or 1")),
    }
}
