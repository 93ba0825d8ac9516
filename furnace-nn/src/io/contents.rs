//! What a reader finds in a file, whatever its format.

use std::collections::BTreeMap;

use furnace_core::{DType, ErrorKind, Tensor};

use super::float8::Float8;
use super::memory;
use super::problem::{Outcome, Problem, excerpt, require};
use super::values::Values;

/// Everything in a file, by name. A file that is one tensor gives it the empty name.
#[derive(Default)]
pub(super) struct Contents {
    pub(super) tensors: Vec<(String, Stored)>,
    pub(super) values: Values,
    /// What is neither a tensor nor a number.
    pub(super) passed_over: Vec<String>,
}

/// A tensor as its file has it. It is converted, and can fail, only when a load wants it.
#[derive(Clone)]
pub(super) enum Stored {
    Ready(Tensor),
    /// The bits of unsigned integers, in the signed dtype of their size.
    Unsigned(Tensor),
    /// The bits of floats, as `u8`.
    Float8(Tensor, Float8),
    /// One that Furnace cannot hold, with the reason and the mend.
    Unreadable(String),
}

impl Stored {
    /// A tensor whose dtype has this name in its file.
    pub(super) fn of_unknown_dtype(name: &str) -> Stored {
        Stored::Unreadable(format!("Furnace has no dtype like {}; convert it before saving", excerpt(name)))
    }

    /// Whether it has no dimensions, and can be read.
    pub(super) fn is_number(&self) -> bool {
        matches!(self, Stored::Ready(tensor) | Stored::Unsigned(tensor) if tensor.shape().is_empty() && !tensor.is_complex())
    }

    /// Unsigned integers are always widened, and eight-bit floats if `cast` is set.
    pub(super) fn into_tensor(self, cast: bool) -> Outcome<Tensor> {
        let refuse = |text: &str| Err(Problem::new(ErrorKind::Format, text));
        match self {
            Stored::Ready(tensor) => Ok(tensor),
            Stored::Unsigned(bits) => match bits.dtype() {
                DType::I16 => Ok(bits.to(DType::I32).remainder(1 << 16)),
                DType::I32 => Ok(bits.to(DType::I64).remainder(1_i64 << 32)),
                _ if bits.ge(0).all().item_as() => Ok(bits),
                _ => refuse("it has u64 values that do not fit in i64"),
            },
            Stored::Float8(bits, format) if cast => Ok(format.widen(&bits)),
            Stored::Float8(..) => refuse("it has eight-bit floats, which the option `cast(true)` converts"),
            Stored::Unreadable(reason) => refuse(&reason),
        }
    }
}

pub(super) fn unique<T>(named: impl IntoIterator<Item = (String, T)>) -> Outcome<BTreeMap<String, T>> {
    let mut map = BTreeMap::new();
    for (name, item) in named {
        require!(!map.contains_key(&name), "two tensors have the name {}", excerpt(&name));
        memory::expect_headroom(map.len())?;
        map.insert(name, item);
    }
    Ok(map)
}
