//! What a tensor offers besides operations: reading, printing and comparing it, and its sparse and quantised forms.

mod checks;
mod compare;
mod display;
mod host;
mod interleaved;
#[cfg(feature = "ndarray")]
mod ndarray;
pub(crate) mod ownership;
pub(crate) mod quantized;
mod quantized_rules;
pub(crate) mod readable;
pub(crate) mod sparse;
mod sparse_rules;

pub use host::IntoTensor;
