//! Files in and out, and data sets.

mod allocator;
#[cfg(feature = "ndarray")]
mod arrays;
mod checkpoints;
mod csv;
mod damage;
#[cfg(feature = "download")]
mod download;
mod formats;
mod gguf;
mod image_sets;
mod layer_settings;
mod little_memory;
mod loader;
mod old_files;
mod plain_values;
mod replacing;
mod sampling;
mod streams;
mod support;
mod tensorboard;
mod training;
