//! Machine code that is made while the program runs.
//!
//! Fused kernels, small products and loops over tiny tensors each describe a function to a [`Builder`], in the instructions of
//! `ir`. `x86` gives the values registers and encodes the instructions, and `memory` makes the result executable. An elementwise
//! function is not described twice: its formula in `math` runs on the values of `symbolic`, which record what is done to them.
//!
//! Every user has an interpreter too, which gives the same bits. That runs on other processors, where the system refuses
//! executable memory, and with `FURNACE_JIT=0`.

mod builder;
#[cfg(all(test, unix))]
mod guarded;
mod helper;
mod ir;
mod memory;
mod symbolic;
mod target;
mod uses;
mod x86;

pub(crate) use builder::Builder;
#[cfg(all(test, unix))]
pub(crate) use guarded::Guarded;
pub(crate) use helper::{Helper, helper};
pub(crate) use ir::{Address, Binary, Code, Format, Kind, Op, Predicate, Shape, Test, Value, WordOp};
pub(crate) use memory::Function;
pub(crate) use symbolic::{Bundle, MAX_CHAINS, apply};
pub(crate) use target::{Target, is_wanted};
