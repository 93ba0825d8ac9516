//! Files in and out, and data sets.

mod checkpoints;
mod csv;
mod damage;
#[cfg(feature = "download")]
mod download;
mod formats;
mod image_sets;
mod loader;
mod old_files;
mod plain_values;
mod support;
mod training;
