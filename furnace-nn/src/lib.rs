//! Layers, optimizers, distributions, data and weight files for Furnace. Use them through the `furnace` crate.

// The derive macro names `::furnace`.
extern crate furnace_core as furnace;

pub mod data;
pub mod distributions;
mod erased;
mod float_limits;
pub mod io;
mod module;
pub mod nn;
pub mod optim;
pub mod tensorboard;

pub use module::Module;
